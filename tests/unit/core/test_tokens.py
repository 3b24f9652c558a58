"""A token is good for one attempt, with one input, until one time."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nacl.signing import SigningKey, VerifyKey

from taskyard import TaskyardError
from taskyard.security import tokens

KEY = Ed25519PrivateKey.generate()
VERIFY_KEY = VerifyKey(KEY.public_key().public_bytes_raw())
KID = tokens.key_id(KEY.public_key())
BINDING = tokens.Binding("ann", "t1", "run1", "quote", 1, "finance-agent", "yahoo-quote", "finance:read", "0" * 64)


def signed(binding=BINDING, seconds=60, key=KEY):
    return tokens.sign(binding, time.time() + seconds, SigningKey(key.private_bytes_raw()), KID)


def refusal(token):
    with pytest.raises(TaskyardError) as raised:
        tokens.verify(token, BINDING, VERIFY_KEY)
    assert raised.value.code == "denied"
    return raised.value.message


def test_a_token_is_a_jwt_with_the_transaction_claims_and_one_scope():
    claims = jwt.decode(signed(), KEY.public_key(), ["EdDSA"])

    assert set(claims) == {"sub", "txn", "scope", "exp", "tctx"}
    assert (claims["sub"], claims["txn"], claims["scope"]) == ("ann", "t1", "finance:read")
    assert tokens.signer_of(signed()) == KID
    assert tokens.verify(signed(), BINDING, VERIFY_KEY) > time.time()


@pytest.mark.parametrize("field", tokens.Binding._fields)
def test_a_token_for_anything_else_is_refused(field):
    what = {"task_id": "task", "run": "task", "input_sha256": "input"}.get(field, field)

    assert refusal(signed(BINDING._replace(**{field: 2 if field == "attempt" else "other"}))).endswith(
        f"another {what}."
    )


def test_a_token_that_pyjwt_signed_is_accepted():
    token = jwt.encode(BINDING.claims() | {"exp": 2**40}, KEY, "EdDSA", headers={"kid": KID})

    assert tokens.signer_of(token) == KID
    assert tokens.verify(token, BINDING, VERIFY_KEY) == 2**40


@pytest.mark.parametrize("expires", [{}, {"exp": None}, {"exp": "soon"}, {"exp": "nan"}, {"exp": "inf"}, {"exp": []}])
def test_a_token_with_no_time_to_expire_is_refused(expires):
    assert "not valid" in refusal(jwt.encode(BINDING.claims() | expires, KEY, "EdDSA", headers={"kid": KID}))


def test_a_token_with_any_character_changed_added_or_cut_is_refused():
    token = signed()
    for at in range(len(token)):
        for other in {"", "A", ".", "=", "é", f"{token[at]}\n"} - {token[at]}:
            refusal(token[:at] + other + token[at + 1 :])


def test_an_expired_token_is_refused():
    assert "expired" in refusal(signed(seconds=-2))


def test_a_token_signed_by_another_key_is_refused():
    assert "Signature" in refusal(signed(key=Ed25519PrivateKey.generate()))


@pytest.mark.parametrize(("algorithm", "key"), [("none", None), ("HS256", KID * 2)], ids=["none", "HS256"])
def test_a_token_that_is_not_signed_with_ed25519_is_refused(algorithm, key):
    assert "not valid" in refusal(jwt.encode(BINDING.claims() | {"exp": 2**40}, key, algorithm, headers={"kid": KID}))


@pytest.mark.parametrize("token", ["", "a.b.c", "é", "W10.e30.", jwt.encode({}, None, "none", headers={"kid": ">"})])
def test_a_token_with_no_usable_key_id_is_refused(token):
    with pytest.raises(TaskyardError, match="not signed by the scoper"):
        tokens.signer_of(token)
