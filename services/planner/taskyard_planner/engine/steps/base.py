"""The rules that a kind of step has unless it gives its own. `StepRules` in `kinds` says what each is for."""

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Choice
from taskyard_planner.engine.inputs import StepInput
from taskyard_planner.engine.reaction import Reaction


class BaseRules:
    __slots__ = ()

    @property
    def fault(self) -> Error | None:
        return None

    def planned(self, reaction: Reaction, choice: Choice | None) -> None:
        """Nothing, for a step that is not routed."""

    def send(self, reaction: Reaction) -> None:
        """Nothing, for a step that no other process carries out."""

    def resume(self, reaction: Reaction) -> None:
        """Nothing beyond `send`."""

    def take(self, reaction: Reaction, given: StepInput) -> None:
        """Nothing, for a step that gets no inputs."""

    def on_wait_over(self, reaction: Reaction) -> None:
        """Nothing, for a step whose waits have no time."""

    def recover(self, reaction: Reaction) -> None:
        """Nothing, for a step that makes no attempts."""
