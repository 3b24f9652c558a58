"""Puts an ask in the task queue like any other task, with the inbox for its reply in a header."""

import asyncio
import os

from nats.aio.msg import Msg

from taskyard.bus import jetstream
from taskyard.bus.connection import UnavailableError, header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import check_size, named_id
from taskyard.contract.result import rejected
from taskyard_planner.adapters.telemetry import metrics
from taskyard_planner.runtime.context import PlannerContext


async def queue(context: PlannerContext, message: Msg) -> None:
    caller = message.subject.removeprefix(subjects.ask(""))
    ask_id = os.urandom(16).hex()
    headers = {
        name: value for name in (subjects.CORRELATION_ID, subjects.TRACEPARENT) if (value := header(message, name))
    }
    inbox = message.reply or header(message, subjects.REPLY_TO) or ""
    headers |= {subjects.ASK_ID: ask_id, subjects.REPLY_TO: inbox}
    try:
        if not subjects.is_caller(caller):
            raise TaskyardError("invalid_task", f"{caller[:140]!r} cannot name a caller: it must be one token.")
        check_size(message.data, context.settings)
        may_be_stored = False
        while True:
            try:
                await jetstream.store(context.node.bus, subjects.submit(caller), message.data, headers)
                return
            except jetstream.FullError as full:
                if not may_be_stored:  # Or the caller would be told that a task which runs was refused.
                    raise _overloaded(context, full) from None
            except UnavailableError as error:
                may_be_stored |= not error.no_responders
            await asyncio.sleep(0.2)
    except TaskyardError as error:
        metrics.record_rejection(context.node)
        result = rejected(named_id(message.data) or ask_id, error.error, ask_id)
        correlation_id = headers.get(subjects.CORRELATION_ID, result.task_id)[:1024]
        await context.callers.reply(caller, inbox, correlation_id, result)


def _overloaded(context: PlannerContext, full: jetstream.FullError) -> TaskyardError:
    if "per subject" not in full.message:
        return jetstream.NoRoomError(full)
    limit = f"{context.settings.max_queued_tasks:,} unfinished tasks (TASKYARD_MAX_QUEUED_TASKS)"
    return TaskyardError("overloaded", f"This caller already has {limit}. Wait for some to end, and send it again.")
