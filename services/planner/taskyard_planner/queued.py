"""Finds a task that has no journal yet, in the queue where it waits."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

import msgspec

from taskyard import subjects
from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, persist
from taskyard.bus.consumer import Delivery
from taskyard.tasks import named_id
from taskyard_planner import wakes

_INDEX_SECONDS = 300.0
"""How long an index is kept. It remembers messages that have left the queue, so it must not grow for ever."""


class QueuedTask(Delivery):
    """A message of the task queue that was read ahead of its turn. Acknowledging it deletes it."""

    def __init__(self, bus: Bus, stored: jetstream.Whole) -> None:
        self._bus = bus
        self._headers = {name.lower(): value for name, value in stored.headers.items()}
        self.body = stored.body
        self.count = 1
        self.sequence = stored.sequence
        self.stored_at = stored.nanoseconds / 1e9
        self.id = f"{streams.TASKS}:{stored.sequence}:{stored.nanoseconds}"
        self.received = time.monotonic()

    def header(self, name: str) -> str | None:
        return self._headers.get(name.lower())

    async def ack(self) -> None:
        await persist(partial(jetstream.delete, self._bus, streams.TASKS, self.sequence))

    async def nak(self, delay: float = 0) -> None:
        """It never left the queue."""


class _Index:
    """Where each id is in one caller's part of a queue. A subject holds no id, so each body is read, once."""

    def __init__(self, bus: Bus, stream: str, subject: str, id_in: Callable[[bytes], str | None]) -> None:
        self._bus = bus
        self._stream = stream
        self._subject = subject
        self._id_in = id_in
        self._sequences: dict[str, list[int]] = {}
        self._read_to = 0
        self._created = ""
        self._reading = asyncio.Lock()

    async def find(self, task_id: str) -> jetstream.Whole | None:
        """What a search has read is kept even if it is cancelled, so the next goes on from there."""
        info = await persist(partial(jetstream.call, self._bus, f"STREAM.INFO.{self._stream}"))
        async with self._reading:
            if info["created"] != self._created:
                self._sequences, self._read_to, self._created = {}, 0, info["created"]
            while True:
                while sequences := self._sequences.get(task_id):
                    if found := await persist(partial(jetstream.get_whole, self._bus, self._stream, sequences[0])):
                        return found
                    del sequences[0]
                if self._read_to >= info["state"]["last_seq"]:
                    return None
                await self._read_next(info["state"]["last_seq"])

    async def _read_next(self, last: int) -> None:
        message = await persist(partial(jetstream.get_next, self._bus, self._stream, self._subject, self._read_to))
        self._read_to = message.sequence if message else last
        if message and (task_id := self._id_in(message.body)) is not None:
            self._sequences.setdefault(task_id, []).append(message.sequence)


class Queues:
    """Searches one caller's messages at a time, so that no caller's task is found under another's name."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._indexes: dict[str, _Index] = {}

    async def find_task(self, caller: str, task_id: str) -> QueuedTask | None:
        found = await self._index(streams.TASKS, subjects.submit(caller), named_id).find(task_id)
        return QueuedTask(self._bus, found) if found else None

    async def has_subtask(self, caller: str, task_id: str) -> bool:
        return await self._index(streams.WAKE, subjects.wake(caller), _subtask_id).find(task_id) is not None

    def _index(self, stream: str, subject: str, id_in: Callable[[bytes], str | None]) -> _Index:
        if subject not in self._indexes:
            self._indexes[subject] = _Index(self._bus, stream, subject, id_in)
            asyncio.get_running_loop().call_later(_INDEX_SECONDS, self._indexes.pop, subject)
        return self._indexes[subject]


def _subtask_id(body: bytes) -> str | None:
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if isinstance(wake := wakes.decode(body), wakes.NewSubTask):
            return wake.task_id
    return None
