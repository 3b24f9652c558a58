"""Ends a task that has undos and will not complete: it stops, lets its work settle, and then runs the undos.

The undos are sent under a run of their own, since agents drop every attempt of a run that was cancelled. A sub-task's
journal ends at its `finish`, so it hands its undos to its parent, with their inputs filled in.
"""

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import RouteReply
from taskyard.contract.references import escape
from taskyard.contract.task import Step
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import UNDO_SUFFIX, Phase
from taskyard_planner.engine import ending, undos
from taskyard_planner.engine.commands import CancelAttempts
from taskyard_planner.engine.inputs import Planned
from taskyard_planner.engine.plan import make_plan
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps.kinds import rules_for

SETTLE_SECONDS = 10.0
"""How long a step that has an undo may go on after a stop. If it ends by then it can be undone, and otherwise not."""


def last_moment(state: State) -> float:
    """When a tool that is sent now must have ended. With undos that is after the deadline, so that steps can settle."""
    return state.deadline + (SETTLE_SECONDS if state.has_undo and not state.stop else 0.0)


def stop(reaction: Reaction, error: Error | None, *, by: str | None = None, failed_step: str | None = None) -> None:
    settle_until, seconds = reaction.now + SETTLE_SECONDS, reaction.limits.undo_seconds
    reaction.record(facts.Stop(error=error, by=by, failed_step=failed_step, settle_until=settle_until, seconds=seconds))
    for step in reaction.state.steps.values():
        if step.subtasks:
            rules_for(step).resume(reaction)


def resume(reaction: Reaction) -> None:
    if reaction.state.stop and _has_abandoned(reaction.state):
        reaction.commands.append(CancelAttempts())


def move_on(reaction: Reaction) -> None:
    """Take the next turn towards the end of a task that has stopped, if one is due."""
    state = reaction.state
    if state.all_done and not _awaits_spawned(state, reaction.now):
        if state.is_undoing or not (owed := undos.owed(state, reaction.limits)):
            reaction.record(ending.stopped(state, reaction.now))
        else:
            reaction.record(make_plan(state, _plan_of(owed)))
    elif state.overdue(reaction.now):
        _give_up(reaction)
    elif not state.is_undoing:
        _settle(reaction)


def _awaits_spawned(state: State, now: float) -> bool:
    """Whether a sub-task that a tool started has yet to undo itself, or to hand over its undos."""
    is_open = any(step.running_subtasks for step in state.tool_steps.values())
    return is_open and not (state.is_undoing or state.overdue(now))


def _settle(reaction: Reaction) -> None:
    """Give up the tools that are still running, once none of them is worth waiting for."""
    state = reaction.state
    assert state.stop is not None
    running = [step for step in state.tool_steps.values() if step.is_running]
    if running and (reaction.now >= state.stop.settle_until or not any(step.exact.undo for step in running)):
        for step in running:
            reaction.fail(step, step.error_if_cut_short(state.stop.error, state.why_stopped))
        reaction.commands.append(CancelAttempts())


def _give_up(reaction: Reaction) -> None:
    state = reaction.state
    assert state.stop is not None
    late = Error("timeout", f"The undos did not finish within {state.stop.seconds:g} s (TASKYARD_UNDO_SECONDS).")
    # Last first, so that ending one step does not give the next its turn.
    for step in reversed(state.steps.values()):
        if (step.is_part_of_undo and step.phase is not Phase.DONE) or step.is_running:
            reaction.fail(step, step.error_if_cut_short(late, late.message) if step.unsure else late)
    if not state.is_undoing:
        resume(reaction)


def _has_abandoned(state: State) -> bool:
    return any(step.abandoned and not step.is_part_of_undo for step in state.tool_steps.values())


def _plan_of(owed: list[undos.Undo]) -> Planned:
    """One undo at a time, newest first. One that fails does not keep the others from running."""
    return Planned(
        [Step(id=each.name + UNDO_SUFFIX, capability=each.capability, input=escape(each.input)) for each in owed[::-1]],
        False,
        RouteReply(routes={each.capability: each.route for each in owed}),
        on_failure="continue",
        faults={each.name + UNDO_SUFFIX: each.fault for each in owed if each.fault},
        undoes=True,
    )
