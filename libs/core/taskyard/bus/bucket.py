"""Typed values in a key-value store, and the compare-and-set by which several processes change one safely."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.contract.messages import encode

T = TypeVar("T")


class KeyValue(Protocol):
    """Bytes by key. Each write has a higher revision than the last, and a key with no value has revision 0."""

    async def get(self, key: str) -> tuple[bytes, int]:
        """The value and its revision, or `b"", 0`."""

    async def put(self, key: str, body: bytes, revision: int | None = None) -> int:
        """Write, and return the new revision. Raises `ConflictError` if `revision` is given and is not the key's."""

    async def delete(self, revision: int) -> None:
        """Remove the value that has this revision, unless it has been replaced."""

    async def keys(self, prefix: str) -> list[str]:
        """The keys that start with a prefix, which ends in a dot."""


class NatsKeyValue:
    """The keys are the subjects of a stream that keeps one message for each."""

    def __init__(self, bus: Bus, stream: str, prefix: str = "", *, direct: bool = False) -> None:
        """`direct` reads may lag in a cluster. They are the only kind that an agent's account may make."""
        self._bus = bus
        self._stream = stream
        self._prefix = prefix
        self._direct = direct

    async def get(self, key: str) -> tuple[bytes, int]:
        read = jetstream.get_direct if self._direct else jetstream.get_last
        stored = await read(self._bus, self._stream, self._prefix + key)
        return (stored.body, stored.sequence) if stored else (b"", 0)

    async def put(self, key: str, body: bytes, revision: int | None = None) -> int:
        return await jetstream.store(self._bus, self._prefix + key, body, after=revision)

    async def delete(self, revision: int) -> None:
        await jetstream.delete(self._bus, self._stream, revision)

    async def keys(self, prefix: str) -> list[str]:
        request = {"subjects_filter": f"{self._prefix}{prefix}>"}
        info = await jetstream.call(self._bus, f"STREAM.INFO.{self._stream}", request)
        return [subject.removeprefix(self._prefix) for subject in info["state"].get("subjects") or ()]


def key_value(bus: Bus, bucket: str, *, direct: bool = False) -> NatsKeyValue:
    """One of the buckets that `streams.py` names."""
    return NatsKeyValue(bus, streams.bucket_stream(bucket), streams.bucket_subject(bucket, ""), direct=direct)


class Entry(NamedTuple, Generic[T]):
    value: T | None
    revision: int


class Bucket(Generic[T]):
    """Values of one type, stored as JSON. An outage raises `UnavailableError`: to wait it out, use `retry`."""

    def __init__(self, store: KeyValue, kind: type[T]) -> None:
        self.store = store
        self._kind = kind

    async def get(self, key: str) -> Entry[T]:
        body, revision = await self.store.get(key)
        # A key that an operator deleted has a revision, and an empty body.
        return Entry(msgspec.json.decode(body, type=self._kind) if body else None, revision)

    async def put(self, key: str, value: T, revision: int | None = None) -> int:
        return await self.store.put(key, encode(value), revision)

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
