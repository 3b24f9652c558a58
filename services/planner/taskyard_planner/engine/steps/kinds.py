"""What every kind of step must answer, and the one place that finds the rules for a step."""

from typing import Protocol, assert_never

from taskyard.contract.errors import Error
from taskyard.contract.messages import Choice
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, SubTaskStep, ToolStep
from taskyard_planner.engine.inputs import StepInput
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps.subtask import SubTaskRules
from taskyard_planner.engine.steps.tool import ToolRules


class StepRules(Protocol):
    """The rules for one step. A TaskyardError from `start` or `send` fails the step."""

    @property
    def fault(self) -> Error | None:
        """Why the step cannot succeed, if that is known before it starts."""

    def planned(self, reaction: Reaction, choice: Choice | None) -> None:
        """The step has just been added to the plan."""

    def start(self, reaction: Reaction) -> None:
        """Check a step that is ready, and begin it."""

    def send(self, reaction: Reaction) -> None:
        """Give the command that carries a running step out. A planner that takes over gives it again."""

    def resume(self, reaction: Reaction) -> None:
        """Give any other commands that a planner which takes over must carry out for this step."""

    def take(self, reaction: Reaction, given: StepInput) -> None:
        """React to an input about the step."""

    def on_wait_over(self, reaction: Reaction) -> None:
        """The time of the step's wait has come."""

    def recover(self, reaction: Reaction) -> None:
        """Decide what follows a failed attempt."""

    def describe(self) -> str:
        """What the step would do, in a few words for a dry run."""

    def as_asked(self) -> Step:
        """The step as a caller would write it, for a task that retries this one."""

    def changed_nothing(self, state: State) -> bool:
        """Whether the step of a finished task is certain to have had no effect."""


def rules_for(step: StepState) -> StepRules:
    match step:
        case ToolStep():
            return ToolRules(step)
        case SubTaskStep():
            return SubTaskRules(step)
        case _:
            assert_never(step)


def changed_nothing(state: State) -> bool:
    """Whether a finished task is certain to have had no effect."""
    return all(rules_for(step).changed_nothing(state) for step in state.work)
