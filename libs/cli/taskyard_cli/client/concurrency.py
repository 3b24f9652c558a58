"""Keeps a fixed number of tasks in flight."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def map_concurrently(call: Callable[[T], Awaitable[R]], items: Iterable[T], in_flight: int) -> list[R]:
    """What `call` gives for each item, in no set order. The first error cancels the other calls."""
    waiting = iter(items)

    async def work() -> list[R]:
        return [await call(item) for item in waiting]

    workers = [asyncio.create_task(work()) for _ in range(in_flight)]
    try:
        return [result for results in await asyncio.gather(*workers) for result in results]
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
