"""Puts an ask in the task queue like any other task, with the inbox for its reply in a header."""

import itertools
import os
import random
from functools import partial

from nats.aio.msg import Msg

from taskyard.bus import jetstream, partitions
from taskyard.bus.connection import Bus, Headers, header
from taskyard.bus.partitions import Partition
from taskyard.bus.queue import enqueue
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import check_size, named_id
from taskyard.contract.result import rejected
from taskyard.telemetry import propagation
from taskyard_planner.adapters.telemetry import metrics
from taskyard_planner.runtime.context import PlannerContext


async def queue(context: PlannerContext, message: Msg) -> None:
    caller = message.subject.removeprefix(subjects.ask(""))
    ask_id = os.urandom(16).hex()
    headers = propagation.message_headers(propagation.extract_from_message(message.headers))
    if given := header(message, subjects.CORRELATION_ID):
        headers[subjects.CORRELATION_ID] = given
    inbox = message.reply or header(message, subjects.REPLY_TO) or ""
    headers |= {subjects.ASK_ID: ask_id, subjects.REPLY_TO: inbox}
    try:
        if not subjects.is_caller(caller):
            raise TaskyardError("invalid_task", f"{caller[:140]!r} cannot name a caller: it must be one token.")
        check_size(message.data, context.settings)
        if full := await _enqueue(context.node.bus, caller, message.data, headers):
            raise _overloaded(context, full)
    except TaskyardError as error:
        metrics.record_rejection(context.node)
        result = rejected(named_id(message.data) or ask_id, error.error, ask_id)
        correlation_id = headers.get(subjects.CORRELATION_ID, result.task_id)[:1024]
        await context.callers.reply(caller, inbox, correlation_id, result)


async def _enqueue(bus: Bus, caller: str, body: bytes, headers: Headers) -> jetstream.FullError | None:
    """Put it in any partition, so that one busy caller is not bound by one stream.

    Each of those takes a share of the caller's limit. The first queue takes the whole limit, so it is tried next.
    """
    size = (await retry(partial(partitions.in_use, bus))).size
    for partition in dict.fromkeys([Partition(random.randrange(size), size), partitions.FIRST]):
        address = partition.queue_address(subjects.submit(caller))
        if not (full := await enqueue(bus, address, body, headers, itertools.repeat(0.2), batched_in=partition.tasks)):
            break
    return full


def _overloaded(context: PlannerContext, full: jetstream.FullError) -> TaskyardError:
    if "per subject" not in full.message:
        return jetstream.NoRoomError(full)
    limit = f"{context.settings.max_queued_tasks:,} unfinished tasks (TASKYARD_MAX_QUEUED_TASKS)"
    return TaskyardError("overloaded", f"This caller already has {limit}. Wait for some to end, and send it again.")
