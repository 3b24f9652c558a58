"""Step tokens: Ed25519 JWTs with Transaction Token claims, each good for one attempt with one input.

They are written and read here, and signed by libsodium, which takes 0.5 ms of CPU for a chain's three. PyJWT takes 1.5.
The tests check that each reads the other's tokens.
"""

import base64
import functools
import hashlib
import math
import time
from typing import Any, NamedTuple

import msgspec
from cachetools import TTLCache
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import Payload, encode

KEY_FORMAT = 1
_ALGORITHM = "EdDSA"
_decode_claims = msgspec.json.Decoder(dict[str, Any]).decode
_TRUST_SECONDS = 30.0
"""How long a public key is used without asking whether it has been withdrawn."""


class UnknownKeyError(TaskyardError):
    """No scoper has published the token's key. It may have been replaced since, so a new token could succeed."""


class Binding(NamedTuple):
    """What a token allows: one attempt at one step, with one tool and one input."""

    caller: str
    task_id: str
    run: str
    step: str
    attempt: int
    agent: str
    tool: str
    scope: str
    input_sha256: str

    def claims(self) -> dict[str, Any]:
        caller, task_id, run, step, attempt, agent, tool, scope, digest = self
        context = {"run": run, "step": step, "attempt": attempt, "agent": agent, "tool": tool, "input_sha256": digest}
        return {"sub": caller, "txn": task_id, "scope": scope, "tctx": context}


class _Header(msgspec.Struct):
    alg: str = ""
    kid: str = ""
    typ: str = "txntoken+jwt"


class PublishedKey(msgspec.Struct):
    format: int
    public_key: bytes


def input_digest(input: Payload) -> str:
    return input.ref.sha256 if input.ref else hashlib.sha256(input.json).hexdigest()


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def sign(binding: Binding, expires: float, key: SigningKey, kid: str) -> str:
    claims = binding.claims() | {"exp": math.ceil(expires)}
    signed = b"%b.%b" % (_write_header(kid), _encode_part(encode(claims)))
    return (b"%b.%b" % (signed, _encode_part(key.sign(signed).signature))).decode()


def signer_of(token: str) -> str:
    """The id of the key that a token claims to be signed with."""
    kid = _read_header(token.partition(".")[0]).kid
    if not (kid.isascii() and kid.isalnum() and len(kid) == 16):
        raise TaskyardError("denied", "The step's token is not signed by the scoper.")
    return kid


def verify(token: str, binding: Binding, key: VerifyKey) -> float:
    """Check a token against the step that it came with, and give the time at which it expires."""
    try:
        header, body, signature = token.split(".")
        if _read_header(header).alg != _ALGORITHM:
            raise ValueError("it is not signed with Ed25519")
        key.verify(f"{header}.{body}".encode(), _decode_part(signature))
        claims = _decode_claims(base64.urlsafe_b64decode(body + "=="))
        if not isinstance(expires := claims.get("exp"), int | float):
            raise ValueError("it has no time to expire")
    except BadSignatureError:
        raise TaskyardError("denied", "The step's token is not valid: Signature verification failed.") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise TaskyardError("denied", f"The step's token is not valid: {error}.") from None
    if not time.time() < expires:
        raise TaskyardError("denied", "The step's token has expired.")
    wanted = binding.claims()
    if not wanted.items() <= claims.items():
        found = claims | claims.get("tctx", {})
        wrong = [name for name, value in (wanted | wanted["tctx"]).items() if found.get(name) != value]
        names = {"sub": "caller", "txn": "task", "run": "task", "input_sha256": "input"}
        what = next((names.get(name, name) for name in wrong if name != "tctx"), "step")
        raise TaskyardError("denied", f"The step's token was made for another {what}.")
    return expires


def _encode_part(raw: bytes) -> bytes:
    return base64.urlsafe_b64encode(raw).rstrip(b"=")


def _decode_part(part: str) -> bytes:
    raw = base64.urlsafe_b64decode(part + "==")
    if _encode_part(raw) != part.encode():  # The decoder skips what it cannot read.
        raise ValueError("it is not in base64url")
    return raw


@functools.lru_cache(maxsize=8)
def _write_header(kid: str) -> bytes:
    return _encode_part(encode(_Header(_ALGORITHM, kid)))


@functools.lru_cache(maxsize=8)
def _read_header(part: str) -> _Header:
    try:
        return msgspec.json.decode(_decode_part(part), type=_Header)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return _Header()


async def publish_key(bus: Bus, key: Ed25519PublicKey) -> None:
    """Let agents verify a key's tokens. The bucket forgets a key unless it is published again and again."""
    bucket = Bucket(bus, streams.KEYS, PublishedKey)
    await retry(lambda: bucket.put(key_id(key), PublishedKey(KEY_FORMAT, key.public_bytes_raw())))


class PublicKeys:
    """The keys that scopers have published."""

    def __init__(self, bus: Bus, stream_replicas: int) -> None:
        # In a cluster, the server that answers may not have a new key yet.
        self._pauses = (0.05, 0.2, 0.5, 1) if stream_replicas > 1 else ()
        self._bucket = Bucket(bus, streams.KEYS, PublishedKey, direct=True)
        self._known: TTLCache[str, VerifyKey] = TTLCache(64, _TRUST_SECONDS, bus.now)

    async def get(self, kid: str) -> VerifyKey:
        if (key := self._known.get(kid)) is None:
            key = self._known[kid] = await retry(lambda: self._read(kid), on=UnknownKeyError, pauses=self._pauses)
        return key

    async def _read(self, kid: str) -> VerifyKey:
        published, _ = await retry(lambda: self._bucket.get(kid))
        if published is None:
            raise UnknownKeyError("denied", "The step's token is signed by a key that the mesh does not know.")
        return VerifyKey(published.public_key)
