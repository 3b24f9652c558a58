"""What follows from a task's waits: when to look at it again, and whether it can park.

A task parks when every step that could run has a wait that stops its clock. A step whose tool is still running keeps
its task held. A parent parks while its sub-task waits, and the sub-task wakes it. A task that goes on before its timer
is due deletes the timer.
"""

from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState
from taskyard.journal.waits import Reason

_QUEUED_HOLD_SECONDS = 2.0


def ends(state: State, since: float) -> list[float]:
    """When each wait runs out, for those that had not by `since`."""
    return [wait.until for wait in state.waits.values() if wait.until is not None and wait.until > since]


def next_alarm(state: State, since: float = 0.0) -> float | None:
    """When a Tick would next change something. It ignores waits that had run out by `since`."""
    if not (state.waits or state.stop or state.paused_at):
        return state.deadline
    times = ends(state, since)
    if state.stop and state.stop.settle_until > since and not state.is_undoing and not state.paused_at:
        times.append(state.stop.settle_until)
    return min(times if state.paused_at else [*times, state.deadline], default=None)


def ended(state: State, since: float, now: float) -> list[StepState]:
    """The steps whose waits ran out after `since`."""
    return [
        state.steps[step]
        for (step, _), wait in state.waits.items()
        if wait.until is not None and since < wait.until <= now
    ]


def hold_until(state: State) -> float:
    """Until when a task whose step has just queued is not parked. Most turns come soon, and parking costs writes."""
    places = (state.tool_steps[step].place for (step, _), wait in state.waits.items() if wait.reason is Reason.QUEUE)
    began = (place.began_at for place in places if place and place.queued.reason != "paused")
    return max(began, default=-_QUEUED_HOLD_SECONDS) + _QUEUED_HOLD_SECONDS


def park(state: State) -> facts.Park | None:
    """The fact with which a planner lets go of a task whose clock has stopped, or None if it must hold on."""
    if state.finish or state.paused_at is None or state.holder is None:
        return None
    if state.attending:  # A workflow's function is still loaded, and needs a planner to talk to.
        return None
    # A sub-task keeps its own timer and wakes its parent, so for that wait the time is only a safeguard.
    until = next_alarm(state) or min(
        [each.expires_at for each in state.approvals] + [each.expires_at for each in state.pauses]
    )
    return facts.Park(until=until, subtasks=[subtask for _, subtask in awaited_subtasks(state)])


def awaited_subtasks(state: State) -> list[tuple[str, str]]:
    """Each step that waits with a sub-task, and that sub-task's id."""
    return [
        (step, spawned or state.steps[step].subtasks[0])
        for (step, spawned), wait in state.waits.items()
        if wait.reason is Reason.SUBTASK
    ]
