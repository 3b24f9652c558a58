"""Runs calls side by side: a fixed number at a time, or as a race."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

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


async def first_of(*work: Coroutine[Any, Any, T]) -> T:
    """What the first to end gives or raises. The others are cancelled, and in a tie the earlier one wins."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
