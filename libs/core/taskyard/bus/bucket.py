"""Typed values in a JetStream bucket, and the compare-and-set by which several processes change one safely."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.contract.messages import encode

T = TypeVar("T")


class Entry(NamedTuple, Generic[T]):
    value: T | None
    revision: int
    """0 for a key that has never been written."""


class Bucket(Generic[T]):
    """Values of one type, stored as JSON. An outage raises `UnavailableError`: to wait it out, use `retry`."""

    def __init__(self, bus: Bus, name: str, kind: type[T], *, direct: bool = False, is_stream: bool = False) -> None:
        """`direct` reads may lag in a cluster, and are the only kind that an agent's account may make.

        With `is_stream`, `name` is a plain stream that keeps one message a subject, and the keys are its subjects.
        """
        self._bus = bus
        self._stream = name if is_stream else streams.bucket_stream(name)
        self._prefix = "" if is_stream else streams.bucket_subject(name, "")
        self._kind = kind
        self._direct = direct

    async def get(self, key: str) -> Entry[T]:
        read = jetstream.get_direct if self._direct else jetstream.get_last
        if (stored := await read(self._bus, self._stream, self._prefix + key)) is None:
            return Entry(None, 0)
        # A key that an operator deleted has a revision, and an empty body.
        return Entry(msgspec.json.decode(stored.body, type=self._kind) if stored.body else None, stored.sequence)

    async def put(self, key: str, value: T, revision: int | None = None) -> int:
        """Write, and return the new revision. Raises `ConflictError` if `revision` is given and is not the key's."""
        return await jetstream.store(self._bus, self._prefix + key, encode(value), after=revision)

    async def delete(self, revision: int) -> None:
        """Remove the value that has this revision, unless it has been replaced."""
        await jetstream.delete(self._bus, self._stream, revision)

    async def keys(self, pattern: str) -> list[str]:
        """The keys that match a pattern with NATS's wildcards."""
        info = await jetstream.call(
            self._bus, f"STREAM.INFO.{self._stream}", {"subjects_filter": self._prefix + pattern}
        )
        return [subject.removeprefix(self._prefix) for subject in info["state"].get("subjects") or ()]

    async def update(
        self, key: str, change: Callable[[T | None], Awaitable[T | None]], guess: Entry[T] | None = None
    ) -> tuple[Entry[T], Entry[T]]:
        """Store what `change` makes of a key's value, and return the entry before and after.

        If someone else writes first, `change` is called again with their value. If it returns None, nothing is written.
        `guess` is what the key probably holds, and saves the first read.
        """
        entry = guess or await self.get(key)
        while (value := await change(entry.value)) is not None:
            try:
                return entry, Entry(value, await self.put(key, value, entry.revision))
            except jetstream.ConflictError:
                refused, entry = entry.revision, await self.get(key)
            if entry.revision <= refused:
                await asyncio.sleep(random.uniform(0, 0.05))  # A server that lags answered the read.
        return entry, entry
