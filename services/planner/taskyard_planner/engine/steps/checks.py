"""Checks that more than one kind of step makes before it starts."""

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.routing import Choice, Route
from taskyard.contract.references import Filler, paths_in
from taskyard.contract.steps.needs import UNDO_NAME
from taskyard.journal import facts, step_input
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, WorkflowStep
from taskyard_planner.engine import filling
from taskyard_planner.engine.commands import UndoCheck
from taskyard_planner.engine.reaction import Reaction

_LARGE_INPUT_BYTES = 64 * 1024
_BY_NAME = Choice(reason="The step names this capability.")


def routed(step: StepState, route: Route, choice: Choice | None) -> facts.Routed:
    """The record of which tools a step was routed to, and why."""
    choice = choice or route.choice or _BY_NAME
    return facts.Routed(
        step=step.id,
        capability=step.shown.capability or "",
        tools=[tool.name for tool in route.tools],
        reason=choice.reason,
        candidates=choice.candidates,
    )


def is_doomed(state: State) -> bool:
    """Whether a step has failed in a task that will be undone for that, so that more effects would be wasted."""
    goes_on = state.plans[-1].on_failure == "continue" or state.is_model_planned
    return state.has_undo and state.first_failure is not None and not goes_on


def write_refusal(state: State, step: StepState, why: str = "may change something") -> Error | None:
    """The error for a step that could change something, once one has failed in a plan in order or with undos."""
    if (failed := state.first_failure) is None or step.is_part_of_undo:
        return None
    # A workflow that has begun goes on to its end, as a tool would, unless all is to be undone.
    if (step.workflow or (isinstance(step, WorkflowStep) and step.attempts and step.has_begun)) and not is_doomed(
        state
    ):
        return None
    plan, advice = state.plans[-1], 'To go on after a failure, set "on_failure": "continue".'
    is_refused = (not plan.parallel and plan.on_failure != "continue") or is_doomed(state)
    return (
        Error("skipped", f"The step {failed!r} failed before it, and this one {why}. {advice}") if is_refused else None
    )


def check_may_write(state: State, step: StepState, why: str = "may change something") -> None:
    if refusal := write_refusal(state, step, why):
        raise TaskyardError(refusal.code, refusal.message)


def undo_check(reaction: Reaction, step: StepState) -> UndoCheck | None:
    """What the policy must allow of a step's undo before the step runs. It raises if the undo cannot be right."""
    undo, route = step.exact.undo, step.undo_route or Route()
    if undo is None or step.attempts:
        return None
    unknown = [name for name, value in undo.input.items() if any(path[0] == UNDO_NAME for path in paths_in(value))]
    filler = Filler(step_input.sources(reaction.state, step), reaction.limits.max_value_bytes)
    try:
        if route.error:
            raise TaskyardError(route.error.code, route.error.message)
        known = {name: value for name, value in undo.input.items() if name not in unknown}
        return UndoCheck(route.tools, encode(filler.fill_input(known, step_input.expressions_of(route))), unknown)
    except TaskyardError as error:
        refusal = without_undo(error.error)
        raise TaskyardError(refusal.code, refusal.message) from None


def without_undo(cause: Error) -> Error:
    return Error(cause.code, f"It did not run, since it could not have been undone. {cause.message}")


def count_large_input(reaction: Reaction, step: StepState, limit: int, setting: str) -> None:
    """Count what references copy into a step against the task's limit, once, if it is much."""
    state = reaction.state
    if not step.large_input and (size := filling.referred_bytes(state, step, reaction.sizes)) > _LARGE_INPUT_BYTES:
        filling.check_copies(state.large_inputs_size + size, limit, setting)
        reaction.record(facts.LargeInput(step=step.id, size=size))
