"""What the runtime tells the engine."""

from typing import Any

from msgspec import Struct, field

from taskyard.contract.errors import Error
from taskyard.contract.limits import QueueReason
from taskyard.contract.manifest import Manifest, ToolRef
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.messages.prompt import Role
from taskyard.contract.messages.routing import Form, Route, RouteReply
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.messages.workflows import Ask, Version
from taskyard.contract.result import Approval, Pause, Result, Spent
from taskyard.contract.task import OnFailure, Step
from taskyard.journal.facts import EarlierSubTask, EndedWait, History, Origin, Reused, Signal, UndosAdopted
from taskyard.journal.state import State


class Limits(Struct, frozen=True):
    """The settings that the engine goes by."""

    max_value_bytes: int
    max_outputs_bytes: int
    retry_wait_seconds: float
    approval_seconds: float
    max_inputs_bytes: int
    max_steps: int
    max_items: int
    undo_seconds: float
    max_model_rounds: int
    model_wait_seconds: float
    context_tools: tuple[str, ...]
    max_crashes: int
    max_subtask_depth: int


class Inheritance(Struct, frozen=True):
    """What a retry takes from the task that it retries."""

    reused: dict[str, Reused] = {}
    outputs: dict[str, Any] = {}
    known_secrets: list[str] = []
    subtasks: dict[str, str] = {}
    earlier_subtasks: dict[str, dict[str, EarlierSubTask]] = {}
    origin: Origin | None = None
    force: bool = False
    by_model: bool = False
    criteria: list[str] = []
    times_undone: dict[str, int] = {}
    keyed_by: dict[str, str] = {}
    new_keys: list[str] = []
    """The steps that get idempotency keys of this task's own."""
    effects: dict[str, str] = {}
    needs_model: bool = False
    """Steps that a model chose were left out, for it to choose anew."""
    signals: list[Signal] = []
    """Those that no step took."""
    histories: dict[str, History] = {}


class Planned(Struct, frozen=True):
    """Steps to add to the task, with their routes."""

    steps: list[Step]
    parallel: bool
    routing: RouteReply
    inherited: Inheritance = field(default_factory=Inheritance)
    number: int = 0
    """How many plans the task had when this one was asked for."""
    role: Role | None = None
    by_model: bool = False
    rejected: str | None = None
    artifacts: dict[str, str] = {}
    expressions: dict[str, list[str]] = {}
    on_failure: OnFailure | None = None
    faults: dict[str, Error] = {}
    """By step id: why its input cannot be right."""
    params: dict[str, Any] = {}
    outer: dict[str, Any] = {}
    undoes: bool = False


class Concluded(Struct, frozen=True):
    """A model has no more steps to add, and this is how the task ends."""

    number: int
    text: str = ""
    error: Error | None = None
    question: str | None = None


class Exporting(Struct, frozen=True):
    """The task needs no steps, since it asks for the data of earlier ones on its thread."""

    earlier: list[State]
    form: Form = "csv"


class Refusal(Struct, frozen=True):
    """Why a tool that the policy allows cannot run: it is cooling off `until` a time, or else it is over budget."""

    error: Error
    until: float | None = None


class Cancelled(Struct, frozen=True):
    by: str


class Aborted(Struct, frozen=True):
    """The task cannot go on, for a reason that belongs to no step."""

    error: Error
    at_once: bool = False
    """No planner is to run it any more, even for its undos."""


class Signalled(Struct, frozen=True):
    name: str
    signal_id: str
    by: str
    data: Any = None
    to_step: str | None = None


class TookOver(Struct, frozen=True):
    driver: str
    holder: str


class Tick(Struct, frozen=True):
    """Time has passed. Waits that had run out by `since` were dealt with at an earlier Tick."""

    since: float = 0.0


class StepInput(Struct, frozen=True):
    """An input about one step, which goes to the rules of that step's kind."""

    step: str


class Authorization(StepInput, frozen=True):
    """The answer to `Authorize`: what the policy, the circuit breaker and the budget say."""

    version: int
    decision: PolicyDecision
    refusal: Refusal | None = None
    reserved: Spent | None = None
    """What the ledger set aside, if the tool has a meter."""
    manifest: Manifest | None = None
    """The tool as the catalog has it now, if the step needs an approval or has had one."""
    queue: QueueReason | None = None
    """Set if it must first wait for its turn."""


class Turn(StepInput, frozen=True):
    """A step that has queued may go."""

    number: int
    """How often it had queued."""


class InputRefused(StepInput, frozen=True):
    """The answer to `Authorize` for a large input that could not be filled in."""

    version: int
    error: Error


class OperatorDecided(StepInput, frozen=True):
    version: int
    """The step's version when the operator saw it, so that a decision never reaches a later question."""
    approved: bool
    by: str
    reason: str | None = None


class Replied(StepInput, frozen=True):
    """An agent has answered an attempt."""

    attempt: int
    reply: AttemptReply
    output: Any = None
    size: int = 0
    declared: ToolRef | None = None
    """As in `facts.Observe`."""


class SubTaskWaits(StepInput, frozen=True):
    """What a sub-task waits for, or nothing once it waits no more. A tool may have started it."""

    subtask: str
    approvals: list[Approval]
    pauses: list[Pause] = []
    ended: list[EndedWait] = []
    """The waits for signals that it was last known to have, and that are over."""


class SubTaskFinished(StepInput, frozen=True):
    """The sub-task that a step holds has its Result."""

    result: Result
    size: int = 0
    unmasked: Result | None = None
    """The Result with its secret outputs, if it has any."""
    known_secrets: list[str] = []
    undos: UndosAdopted | None = None


class SpawnRequested(StepInput, frozen=True):
    """A running tool calls `ctx.run`."""

    attempt: int
    execution: str
    key: str
    written_key: str
    """The key as it would be if the order of the task's fields counted."""
    read_only: bool = False
    """Whether the sub-task is to be kept from changing anything."""
    has_undo: bool = False


class SpawnedFinished(StepInput, frozen=True):
    """A sub-task that a tool started has ended."""

    subtask: str
    spent: Spent
    read_only: bool = False
    unsure: bool = False
    undos: UndosAdopted | None = None
    result: Result | None = None


class WorkflowLoaded(StepInput, frozen=True):
    """A replica is about to run a workflow's function."""

    attempt: int
    execution: str
    version: Version
    replica: str


class WorkflowAsked(StepInput, frozen=True):
    """A running workflow has made calls, given some up, or ended local steps."""

    attempt: int
    asks: list[Ask] = []
    routes: dict[str, Route] = {}
    faults: dict[str, Error] = {}
    """By step id: why its input cannot be right."""
    drops: list[str] = []
    reports: list[Replied] = []


class NewReplica(StepInput, frozen=True):
    """A replica is up that a workflow, which waits for other code since this attempt, has not tried."""

    attempt: int


Input = Planned | Concluded | Exporting | Cancelled | Aborted | Signalled | TookOver | Tick | StepInput
