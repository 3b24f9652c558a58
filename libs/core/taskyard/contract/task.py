"""What a caller sends: a task and its steps. Fields are only ever added."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from taskyard.contract.limits import Priority

OnFailure = Literal["continue"]

MAX_ID_CHARS = 128
MAX_SECONDS = 7 * 24 * 3600
"""The longest budget. Claims are kept for longer than this, so no step outlives its claim."""

MAX_PARALLEL = 8
"""How many of a loop's items run at a time, unless it says otherwise."""

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARS)]
Labels = Annotated[dict[Id, Annotated[str, Meta(max_length=256)]], Meta(max_length=16)]


class Budget(Struct, kw_only=True, omit_defaults=True, frozen=True):
    usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    seconds: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    steps: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    tokens: Annotated[int, Meta(ge=0, le=10**12)] | None = None


class Criterion(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a field of an output must be for its step to succeed. With no bound, it must be there and not empty."""

    field: Annotated[str, Meta(pattern=r"\A\S{1,128}\Z")]
    min: float | None = None
    """The least value of a number, or the least length of anything else."""
    max: float | None = None
    one_of: list[Any] | None = None
    contains: Id | None = None


Criteria = Annotated[list[Criterion], Meta(max_length=20)]


def expand_criteria(criteria: Any) -> Any:
    """Expand the short forms of criteria: one in place of a list, and a field's name for `{"field": name}`."""
    listed = criteria if isinstance(criteria, list | tuple) else [criteria]
    return [{"field": criterion} if isinstance(criterion, str) else criterion for criterion in listed]


class Call(Struct, frozen=True, forbid_unknown_fields=True):
    """A call of a tool: what most steps ask for, and every undo."""

    capability: Id
    input: dict[str, Any] = {}


class Sleep(Struct, frozen=True):
    when: float | str
    """Seconds, an RFC 3339 time, or a reference to either."""


class SignalWait(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A wait for a signal. With a `question`, a person is being asked."""

    signal: str
    timeout: float | str | None = None
    """Seconds, an RFC 3339 time, or a reference to either. It defaults to 7 days."""
    optional: bool = False
    """At the timeout, succeed with `received: false`."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of the signal's data."""
    question: Annotated[str, Meta(min_length=1, max_length=4000)] | None = None


class CallerTool(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """A tool that the task's caller runs. A step that calls it waits until the caller sends its result."""

    name: Annotated[str, Meta(pattern=r"\A_*[^\W_][\w.-]*\Z", max_length=120)]
    description: str = ""
    input_schema: dict[str, Any] = {}
    read_only: bool = False
    """It changes nothing, so it is low risk, and a model may call it again with the same input."""
    timeout: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] = 24 * 3600.0
    """The seconds that a call waits for its result."""


class Step(Struct, kw_only=True, omit_defaults=True):
    id: str = ""
    capability: Id | None = None
    input: dict[str, Any] = {}
    needs: list[str] = []
    task: "Task | None" = None
    """A sub-task, in place of a capability."""
    budget: Budget | None = None
    criteria: Criteria | None = None
    """Used in place of the tool's own criteria."""
    if_: str | None = field(default=None, name="if")
    """A condition in CEL. If it is false, the step is not taken."""
    for_each: list[Any] | str | None = None
    """A list, or a reference to one. The tool or the sub-task runs for each of its items."""
    max_parallel: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    sleep: float | str | None = None
    """Seconds, or an RFC 3339 time, in place of a capability."""
    wait: SignalWait | None = None
    undo: Call | None = None
    """What takes the step's effect back, if the task does not complete."""

    @property
    def kind(self) -> "Call | Task | Sleep | SignalWait":
        """What a checked step does: once, or with `for_each`, for each item."""
        if self.sleep is not None:
            return Sleep(self.sleep)
        return self.wait or self.task or Call(self.capability or "", self.input)

    @property
    def capabilities(self) -> list[str]:
        """Those that must be routed for it: its own, and its undo's."""
        return [name for name in (self.capability, self.undo and self.undo.capability) if name]


class Task(Struct, kw_only=True, omit_defaults=True):
    task_id: Id | None = None
    text: str | None = None
    steps: list[Step] | None = None
    retry_of: Id | None = None
    """A finished task whose plan and successful steps this one takes over."""
    force: bool = False
    """With `retry_of`: also repeat a step that has taken effect, or may have."""
    from_: Annotated[str, Meta(min_length=1, max_length=1024)] | None = field(default=None, name="from")
    """With `retry_of`: a step that is to run again, with all that follows from it."""
    set_: dict[str, dict[str, Any]] = field(default_factory=dict, name="set")
    """With `retry_of`: new inputs, by step and name. Those steps run again too."""
    parallel: bool = False
    on_failure: OnFailure | None = None
    """Whether steps that run in order go on after a failure. By default, only those that change nothing do."""
    semantic: bool = False
    dry_run: bool = False
    planner: Literal["auto", "rules", "model"] = "auto"
    scopes: list[Id] | None = None
    budget: Budget | None = None
    thread_id: Id | None = None
    labels: Labels = {}
    """Sub-tasks inherit them."""
    template: Id | None = None
    """The name of the template that gave it. It is the task's title in a list, and changes nothing else."""
    priority: Priority | None = None
    """Among one caller's tasks, the highest goes first. It defaults to its parent's, or else 0."""
    tools: Annotated[list[CallerTool], Meta(max_length=128)] = []
    """Tools that the caller runs, for this task's own steps."""
    params: dict[str, Any] = {}
    """Values that conditions read as `params`. A template puts its parameters here."""
    outer: dict[str, Any] = {}
    """Internal: what a sub-task's conditions read of the tasks above it, by name."""

    @property
    def is_rerun(self) -> bool:
        return self.from_ is not None or bool(self.set_)
