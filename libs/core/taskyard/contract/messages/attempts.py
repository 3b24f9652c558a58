"""What a planner and an agent say about one attempt at a step."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, field

from taskyard.contract.errors import Error
from taskyard.contract.limits import QueueReason
from taskyard.contract.manifest import VersionId
from taskyard.contract.messages import Message, Payload, encode
from taskyard.contract.result import Spent

ATTEMPT_FORMAT = 1

Execution = Annotated[str, Meta(max_length=32)]
"""Names one call of a tool's function. An attempt has several if it is delivered again."""


class Attempt(Message):
    """One attempt at a step."""

    format: int
    caller: str
    task_id: str
    run: str
    """Tells apart two tasks that had the same id, one after the other expired."""
    step: str
    attempt: int
    tool: str
    input: Payload
    token: str
    seconds: float | None = None
    """The step's own time budget."""
    reserved: Spent | None = None
    """For a call to a model: the most that it may cost."""
    secrets: list[str] = field(default_factory=list)
    """Secret text that references copied into the input, to be kept out of logs and spans."""
    more_secrets: Payload | None = None
    """A list of those that are too long for `secrets`."""
    secret_fields: list[str] = field(default_factory=list)
    """The tool's in the catalog, where it also has those of the other tools for its capabilities."""
    schema: str = ""
    """If an operator approved the step: the `schema_digest` of the tool as they saw it."""
    idempotency_key: str | None = None
    """In place of the step's own `step_key`, if it is retried from another task or its input was revised."""
    versions: list[str] | None = None
    """The ids of the versions that may run it. A replica of any other passes it on."""
    has_choice: bool = False
    """Other versions are up, so a replica that cannot take the input passes it on too."""
    deliveries: int = 0
    """How often it was delivered and not answered, before it was last passed on."""
    real_attempt: int | None = None
    """Set, with an `attempt` of 0, so that a replica which does not read `versions` refuses the token."""
    avoid: list[str] = field(default_factory=list)
    """For a workflow: the replicas whose code does not match its history, by their `instance`."""
    priority: int = 0
    sent_at: float | None = None
    """By the planner's clock, to compare with `Priorities`."""


def step_key(caller: str, task_id: str, run: str, step: str, changes: dict[str, Any] | None = None) -> str:
    """A key that stands for one step of one task, and for no other."""
    return hashlib.sha256(encode([caller, task_id, run, step, *([changes] if changes else [])])).hexdigest()[:32]


class Pass(Message):
    """A replica leaves an attempt to others. It has run nothing, and has taken no claim."""

    deliveries: Annotated[int, Meta(ge=0, le=10**6)] = 0
    """For `Attempt.deliveries`."""
    yields: bool = False
    """It makes way for a more urgent attempt of the same caller."""


SuspendReason = Literal["wait", "handover", "crash", "code", "continue"]


class Suspension(Message):
    """Why a workflow has let go of its worker before its end."""

    reason: SuspendReason
    seen: int = 0
    """How many records of its history it had."""
    differs: Annotated[str, Meta(max_length=4000)] = ""
    """With `code`: how this replica's code differs from the history."""


class AttemptReply(Message, tag="outcome"):
    output: Payload | None = None
    error: Error | None = None
    ran: bool = True
    """False only if it is certain that no tool code ran."""
    transient: bool = False
    """Whether another try could end differently."""
    retry_after: Annotated[float, Meta(ge=0)] | None = None
    instead: dict[str, Any] | None = None
    """Changes to the input that the tool suggests, after `no_data`."""
    usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    """With `tokens`, what the step cost, if not what the tool's manifest says."""
    tokens: Annotated[int, Meta(ge=0, le=10**12)] = 0
    replica: Annotated[str, Meta(max_length=256)] = ""
    execution: Execution = ""
    """As in its `SubTaskRequest`s, if the tool made any."""
    secret_paths: list[list[str | int]] = field(default_factory=list)
    """Where the output holds a value that the tool gave as a secret, whatever its manifest says."""
    warnings: Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=10)] = field(default_factory=list)
    suspension: Suspension | None = None
    """With the reason `continue`, `output` is the workflow's next input."""
    failed_call: Annotated[str, Meta(max_length=2000)] = ""
    """The key of the call whose failure ended a workflow."""
    instance: Annotated[str, Meta(max_length=32)] = ""
    """As in `Replica`."""
    version: VersionId = ""
    """In a refusal: the id of the replica's version."""
    passed: Pass | None = None
    returned: QueueReason | None = None
    """In a refusal: the step must queue again, for `retry_after` at least."""


class Words(Message, tag="words"):
    """A piece of an answer that is being written, and how many characters came before it."""

    text: str
    offset: int = 0


NOTE_CHARS = 500


class AttemptNote(Message, kw_only=True):
    """How far a running tool has come. Every planner hears it, and none stores it."""

    run: Annotated[str, Meta(max_length=64)]
    step: Annotated[str, Meta(max_length=256)]
    attempt: int
    key: Annotated[str, Meta(max_length=2000)] = ""
    """Set if it is from that local step of a workflow."""
    text: Annotated[str, Meta(max_length=NOTE_CHARS)]
    fraction: Annotated[float, Meta(ge=0, le=1)] | None = None


class SubTaskRequest(Message, tag="subtask"):
    """A running tool asks for a sub-task, and asks again until it has the Result."""

    key: Annotated[str, Meta(max_length=128)]
    """`<hash>-<n>`, for the nth time that this execution asks for this task."""
    task: Raw
    execution: Execution = ""


class SubTaskReply(Message):
    result: Payload | None = None
    """Absent while the sub-task runs."""
    error: Error | None = None


class StillOut(Message):
    """Asked when no planner answers a tool. Its planner may be down, or this may be a late copy of a finished step."""

    caller: str
    task_id: str
    run: str
    step: str
    attempt: int


class CancelRun(Message):
    run: str
