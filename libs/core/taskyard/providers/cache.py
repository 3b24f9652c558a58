"""Saves requests: identical ones in flight are made once, and recent outputs are cached."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from cachetools import FIFOCache

T = TypeVar("T")
_ENTRY_BYTES = 300
"""The memory that an entry takes beyond its key and its output."""


@dataclass
class _Flight(Generic[T]):
    work: "asyncio.Future[T]"
    waiting: int = 0


class Flights(Generic[T]):
    """Work in progress, by key, which all who ask for that key share. It is cancelled when the last of them is."""

    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight[T]] = {}

    async def join(self, key: Hashable, start: Callable[[], Awaitable[T]]) -> T:
        flight = self._flights.get(key)
        if flight is None or flight.work.done():
            flight = self._flights[key] = _Flight(asyncio.ensure_future(start()))
        flight.waiting += 1
        try:
            return await asyncio.shield(flight.work)
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                flight.work.cancel()
                if self._flights.get(key) is flight:
                    del self._flights[key]


class _Entry(NamedTuple):
    made: float
    output: bytes
    """As JSON, so that its size is known and no caller can change it."""
    size: int


class Cache:
    """Recent outputs. When it is full, the oldest go."""

    def __init__(self, max_bytes: int = 4_000_000, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._entries: FIFOCache[bytes, _Entry] = FIFOCache(max_bytes, getsizeof=lambda entry: entry.size)
        self._flights: Flights[bytes] = Flights()

    async def recall(self, key: object, make: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        name = repr(key).encode()
        if (entry := self._entries.get(name)) and (age := self._clock() - entry.made) < seconds:
            return msgspec.json.decode(entry.output) | {"cached_seconds": max(math.ceil(age), 1)}

        async def make_and_keep() -> bytes:
            output = await make()
            encoded = msgspec.json.encode(output)
            size = len(name) + len(encoded) + _ENTRY_BYTES
            if output is not None and seconds and size <= self._entries.maxsize:
                self._entries[name] = _Entry(self._clock(), encoded, size)
            return encoded

        return msgspec.json.decode(await self._flights.join(name, make_and_keep))
