"""The hash chain and its seals.

The chain runs through every event and every block's seal, so one signature covers all that came before it.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from taskyard.contract.errors import TaskyardError

FORMAT = "taskyard-audit-1"
ORIGIN = "0" * 64
"""The chain's hash before its first event."""

Kind = Literal["block", "head", "cut"]

_NUMBER = r"(0|[1-9][0-9]{0,17})"
_SEAL = re.compile(
    rf"{FORMAT}\.(block|head|cut)\.{_NUMBER}\.{_NUMBER}\.{_NUMBER}"
    r"\.([0-9a-f]{64})\.([0-9a-f]{16})\.[\w-]{85}[AQgw]",
    re.ASCII,
)


class BrokenError(TaskyardError):
    """The audit was changed after it was sealed. The message says where."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__("conflict", message)
        self.position = position


class Seal(NamedTuple):
    """A signed statement of the chain's hash at the end of a block, which is a batch of events.

    A head is a second seal that marks the end of the chain. Only the newest is kept, so whoever cuts blocks off
    the end cannot pass off an earlier block's seal as the head. A cut marks where the chain starts, once the retention
    has removed the blocks up to there.
    """

    block: int
    position: int
    """The position of the block's last event in the chain, counted from 1."""
    sealed_at: int
    hash: str
    key: str
    text: str
    """All of the above and the signature, as it is stored."""

    def is_signed_by(self, key: Ed25519PublicKey) -> bool:
        statement, _, signed = self.text.rpartition(".")
        return is_signature(signed, key, statement)


class Block(NamedTuple):
    hashes: list[str]
    """The chain's hash after each event."""
    seal: Seal
    head: Seal


def link(previous: str, text: str) -> str:
    return hashlib.sha256((previous + text).encode()).hexdigest()


def signature(key: Ed25519PrivateKey, statement: str) -> str:
    return base64.urlsafe_b64encode(key.sign(statement.encode())).decode().rstrip("=")


def is_signature(text: str, key: Ed25519PublicKey, statement: str) -> bool:
    try:
        key.verify(base64.urlsafe_b64decode(text + "=="), statement.encode())
    except InvalidSignature:
        return False
    return True


def fingerprint(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def first_head(key: Ed25519PrivateKey, now: int) -> Seal:
    return _sign(key, "head", 0, 0, now, ORIGIN)


def seal_block(key: Ed25519PrivateKey, head: Seal, bodies: Sequence[str], now: int) -> Block:
    hashes = []
    tip = head.hash
    for body in bodies:
        tip = link(tip, body)
        hashes.append(tip)
    number, position = head.block + 1, head.position + len(bodies)
    seal = _sign(key, "block", number, position, now, tip)
    return Block(hashes, seal, _sign(key, "head", number, position, now, link(tip, seal.text)))


def cut_after(key: Ed25519PrivateKey, last: Seal, now: int) -> Seal:
    """The seal of a chain that has been cut after this block."""
    return _sign(key, "cut", last.block, last.position, now, link(last.hash, last.text))


def read_seal(text: object, kind: Kind, place: str) -> Seal:
    """Parse a seal, without checking its signature. `place` names it in an error."""
    match = _SEAL.fullmatch(text) if isinstance(text, str) else None
    if match is None or match[1] != kind:
        raise BrokenError(f"{place} is not a {kind} seal in the format {FORMAT}.")
    return Seal(int(match[2]), int(match[3]), int(match[4]), match[5], match[6], match[0])


def check_signature(seal: Seal, key: Ed25519PublicKey, place: str) -> None:
    if seal.key != fingerprint(key):
        raise BrokenError(f"{place} is signed by the key {seal.key}, and not by {fingerprint(key)}.")
    if not seal.is_signed_by(key):
        raise BrokenError(f"{place} was changed: its signature is wrong.")


def _sign(key: Ed25519PrivateKey, kind: Kind, block: int, position: int, now: int, tip: str) -> Seal:
    name = fingerprint(key.public_key())
    statement = f"{FORMAT}.{kind}.{block}.{position}.{now}.{tip}.{name}"
    return Seal(block, position, now, tip, name, f"{statement}.{signature(key, statement)}")
