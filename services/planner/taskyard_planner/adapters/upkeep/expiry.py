"""Deletes what has expired: old finished tasks, and large replies.

A task can wait for far longer than finished ones are kept, and then need one of them: its own sub-task, or the task
that it retries. Such a task is noted among the blobs of the one that needs it, and is deleted with that one.
"""

import asyncio
import contextlib
import logging
from functools import partial
from typing import Any

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.listing import ExpiredReply, ExpiredRequest, ExpiredTask
from taskyard.journal import facts
from taskyard.journal.store import Journal
from taskyard.runtime.service import Node
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.stores.retries import RetryStore

log = logging.getLogger(__name__)

_FINISH = facts.EVENT_TYPES[facts.Finish]


async def erase_lasting_replies(bus: Bus) -> None:
    """Erase the reply blobs of a store in which they do not expire. Call it before the streams are updated."""
    if (await jetstream.call(bus, f"STREAM.INFO.{streams.BLOBS}"))["config"].get("allow_msg_ttl"):
        return
    runs: set[str] = set()
    request: dict[str, Any] = {"subjects_filter": blobs.prefix("*", "*") + "*.0", "offset": 0}
    while page := (await jetstream.call(bus, f"STREAM.INFO.{streams.BLOBS}", request))["state"].get("subjects"):
        runs |= {subject.split(".")[3] for subject in page if blobs.is_reply(subject)}
        request["offset"] += len(page)
    for run in runs:
        await blobs.erase(bus, "*", run)


async def expire_tasks(node: Node) -> None:
    """Delete old finished tasks. The auditor names them, so none goes before it is in the audit.

    It also names old tasks whose end it has not seen. One whose journal is lost will never end, and would otherwise
    stay listed as running, and hold back the audit's retention, for good.
    """
    retention = node.settings.retention_seconds
    deleted: list[ExpiredTask] = []
    lost: list[ExpiredTask] = []
    cursor = None
    while True:
        is_new_round = not (deleted or lost)
        if is_new_round:
            await asyncio.sleep(min(retention / 4, 60))
        try:
            request = ExpiredRequest(before=now() - retention, deleted=deleted, lost=lost, cursor=cursor)
            message = await node.bus.request(subjects.AUDIT_EXPIRED, encode(request), timeout=10)
            reply = msgspec.json.decode(message.data, type=ExpiredReply)
            deleted, lost = [], []
            if is_new_round:  # Nearly all are only waiting, so one page is looked at in a round.
                lost, cursor = [task for task in reply.unfinished if await _clear_if_lost(node.bus, task)], reply.cursor
            for task in reply.tasks:
                # With no room for its note, a task that is needed stays listed, and the others make room.
                with contextlib.suppress(jetstream.FullError):
                    await expire(node.bus, task)
                    deleted.append(task)
        except TaskyardError as error:
            log.debug("Nothing expires for now: %s", error)
            deleted, lost = [], []


async def _clear_if_lost(bus: Bus, task: ExpiredTask) -> bool:
    """If the journal does not have a run, delete its blobs and the tasks that were kept for it."""
    last = await Journal(bus, task.caller, task.task_id).last_event()
    if last and last.run == task.run:
        return False
    log.warning("The journal of task %r of %s was lost before the audit had it all.", task.task_id, task.caller)
    with contextlib.suppress(jetstream.FullError):
        await expire(bus, task)
        return True
    return False


async def expire(bus: Bus, task: ExpiredTask) -> None:
    """Delete a finished task, unless another still needs it, and then those that were kept for it."""
    journal = Journal(bus, task.caller, task.task_id)
    last = await journal.last_event()
    if last and last.run == task.run and (last.type != _FINISH or await _keep_if_needed(bus, journal, task)):
        return
    # The journal goes first, so that a note which is added from here on is seen to be too late.
    await journal.erase(task.run)
    sequence = 0
    while note := await retry(partial(jetstream.get_next, bus, streams.BLOBS, _note(task.run, "*"), sequence)):
        await expire(bus, msgspec.json.decode(note.body, type=ExpiredTask))
        sequence = note.sequence
    await blobs.erase(bus, "*", task.run)


async def _keep_if_needed(bus: Bus, journal: Journal, task: ExpiredTask) -> bool:
    """Leave a task to its parent, or else to a retry of it that has not ended. False if it has neither."""
    retried_as, _ = await RetryStore(bus).find_for_run(task.run)
    parent = await _parent_of(journal)
    for other in filter(None, (parent, retried_as)):
        keeper = Journal(bus, task.caller, other)
        if (last := await keeper.last_event()) is None or (other != parent and last.type == _FINISH):
            continue
        subject = _note(last.run, task.run)
        await jetstream.store(bus, subject, encode(task))
        if (still := await keeper.last_event()) and still.run == last.run:
            return True
        await retry(partial(jetstream.call, bus, f"STREAM.PURGE.{streams.BLOBS}", {"filter": subject}))
    return False


async def _parent_of(journal: Journal) -> str | None:
    event = await journal.first_event()
    if event is None or event.seq != 1:
        return None  # It is already being deleted.
    parent = msgspec.json.decode(event.data).get("parent")
    return parent["task_id"] if parent else None


def _note(keeper: str, kept: str) -> str:
    """The subject that says that one run is kept for another."""
    return f"{blobs.prefix(blobs.MESH, keeper)}kept.{kept}"
