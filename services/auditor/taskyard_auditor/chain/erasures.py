"""The auditor's own records of an erasure and of a cut, and the proof that an erased event carries.

An erased event keeps its place and its hash in the chain, which its body no longer leads to. Its proof stands in for
the body: a signature over the remains, the hashes before and after it, and the record of the erasure.

An erasure's record has the task's `caller` and `subject`. Its data has `by`, `run`, the number of `events`, and as
`through` the agent, if a tool asked. Since no hash changes, older heads and exports still agree with the chain.
"""

import re
from typing import Any, NamedTuple

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from taskyard_auditor import times
from taskyard_auditor.chain.records import Record, read_event
from taskyard_auditor.chain.seals import is_signature, signature

ERASURE = "taskyard.audit.erasure"
RETENTION = "taskyard.audit.retention"

_FORMAT = "taskyard-erased-1"
_RECORD_FORMAT = 1
_MARK = ',"auditerased":"'
_PROOF = re.compile(rf'{_MARK}{_FORMAT}\.([1-9][0-9]{{0,17}})\.([0-9a-f]{{64}})\.([\w-]{{85}}[AQgw])"}}', re.ASCII)
_PROOF_CHARS = 256


class Place(NamedTuple):
    """An event's position, and the chain's hash after it."""

    position: int
    hash: str


class Proof(NamedTuple):
    remains: str
    record: Place
    signature: str

    def holds(self, key: Ed25519PublicKey, hash_before: str, event: Place) -> bool:
        return is_signature(self.signature, key, _statement(self.remains, hash_before, event, self.record))


def erased_body(key: Ed25519PrivateKey, remains: str, hash_before: str, event: Place, record: Place) -> str:
    signed = signature(key, _statement(remains, hash_before, event, record))
    return f'{remains[:-1]}{_MARK}{_FORMAT}.{record.position}.{record.hash}.{signed}"}}'


def proof_in(body: str) -> Proof | None:
    """An erased event's proof, which is yet to be checked. None for any other event."""
    start = body.rfind(_MARK, -_PROOF_CHARS)
    match = _PROOF.fullmatch(body, start) if start > 0 else None
    return Proof(body[:start] + "}", Place(int(match[1]), match[2]), match[3]) if match else None


def own_record(kind: str, position: int, data: dict[str, Any], **about: str) -> Record:
    """An event of the auditor's, which is to be sealed at this position. `about` may give `caller` and `subject`."""
    now = times.now()
    event = {
        "specversion": "1.0",
        "id": f"{kind.rpartition('.')[2]}-{now}-{position}",
        "source": "taskyard/auditor",
        "type": kind,
        "time": times.rfc3339(now),
        **about,
        "format": _RECORD_FORMAT,
        "data": data,
    }
    return read_event(msgspec.json.encode(event).decode())


def _statement(remains: str, hash_before: str, event: Place, record: Place) -> str:
    return f"{_FORMAT}.{event.position}.{hash_before}.{event.hash}.{record.position}.{record.hash}.{remains}"
