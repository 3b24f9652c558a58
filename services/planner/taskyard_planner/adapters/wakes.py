"""The messages of the wake queue, which reach a task even if it is parked or no planner is up.

Every wake is harmless if it is stored or delivered twice.

A verb that changes a task sends one, since only the task's planner may append to its journal. To add a kind, list its
struct in `Wake`, turn it into an input in `runtime/intake/wakes.py`, and decide its facts in `engine/rules.py`. That
intake keeps only a cancel for as long as its task is still queued, and drops other wakes for such a task after three
leases.

A task that waits for code leaves a wake here too, which looks by roll call for a replica that has not tried it. So that
wait needs no index, and adds nothing to the journal.
"""

from typing import Any, get_args

import msgspec

from taskyard.contract.task import Budget
from taskyard.journal.facts import Parent
from taskyard.journal.store import NewerReleaseError

FORMAT = 1


class _Wake(msgspec.Struct, kw_only=True, tag_field="kind"):
    format: int = FORMAT
    task_id: str


class Cancel(_Wake, kw_only=True, tag="cancel"):
    by: str


class ApprovalDecision(_Wake, kw_only=True, tag="decision"):
    step: str
    version: int = msgspec.field(name="turn")
    """The step's version when the operator saw it."""
    approved: bool
    by: str
    reason: str | None = None


class Signal(_Wake, kw_only=True, tag="signal"):
    name: str
    signal_id: str
    by: str
    data: Any = None
    to_step: str | None = None


class Timer(_Wake, kw_only=True, tag="timer"):
    at: float


class SubTaskNews(_Wake, kw_only=True, tag="news"):
    """If the task is parked, see whether its sub-tasks still wait for the same things."""

    after: int = 0
    """How many events its journal must have first."""


class CodeWait(_Wake, kw_only=True, tag="code"):
    """A workflow waits for other code. This stays queued until its agent has a replica that is not among `tried`."""

    step: str
    attempt: int
    agent: str
    tried: list[str]


class NewReplica(_Wake, kw_only=True, tag="replica"):
    step: str
    attempt: int


class Turn(_Wake, kw_only=True, tag="turn"):
    """A step that has queued may go."""

    step: str
    number: int


class NewSubTask(_Wake, kw_only=True, tag="subtask"):
    """Sub-tasks come this way so that a planner that is full of their parents still takes them."""

    body: msgspec.Raw
    parent: Parent
    scopes: list[list[str]]
    budget: Budget
    """What the parent has left."""
    traceparent: str
    tracestate: str = ""
    baggage: str = ""
    correlation_id: str
    secrets: list[str] = []
    retry_of: str | None = None
    force: bool = False
    labels: dict[str, str] = {}
    priority: int = 0


Wake = Cancel | ApprovalDecision | Signal | Timer | SubTaskNews | NewSubTask | CodeWait | NewReplica | Turn
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_decode = msgspec.json.Decoder(Wake).decode
_KINDS = [kind.__struct_config__.tag for kind in get_args(Wake)]


class Envelope(msgspec.Struct):
    """What a wake of any release has."""

    kind: str
    format: int = FORMAT
    task_id: str = ""


def decode(body: bytes) -> Wake:
    """Raises `NewerReleaseError` for a kind or a format that is new to this release, and `UNREADABLE` for the rest."""
    envelope = msgspec.json.decode(body, type=Envelope)
    if envelope.format > FORMAT or envelope.kind not in _KINDS:
        raise NewerReleaseError(f"This release cannot read a {envelope.kind[:100]!r} wake in format {envelope.format}.")
    wake: Wake = _decode(body)
    return wake
