"""The `Queues` port, over NATS. Most of it finds a task that has no journal yet, in the queue where it waits."""

import asyncio
import contextlib
import hashlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import partial

import msgspec

from taskyard.bus import dead_letters, jetstream, partitions
from taskyard.bus.connection import Bus
from taskyard.bus.partitions import Partition
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.labels import composed
from taskyard.contract.messages import encode
from taskyard.contract.parsing import named_id, named_labels, named_retry
from taskyard.journal.facts import Park
from taskyard_planner.adapters import orphans, wakes
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.ports import Delivery, FindUnheld

_AT_ONCE = 32
_READ_AHEAD = 512
_INDEX_SECONDS = 300.0
"""How long an index is kept. It remembers messages that have left the queue, so it must not grow for ever."""
_DUE_SOON_SECONDS = 10.0
"""Such a timer is left alone. By another planner's clock it may be due, and be the message that holds the task."""


class QueuedTask:
    """The `TaskMessage` of the ports."""

    def __init__(self, bus: Bus, stream: str, stored: jetstream.Stored) -> None:
        self._bus = bus
        self._stream = stream
        self.headers = {name.lower(): value for name, value in stored.headers.items()}
        self.caller = stored.subject.rpartition(".")[2]
        self.body = stored.body
        self.count = 1
        self.sequence = stored.sequence
        self.stored_at = stored.nanoseconds / 1e9
        self.received = monotonic()
        self.id = f"{stream}:{stored.sequence}:{stored.nanoseconds}"

    @property
    def task_id(self) -> str:
        return named_id(self.body) or default_id(self)

    def header(self, name: str) -> str | None:
        return self.headers.get(name.lower())

    async def ack(self) -> None:
        await retry(partial(jetstream.delete, self._bus, self._stream, self.sequence))

    async def nak(self, delay: float = 0) -> None:
        """It never left the queue."""


def default_id(message: Delivery) -> str:
    """The id of a task whose body gives none. It is the same at every delivery."""
    return (message.header(subjects.ASK_ID) or hashlib.sha256(f"id/{message.id}".encode()).hexdigest())[:32]


async def read_ahead(
    bus: Bus, stream: str, subject: str, after: int, last: int, visit: Callable[[QueuedTask], Awaitable[None]]
) -> int:
    """Visit the next few hundred tasks of a queue, side by side, and give the sequence up to which all were visited."""
    find = partial(jetstream.get_next, bus, stream, subject)

    async def read(after: int, last: int) -> None:
        while after < last and (stored := await retry(partial(find, after))) and stored.sequence <= last:
            await visit(QueuedTask(bus, stream, stored))
            after = stored.sequence

    if (first := await retry(partial(find, after))) is None or first.sequence > last:
        return last
    end = min(first.sequence + _READ_AHEAD, last)
    bounds = [*range(first.sequence - 1, end, _READ_AHEAD // _AT_ONCE), end]
    await asyncio.gather(*itertools.starmap(read, itertools.pairwise(bounds)))
    return end


_KeysOf = Callable[[QueuedTask], Iterable[str]]


class _Index:
    """Where the messages with each key, such as an id, are in a queue. A subject holds none, so each is read, once."""

    def __init__(self, bus: Bus, stream: str, subject: str, keys_of: _KeysOf) -> None:
        self._bus = bus
        self._stream = stream
        self._subject = subject
        self._keys_of = keys_of
        self._sequences: dict[str, list[int]] = {}
        self._unread: list[tuple[int, int]] = []
        """Ranges of sequences, each from just after its first number up to its second."""
        self._last = 0
        self._created = ""
        self._reading = asyncio.Lock()

    async def find(self, key: str) -> QueuedTask | None:
        """The first queued message with this key."""
        await self.catch_up()
        for sequence in sorted(self.sequences(key)):
            if found := await self.get(sequence):
                return found
        return None

    async def catch_up(self) -> None:
        """Read what has been queued since the last time. If it is cancelled, the next goes on from where it stopped."""
        info = await retry(partial(jetstream.call, self._bus, f"STREAM.INFO.{self._stream}"))
        async with self._reading:
            if info["created"] != self._created:
                self._sequences, self._unread, self._last, self._created = {}, [], 0, info["created"]
            if (last := info["state"]["last_seq"]) > self._last:
                self._unread.append((self._last, last))
                self._last = last
            while self._unread:
                await self._read_some()

    def sequences(self, key: str) -> set[int]:
        """Those of the messages that have this key. Some may have left the queue."""
        return set(self._sequences.get(key, ()))

    async def get(self, sequence: int) -> QueuedTask | None:
        stored = await retry(partial(jetstream.get_at, self._bus, self._stream, sequence))
        return QueuedTask(self._bus, self._stream, stored) if stored else None

    async def _read_some(self) -> None:
        """Read the first message of each unread range, all in one round trip."""
        find = partial(jetstream.get_next, self._bus, self._stream, self._subject)
        messages = await asyncio.gather(*(retry(partial(find, after)) for after, _ in self._unread))
        left = []
        for (_, last), message in zip(self._unread, messages, strict=True):
            if message and message.sequence <= last:
                for key in self._keys_of(QueuedTask(self._bus, self._stream, message)):
                    self._sequences.setdefault(key, []).append(message.sequence)
                if message.sequence < last:
                    left.append((message.sequence, last))
        left.sort(key=lambda unread: unread[1] - unread[0])
        if 0 < len(left) < _AT_ONCE and left[-1][1] - left[-1][0] > _AT_ONCE:
            after, last = left.pop()
            left += [(after, middle := (after + last) // 2), (middle, last)]
        self._unread = left


class NatsQueues:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._indexes: dict[tuple[str, str, _KeysOf], _Index] = {}
        """One for each stream and caller's subject, so that no caller's task is found under another's name."""

    async def send_wake(self, caller: str, wake: wakes.Wake) -> int:
        address = (await self._places(caller, wake.task_id))[0].queue_address(subjects.wake(caller))
        return await retry(partial(jetstream.store, self._bus, address, encode(wake)))

    async def has_wake(self, delivery: Delivery) -> bool:
        stream = delivery.id.partition(":")[0]
        return await retry(partial(jetstream.get_at, self._bus, stream, delivery.sequence)) is not None

    async def withdraw_timer(self, caller: str, task_id: str, park: Park) -> None:
        if not park.timer or park.until < now() + _DUE_SOON_SECONDS:
            return
        with contextlib.suppress(TaskyardError):
            # After a restore or a growth, another wake may have that sequence.
            stream = (await self._places(caller, task_id))[0].wakes
            found = await jetstream.get_at(self._bus, stream, park.timer)
            timer = subjects.wake(caller), encode(wakes.Timer(task_id=task_id, at=park.until))
            if found and (found.subject, found.body) == timer:
                await jetstream.delete(self._bus, stream, park.timer)

    async def hand_back_orphans(self, find_unheld: FindUnheld, *, timers_until: float) -> None:
        await orphans.hand_back(self._bus, find_unheld, timers_until)

    async def dead_letter(self, reason: str, caller: str, task_id: str = "", body: object = None) -> None:
        await dead_letters.keep(self._bus, "planner", reason, caller, task_id, body=body)

    async def find_task(self, caller: str, task_id: str) -> QueuedTask | None:
        streams = [each.tasks for each in (await retry(partial(partitions.in_use, self._bus))).partitions]
        searches = (self._index(stream, subjects.submit(caller), _task_id).find(task_id) for stream in streams)
        copies = filter(None, await asyncio.gather(*searches))
        return min(copies, key=lambda copy: copy.stored_at, default=None)

    async def find_related(
        self, caller: str | None, labels: Mapping[str, str], tasks: Iterable[tuple[str, str]]
    ) -> AsyncIterator[QueuedTask]:
        label_keys, task_keys = _label_keys(labels), list(itertools.starmap(_task_key, tasks))
        for partition in (await retry(partial(partitions.in_use, self._bus))).partitions:
            await (index := self._index(partition.tasks, subjects.submit(caller or "*"), _relations)).catch_up()
            labelled = set.intersection(*map(index.sequences, label_keys)) if labels else set()
            sequences = sorted(labelled.union(*map(index.sequences, task_keys)))
            for start in range(0, len(sequences), _AT_ONCE):
                for message in filter(None, await asyncio.gather(*map(index.get, sequences[start : start + _AT_ONCE]))):
                    yield message

    async def has_subtask(self, caller: str, task_id: str) -> bool:
        for partition in await self._places(caller, task_id):
            if await self._index(partition.wakes, subjects.wake(caller), _subtask_id).find(task_id):
                return True
        return False

    async def _places(self, caller: str, task_id: str) -> list[Partition]:
        return (await retry(partial(partitions.in_use, self._bus))).places(subjects.journal(caller, task_id))

    def _index(self, stream: str, subject: str, keys_of: _KeysOf) -> _Index:
        if (key := (stream, subject, keys_of)) not in self._indexes:
            self._indexes[key] = _Index(self._bus, stream, subject, keys_of)
            asyncio.get_running_loop().call_later(_INDEX_SECONDS, self._indexes.pop, key)
        return self._indexes[key]


def _task_id(message: QueuedTask) -> list[str]:
    return [message.task_id]


def _relations(message: QueuedTask) -> list[str]:
    """Its labels, its own id, and the id of the task that it retries."""
    ids = filter(None, (message.task_id, named_retry(message.body)))
    return _label_keys(named_labels(message.body)) + [_task_key(message.caller, task_id) for task_id in ids]


def _label_keys(labels: Mapping[str, str]) -> list[str]:
    """They are hashes, since an index outlives the erasure that it was made for."""
    return [f"label {hash(label)}" for label in composed(labels)]


def _task_key(caller: str, task_id: str) -> str:
    return f"task {caller} {task_id}"


def _subtask_id(message: QueuedTask) -> list[str]:
    with contextlib.suppress(*wakes.UNREADABLE):
        if (wake := msgspec.json.decode(message.body, type=wakes.Envelope)).kind == "subtask":
            return [wake.task_id]
    return []
