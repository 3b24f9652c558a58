"""What every kind of step must answer, and the one place that finds the rules for a step.

Every `match` on a kind ends in `assert_never`, so mypy names the places that lack a new one. It cannot name these:

- `_fill_step` in `engine/filling.py`, and `templates/template.py`, read steps as JSON.
- `kind_of` in `taskyard_cli/display/rows.py` calls a step of no kind that it knows a sub-task.
- A parent parks with its sub-task only for a wait that has approvals or pauses (`runtime/subtasks.py`).
- A planner that does not know the kind must leave the task, so its plan needs a newer `format`.

A kind that waits needs a `Wait` with a new `Reason`. One with facts of its own needs them in
`taskyard/journal/facts.py`, `taskyard/contract/events.py` and `taskyard_cli/display/events.py`. One that does I/O needs
a command in `engine/commands.py`.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol, assert_never

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Choice
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, LocalStep, PauseStep, StepState, SubTaskStep, ToolStep, WorkflowStep
from taskyard_planner.engine.inputs import StepInput
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps.each import EachRules
from taskyard_planner.engine.steps.pause import PauseRules
from taskyard_planner.engine.steps.subtask import SubTaskRules
from taskyard_planner.engine.steps.tool import ToolRules
from taskyard_planner.engine.steps.workflow import LocalRules, WorkflowRules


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
        """The fields that give the step its kind, as a caller would write them."""

    def changed_nothing(self, state: State) -> bool:
        """Whether the step of a finished task is certain to have had no effect."""


def rules_for(step: StepState) -> StepRules:
    match step:
        case WorkflowStep():
            return WorkflowRules(step)
        case LocalStep():
            return LocalRules(step)
        case ToolStep():
            return ToolRules(step)
        case SubTaskStep():
            return SubTaskRules(step)
        case EachStep():
            return EachRules(step)
        case PauseStep():
            return PauseRules(step)
        case _:
            assert_never(step)


def changed_nothing(state: State) -> bool:
    """Whether a finished task is certain to have had no effect."""
    return all(rules_for(step).changed_nothing(state) for step in with_calls(state.work))


def with_items(steps: Iterable[StepState]) -> Iterator[StepState]:
    """Each step, and after a loop, its items."""
    for step in steps:
        yield step
        if isinstance(step, EachStep):
            yield from step.items or ()


def with_calls(steps: Iterable[StepState]) -> Iterator[StepState]:
    """As `with_items`, and after a workflow, its calls at any depth."""
    for step in with_items(steps):
        yield step
        if isinstance(step, WorkflowStep):
            yield from with_calls(step.called)


def as_asked(step: StepState) -> Step:
    """The whole step as a caller would write it, with its secrets."""
    exact, asked = step.exact, rules_for(step).as_asked()
    asked.id, asked.needs, asked.budget = exact.id, exact.needs, exact.budget
    asked.criteria = exact.criteria if step.own_criteria else None
    asked.if_, asked.for_each, asked.max_parallel, asked.undo = (
        exact.if_,
        exact.for_each,
        exact.max_parallel,
        exact.undo,
    )
    return asked
