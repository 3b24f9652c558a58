"""Stores the messages of many tasks with one set of syncs, when a stream cannot keep up with them one by one.

One server syncs each message before it takes the stream's next. An atomic batch costs it four syncs however many
messages it has, so messages that would only queue at the server wait here, and go as one batch. A lone one never waits.
"""

import asyncio
import os
from dataclasses import dataclass, field

from taskyard.bus import jetstream
from taskyard.bus.connection import Bus, Headers, UnavailableError
from taskyard.contract.errors import TaskyardError

_SENT_AT_ONCE = 4
"""While this many messages have no answer, further ones wait."""
_SMALLEST_BATCH = 6
_LARGEST_BATCH = 250
"""The server takes 1,000 by default."""
_LARGEST_BODY = 32 * 1024
_FIRST_SERVER = (2, 15)
"""Older servers sync each message of a batch."""


@dataclass(slots=True)
class _Write:
    subject: str
    body: bytes
    headers: Headers
    sequence: "asyncio.Future[int | None]"
    """None tells its writer to send it alone."""


@dataclass(slots=True)
class _Group:
    """What one connection is storing in one stream."""

    unanswered: int = 0
    waiting: list[_Write] = field(default_factory=list)
    sending: asyncio.Task[None] | None = None


class _Groups(dict[str, _Group]):
    """By stream."""


async def store(bus: Bus, stream: str, subject: str, body: bytes, headers: Headers, *, after: int | None = None) -> int:
    """Like `jetstream.store`. The stream must allow atomic batches, and writes made together may land in any order."""
    if len(body) > _LARGEST_BODY or not _gains_by_batches(bus):
        return await jetstream.store(bus, subject, body, headers, after=after)
    groups = bus.own(_Groups)
    group = groups.get(stream) or groups.setdefault(stream, _Group())
    if group.waiting or group.unanswered >= _SENT_AT_ONCE:
        fenced = headers if after is None else headers | {jetstream.EXPECTED_SEQUENCE: str(after)}
        group.waiting.append(write := _Write(subject, body, fenced, asyncio.get_running_loop().create_future()))
        if (sequence := await write.sequence) is not None:
            return sequence
    group.unanswered += 1
    try:
        return await jetstream.store(bus, subject, body, headers, after=after)
    finally:
        _on_answered(bus, group, 1)


def _gains_by_batches(bus: Bus) -> bool:
    """A cluster does not, since it puts the messages that arrive together in one entry of its log."""
    return not bus.is_clustered and not bus.is_in_process and bus.server_release >= _FIRST_SERVER


def _on_answered(bus: Bus, group: _Group, count: int) -> None:
    group.unanswered -= count
    if group.unanswered or not group.waiting:
        return
    writes = [write for write in group.waiting if not write.sequence.cancelled()]
    if len(writes) < _SMALLEST_BATCH or not bus.nats.is_connected:
        group.waiting = []
        _tell(writes, None)
        return
    writes, group.waiting = writes[:_LARGEST_BATCH], writes[_LARGEST_BATCH:]
    group.unanswered = len(writes)
    group.sending = asyncio.create_task(_send_batch(bus, group, writes))


async def _send_batch(bus: Bus, group: _Group, writes: list[_Write]) -> None:
    batch = os.urandom(12).hex()
    try:
        for number, write in enumerate(writes, 1):
            headers = write.headers | {"Nats-Batch-Id": batch, "Nats-Batch-Sequence": str(number)}
            if number < len(writes):
                await bus.publish(write.subject, write.body, headers)
        last = await jetstream.store(bus, write.subject, write.body, headers | {"Nats-Batch-Commit": "1"})
        for sequence, write in enumerate(writes, last - len(writes) + 1):
            _tell([write], sequence)
    except (TaskyardError, jetstream.ConflictError) as error:
        if _may_have_landed(error):
            for write in writes:
                if not write.sequence.done():
                    write.sequence.set_exception(UnavailableError(str(error)))
    finally:
        # One stale fence or one full queue refuses the whole batch. Alone, each message gets its own answer.
        _tell(writes, None)
        _on_answered(bus, group, len(writes))


def _may_have_landed(error: Exception) -> bool:
    """A server whose disk failed in the middle of a batch completes it when it starts again."""
    if isinstance(error, jetstream.FullError):
        return isinstance(error, jetstream.DiskError)
    return isinstance(error, UnavailableError) and not error.no_responders


def _tell(writes: list[_Write], sequence: int | None) -> None:
    for write in writes:
        if not write.sequence.done():
            write.sequence.set_result(sequence)
