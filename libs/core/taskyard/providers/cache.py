"""Doing the same work once: for those who ask together, and for those who ask soon after."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

T = TypeVar("T")
_ENTRY_BYTES = 300


@dataclass
class _Flight(Generic[T]):
    work: "asyncio.Future[T]"
    waiting: int = 0


class Flights(Generic[T]):
    """Work in progress, by key. It is cancelled only when nobody waits for it."""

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


class Cache:
    """Recent outputs. When it is full, the oldest go."""

    def __init__(self, max_bytes: int = 4_000_000, clock: Callable[[], float] = time.monotonic) -> None:
        self._room = max_bytes
        self._clock = clock
        self._entries: dict[bytes, _Entry] = {}
        self._flights: Flights[bytes] = Flights()

    async def recall(self, key: object, make: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        name = repr(key).encode()
        if (entry := self._entries.get(name)) and (age := self._clock() - entry.made) < seconds:
            return msgspec.json.decode(entry.output) | {"cached_seconds": max(math.ceil(age), 1)}

        async def make_and_keep() -> bytes:
            output = await make()
            encoded = msgspec.json.encode(output)
            if output is not None and seconds:
                self._keep(name, encoded)
            return encoded

        return msgspec.json.decode(await self._flights.join(name, make_and_keep))

    def _keep(self, name: bytes, output: bytes) -> None:
        self._drop(name)
        self._entries[name] = _Entry(self._clock(), output)
        self._room -= _size(name, output)
        while self._room < 0:
            self._drop(next(iter(self._entries)))

    def _drop(self, name: bytes) -> None:
        if entry := self._entries.pop(name, None):
            self._room += _size(name, entry.output)


def _size(name: bytes, output: bytes) -> int:
    return len(name) + len(output) + _ENTRY_BYTES
