"""Sends one task and stays with it until there is a Result, or the user gives up."""

import asyncio
import contextlib
import itertools
import sys
from collections.abc import AsyncIterator
from typing import Any, Protocol

from taskyard import Client, Event, Result, TaskyardError
from taskyard.bus.retry import retry
from taskyard_cli.client.task_source import RawTask
from taskyard_cli.display.output import say
from taskyard_cli.interrupts import stop_requests

_POLL_SECONDS = 2.0
_CANCEL_SECONDS = 5.0


class Watcher(Protocol):
    async def on_event(self, event: Event) -> None: ...

    def on_text(self, piece: str) -> None: ...


async def follow_on_screen(client: Client, task: RawTask, task_id: str, *, as_json: bool) -> Result:
    """`follow`, with the plan as a live tree if the output is a terminal."""
    if as_json or not sys.stdout.isatty():
        return await follow(client, task, task_id, None)
    from taskyard.journal.progress import Progress
    from taskyard_cli.display.tree import PlanTree

    with PlanTree(task_id, Progress(client.read)) as tree:
        result = await follow(client, task, task_id, tree)
        tree.on_result(result)
        return result


async def follow(client: Client, task: RawTask, task_id: str, watcher: Watcher | None) -> Result:
    """Send the task and give its Result. Ctrl-C cancels the task, and a second Ctrl-C does not wait for that."""
    with stop_requests() as requests:
        asking = asyncio.create_task(client.ask(task))
        checking = asyncio.create_task(_report_waiting(client, task_id))
        stopping = asyncio.create_task(requests.get())
        work: list[asyncio.Task[Any]] = [asking, checking, stopping]
        if watcher:
            work.append(asyncio.create_task(_pass_events(client, task_id, watcher)))
        try:
            await asyncio.wait([asking, checking, stopping], return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                return asking.result()
            if checking.done():
                checking.result()
            work += (cancelling := asyncio.create_task(_cancel(client, task_id)), asyncio.create_task(requests.get()))
            await asyncio.wait(work[-2:], timeout=_CANCEL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if cancelling.done():
                return cancelling.result()
            advice = f"To be sure, run: taskyard cancel {task_id}"
            raise TaskyardError("unavailable", f"The mesh did not confirm that the task is cancelled. {advice}")
        finally:
            for unfinished in work:
                unfinished.cancel()
            await asyncio.gather(*work, return_exceptions=True)


async def _cancel(client: Client, task_id: str) -> Result:
    result = await client.cancel(task_id)
    return result if result.finished else await client.wait(task_id)


async def _report_waiting(client: Client, task_id: str) -> None:
    """Say what a task is queued for. It raises only if no planner has ever answered: later, one may be restarting."""
    answered = False
    before = said = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            waiting_for = (await client.get(task_id)).waiting_for
        except TaskyardError as error:
            if error.code == "unavailable" and not answered:
                advice = f"The task may still run. Before you send it again: taskyard status {task_id}"
                raise TaskyardError(error.code, f"{error.message} {advice}") from None
            waiting_for = "planner" if error.code == "unavailable" else None
        answered = True
        if waiting_for and waiting_for == before and waiting_for != said:  # An ordinary step is not worth a line.
            say(f"Waiting for {waiting_for}... Ctrl-C cancels.")
            said = waiting_for
        before = waiting_for


async def _pass_events(client: Client, task_id: str, watcher: Watcher) -> None:
    async def pass_text(pieces: AsyncIterator[str]) -> None:
        with contextlib.suppress(TaskyardError):
            async for piece in pieces:
                watcher.on_text(piece)

    async def pass_events() -> None:
        async for event in client.events(task_id):
            await watcher.on_event(event)
            if event["type"] == "taskyard.plan" and event["data"].get("role") == "answer":
                group.create_task(pass_text(pieces))

    async with client.text(task_id) as pieces, asyncio.TaskGroup() as group:
        await retry(pass_events, on=TaskyardError, pauses=itertools.repeat(0.1))  # The task may not be stored yet.
