"""Step tokens: Ed25519 JWTs with Transaction Token claims, each good for one attempt with one input."""

import base64
import hashlib
import math
import time
from typing import Any, NamedTuple

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, persist
from taskyard.errors import TaskyardError
from taskyard.messages import Payload, encode

KEY_FORMAT = 1
_ALGORITHM = "EdDSA"
_TRUST_SECONDS = 30.0
"""How long a public key is used without asking whether it has been withdrawn."""


class UnknownKeyError(TaskyardError):
    """The key may have been replaced while the step was queued, so a new token could succeed."""


class Binding(NamedTuple):
    """All that a token is good for."""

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
        context = {name: getattr(self, name) for name in ("run", "step", "attempt", "agent", "tool", "input_sha256")}
        return {"sub": self.caller, "txn": self.task_id, "scope": self.scope, "tctx": context}


class PublishedKey(msgspec.Struct):
    format: int
    public_key: bytes


def input_digest(input: Payload) -> str:
    return input.ref.sha256 if input.ref else hashlib.sha256(input.json).hexdigest()


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def sign(binding: Binding, expires: float, key: Ed25519PrivateKey, kid: str) -> str:
    claims = binding.claims() | {"exp": math.ceil(expires)}
    return jwt.encode(claims, key, _ALGORITHM, headers={"kid": kid, "typ": "txntoken+jwt"})


def signer_of(token: str) -> str:
    """The id of the key that a token claims to be signed with."""
    try:
        kid = msgspec.json.decode(base64.urlsafe_b64decode(token.partition(".")[0] + "=="))["kid"]
    except (ValueError, KeyError, TypeError, msgspec.DecodeError):
        kid = None
    if not (isinstance(kid, str) and kid.isascii() and kid.isalnum() and len(kid) == 16):
        raise TaskyardError("denied", "The step's token is not signed by the scoper.")
    return kid


def verify(token: str, binding: Binding, key: Ed25519PublicKey) -> float:
    """Check a token against the step that it came with, and give the time at which it expires."""
    try:
        claims = jwt.decode(token, key, [_ALGORITHM], options={"require": ["exp"]})
    except jwt.ExpiredSignatureError:
        raise TaskyardError("denied", "The step's token has expired.") from None
    except jwt.PyJWTError as error:
        raise TaskyardError("denied", f"The step's token is not valid: {error}.") from None
    wanted = binding.claims()
    if any(claims.get(name) != value for name, value in wanted.items()):
        found = claims | claims.get("tctx", {})
        wrong = [name for name, value in (wanted | wanted["tctx"]).items() if found.get(name) != value]
        names = {"sub": "caller", "txn": "task", "run": "task", "input_sha256": "input"}
        what = next((names.get(name, name) for name in wrong if name != "tctx"), "step")
        raise TaskyardError("denied", f"The step's token was made for another {what}.")
    return float(claims["exp"])


async def publish_key(bus: Bus, key: Ed25519PublicKey) -> None:
    """The bucket forgets a key that is not published again, so a replaced one lapses by itself."""
    body = encode(PublishedKey(KEY_FORMAT, key.public_bytes_raw()))
    await persist(lambda: jetstream.store(bus, streams.bucket_subject(streams.KEYS, key_id(key)), body))


class PublicKeys:
    """The keys that scopers have published."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._known: dict[str, tuple[Ed25519PublicKey, float]] = {}

    async def get(self, kid: str) -> Ed25519PublicKey:
        key, trusted_until = self._known.get(kid, (None, 0.0))
        if key is None or time.monotonic() > trusted_until:
            subject = streams.bucket_subject(streams.KEYS, kid)
            stored = await persist(
                lambda: jetstream.get_direct(self._bus, streams.bucket_stream(streams.KEYS), subject)
            )
            if stored is None or not stored.body:
                raise UnknownKeyError("denied", "The step's token is signed by a key that the mesh does not know.")
            key = Ed25519PublicKey.from_public_bytes(msgspec.json.decode(stored.body, type=PublishedKey).public_key)
            self._known[kid] = key, time.monotonic() + _TRUST_SECONDS
        return key
