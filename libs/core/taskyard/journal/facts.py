"""What can happen to a task. Each fact is the `data` of one event, and the journal is sound after any of them."""

from typing import Any, Literal

from msgspec import Struct

from taskyard.contract.errors import Error, ReceivedCode
from taskyard.contract.limits import QueueReason
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages.attempts import SuspendReason
from taskyard.contract.messages.prompt import Role
from taskyard.contract.messages.routing import Candidate, Pending, Route
from taskyard.contract.messages.workflows import CallKind, Version
from taskyard.contract.result import Approval, Artifact, Erased, Pause, PlanStep, Rerun, Spent, Status
from taskyard.contract.task import Budget, CallerTool, OnFailure


class Fact(Struct, kw_only=True, omit_defaults=True):
    secrets: Any = None
    """What the rest of the fact masks. It is stored apart, where only the mesh can read it."""


class Account(Struct, frozen=True):
    """A budget that steps spend from. The key is a task's run, or `<run>.<index>` for a step's own."""

    key: str
    budget: Budget


class Parent(Struct, kw_only=True, omit_defaults=True):
    """A sub-task's place in its family."""

    task_id: str
    step: str
    depth: int
    accounts: list[Account] = []
    """Its ancestors' budgets, topmost first."""
    elapsed: float = 0.0
    """The seconds that the topmost task had spent when this one was asked for."""
    read_only: bool = False
    """Set if no step of this sub-task may change anything, since that could repeat an effect."""
    has_undo: bool = False
    """Whether a task above it has undos."""


class Start(Fact, kw_only=True):
    """A planner has accepted the task."""

    run: str
    """Tells apart two tasks that had the same id. It is also the id of the task's span."""
    text: str | None = None
    digest: str
    """A hash of the body, salted with `run`. The body itself may hold secrets that only routing reveals."""
    salted: bool = False
    """The hash is also salted with the last of `secrets`, so that nobody can test guesses of a secret against it."""
    correlation_id: str
    traceparent: str
    tracestate: str = ""
    baggage: str = ""
    """The caller's, as a W3C header."""
    live_seconds: float = 0.0
    """`TASKYARD_TRACE_LIVE_SECONDS` if the task is traced, so that all its planners go by the same."""
    parent_span: str | None = None
    queued_at: float
    driver: str
    """The id of the queued message that brings the task back if its planner dies."""
    holder: str
    """Names the planner that holds the task."""
    reply_to: str | None = None
    is_ask: bool = False
    """Its caller is also to be answered when the task first needs a person."""
    budget: Budget
    scopes: list[list[str]] = []
    parent: Parent | None = None
    thread_id: str | None = None
    retry_of: str | None = None
    rerun: Rerun | None = None
    dry_run: bool = False
    demo: bool = False
    labels: dict[str, str] = {}
    template: str | None = None
    priority: int = 0
    tools: list[CallerTool] = []

    @property
    def format(self) -> int:
        """The journal format that a planner must know to run this task, or to retry it."""
        return 4 if self.rerun else 1


class Reused(Struct, omit_defaults=True):
    tool: str | None
    output: Any


class Origin(Struct, frozen=True):
    """The first task of a chain of retries."""

    task_id: str
    run: str


class EarlierSubTask(Struct, kw_only=True, omit_defaults=True):
    """A sub-task that a step's tool started in the task that this one retries."""

    key: str = ""
    completed: bool = False
    read_only: bool = False


class WorkflowCall(Struct, kw_only=True, omit_defaults=True):
    """A call that a workflow made. The last three fields are for one that a retry takes over."""

    key: str
    kind: CallKind
    step: str | None = None
    """None for a value or a note of progress."""
    digest: str = ""
    """In a task that has secrets it is among them, so that nobody can test guesses against it."""
    value: Any = None
    idempotent: bool = False
    error: Error | None = None
    dropped: bool = False
    optional: bool = False
    """A replay need not ask for it."""


class CallEvent(Struct):
    event: Literal["added", "ended", "dropped"]
    key: str


class Plan(Fact, kw_only=True):
    """Steps to add. A task has more than one of these if a model or a workflow plans it, or if it is undone."""

    steps: list[PlanStep]
    parallel: bool = False
    on_failure: OnFailure | None = None
    routes: dict[str, Route] = {}
    reused: dict[str, Reused] = {}
    """Steps that succeeded in the task that this one retries."""
    retried: dict[str, str] = {}
    """For a step that holds a task: the sub-task that failed there, which its new one retries."""
    earlier_subtasks: dict[str, dict[str, EarlierSubTask]] = {}
    """For a step whose tool called `ctx.run` there: its sub-tasks, by id."""
    origin: Origin | None = None
    """Set in a retry, whose steps keep the idempotency keys that they had there."""
    force: bool = False
    own_criteria: list[str] = []
    """Steps that gave criteria. The others are held to those of whichever tool in `routes` runs."""
    question: str | None = None
    pending: list[Pending] = []
    """What `question` asks, for the task's thread."""
    resets_subjects: bool = False
    """Its thread is no longer about the subjects of the tasks before it."""
    cues: list[str] = []
    """The tools' own words in the request that this one follows up. They say which figure the answer begins with."""
    units: dict[str, str] = {}
    """By step: the unit of its number, if only the task's text gives that."""
    warnings: list[str] = []
    role: Role | None = None
    by_model: bool = False
    criteria: list[str] = []
    """Those that the model fixed in the task that this one retries."""
    rejected: str | None = None
    """Why the model's last plan was sent back."""
    artifacts: dict[str, str] = {}
    """The kind of artifact that each skill in use promises."""
    expressions: dict[str, list[str]] = {}
    """For the capabilities that sub-tasks use, which `routes` lacks: the inputs that are expressions."""
    faults: dict[str, Error] = {}
    """The steps whose inputs cannot be right, which fail without being sent."""
    blocked_by: str | None = None
    """A step that is sure to fail, in a plan that would have effects. No other step then runs."""
    has_flow: bool = False
    """A step, at any depth, branches, loops, waits or has an undo, or the caller offers tools."""
    has_undo: bool = False
    undoes: bool = False
    """These steps are the task's undos, newest first. Each has the name of what it undoes, and then `.undo`."""
    times_undone: dict[str, int] = {}
    """By step: how often the tasks that this one retries undid it. Each time, it gets new idempotency keys."""
    keyed_by: dict[str, str] = {}
    """By step: the run that last gave it new idempotency keys, since a rerun made it another call."""
    effects: dict[str, str] = {}
    """By step: an earlier retry or rerun of the same task in which it had an effect that this journal does not show."""
    workflow: str | None = None
    """Set if these steps are calls of the workflow that this step runs."""
    calls: list[WorkflowCall] = []
    order: list[CallEvent] = []
    """For the calls that a retry takes over: what happened to each, in the order of the earlier history."""

    @property
    def format(self) -> int:
        """The journal format that a planner must know to run this plan."""
        if self.keyed_by or self.effects.keys() - self.reused.keys() or self.role == "fill":
            return 4
        if self.workflow or any(tool.workflow for route in self.routes.values() for tool in route.tools):
            return 3
        return 2 if self.has_flow else 1


class History(Struct, kw_only=True, omit_defaults=True):
    """What a workflow takes over from its run in the task that this one retries."""

    calls: Plan | None = None
    version: Version | None = None
    generation: int = 1
    input: dict[str, Any] | None = None
    """What `continue_as` last gave it."""
    had_effect: bool = False
    """Whether a call of an earlier generation may have changed something."""


class PlanSecrets(Struct, omit_defaults=True):
    templates: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    known: list[str] = []
    steps: dict[str, PlanStep] = {}
    """The steps whose condition, list, wait or undo is shown masked, as they really are."""
    params: dict[str, Any] = {}
    outer: dict[str, Any] = {}
    digests: dict[str, str] = {}
    """Those of a workflow's calls, by key."""
    histories: dict[str, History] = {}
    """By the id of a workflow's step."""


class Capped(Fact, kw_only=True):
    """The caller's ceiling in the policy lowered the task's budget to this."""

    budget: Budget
    policy: str


class StepFact(Fact, kw_only=True):
    step: str


class Routed(StepFact, kw_only=True):
    """The tools that a step may run on, best first, and why they were chosen."""

    capability: str
    tools: list[str]
    reason: str
    candidates: list[Candidate] = []


class LargeInput(StepFact, kw_only=True):
    """References copy this many bytes into the step's input, or into its sub-task."""

    size: int


class Deny(StepFact, kw_only=True):
    """The policy or the budget has ruled out one of a step's tools."""

    tool: str
    scope: str
    error: Error
    policy: str


class Grant(StepFact, kw_only=True):
    """The scoper has signed a token for an attempt."""

    attempt: int
    tool: str
    agent: str
    scope: str
    policy: str
    approved_by: str | None = None


class Dispatch(StepFact, kw_only=True):
    """A step goes to an agent or to the caller, or a sub-task to the planners."""

    attempt: int
    tool: str | None = None
    agent: str | None = None
    input: dict[str, Any] | None = None
    unfilled: bool = False
    """The input is shown with its references, since it is large and other steps read the same output."""
    subtask: str | None = None
    reserved: Spent | None = None
    """For a call to a model: the most that it may cost."""
    expires_at: float | None = None
    """Set if the caller runs the tool. The step waits for its result until then."""


class SubTask(StepFact, kw_only=True):
    """A running tool started a sub-task, or with `spent`, that one has ended."""

    subtask: str
    spent: Spent | None = None
    key: str = ""
    """Stands for what the tool asked. The first release stored none: see the planner's `spawning.find`."""
    execution: str = ""
    """Names one call of the tool's function. An attempt has several if it is delivered again."""
    retry_of: str | None = None
    read_only: bool = False
    """It is certain to change nothing, or to have changed nothing."""
    unsure: bool = False
    """One of its steps failed, and may have taken effect."""
    has_undo: bool = False
    """One of its steps has an undo."""
    status: Status | None = None
    error: Error | None = None
    tools: list[str] = []
    """The first few that its steps ran on."""


class SubTaskReused(StepFact, kw_only=True):
    """A running tool asked for a sub-task that an earlier call of it had started, and gets that one."""

    subtask: str
    key: str
    execution: str = ""


class Observe(StepFact, kw_only=True):
    """An attempt has ended, with an output or an error."""

    attempt: int
    tool: str | None = None
    success: bool
    output: Any = None
    error: Error | None = None
    size: int = 0
    ran: bool = True
    transient: bool = False
    retry_after: float | None = None
    instead: dict[str, Any] | None = None
    spent: Spent | None = None
    replica: str = ""
    warnings: list[str] = []
    signal_id: str | None = None
    """That of the signal which brought the result, if the caller ran the tool."""
    declared: ToolRef | None = None
    """No version that is up has the tool as it was authorized. This is the tool as one has it now."""
    failed_call: str = ""
    """The key of the call whose failure ended a workflow."""


class RunFact(StepFact, kw_only=True):
    """A fact about a workflow's run. It says whose code the run needs, since the auditor gets facts in any order."""

    agent: str = ""
    tool: str = ""
    run_version: Version = ""
    """The workflow's version when the run began."""


class Execution(RunFact, kw_only=True):
    """A replica has begun to run a workflow's function from the top. An attempt has only one of these."""

    attempt: int
    execution: str
    version: Version
    """That of the replica's code. The first is the run's, until it starts afresh."""
    replica: str = ""
    replayed: int = 0
    """How many calls were on record."""


class Suspend(RunFact, kw_only=True):
    """A workflow's attempt has ended, and the workflow has not.

    After `wait` it runs again when one of its calls ends, and after `code` when a new replica is up. After the
    other reasons it runs again at once.
    """

    attempt: int
    reason: SuspendReason
    differs: str = ""
    instance: str = ""
    """With `code`: the replica whose code differs."""
    expires_at: float = 0.0
    """With `code`: when it is tried again in any case."""
    input: dict[str, Any] | None = None
    """With `continue`: the next input."""


class Drop(StepFact, kw_only=True):
    """A workflow no longer waits for one of its calls. A signal that the call took is unread again."""

    key: str


class Review(StepFact, kw_only=True):
    """An output has been judged by its step's criteria."""

    attempt: int
    accepted: bool
    unmet: list[str] = []


class Revise(StepFact, kw_only=True):
    """A step will be tried again, perhaps with another input or tool."""

    action: str
    """`retry`, `fallback`, `amend` with `changes`, `wait` for a tool that is cooling off, `redeclare` or `replay`."""
    tool: str
    reason: str
    code: ReceivedCode = "unavailable"
    changes: dict[str, Any] = {}
    not_before: float = 0.0


class Queued(StepFact, kw_only=True):
    """A step that may run waits for its turn at its tool."""

    tool: str
    agent: str
    reason: QueueReason
    expires_at: float
    """When it queues again, in the same place, in case its ticket has been lost."""
    not_before: float = 0.0
    returned: int = 0
    """The attempt that this ends, if a replica handed one back."""
    ran: bool = False
    """An earlier delivery of that attempt may have run."""


class Dequeued(StepFact, kw_only=True):
    """A step's turn has come. It is authorized again, since the policy may have changed meanwhile."""

    tool: str
    agent: str
    reason: QueueReason
    seconds: float
    """How long it waited."""


class ApprovalRequired(StepFact, kw_only=True):
    """A step waits for an operator, or its sub-task does."""

    approvals: list[Approval]
    """The step's own, or those that its sub-task waits for."""
    subtask: str | None = None
    """Set if they are those of a sub-task that the step's tool started. The tool is still running."""
    schema: str = ""
    """The `schema_digest` of the tool. The approval holds for that schema alone."""


class ApprovalDecided(StepFact, kw_only=True):
    """A step's wait for an operator is over."""

    approved: bool | None
    """None for a step whose sub-task waits no more. The sub-task's journal has the decisions."""
    by: str | None = None
    """None if nobody decided in time."""
    reason: str | None = None
    subtask: str | None = None
    """As in `ApprovalRequired`."""


class NotTaken(StepFact, kw_only=True):
    """A step's condition is false, or it refers to a step that was not taken."""

    reason: str
    values: dict[str, Any] = {}
    """The short values that its condition read, by path."""


class LoopBegan(StepFact, kw_only=True):
    """A step with `for_each` adds a step for each item, named `step[index]`."""

    count: int
    not_taken: list[int] = []
    """The items for which its condition is false."""


class LoopEnded(StepFact, kw_only=True):
    """Every item has ended. The loop's output is made from theirs, and is not stored again."""

    error: Error | None = None


class WaitBegan(StepFact, kw_only=True):
    """A step sleeps, or with `signal`, waits for one."""

    expires_at: float
    signal: str | None = None
    question: str | None = None
    schema: dict[str, Any] | None = None


class WaitEnded(StepFact, kw_only=True):
    """A step has taken a signal, or with no `signal_id`, its time is up and that is no failure."""

    signal_id: str | None = None
    data: Any = None
    """The signal's, if that withheld it."""


class Signal(Fact, kw_only=True):
    """A signal has arrived. It is kept until a step takes it."""

    name: str
    signal_id: str
    by: str
    data: Any = None
    to_step: str | None = None
    """Set if it is for that step alone."""
    withheld: bool = False
    """Its data is only in `secrets`. It came before a workflow's wait, whose schema will say what in it is secret."""


class SignalPassed(Fact, kw_only=True):
    """A signal goes on to a step of a sub-task, which is waiting for it."""

    name: str
    signal_id: str
    to_task: str
    to_step: str


class EndedWait(Struct, kw_only=True, omit_defaults=True):
    """How a sub-task's wait for a signal ended."""

    task_id: str
    step: str
    signal: str
    signal_id: str | None = None
    """That of the signal which it took."""
    timed_out: bool = False


class SubTaskPaused(StepFact, kw_only=True):
    """The sleeps and waits that are under way in a step's sub-task have changed."""

    subtask: str
    pauses: list[Pause]
    ended: list[EndedWait] = []
    """A signal that was passed on to one of these, and that it did not take, is unread again."""
    has_question: bool = False
    """For the auditor, which cannot read `pauses` if they are too large for the event."""

    def __post_init__(self) -> None:
        self.has_question = any(pause.question for pause in self.pauses)


Standing = Literal["no_undo", "unknown", "undo_failed"]
"""Why an effect was not taken back."""


class UndosAdopted(StepFact, kw_only=True):
    """A sub-task has ended. If it completed, its parent runs its undos should the parent not complete."""

    subtask: str
    undos: dict[str, str] = {}
    """The capability of each, oldest first, by the name of what it undoes. Their inputs are in `secrets`."""
    routes: dict[str, Route] = {}
    faults: dict[str, Error] = {}
    """The undos whose inputs could not be filled in."""
    standing: dict[str, Standing] = {}
    """The sub-task's effects that no undo has taken back, or will."""


class AdoptedSecrets(Struct, omit_defaults=True):
    inputs: dict[str, dict[str, Any]] = {}
    known: list[str] = []


class Stop(Fact, kw_only=True):
    """A task that has undos will not complete. It starts no more steps, and is undone once none is running."""

    error: Error | None = None
    by: str | None = None
    """Who cancelled it."""
    failed_step: str | None = None
    """Set if the cause is that a step failed."""
    settle_until: float
    """Until then, a running step that has an undo may go on, so that its outcome is known."""
    seconds: float
    """The time limit for the undos."""


class Fail(StepFact, kw_only=True):
    """A step has failed for good."""

    error: Error


RESTORE = "taskyard restore"
"""The holder of a task from its restore until a planner takes it."""


class Takeover(Fact, kw_only=True):
    """Another planner holds the task from here on."""

    driver: str
    holder: str


class Park(Fact, kw_only=True):
    """No planner holds the task any more, since it can only wait."""

    until: float
    subtasks: list[str] = []
    """Those that it waits with. They wake it when they go on."""
    timer: int = 0
    """Where its timer is in the wake queue, so that it can be deleted if the task goes on sooner."""


class Finish(Fact, kw_only=True):
    """The task has ended. It is always the last fact."""

    status: Status
    answer: str
    error: Error | None = None
    warnings: list[str] = []
    artifacts: list[Artifact] = []
    spent: Spent
    erased: Erased | None = None
    """Set in the tombstone of a task that has been erased."""


EVENT_TYPES: dict[type[Fact], str] = {
    Start: "taskyard.start",
    Plan: "taskyard.plan",
    Capped: "taskyard.budget",
    Routed: "taskyard.route",
    LargeInput: "taskyard.large_input",
    Deny: "taskyard.deny",
    Grant: "taskyard.grant",
    Dispatch: "taskyard.dispatch",
    SubTask: "taskyard.subtask",
    SubTaskReused: "taskyard.subtask_reused",
    Observe: "taskyard.observe",
    Review: "taskyard.review",
    Revise: "taskyard.revise",
    Queued: "taskyard.queued",
    Dequeued: "taskyard.dequeued",
    ApprovalRequired: "taskyard.approval_required",
    ApprovalDecided: "taskyard.approval_decided",
    NotTaken: "taskyard.not_taken",
    LoopBegan: "taskyard.loop",
    LoopEnded: "taskyard.loop_ended",
    WaitBegan: "taskyard.wait",
    WaitEnded: "taskyard.wait_ended",
    Signal: "taskyard.signal",
    SignalPassed: "taskyard.signal_passed",
    SubTaskPaused: "taskyard.subtask_paused",
    UndosAdopted: "taskyard.undos_adopted",
    Execution: "taskyard.execution",
    Suspend: "taskyard.suspend",
    Drop: "taskyard.drop",
    Stop: "taskyard.stop",
    Fail: "taskyard.error",
    Takeover: "taskyard.takeover",
    Park: "taskyard.park",
    Finish: "taskyard.finish",
}
FACT_TYPES = {name: kind for kind, name in EVENT_TYPES.items()}
