"""Takes a run from its schedule's record to a planner, exactly once, and finds out how it ended.

A planner can die or freeze between queueing a run and recording that. So a run may be queued several times, and much
later, when its journal is gone. Each message therefore has a random name, its copy. The record takes the first one
that it is told of, by the sender or the receiver, and any other message is dropped.
"""

import asyncio
import logging
import os
from functools import partial

import msgspec

from taskyard.bus import jetstream
from taskyard.bus.connection import UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.schedules import SkipReason
from taskyard.journal import facts
from taskyard.security.removed import RemovedNames
from taskyard_planner.adapters.ports import Delivery
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake import lifecycle
from taskyard_planner.runtime.intake.tasks import TaskIntake
from taskyard_planner.schedules import jobs
from taskyard_planner.schedules.record import Record, Run
from taskyard_planner.schedules.store import ScheduleStore, key_of

log = logging.getLogger(__name__)

_HEADER = "Taskyard-Schedule"
"""`<the schedule's name> <the task's id> <the copy>`."""
_FINISH = facts.EVENT_TYPES[facts.Finish]


async def queue(context: PlannerContext, record: Record, run: Run) -> TaskyardError | None:
    """Queue a run that has no copy yet. If it had to be skipped, give the reason."""
    store, key, copy = ScheduleStore(context.node), key_of(record.owner, record.name), os.urandom(8).hex()
    if _is_removed(context, record.owner):
        message = f"The caller {record.owner} was removed, so its schedule is paused."
        return await _withdraw(store, key, run, "removed", TaskyardError("denied", message))
    try:
        body = await jobs.body_of(context, record, run.task_id)
        if await context.journals.open(record.owner, run.task_id).last_event():
            raise TaskyardError("conflict", f"The id {run.task_id} belongs to another task.")
        headers = {_HEADER: f"{record.name} {run.task_id} {copy}"}
        await jetstream.store(context.node.bus, subjects.submit(record.owner), body, headers)
    except jetstream.DiskError:
        raise
    except jetstream.FullError as full:
        return await _withdraw(store, key, run, "refused", TaskyardError("overloaded", full.message))
    except UnavailableError:
        raise
    except TaskyardError as error:
        return await _withdraw(store, key, run, "refused", error)
    await _offer_copy(store, key, run.task_id, copy)
    return None


async def admit(context: PlannerContext, tasks: TaskIntake, delivery: Delivery, caller: str) -> None:
    """Hand a message of the task queue on to the intake, unless it is a spare copy of a run."""
    words = (delivery.header(_HEADER) or "").split(" ")
    if len(words) != 3 or not subjects.NAME.fullmatch(words[0]) or not subjects.is_caller(caller):
        return await tasks.handle(delivery, caller)
    name, task_id, copy = words
    is_chosen = False
    async with lifecycle.handling(delivery):
        if not (is_chosen := await retry(partial(_is_chosen, context, delivery, caller, name, task_id, copy))):
            await delivery.ack()
    return await tasks.handle(delivery, caller) if is_chosen else None


async def note_endings(context: PlannerContext, record: Record) -> None:
    """Give a status to each run that has ended."""
    queued = [run for run in record.unfinished if run.copy]
    found = await asyncio.gather(*(_ending(context, record.owner, run.task_id) for run in queued))
    for run, status in zip(queued, found, strict=True):
        run.status = status


async def _offer_copy(store: ScheduleStore, key: str, task_id: str, copy: str) -> Record | None:
    """Make this copy the one that may start the run, unless another is."""

    async def choose(record: Record | None) -> Record | None:
        if record and (run := record.run(task_id)) and run.copy is None:
            record.choose_copy(run, copy)
        return record

    return await store.update(key, choose)


async def _is_chosen(
    context: PlannerContext, delivery: Delivery, caller: str, name: str, task_id: str, copy: str
) -> bool:
    store, key = ScheduleStore(context.node), key_of(caller, name)
    run = record.run(task_id) if (record := await _offer_copy(store, key, task_id, copy)) else None
    is_awaited = run is not None and run.copy == copy and run.status is None
    if record and run and is_awaited and run.decided_at > record.restored_at:
        return True
    await (journal := context.journals.open(caller, task_id)).read()
    if state := journal.state():
        return state.message_id == delivery.id  # A task that has begun goes on, even without its schedule.

    async def withdraw(record: Record | None) -> Record | None:
        if record and (run := record.run(task_id)):
            record.withdraw_restored(run)
        return record

    if is_awaited:  # It was still queued at a backup, and the mesh that was backed up may have run it.
        await store.update(key, withdraw)
    return False


async def _withdraw(
    store: ScheduleStore, key: str, run: Run, reason: SkipReason, error: TaskyardError
) -> TaskyardError | None:
    """None if another planner has queued the run meanwhile."""

    async def withdraw(record: Record | None) -> Record | None:
        if record and (found := record.run(run.task_id)) and found.copy is None:
            record.withdraw(found, reason, error.message[:500])
            record.paused |= reason == "removed"
        return record

    if (record := await store.update(key, withdraw)) and record.run(run.task_id):
        return None
    log.warning("The scheduled run %s was skipped. %s", run.task_id, error.message)
    return error


async def _ending(context: PlannerContext, owner: str, task_id: str) -> str | None:
    journal = context.journals.open(owner, task_id)
    if (last := await journal.last_event()) is None:
        if await context.queues.find_task(owner, task_id):
            return None
        if (last := await journal.last_event()) is None:  # It may have started, and left the queue, meanwhile.
            return "rejected" if await context.callers.find_rejection(owner, task_id) else "unknown"
    return msgspec.json.decode(last.data).get("status", "unknown") if last.type == _FINISH else None


def _is_removed(context: PlannerContext, caller: str) -> bool:
    settings = context.settings
    return caller in settings.removed_callers or RemovedNames(settings.data).has("caller", caller)
