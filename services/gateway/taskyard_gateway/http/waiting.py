"""Waiting for a task, for no longer than its client stays and this gateway runs."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.types import Receive

from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import Result

T = TypeVar("T")


async def while_connected(
    receive: Receive, work: Coroutine[Any, Any, T], stop: asyncio.Event | None = None, seconds: float | None = None
) -> T | None:
    """Await `work`. If the client leaves, `stop` is set or the time runs out first, cancel it and give None."""

    async def until_gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working = asyncio.create_task(work)
    waits: list[asyncio.Task[Any]] = [working, asyncio.create_task(until_gone())]
    if stop:
        waits.append(asyncio.create_task(stop.wait()))
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        if not working.done():
            await asyncio.wait([working])
    return None if working.cancelled() else working.result()


def unless_rejected(result: Result) -> Result:
    if result.status == "rejected" and result.error:
        raise TaskyardError(result.error.code, result.error.message)
    return result
