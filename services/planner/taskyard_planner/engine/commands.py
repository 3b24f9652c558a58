"""What the engine asks the runtime to do."""

from msgspec import Struct

from taskyard.contract.manifest import ToolRef


class MakePlan(Struct, frozen=True):
    """Get the task its steps, or from a model its next ones."""

    number: int = 0
    """How many plans the task has so far."""


class Authorize(Struct, frozen=True):
    """Ask whether a step may run on the first of `tools` that the policy allows."""

    step: str
    version: int
    attempt: int
    capability: str
    tools: list[ToolRef]
    input: bytes
    """Empty if it is large. It is then filled in as it is sent."""
    approved: bool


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
    """Cancel a sub-task that a tool left running when its step ended."""

    subtask: str


AfterStore = SendAttempt | RunSubTask | WatchSpawned | CancelSubTask
"""The commands that have effects. Each is carried out only once the facts that came with it are stored."""
Command = MakePlan | Authorize | AfterStore
