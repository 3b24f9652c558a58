"""What planners do for the mesh as a whole. Each chore is harmless if several do it at once."""

import asyncio
import contextlib
import logging
from typing import Any

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import ExpiredReply, ExpiredRequest, ExpiredTask, encode
from taskyard.journal import facts
from taskyard.journal.store import Journal
from taskyard_planner.runtime.context import PlannerContext, now

log = logging.getLogger(__name__)


async def keep_step_queues(context: PlannerContext) -> None:
    """Give every agent in the catalog its consumer, and make it or the queue again if it is gone."""
    current: set[str] = set()
    context.bus.on_reconnect.add(context.catalog.changed.set)
    while True:
        context.catalog.changed.clear()
        pause = context.settings.lease_seconds / 2
        try:
            agents = set(await context.catalog.agents())
            current &= await _step_consumers(context)
            for agent in agents - current:
                await streams.create_consumer(
                    context.bus, context.settings, streams.STEPS, agent, f"taskyard.step.{agent}.>"
                )
                current.add(agent)
        except TaskyardError as error:
            log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Step queues: %s", error)
            pause = min(pause, 0.5)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await context.catalog.changed.wait()


async def _step_consumers(context: PlannerContext) -> set[str]:
    try:
        return set((await jetstream.call(context.bus, f"CONSUMER.NAMES.{streams.STEPS}"))["consumers"] or ())
    except jetstream.NoStreamError:
        await streams.create_streams(context.bus, context.settings)
        return set()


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


async def expire_tasks(context: PlannerContext) -> None:
    """Delete old finished tasks. The auditor names them, so none goes before it is in the audit."""
    retention = context.settings.retention_seconds
    deleted: list[ExpiredTask] = []
    while True:
        if not deleted:
            await asyncio.sleep(min(retention / 4, 60))
        try:
            request = ExpiredRequest(before=now() - retention, deleted=deleted)
            reply = await context.bus.request(subjects.AUDIT_EXPIRED, encode(request), timeout=10)
            deleted = []
            for task in msgspec.json.decode(reply.data, type=ExpiredReply).tasks:
                await _expire(context, task)
                deleted.append(task)
        except TaskyardError as error:
            log.debug("Nothing expires for now: %s", error)
            deleted = []


async def _expire(context: PlannerContext, task: ExpiredTask) -> None:
    journal = Journal(context.bus, task.caller, task.task_id)
    last = await journal.last_event()
    if last is None or last.run != task.run or last.type == facts.EVENT_TYPES[facts.Finish]:
        await journal.erase(task.run)
        await blobs.erase(context.bus, "*", task.run)
