"""Deletes what has expired: old finished tasks, and large replies."""

import asyncio
import logging
from typing import Any

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import ExpiredReply, ExpiredRequest, ExpiredTask, encode
from taskyard.journal import facts
from taskyard.journal.store import Journal
from taskyard.runtime.service import Node
from taskyard_planner.adapters.clock import now

log = logging.getLogger(__name__)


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
    """Delete old finished tasks. The auditor names them, so none goes before it is in the audit."""
    retention = node.settings.retention_seconds
    deleted: list[ExpiredTask] = []
    while True:
        if not deleted:
            await asyncio.sleep(min(retention / 4, 60))
        try:
            request = ExpiredRequest(before=now() - retention, deleted=deleted)
            reply = await node.bus.request(subjects.AUDIT_EXPIRED, encode(request), timeout=10)
            deleted = []
            for task in msgspec.json.decode(reply.data, type=ExpiredReply).tasks:
                await _expire(node.bus, task)
                deleted.append(task)
        except TaskyardError as error:
            log.debug("Nothing expires for now: %s", error)
            deleted = []


async def _expire(bus: Bus, task: ExpiredTask) -> None:
    journal = Journal(bus, task.caller, task.task_id)
    last = await journal.last_event()
    if last is None or last.run != task.run or last.type == facts.EVENT_TYPES[facts.Finish]:
        await journal.erase(task.run)
        await blobs.erase(bus, "*", task.run)
