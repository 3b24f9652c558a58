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
    """What a field of an output must be for its step to succeed. With no bound, it must be there and not empty.

    It is fixed when the plan is made. A field's path alone is short for `{"field": path}`.
    """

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
    """The name to wait for: up to 128 characters, with no space, `/` or `*`. It may hold references."""
    timeout: float | str | None = None
    """Seconds, an RFC 3339 time, or a reference to either. It defaults to 7 days."""
    optional: bool = False
    """At the timeout, succeed with `received: false`."""
    schema: dict[str, Any] | None = None
    """The JSON Schema (2020-12) of the signal's data. It holds no `${...}`, its `$ref` stays within it, and
    `patternProperties` and look-around are refused.
    """
    question: Annotated[str, Meta(min_length=1, max_length=4000)] | None = None


class CallerTool(Struct, kw_only=True, omit_defaults=True, frozen=True):
    """A tool that the task's caller runs. A step that calls it waits until the caller sends its result.

    The policy and the task's `scopes` must cover `caller:NAME`, and a model is offered only the tools that they do. The
    policy's rules for a tool of that name, its blocklist, approvals and the budget all apply. If the catalog has the
    name too, it means this tool in this task, with a warning, and meets no tool's `requires`.

    The result is the signal `tool-result`, with the call's `step`. An input and a result may each have 256 KiB, and an
    input that would hold a secret fails the step with `denied`. Only the caller or an operator may send the result, and
    no `signal:` scope does. It is refused with `not_found` before the call is made, and with `conflict` once the call
    has ended. After a call that may have taken effect, a model may not call that tool again in the task.
    """

    name: Annotated[str, Meta(pattern=r"\A_*[^\W_][\w.-]*\Z", max_length=120)]
    """Case and separators do not tell two names apart."""
    description: str = ""
    """The model reads its first 1,000 characters, as data and never as the operator's instructions."""
    input_schema: dict[str, Any] = {}
    """An input that misses it fails the step with `invalid_input`, and the caller is not asked. If a wait could not use
    the schema, only its plain types, bounds and field names are checked.
    """
    read_only: bool = False
    """It changes nothing, so it is low risk and idempotent. Otherwise it is medium risk, and a call that fails with any
    code but `invalid_input` may have taken effect.
    """
    timeout: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] = 24 * 3600.0
    """The seconds that a call waits for its result. A step's `budget.seconds` shortens it."""


class Step(Struct, kw_only=True, omit_defaults=True):
    id: str = ""
    """Up to 128 characters, none of `. $ { } [ ]`. It defaults to `step1`, `step2` and so on."""
    capability: Id | None = None
    """It must match exactly, apart from case and separators."""
    input: dict[str, Any] = {}
    """The tool's arguments, whose names must match exactly. A string may hold references, such as `${step}` or
    `${step.items.0.url}`. `$${` gives a literal `${`, and `${$}` a `$`.

    In an input whose schema has the format `expression`, a reference among other text must be one number, or a string
    that holds one: with -3, `${a.n} ** 2` is `(-3) ** 2`. Anything else, such as "1,234", fails the step with
    `invalid_input`.
    """
    needs: list[str] = []
    """The ids of the steps that must succeed first."""
    task: "Task | None" = None
    """A sub-task, in place of a capability. It has its own id, events and Result, and its scopes are those that it asks
    for, within its parent's. Its Result is the output whatever its status, and the step succeeds only if it completed.

    A reference in it means its own step if it has one of that name, and otherwise an ancestor's. References in its
    `text` are filled in as words, and one that would put a secret there fails the step.
    """
    budget: Budget | None = None
    """This step's own. For a workflow, it covers the calls' cost, and the time of each stretch between two waits."""
    criteria: Criteria | None = None
    """Used in place of the tool's own criteria."""
    if_: str | None = field(default=None, name="if")
    """A condition in CEL. If it is false, the step is not taken. In a loop, a condition that names `item` or `index` is
    worked out for every item before any runs, and any other decides for the whole loop.
    """
    for_each: list[Any] | str | None = None
    """A list, or a reference to one, of up to `TASKYARD_MAX_ITEMS`. The tool or the sub-task runs for each item.

    The output's `items` has the outputs of the items that were taken. After a failure, it also has the indexes that
    `succeeded` and were `skipped`, and `failed`, a list of `{index, error}`.
    """
    max_parallel: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    """How many items are under way at a time, counting those that wait. It defaults to 8."""
    sleep: float | str | None = None
    """Seconds, an RFC 3339 time with its offset, or a reference to either, in place of a capability. A time that has
    passed ends at once. The output is `{"until": TIME}`.
    """
    wait: SignalWait | None = None
    """A wait for a signal, in place of a capability. In the output, `by` is the caller who sent it."""
    undo: Call | None = None
    """What takes the step's effect back, if the task does not complete. One that is not idempotent runs at most once.
    On a step that holds a sub-task or a workflow, it runs in place of the undos inside that.
    """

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
    """What a caller sends, as UTF-8. It has exactly one of `text`, `steps` and `retry_of`.

    The names of its fields and its steps' fields may be in any letter case, so `TaskId` is `task_id`. A bare list of
    steps is rejected, and is never read as words.
    """

    task_id: Id | None = None
    """With none, every send is a new task. A rejected task uses up no id. To fetch a submitted task later, give it
    one.
    """
    text: str | None = None
    """Plain words. A `${...}` in it is not a reference."""
    steps: list[Step] | None = None
    retry_of: Id | None = None
    """A finished task whose plan and successful steps this one takes over, at any depth. Steps keep their idempotency
    keys.

    If a step that is not idempotent was entered and did not fail with `invalid_input`, the retry is rejected with
    `outcome_unknown`, unless it has `force`. A second retry is a `conflict` that names the first, but a dry run or a
    rejected retry does not count. A retry of a dry run runs its plan for real. A retry has the `tools` of its task, and
    a sub-task with undos is retried through its parent.

    In a model's plan, the failed steps run again, and the model goes on under the same criteria. With the planner
    `rules`, a retry asks no model, and warns that the plan may not be whole.
    """
    force: bool = False
    """With `retry_of`: also repeat a step that has taken effect, or may have."""
    from_: Annotated[str, Meta(min_length=1, max_length=1024)] | None = field(default=None, name="from")
    """With `retry_of`: a step that is to run again, with all that follows from it. It cannot name an item, a sub-task's
    step or a workflow's call. A sub-task is rerun through its parent.
    """
    set_: dict[str, dict[str, Any]] = field(default_factory=dict, name="set")
    """With `retry_of`: new inputs, by step and name. Each replaces one input as a whole, and may hold references. Those
    steps run again too.
    """
    parallel: bool = False
    """Start each step once those that it needs or refers to are done. Plans made from text are parallel."""
    on_failure: OnFailure | None = None
    """Whether steps that run in order go on after a failure. By default, only those whose tools are all low risk and
    idempotent do. The rest are `skipped`, as are sub-tasks, sleeps and waits.
    """
    semantic: bool = False
    """An unknown capability goes to the nearest low-risk tool, with a warning."""
    dry_run: bool = False
    """Plan, route and check inputs, and call no tool. The task ends `planned`, or `failed` if an input cannot be
    right.
    """
    planner: Literal["auto", "rules", "model"] = "auto"
    scopes: list[Id] | None = None
    budget: Budget | None = None
    thread_id: Id | None = None
    """A thread belongs to one caller, and is kept for 7 days after its last task. Sub-tasks have none."""
    labels: Labels = {}
    """Sub-tasks and retries inherit them. A name has up to 128 characters."""
    template: Id | None = None
    """The name of the template that gave it. It is the task's title in a list, and changes nothing else."""
    priority: Priority | None = None
    """Among one caller's tasks, the highest goes first. It defaults to its parent's, or else 0."""
    tools: Annotated[list[CallerTool], Meta(max_length=128)] = []
    """Tools that the caller runs, for this task's own steps, in up to 256 KiB. A text with tools is planned by the
    model, unless `planner` is `rules`. Rules never use them, and `warnings` says so.
    """
    params: dict[str, Any] = {}
    """Values that conditions read as `params`. A template puts its parameters here."""
    outer: dict[str, Any] = {}
    """Internal: what a sub-task's conditions read of the tasks above it, by name."""

    @property
    def is_rerun(self) -> bool:
        return self.from_ is not None or bool(self.set_)
