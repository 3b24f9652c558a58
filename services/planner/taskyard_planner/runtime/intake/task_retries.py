"""Finds the task that a new one retries, and sees that each task is retried once."""

import asyncio

from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard_planner.engine import inputs
from taskyard_planner.engine.planning import inheritance
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import Arrival
from taskyard_planner.runtime.watching import wait_until


async def inherit(
    context: PlannerContext, arrival: Arrival, task: Task
) -> tuple[Task, inputs.Inheritance, facts.Start | None]:
    """The task to run, what it takes over, and the start of the task that it retries, if any."""
    if task.retry_of is None:
        return task, inputs.Inheritance(), None
    own_id = arrival.task_id(task)
    if (old := await _last_that_ran(context, await _read(context, arrival.caller, task.retry_of))) is None:
        if arrival.subtask and task.force:
            return task, inputs.Inheritance(), None
        raise TaskyardError("not_found", f"There is no task {task.retry_of!r} to retry. It may have expired.")
    if arrival.subtask is None:
        inheritance.check_own_retry(old)
    while True:
        other, revision = await context.retries.find(old)
        if other not in (None, own_id):
            await _refuse_second_retry(context, old, other)
        to_run, inherited = inheritance.inherit(task, old, await _endings(context, old) if old.finish else {})
        is_settled = other == own_id or task.dry_run
        if is_settled or await context.retries.record(old, own_id, revision, wait_for_room=not arrival.is_ask):
            return to_run, inherited, old.start


async def _refuse_second_retry(context: PlannerContext, old: State, other: str) -> None:
    """Raises `conflict`, unless the other retry has ended without running anything."""
    if (first := await _read(context, old.caller, other)) is None:
        advice = "If that one never starts, send the retry again with that task_id."
    elif inheritance.is_empty_retry(first):
        return
    else:
        advice = "Look at that task, and retry it if it has failed."
    raise TaskyardError("conflict", f"Task {old.task_id!r} has been retried already, as {other!r}. {advice}")


async def _endings(context: PlannerContext, old: State) -> dict[str, inheritance.Ending]:
    """How each sub-task of the old task ended, at any depth."""
    endings = {}
    for subtask in inheritance.subtasks_to_read(old):
        state = await _last_that_ran(context, await _read(context, old.caller, subtask))
        if state is not None:
            state = await _wait_for_end(context, await _latest_retry(context, state))
            endings[subtask] = inheritance.ending_of(state, await _endings(context, state))
    return endings


async def _wait_for_end(context: PlannerContext, state: State) -> State:
    """A sub-task is cancelled a moment after its parent ends, so a quick retry waits for that."""
    if state.finish:
        return state
    try:
        async with asyncio.timeout(context.settings.lease_seconds):
            return await wait_until(context, context.journals.open(state.caller, state.task_id), lambda _: False)
    except TimeoutError:
        message = f"The sub-task {state.task_id!r} has not ended. Wait for it, or cancel it, before you retry."
        raise TaskyardError("conflict", message) from None


async def _last_that_ran(context: PlannerContext, state: State | None) -> State | None:
    """Go back along a chain of retries, past those that ran nothing."""
    while state and state.start.retry_of and inheritance.is_empty_retry(state):
        earlier = await _read(context, state.caller, state.start.retry_of)
        # An id can be used again once its task has expired, and the newer task is then no part of the chain.
        state = earlier if earlier and earlier.started_at < state.started_at else None
    return state


async def _latest_retry(context: PlannerContext, state: State) -> State:
    """Go forward along a chain of retries, to the last that ran anything."""
    while other := (await context.retries.find(state))[0]:
        later = await _read(context, state.caller, other)
        if later is None or inheritance.is_empty_retry(later) or later.started_at <= state.started_at:
            break
        state = later
    return state


async def _read(context: PlannerContext, caller: str, task_id: str) -> State | None:
    journal = context.journals.open(caller, task_id)
    await journal.read()
    return journal.state()
