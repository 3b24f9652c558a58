"""What a caller gets back. Fields are only ever added."""

import enum
from typing import Any, Literal, TypeVar, overload

import msgspec
from msgspec import Struct

from taskyard.contract.errors import CODES, Error, TaskyardError, did_you_mean
from taskyard.contract.limits import QueueReason
from taskyard.contract.task import Budget, Call, Criterion, SignalWait

T = TypeVar("T")

Status = Literal[
    "running", "waiting", "completed", "partial", "failed", "rejected", "cancelled", "planned", "needs_input"
]
UNFINISHED: tuple[Status, ...] = ("running", "waiting")


class PlanStep(Struct, omit_defaults=True):
    """A step as the journal and the Result show it: secrets masked, and `needs` including its references."""

    id: str
    capability: str | None
    input: dict[str, Any]
    """As it was asked, even if it was revised. A secret reads `[secret]`, and so does every input of a step that no
    tool offers, since nothing says which of those are secret.
    """
    needs: list[str]
    task: dict[str, Any] | None = None
    budget: Budget | None = None
    criteria: list[Criterion] = []
    """The step's own, or else its first tool's."""
    if_: str | None = msgspec.field(default=None, name="if")
    for_each: list[Any] | str | None = None
    max_parallel: int | None = None
    sleep: float | str | None = None
    wait: SignalWait | None = None
    undo: Call | None = None
    workflow: str | None = None
    """For a workflow's call: the id of that workflow's step. Calls do not count towards the task's status."""
    local: str | None = None
    """The name of a workflow's local step, which has no capability."""


class Outcome(enum.StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    NOT_TAKEN = "not_taken"
    """It had no reason to run, which is no failure."""


class StepResult(Struct):
    success: bool
    tool: str | None
    output: Any
    error: Error | None
    outcome: Outcome | None = None
    """Never None once it is made. It has a default since a Result that was stored may lack it."""

    def __post_init__(self) -> None:
        self.outcome = self.outcome or (Outcome.SUCCEEDED if self.success else Outcome.FAILED)


class Pause(Struct, kw_only=True, omit_defaults=True):
    """A step that sleeps, or waits for a signal or its turn. `task_id` is a sub-task's, if it belongs to one."""

    task_id: str
    step: str
    expires_at: float
    """When it wakes or times out, in seconds since 1970."""
    signal: str | None = None
    """None for a sleep, and for a wait for code."""
    question: str | None = None
    schema: dict[str, Any] | None = None
    tool: str | None = None
    """Set if the signal is the result of this tool, which the caller runs."""
    code: str | None = None
    """Set if a workflow waits for a replica whose code matches its history. It says what differs."""
    queue: QueueReason | None = None
    """Set if the step waits for its turn. It never times out: at `expires_at` it only checks its place."""
    queued_for: str | None = None
    """With `queue`: the tool."""


class ProgressNote(Struct, frozen=True):
    """What a step last said of how far it has come."""

    text: str
    fraction: float | None = None


class StepNote(Struct, frozen=True):
    """A note of progress, as a task's followers get it."""

    step: str
    text: str
    fraction: float | None = None


class PendingCall(Struct, kw_only=True):
    """What the caller is asked to run. The result goes back in the signal `tool-result`, with this `step`."""

    step: str
    tool: str
    input: dict[str, Any]
    expires_at: float


class Question(Struct, kw_only=True):
    """What a person is asked. The answer is the data of a signal to `task_id`."""

    task_id: str
    step: str
    signal: str
    question: str
    schema: dict[str, Any] | None
    expires_at: float


class SignalReceipt(Struct, kw_only=True):
    """Says that a signal is stored. It tells its sender nothing else of the task."""

    task_id: str
    name: str
    signal_id: str


class Approval(Struct):
    """What an operator is asked to allow. `task_id` is a sub-task's, if the step belongs to one."""

    task_id: str
    step: str
    tool: str
    agent: str
    scope: str
    risk: str
    input: dict[str, Any]
    expires_at: float
    id: str = "1"
    """Counts the times that this step has asked, from 1. It asks again for a fallback tool or a revised input."""


class Spent(Struct, frozen=True):
    usd: float = 0.0
    seconds: float = 0.0
    steps: int = 0
    tokens: int = 0


class BlobRef(Struct, frozen=True):
    """A JSON value that is too large for one message, stored in chunks.

    To read it, request `$JS.API.DIRECT.GET.TASKYARD_BLOBS.<subject>.<n>` for each `n` from 0 to `chunks - 1`, and join
    the bodies. It lasts as long as its task, or for an hour if the reply is about no task.
    """

    subject: str
    chunks: int
    size: int
    sha256: str


class Artifact(Struct, kw_only=True, omit_defaults=True):
    """An answer's data for a program. A field that has its default is left out."""

    kind: str
    """`table`, `chart` or `export`."""
    title: str
    steps: list[str]
    """The steps whose outputs it holds."""
    source: str = ""
    sample: bool = False
    columns: list[str] = []
    rows: list[list[Any]] = []
    """A JSON value for each column. A chart's rows are its points: a label, and a number for each line."""
    unit: str = ""
    """What a chart's numbers count."""
    omitted: int = 0
    """How many rows were left out to keep it within bounds."""
    filename: str = ""
    media_type: str = ""
    content: str = ""
    """An export's text."""


class Rerun(Struct, kw_only=True):
    """What a rerun was asked to change in the task that it retries."""

    from_step: str | None = msgspec.field(default=None, name="from")
    inputs: dict[str, list[str]] = msgspec.field(default_factory=dict, name="set")
    """The names of the new inputs, by step. Their values are in the plan, where secrets are masked."""


class Erased(Struct, frozen=True):
    """Who erased a task, and when, in RFC 3339."""

    by: str
    at: str


class Result(Struct, kw_only=True):
    """Where a task stands. `msgspec.to_builtins(result)` gives its JSON form."""

    task_id: str
    status: Status
    """A task that a limit or a model's refused review cuts short is at best `partial`. With `needs_input`, `plan` shows
    the step that lacks an input.
    """
    answer: str = ""
    """Markdown for a person. It sums up at most 40 steps, and says when it leaves something out."""
    plan: list[PlanStep] = []
    """A model's plan grows round by round, and this has the tools' steps of every round. The model's own calls, such as
    `plan:1`, `review:1` and `answer:1`, show only in events, `spent` and `approvals`.
    """
    results: dict[str, StepResult] = {}
    error: Error | None = None
    """The first cause."""
    warnings: list[str] = []
    trace_id: str = ""
    trace_url: str | None = None
    """The trace in Jaeger, if the planner has `TASKYARD_JAEGER_URL`. It is in no event."""
    demo: bool = False
    waiting_for: str | None = None
    """While it is `running`: a service's name, `timer`, `signal:NAME`, `queue` or `code`."""
    approvals: list[Approval] = []
    """Like a question or a tool call, each lasts until its `expires_at`, in seconds since 1970."""
    spent: Spent = msgspec.field(default_factory=Spent)
    artifacts: list[Artifact] = []
    questions: list[Question] = []
    pauses: list[Pause] = []
    """Every sleep, wait and queued step that is under way, here or in a sub-task."""
    undone: dict[str, StepResult] = {}
    """The result of each undo, by `step` or `step[index]`. A sub-task's steps follow its own, after a dot."""
    labels: dict[str, str] = {}
    tool_calls: list[PendingCall] = []
    """The calls of the caller's own tools that have no result yet."""
    progress: dict[str, ProgressNote] = {}
    """By step, for those that have not ended."""
    parent: str | None = None
    """For a sub-task: the id of the task that started it."""
    retry_of: str | None = None
    rerun: Rerun | None = None
    """Set if the retry had `from` or `set`."""
    erased: Erased | None = None
    """Set if its content has been erased. Its status, its error's code and what it spent are still its own."""

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @overload
    def output(self, step: str, type: type[T]) -> T: ...

    @overload
    def output(self, step: str, type: Any = None) -> Any: ...

    def output(self, step: str, type: Any = None) -> Any:
        """The output of a step that succeeded: as it is, or as a `type` such as a model or `list[int]`.

        Raises:
            TaskyardError: With the step's own code if it failed, `skipped` if it was not taken, `not_found` if there
                is no such step or it has not run, and `invalid_input` if the output does not fit the type.
        """
        ended = self.results.get(step)
        if ended is None:
            raise TaskyardError("not_found", self._why_no_result(step))
        if ended.outcome is Outcome.NOT_TAKEN:
            raise TaskyardError("skipped", f"The step {step!r} was not taken, so it has no output.")
        if not ended.success:
            error = ended.error or Error("tool_failed", "")
            code = error.code if error.code in CODES else "tool_failed"
            raise TaskyardError(code, f"The step {step!r} failed, so it has no output. {error.message}")
        if type is None:
            return ended.output
        from taskyard.contract.typed_output import as_type

        return as_type(ended.output, type, f"The output of step {step!r}")

    def _why_no_result(self, step: str) -> str:
        if self.erased:
            return f"The step {step!r} has no output. {self.answer}"
        ids = [each.id for each in self.plan]
        if step in ids or not ids:
            why = f" {self.error.message}" if self.error else ""
            return f"The step {step!r} has no output{'' if self.finished else ' yet'}: the task is {self.status}.{why}"
        listed = f" Its steps are: {', '.join(ids[:10])}{', …' if len(ids) > 10 else ''}."
        return f"The task has no step {step!r}.{did_you_mean(str(step), ids) or listed}"


class TaskSummary(Struct, kw_only=True):
    """One row of `control.list`. Times are RFC 3339."""

    task_id: str
    caller: str
    status: Status
    text: str | None
    """The start of its text."""
    started_at: str
    finished_at: str | None
    trace_id: str
    updated_at: str | None = None
    """When it last did something. Parking and a takeover do not count."""
    thread_id: str | None = None
    correlation_id: str | None = None
    parent_id: str | None = None
    """The same as `parent`."""
    title: str = ""
    """Its text, or else its template, or else its capabilities, or else its id, in up to 200 characters."""
    labels: dict[str, str] = {}
    error: Error | None = None
    """Its message is cut to 500 characters."""
    parent: str | None = None
    """For a sub-task: the id of the task that started it."""
    retry_of: str | None = None
    erased: bool = False
    queued: bool = False
    """No planner has begun it, and `started_at` is when it was queued. `list` gives no such row."""


class TaskPage(Struct):
    tasks: list[TaskSummary]
    cursor: str | None
    is_behind: bool = False
    """The auditor had not caught up with the journal, so the latest tasks and changes may be missing."""
    total: int | msgspec.UnsetType = msgspec.UNSET
    """Only with `count`: how many tasks pass the filters, on all pages. It stops counting at 10,000."""


class Selection(Struct):
    """The tasks that a cancel or a retry of many would touch, oldest first."""

    tasks: list[TaskSummary]
    is_behind: bool = False
    warnings: list[str] = []
    """Why some tasks that match may be missing."""


class TaskOutcome(Struct, kw_only=True):
    """What became of one task in a cancel or a retry of many."""

    task_id: str
    caller: str
    done: bool
    """Whether the task was stopped, or its retry was accepted."""
    retry_id: str | None = None
    status: Status | None = None
    """That of the task, or of its retry. None if the request was refused."""
    error: Error | None = None
    """Why it was refused, or else the error of that task."""
    warnings: list[str] = []


def rejected(task_id: str, error: Error, trace_id: str = "") -> Result:
    return Result(task_id=task_id, status="rejected", answer=error.message, error=error, trace_id=trace_id)
