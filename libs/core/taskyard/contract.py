"""What callers send and get back. Fields are only ever added."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from taskyard.errors import Error

Status = Literal[
    "running", "waiting", "completed", "partial", "failed", "rejected", "cancelled", "planned", "needs_input"
]
UNFINISHED: tuple[Status, ...] = ("running", "waiting")

OnFailure = Literal["continue"]

MAX_ID_CHARS = 128
MAX_SECONDS = 7 * 24 * 3600
"""The longest budget. Claims are kept for longer than this, so no step outlives its claim."""

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARS)]


class Budget(Struct, kw_only=True, omit_defaults=True, frozen=True):
    usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    seconds: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    steps: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    tokens: Annotated[int, Meta(ge=0, le=10**12)] | None = None


class Criterion(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a field of an output must be for its step to succeed. With no bound, it must be there and not empty."""

    field: Annotated[str, Meta(pattern=r"\A\S{1,128}\Z")]
    min: float | None = None
    """Of a number, or of the length of anything else."""
    max: float | None = None
    one_of: list[Any] | None = None
    contains: Id | None = None


Criteria = Annotated[list[Criterion], Meta(max_length=20)]


def spell_out(criteria: Any) -> Any:
    """Criteria as people give them, where a field's name stands for `{"field": name}`, ready to be checked."""
    listed = criteria if isinstance(criteria, list | tuple) else [criteria]
    return [{"field": criterion} if isinstance(criterion, str) else criterion for criterion in listed]


class Step(Struct, kw_only=True, omit_defaults=True):
    id: str = ""
    capability: Id | None = None
    input: dict[str, Any] = {}
    needs: list[str] = []
    task: "Task | None" = None
    """A sub-task, in place of a capability."""
    budget: Budget | None = None
    criteria: Criteria | None = None
    """In place of the tool's own."""


class Task(Struct, kw_only=True, omit_defaults=True):
    task_id: Id | None = None
    text: str | None = None
    steps: list[Step] | None = None
    retry_of: Id | None = None
    """A finished task whose plan and successful steps this one takes over."""
    force: bool = False
    """With `retry_of`: also repeat a step that is not idempotent and may have run."""
    parallel: bool = False
    on_failure: OnFailure | None = None
    """For steps that run in order. By default, only those that change nothing go on after a failure."""
    semantic: bool = False
    dry_run: bool = False
    planner: Literal["auto", "rules", "model"] = "auto"
    scopes: list[Id] | None = None
    budget: Budget | None = None
    thread_id: Id | None = None


class PlanStep(Struct, omit_defaults=True):
    """A step as the journal and the Result show it: secrets masked, and `needs` including its references."""

    id: str
    capability: str | None
    input: dict[str, Any]
    needs: list[str]
    task: dict[str, Any] | None = None
    budget: Budget | None = None
    criteria: list[Criterion] = []


class StepResult(Struct):
    success: bool
    tool: str | None
    output: Any
    error: Error | None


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
    """Counts the times that this step has asked. It asks again for a fallback tool or a revised input."""


class Spent(Struct, frozen=True):
    usd: float = 0.0
    seconds: float = 0.0
    steps: int = 0
    tokens: int = 0


class BlobRef(Struct, frozen=True):
    """A JSON value stored in chunks at `<subject>.0` to `<subject>.<chunks - 1>`."""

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
    """A JSON value for each column. A chart's rows are its points: a label and a number."""
    omitted: int = 0
    """How many rows were left out to keep it within bounds."""
    filename: str = ""
    media_type: str = ""
    content: str = ""
    """An export's text."""


class Result(Struct, kw_only=True):
    """Where a task stands. `msgspec.to_builtins(result)` gives its JSON form."""

    task_id: str
    status: Status
    answer: str = ""
    plan: list[PlanStep] = []
    results: dict[str, StepResult] = {}
    error: Error | None = None
    warnings: list[str] = []
    trace_id: str = ""
    trace_url: str | None = None
    """The trace in Jaeger, if the planner knows its address."""
    demo: bool = False
    waiting_for: str | None = None
    approvals: list[Approval] = []
    spent: Spent = msgspec.field(default_factory=Spent)
    artifacts: list[Artifact] = []

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


class TaskSummary(Struct, kw_only=True):
    """One row of `control.list`. Times are RFC 3339."""

    task_id: str
    caller: str
    status: Status
    text: str | None
    started_at: str
    finished_at: str | None
    trace_id: str


class TaskPage(Struct):
    tasks: list[TaskSummary]
    cursor: str | None


def rejected(task_id: str, error: Error, trace_id: str = "") -> Result:
    return Result(task_id=task_id, status="rejected", answer=error.message, error=error, trace_id=trace_id)
