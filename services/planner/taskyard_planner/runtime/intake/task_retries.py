"""Finds the task that a new one retries, and sees that each task is retried once."""

import asyncio
import contextlib
from functools import partial

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.engine import inputs
from taskyard_planner.engine.planning import inheritance
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import Arrival
from taskyard_planner.runtime.watching import wait_until


class _RetriedAs(msgspec.Struct, kw_only=True):
    """Names the one retry of a task. It is kept with that task's blobs, so it lasts exactly as long as the task."""

    format: int = 1
    task_id: str


async def inherit(
    context: PlannerContext, arrival: Arrival, task: Task
) -> tuple[Task, inputs.Inheritance, facts.Start | None]:
    """The task to run, what it takes over, and the start of the task that it retries, if any."""
    if task.retry_of is None:
        return task, inputs.Inheritance(), None
    bus, own_id = context.bus, arrival.task_id(task)
    if (old := await _last_that_ran(bus, await _read(bus, arrival.caller, task.retry_of))) is None:
        if arrival.subtask and task.force:
            return task, inputs.Inheritance(), None
        raise TaskyardError("not_found", f"There is no task {task.retry_of!r} to retry. It may have expired.")
    while True:
        other, revision = await _retry_of(bus, old)
        if other not in (None, own_id):
            await _refuse_second_retry(bus, old, other)
        to_run, inherited = inheritance.inherit(task, old, await _endings(context, old) if old.finish else {})
        with contextlib.suppress(jetstream.ConflictError):
            if other != own_id and not task.dry_run:
                record = encode(_RetriedAs(task_id=own_id))
                await retry(
                    partial(jetstream.store, bus, _subject(old), record, after=revision),
                    wait_for_room=not arrival.is_ask,
                )
            return to_run, inherited, old.start


async def _refuse_second_retry(bus: Bus, old: State, other: str) -> None:
    """Raises `conflict`, unless the other retry has ended without running anything."""
    if (first := await _read(bus, old.caller, other)) is None:
        advice = "If that one never starts, send the retry again with that task_id."
    elif inheritance.is_empty_retry(first):
        return
    else:
        advice = "Look at that task, and retry it if it has failed."
    raise TaskyardError("conflict", f"Task {old.task_id!r} has been retried already, as {other!r}. {advice}")


async def _endings(context: PlannerContext, old: State) -> dict[str, inheritance.Ending]:
    endings = {}
    for subtask in inheritance.subtasks_to_read(old):
        state = await _last_that_ran(context.bus, await _read(context.bus, old.caller, subtask))
        if state is not None:
            state = await _once_ended(context, await _latest_retry(context.bus, state))
            endings[subtask] = inheritance.ending_of(state, await _endings(context, state))
    return endings


async def _once_ended(context: PlannerContext, state: State) -> State:
    """A sub-task is cancelled a moment after its parent ends, so a quick retry waits for that."""
    if state.finish:
        return state
    try:
        async with asyncio.timeout(context.settings.lease_seconds):
            return await wait_until(context, Journal(context.bus, state.caller, state.task_id), lambda _: False)
    except TimeoutError:
        message = f"The sub-task {state.task_id!r} has not ended. Wait for it, or cancel it, before you retry."
        raise TaskyardError("conflict", message) from None


async def _last_that_ran(bus: Bus, state: State | None) -> State | None:
    while state and state.start.retry_of and inheritance.is_empty_retry(state):
        earlier = await _read(bus, state.caller, state.start.retry_of)
        # An id can be used again once its task has expired, and the newer task is then no part of the chain.
        state = earlier if earlier and earlier.started_at < state.started_at else None
    return state


async def _latest_retry(bus: Bus, state: State) -> State:
    while other := (await _retry_of(bus, state))[0]:
        later = await _read(bus, state.caller, other)
        if later is None or inheritance.is_empty_retry(later) or later.started_at <= state.started_at:
            break
        state = later
    return state


async def _retry_of(bus: Bus, state: State) -> tuple[str | None, int]:
    """The id of the task that retries this one, and the revision of that record."""
    stored = await retry(partial(jetstream.get_last, bus, streams.BLOBS, _subject(state)))
    return (msgspec.json.decode(stored.body, type=_RetriedAs).task_id, stored.sequence) if stored else (None, 0)


def _subject(state: State) -> str:
    return blobs.prefix(blobs.MESH, state.start.run) + "retried.0"


async def _read(bus: Bus, caller: str, task_id: str) -> State | None:
    journal = Journal(bus, caller, task_id)
    await journal.read()
    return journal.state()
