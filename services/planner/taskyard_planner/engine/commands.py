"""What the engine asks the runtime to do."""

from msgspec import Struct

from taskyard.contract.manifest import ToolRef


class MakePlan(Struct, frozen=True):
    number: int = 0
    """How many plans the task has. After the first, a model is steering."""


class Authorize(Struct, frozen=True):
    step: str
    turn: int
    attempt: int
    capability: str
    tools: list[ToolRef]
    input: bytes
    """Empty if it is large. It is then filled in as it is sent."""
    approved: bool
    not_before: float = 0.0


class SendAttempt(Struct, frozen=True):
    """Carried out only once its dispatch is stored. With no token, it may have been sent before."""

    step: str
    attempt: int
    tool: ToolRef
    input: bytes
    """As in `Authorize`."""
    token: str | None


class RunSubTask(Struct, frozen=True):
    """Carried out only once its dispatch is stored. It may have been started before."""

    step: str
    subtask: str
    body: bytes


class WatchSpawned(Struct, frozen=True):
    """Watch a sub-task that a tool started, whether or not the tool asks for it again."""

    step: str
    subtask: str


class CancelSubTask(Struct, frozen=True):
    """Carried out only once the end of its step is stored."""

    subtask: str


AfterStore = SendAttempt | RunSubTask | WatchSpawned | CancelSubTask
Command = MakePlan | Authorize | AfterStore
