"""What a caller sends: a task and its steps. Fields are only ever added."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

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
    """The least value of a number, or the least length of anything else."""
    max: float | None = None
    one_of: list[Any] | None = None
    contains: Id | None = None


Criteria = Annotated[list[Criterion], Meta(max_length=20)]


def expand_criteria(criteria: Any) -> Any:
    """Expand the short forms of criteria: one in place of a list, and a field's name for `{"field": name}`."""
    listed = criteria if isinstance(criteria, list | tuple) else [criteria]
    return [{"field": criterion} if isinstance(criterion, str) else criterion for criterion in listed]


class Call(Struct, frozen=True):
    """What a step that calls a tool asks for."""

    capability: str
    input: dict[str, Any]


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

    @property
    def kind(self) -> "Call | Task":
        """What a checked step does, as one case for each kind of step."""
        return Call(self.capability or "", self.input) if self.task is None else self.task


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
    """Whether steps that run in order go on after a failure. By default, only those that change nothing do."""
    semantic: bool = False
    dry_run: bool = False
    planner: Literal["auto", "rules", "model"] = "auto"
    scopes: list[Id] | None = None
    budget: Budget | None = None
    thread_id: Id | None = None
