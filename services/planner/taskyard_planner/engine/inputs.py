"""What the shell tells the core, and what the core asks of the shell."""

from typing import Any

from msgspec import Struct, field

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import AttemptReply, PolicyDecision, RouteReply
from taskyard.contract.prompt import Role
from taskyard.contract.result import Approval, Result, Spent
from taskyard.contract.task import OnFailure, Step
from taskyard.journal.facts import EarlierSubTask, Origin, Reused
from taskyard.journal.state import State


class Limits(Struct, frozen=True):
    max_value_bytes: int
    max_outputs_bytes: int
    retry_wait_seconds: float
    approval_seconds: float
    max_inputs_bytes: int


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


class Planned(Struct, frozen=True):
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


class Concluded(Struct, frozen=True):
    """In place of more steps, for a task that a model steers."""

    number: int
    text: str = ""
    error: Error | None = None
    question: str | None = None


class Exporting(Struct, frozen=True):
    """In place of a plan: the task asks for the data of an earlier one on its thread."""

    earlier: State


class Hold(Struct, frozen=True):
    """Why a tool that the policy allows cannot run: it is cooling off `until` a time, or else it is over budget."""

    error: Error
    until: float | None = None


class Authorization(Struct, frozen=True):
    step: str
    turn: int
    decision: PolicyDecision
    hold: Hold | None = None
    reserved: Spent | None = None
    """What the ledger set aside, if the tool has a meter."""
    manifest: Manifest | None = None
    """The tool as the catalog has it now, if the step needs an approval or has had one."""


class InputRefused(Struct, frozen=True):
    """In place of `Ruled`, for a large input that could not be filled in."""

    step: str
    turn: int
    error: Error


class Replied(Struct, frozen=True):
    step: str
    attempt: int
    outcome: AttemptReply
    output: Any = None
    size: int = 0


class SubTaskFinished(Struct, frozen=True):
    step: str
    result: Result
    size: int = 0
    unmasked: Result | None = None
    """The finished Result with its secret outputs, if it has any."""
    known_secrets: list[str] = []


class SpawnRequested(Struct, frozen=True):
    """A running tool calls `ctx.run`."""

    step: str
    attempt: int
    execution: str
    key: str
    written_key: str
    """The key as it would be if the order of the task's fields counted."""
    read_only: bool = False
    """Whether the sub-task is to be kept from changing anything."""


class SubTaskWaits(Struct, frozen=True):
    """Of one that a tool started: the approvals that it waits for, or none once it waits no more."""

    step: str
    subtask: str
    approvals: list[Approval]


class SpawnedFinished(Struct, frozen=True):
    """Of one that a tool started."""

    step: str
    subtask: str
    spent: Spent
    read_only: bool = False
    unsure: bool = False


class OperatorDecided(Struct, frozen=True):
    step: str
    turn: int
    """The step's turn when the operator saw it, so that a decision never reaches a later question."""
    approved: bool
    by: str
    reason: str | None = None


class Cancelled(Struct, frozen=True):
    by: str


class Aborted(Struct, frozen=True):
    """The task cannot go on, for a reason that belongs to no step."""

    error: Error


class TookOver(Struct, frozen=True):
    driver: str
    holder: str


class Tick(Struct, frozen=True):
    """Time has passed."""


Input = (
    Planned
    | Concluded
    | Exporting
    | Authorization
    | InputRefused
    | Replied
    | SubTaskFinished
    | SpawnRequested
    | SubTaskWaits
    | SpawnedFinished
    | OperatorDecided
    | Cancelled
    | Aborted
    | TookOver
    | Tick
)
