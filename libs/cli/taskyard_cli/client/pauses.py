"""Sends a task, and notices when it only sleeps or waits for a signal, which `ask` does not report."""

import asyncio
import time
from collections.abc import Callable, Sequence

from taskyard import Result, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.config.task_text import RawTask
from taskyard.contract.result import Pause
from taskyard_cli.client.concurrency import first_of
from taskyard_cli.display.waits import is_paused

LOOK_RATIO = 10
"""A planner reads the whole journal for each `get`. A gap this many times as long keeps a large loop linear."""
_FIRST_GAP = 0.5
_LONGEST_GAP = 2.0
_LONGEST_GAP_WHILE_PAUSED = 30.0


def time_to_first_end(pauses: Sequence[Pause]) -> float:
    """The seconds until one of them ends by itself."""
    return max(min(pause.expires_at for pause in pauses) - time.time(), 0.0)


def is_left(result: Result, patience: float) -> bool:
    """Whether a command with this patience leaves the task. Only `--detach` leaves a queue."""
    if result.waiting_for == "queue":
        return not patience
    return is_paused(result) and time_to_first_end(result.pauses) >= patience


async def get_sent(client: AdminClient, task: RawTask, task_id: str) -> Result:
    """`get`, which raises `conflict` if the id belongs to another task."""
    sent = task if isinstance(task, dict) else None
    return await client.connection.request_as(Result, "get", task_id=task_id, sent=sent)


async def ask_or_leave(client: AdminClient, task: RawTask, task_id: str, leave: Callable[[Result], bool]) -> Result:
    """`ask`. While a step sleeps or waits, `leave` gets the Result now and then, and true ends the waiting."""
    return await first_of(client.ask(task), _until_left(client, task, task_id, leave))


async def _until_left(client: AdminClient, task: RawTask, task_id: str, leave: Callable[[Result], bool]) -> Result:
    gap = _FIRST_GAP
    while True:
        await asyncio.sleep(gap)
        began, longest = time.monotonic(), _LONGEST_GAP
        try:
            result = await get_sent(client, task, task_id)
        except TaskyardError:
            pass  # It may still be queued, and `ask` reports anything worse.
        else:
            if result.pauses and leave(result):
                return result
            if is_paused(result):
                longest = min(max(time_to_first_end(result.pauses), _LONGEST_GAP), _LONGEST_GAP_WHILE_PAUSED)
        gap = max(min(gap * 2, longest), LOOK_RATIO * (time.monotonic() - began))
