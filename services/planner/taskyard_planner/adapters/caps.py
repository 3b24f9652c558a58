"""Caps on one caller's attempts and requests, so that other callers' are never far back in a queue."""

import asyncio
import heapq
import itertools
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Caps(Generic[K]):
    """A semaphore for each key, which takes no memory while the key is not in use."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._out: dict[K, int] = {}
        self._waiters: dict[K, list[tuple[int, int, asyncio.Future[None]]]] = {}
        self._arrivals = itertools.count()

    async def acquire(self, key: K, priority: int = 0) -> None:
        """Wait for a place, which must then be released. The highest priority gets the next."""
        if (out := self._out.get(key, 0)) < self._cap:
            self._out[key] = out + 1
            return
        waiter = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters.setdefault(key, []), (-priority, next(self._arrivals), waiter))
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(key)
            raise

    def is_full(self, key: K) -> bool:
        return self._out.get(key, 0) >= self._cap

    def waiting(self) -> dict[K, int]:
        """How many wait for a place."""
        return {key: sum(not waiter.done() for *_, waiter in waiters) for key, waiters in self._waiters.items()}

    def release(self, key: K) -> None:
        waiters = self._waiters.get(key)
        while waiters:
            if not (waiter := heapq.heappop(waiters)[-1]).done():
                return waiter.set_result(None)
        self._out[key] -= 1
        if not self._out[key]:
            del self._out[key]
            self._waiters.pop(key, None)
        return None
