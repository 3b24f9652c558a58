"""What the services say to each other. Unknown fields are ignored, so that versions can be mixed in an upgrade."""

import hashlib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from taskyard.contract.errors import Error
from taskyard.contract.limits import QueueReason
from taskyard.contract.manifest import Risk, ToolRef, VersionId, VersionLabel
from taskyard.contract.result import BlobRef, Spent
from taskyard.contract.task import Budget, Id, Labels, Step

encode = msgspec.json.Encoder().encode


class Message(Struct, kw_only=True, omit_defaults=True):
    pass


class Failure(Message):
    """The reply to any request that failed."""

    error: Error


class Payload(Message):
    """A JSON value: its exact bytes, or a reference to them if they are large."""

    json: Raw = msgspec.field(default_factory=lambda: Raw(b"null"))
    ref: BlobRef | None = None


# planner and router


class Pending(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """One thing that a plan must hear from its caller before it runs."""

    kind: Literal["input", "confirm"] = "confirm"
    """`input` awaits a value for one input of one step. `confirm` awaits a yes or a no to the whole plan."""
    step: str = ""
    input: str = ""
    text: str = ""
    """The words in which it is asked. They are shown again, and never read."""


class PreviousTask(Message):
    """The last task on a thread. Inputs are as its plan had them, less any secrets."""

    text: str | None = None
    steps: list[Step] = []
    question: str | None = None
    """Its answer, if it ended in a question."""
    pending: list[Pending] = []
    """What that question asks."""
    earlier: list[Step] = []
    """The steps of the tasks before it that asked the same about other things, oldest first."""
    together: bool = False
    """Whether those were since shown beside it, in one table or chart, so that a follow-up is about them all."""
    cues: list[str] = []


Extent = Literal["last", "them", "all"]
"""How much of a thread a text means: its last data, all the subjects of that data, or all that it remembers."""
Form = Literal["csv", "table", "chart", "comparison"]


class RouteRequest(Message):
    caller: str
    task_id: str
    text: str | None = None
    capabilities: list[str] = []
    semantic: bool = False
    earlier: PreviousTask | None = None
    rank: bool = False
    """Asks for `ranked`, and no plan."""


class Candidate(Message):
    capability: str
    score: float


class Choice(Message):
    """Why a step got its capability."""

    reason: str
    candidates: list[Candidate] = []


class Route(Message):
    """A capability's tools, best first, or the reason why it has none."""

    tools: list[ToolRef] = []
    error: Error | None = None
    choice: Choice | None = None


class RouteReply(Message):
    routes: dict[str, Route] = {}
    """By capability, spelt as in the request or in `steps`."""
    steps: list[Step] = []
    """The plan for a text. The caller's words in an input are escaped, so they are never read as references."""
    choices: dict[str, Choice] = {}
    """By step id."""
    question: str | None = None
    """What to ask the caller, if a step lacks an input or the plan needs a yes."""
    pending: list[Pending] = []
    """The same as data, by which the thread's next text is read."""
    export: bool = False
    """The text asks for the thread's data again, in a `form`, and has no steps."""
    form: Form = "csv"
    extent: Extent = "last"
    resets_subjects: bool = False
    """The plan has all the subjects that its thread is now about, as after "drop Nvidia"."""
    cues: list[str] = []
    """For a follow-up: the tools' own words in the request that it goes on from, such as "dividend"."""
    units: dict[str, str] = {}
    """By step id: the unit in which the text asks for a number, if the tool does not know it: "5 miles in km"."""
    sure: bool = False
    """Whether the plan for a text is clear enough to need no model."""
    ranked: list[str] = []
    """Capabilities, nearest to the text first."""
    shortlist: list[str] = []
    """For a text that is not `sure`, the few capabilities that are nearest to it, for a model to choose from."""
    simple: bool = False
    """Whether a text that is not `sure` reads as one request, which leans on no earlier turn."""
    revision: int | None = None
    """Set if the routes are by exact name, and so hold for as long as the catalog has this revision."""
    warnings: list[str] = []
    error: Error | None = None
    """`unavailable` makes the task wait. Any other code fails it."""


# planner and scoper


class UndoToScope(Message, kw_only=True):
    """A step's undo, as far as it is known before the step has run."""

    tools: list[ToolRef]
    input: Payload
    """Less the fields in `unknown`."""
    unknown: list[str] = []
    """The input's fields that refer to the step's own output."""


class StepToScope(Message, kw_only=True):
    step: str
    attempt: int
    capability: str = ""
    tools: list[ToolRef] = []
    """In the order in which to try them."""
    input: Payload
    approved: bool = False
    """Whether an operator has allowed the first of `tools` to run with this input."""
    undo: UndoToScope | None = None


class ScopeRequest(Message, kw_only=True):
    caller: str
    task_id: str
    run: str
    deadline: float
    seconds: float = 0.0
    """The budget that gave the deadline. If the caller's ceiling is lower, tokens expire that much sooner."""
    scopes: list[list[str]] = []
    """What the task and each of its ancestors asked for. A scope must be in every list."""
    steps: list[StepToScope]


class PolicyDecision(Message):
    """`denials` are for the first tools, one each. The tool after them has a token, or needs an approval."""

    denials: list[Error] = []
    token: str | None = None
    needs_approval: Risk | None = None
    policy: str = ""
    """The digest of the policy that was applied."""
    ceiling: Budget | None = None
    """The most that the policy lets one of this caller's tasks spend."""
    undo_denial: Error | None = None
    """Why the policy would deny the step's undo. The step then gets no token and no approval."""


class ScopeReply(Message):
    verdicts: list[PolicyDecision] = []
    error: Error | None = None


class ScopeRequests(Message):
    """The waves of several tasks, in one request."""

    requests: list[ScopeRequest]


class ScopeReplies(Message):
    replies: list[ScopeReply] = []
    """One for each request, or none if there is an error."""
    error: Error | None = None


class RoleRequest(Message):
    caller: str
    logged_in: bool = False
    scope: str | None = None


class Role(Message):
    operator: bool = False
    has_scope: bool = False
    """Whether the policy gives the caller the request's `scope`."""
    error: Error | None = None


class ExplainRequest(Message):
    caller: str
    tools: list[ToolRef]
    input: dict[str, Any] | None = None
    scopes: list[list[str]] = []
    task_id: str = ""


class Explanation(Struct):
    """What the policy would do if a caller used a tool, and why."""

    tool: str
    agent: str
    outcome: Literal["runs", "waits", "denied", "blocked"]
    reasons: list[str]
    ceiling: Budget | None
    policy: str
    depends_on_input: bool = False
    """With `waits`: no input was given, and some inputs may run unasked."""
    risk: Risk | None = None
    """The tool's own, or the higher one that the policy gives it."""


class ExplainReply(Message):
    tools: list[Explanation] = []
    error: Error | None = None


# planner and agents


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
    secrets: list[str] = []
    """Secret text that references copied into the input, to be kept out of logs and spans."""
    more_secrets: Payload | None = None
    """A list of those that are too long for `secrets`."""
    secret_fields: list[str] = []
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
    avoid: list[str] = []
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
    secret_paths: list[list[str | int]] = []
    """Where the output holds a value that the tool gave as a secret, whatever its manifest says."""
    warnings: Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=10)] = []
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


class Joined(Message):
    """A planner's answer to a replica that offers its version."""

    error: Error | None = None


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


class DeadLetter(Message, kw_only=True):
    """A message that was given up on, kept for inspection."""

    format: int
    service: str
    caller: str
    task_id: str
    step: str | None = None
    reason: str
    body: Raw


# planner and auditor


class ListRequest(Message, forbid_unknown_fields=True):
    """A task must pass every filter. An unknown field is refused, since to ignore a filter gives a wrong answer."""

    owner: str | None = None
    """Everyone's tasks, if absent."""
    status: str | None = None
    since: str | None = None
    """Started at or after this time."""
    until: str | None = None
    """Started before this time."""
    active_since: str | None = None
    """Leaves out the tasks that finished before this time."""
    labels: Labels = {}
    text: Annotated[str, Meta(max_length=256)] | None = None
    """Words, or an id."""
    capability: Id | None = None
    """Keeps the tasks that have a step with this capability, also in a sub-task that their plan lists, or that sent a
    step to this tool.
    """
    parent: Id | None = None
    """Keeps the sub-tasks of this task."""
    retries: bool = False
    """Keeps only the tasks that retry another."""
    thread: Id | None = None
    """Keeps the turns of this thread."""
    threaded: bool = False
    """Keeps only the tasks that are turns of a thread."""
    order: Literal["newest", "oldest"] = "newest"
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    count: bool = False
    """Asks for the page's `total`."""


class ExpiredTask(Message):
    caller: str
    task_id: str
    run: str


class ExpiredRequest(Message):
    before: float
    """Name tasks that finished before this time."""
    deleted: list[ExpiredTask] = []
    """Those named last time, which are gone from the journal now."""
    lost: list[ExpiredTask] = []
    """Those of the last reply's `unfinished` that the journal does not have."""
    cursor: tuple[int, str] | None = None


class ExpiredReply(Message):
    tasks: list[ExpiredTask] = []
    unfinished: list[ExpiredTask] = []
    """A page of the tasks that began before that time, and of which the audit lacks the end or another event."""
    cursor: tuple[int, str] | None = None
    """Where the next page of those begins. None after the last."""
    error: Error | None = None


# every service


class RollCall(Message):
    inbox: str
    key: str


class Replica(Message):
    service: str
    replica: str
    instance: str = ""
    """New at each start. A container that is restarted with other code keeps its `replica`."""
    notes: dict[str, Any] = {}
    """What `doctor` should know. A `warning` is shown as one."""
    handled: int = 0
    """Since the process started: a planner's tasks, an agent's steps, an auditor's events, or others' requests."""
    errors: int = 0
    """Those of them that failed. For an auditor, the tries at sealing that failed."""
    version: VersionLabel = ""
    version_id: VersionId = ""
