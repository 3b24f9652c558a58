"""What the shell tells the core, and what the core asks of the shell."""

from dataclasses import dataclass, field
from typing import Any

from taskyard.brief import Role
from taskyard.contract import Result, Spent, Step
from taskyard.errors import Error
from taskyard.journal.facts import Reused
from taskyard.journal.state import State
from taskyard.manifest import ToolRef
from taskyard.messages import Outcome, RouteReply, Verdict


@dataclass(frozen=True, slots=True)
class Limits:
    max_value_bytes: int
    max_outputs_bytes: int
    retry_wait_seconds: float
    approval_seconds: float


@dataclass(frozen=True, slots=True)
class Inheritance:
    """What a retry takes from the task that it retries."""

    reused: dict[str, Reused] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    known_secrets: list[str] = field(default_factory=list)
    subtasks: dict[str, str] = field(default_factory=dict)
    force: bool = False
    by_model: bool = False
    criteria: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Planned:
    steps: list[Step]
    parallel: bool
    routing: RouteReply
    inherited: Inheritance = field(default_factory=Inheritance)
    number: int = 0
    """How many plans the task had when this one was asked for."""
    role: Role | None = None
    by_model: bool = False
    rejected: str | None = None
    artifacts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Concluded:
    """In place of more steps, for a task that a model steers."""

    number: int
    text: str = ""
    error: Error | None = None
    question: str | None = None


@dataclass(frozen=True, slots=True)
class Exporting:
    """In place of a plan: the task asks for the data of an earlier one on its thread."""

    earlier: State


@dataclass(frozen=True, slots=True)
class Hold:
    """Why a tool that the policy allows cannot run: it is cooling off `until` a time, or else it is over budget."""

    error: Error
    until: float | None = None


@dataclass(frozen=True, slots=True)
class Ruled:
    step: str
    turn: int
    verdict: Verdict
    hold: Hold | None = None


@dataclass(frozen=True, slots=True)
class Replied:
    step: str
    attempt: int
    outcome: Outcome
    output: Any = None
    size: int = 0


@dataclass(frozen=True, slots=True)
class SubTaskSeen:
    step: str
    result: Result
    size: int = 0


@dataclass(frozen=True, slots=True)
class SubTaskAsked:
    step: str
    attempt: int
    subtask: str


@dataclass(frozen=True, slots=True)
class SubTaskEnded:
    """Of one that a tool started."""

    step: str
    subtask: str
    spent: Spent


@dataclass(frozen=True, slots=True)
class Decided:
    step: str
    turn: int
    """The step's turn when the operator saw it, so that a decision never reaches a later question."""
    approved: bool
    by: str
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Cancelled:
    by: str


@dataclass(frozen=True, slots=True)
class Broke:
    """The task cannot go on, for a reason that belongs to no step."""

    error: Error


@dataclass(frozen=True, slots=True)
class TookOver:
    driver: str
    holder: str


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed."""


Happening = (
    Planned
    | Concluded
    | Exporting
    | Ruled
    | Replied
    | SubTaskSeen
    | SubTaskAsked
    | SubTaskEnded
    | Decided
    | Cancelled
    | Broke
    | TookOver
    | Tick
)


@dataclass(frozen=True, slots=True)
class MakePlan:
    number: int = 0
    """How many plans the task has. After the first, a model is steering."""


@dataclass(frozen=True, slots=True)
class Authorize:
    step: str
    turn: int
    attempt: int
    capability: str
    tools: list[ToolRef]
    input: bytes
    approved: bool
    not_before: float = 0.0


@dataclass(frozen=True, slots=True)
class Send:
    """Carried out only once its dispatch is stored. With no token, it may have been sent before."""

    step: str
    attempt: int
    tool: ToolRef
    input: bytes
    token: str | None


@dataclass(frozen=True, slots=True)
class RunSubTask:
    """Carried out only once its dispatch is stored. It may have been started before."""

    step: str
    subtask: str
    body: bytes


Command = MakePlan | Authorize | Send | RunSubTask
