"""Sends a task, and notices when it only sleeps or waits for a signal, which `ask` does not report."""

import asyncio
import time
from collections.abc import Callable

from taskyard import Result, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard_cli.client.concurrency import first_of
from taskyard_cli.client.task_source import RawTask
from taskyard_cli.display.waits import is_paused

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 2.0
_LONGEST_WHILE_PAUSED = 30.0
LOOK_RATIO = 10
"""A planner reads the whole journal for each `get`. A pause this many times as long keeps a large loop linear."""


async def ask_or_leave(client: AdminClient, task: RawTask, task_id: str, leave: Callable[[Result], bool]) -> Result:
    """`ask`. While the task is paused, `leave` gets its Result now and then, and true ends the waiting for it."""
    return await first_of(client.ask(task), _until_left(client, task, task_id, leave))


async def _until_left(client: AdminClient, task: RawTask, task_id: str, leave: Callable[[Result], bool]) -> Result:
    pause, sent = _FIRST_PAUSE, task if isinstance(task, dict) else None
    while True:
        await asyncio.sleep(pause)
        began, longest = time.monotonic(), _LONGEST_PAUSE
        try:
            # With `sent`, another task that has this id is not taken for this one.
            result = await client.connection.request_as(Result, "get", task_id=task_id, sent=sent)
        except TaskyardError:
            pass  # It may still be queued, and `ask` reports anything worse.
        else:
            if is_paused(result):
                longest = _LONGEST_WHILE_PAUSED
                if leave(result):
                    return result
        pause = max(min(pause * 2, longest), LOOK_RATIO * (time.monotonic() - began))
