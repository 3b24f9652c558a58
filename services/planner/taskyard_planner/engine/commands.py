"""What the engine asks the runtime to do."""

from msgspec import Struct

from taskyard.contract.manifest import ToolRef
from taskyard.journal.facts import Signal


class MakePlan(Struct, frozen=True):
    """Get the task its steps, or from a model its next ones."""

    number: int = 0
    """How many plans the task has so far."""


class UndoCheck(Struct, frozen=True):
    """A step's undo, as far as it is known before the step has run."""

    tools: list[ToolRef]
    input: bytes
    unknown: list[str]
    """The fields that `input` lacks, since they refer to the step's own output."""


class Authorize(Struct, frozen=True):
    """Ask whether a step may run on the first of `tools` that the policy allows. A sub-task has only an `undo`."""

    step: str
    version: int
    attempt: int
    capability: str
    tools: list[ToolRef]
    input: bytes
    """Empty if it is large. It is then filled in as it is sent."""
    approved: bool
    undo: UndoCheck | None = None
    is_local: bool = False
    """It runs under its workflow's token, so only the budget is asked."""
    has_turn: bool = False
    """It has queued for the first of `tools`, and its turn has come."""


class SendAttempt(Struct, frozen=True):
    """Queue an attempt for its agent, and await the reply. With no token, it may have been sent before."""

    step: str
    attempt: int
    tool: ToolRef
    input: bytes
    """As in `Authorize`."""
    token: str | None


class RunSubTask(Struct, frozen=True):
    """Start a step's sub-task, unless that was done before, and watch it to its end."""

    step: str
    subtask: str
    body: bytes


class WatchSpawned(Struct, frozen=True):
    """Watch a sub-task that a tool started, whether or not the tool asks for it again."""

    step: str
    subtask: str


class CancelSubTask(Struct, frozen=True):
    """Cancel a sub-task whose step has ended, or whose parent is stopping."""

    subtask: str


class CancelAttempts(Struct, frozen=True):
    """Stop the attempts that a task has given up, before its undos begin."""


class PassSignal(Struct, frozen=True):
    """Send a signal on to the step of a sub-task that waits for it."""

    signal: Signal
    to_task: str
    to_step: str


class AwaitCode(Struct, frozen=True):
    """Have a workflow woken when its agent has a replica that is not among `tried`."""

    step: str
    attempt: int
    agent: str
    tried: list[str]


AfterStore = AwaitCode | SendAttempt | RunSubTask | WatchSpawned | CancelSubTask | CancelAttempts | PassSignal
"""The commands that have effects. Each is carried out only once the facts that came with it are stored."""
Command = MakePlan | Authorize | AfterStore
