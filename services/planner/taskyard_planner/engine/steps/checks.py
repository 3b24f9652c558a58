"""Checks that more than one kind of step makes before it starts."""

from taskyard.contract.errors import TaskyardError
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState
from taskyard_planner.engine import filling
from taskyard_planner.engine.reaction import Reaction

_LARGE_INPUT_BYTES = 64 * 1024


def check_may_write(state: State) -> None:
    """Refuse a step that could change something, once a step has failed in a plan that runs in order."""
    plan, failed = state.plans[-1], state.first_failure
    if failed is not None and not plan.parallel and plan.on_failure != "continue":
        advice = 'To go on after a failure, set "on_failure": "continue".'
        raise TaskyardError(
            "skipped", f"The step {failed!r} failed before it, and this one may change something. {advice}"
        )


def count_large_input(reaction: Reaction, step: StepState, limit: int, setting: str) -> None:
    """Count what references copy into a step against the task's limit, once, if it is much."""
    state = reaction.state
    if not step.large_input and (size := filling.referred_bytes(state, step, reaction.sizes)) > _LARGE_INPUT_BYTES:
        filling.check_copies(state.large_inputs_size + size, limit, setting)
        reaction.record(facts.LargeInput(step=step.id, size=size))
