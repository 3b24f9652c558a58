"""Copies a running mesh, in an order that makes the copies agree.

1. The audit, so that it holds nothing that the journal's copy lacks.
2. The queues. A message leaves its queue only once the journal has what came of it, so none falls between the two.
3. The tickets, so that a step which still waits in the journal's copy keeps its place. One too many does no harm.
4. The journal, up to one sequence. That is the moment to which a restore returns.
5. The other buckets, so that the claims know of each step that had started by then.
6. The blobs, which are written before whatever refers to them.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from zipfile import ZipFile

import msgspec

from taskyard import TaskyardError
from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.config.settings import Settings
from taskyard.journal import facts
from taskyard.journal.event import Event
from taskyard_cli import plugins
from taskyard_cli.admin.backups import access, removed_names
from taskyard_cli.admin.backups.archive import CONTENTS, Consumer, Contents, Message, backup_plugins, stream_file

_FIRST = (streams.TASKS, streams.WAKE, streams.JOURNAL)
_ORDER = (streams.TASKS, streams.WAKE, streams.bucket_stream(streams.LIMITS), streams.JOURNAL)
_LEFT_OUT = (streams.STEPS, streams.bucket_stream(streams.KEYS))
"""Not copied: planners queue each sent step again with a new token, and scopers publish their own key."""


async def save(archive: ZipFile, settings: Settings, *, audit: bool) -> Contents:
    contents = Contents(release=plugins.version(), taken_at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    # A plugin may take minutes, so check the mesh first, and connect again afterwards.
    async with access.as_planner(settings) as bus:
        found = await access.stream_infos(bus)
        if not found.keys() >= set(_FIRST):
            raise TaskyardError("not_found", f"NATS at {bus.address} holds no mesh, so there is nothing to back up.")
    for name, part in backup_plugins().items():
        if audit or name != "audit":
            contents.parts[name] = part.save(archive, settings)
    async with access.as_planner(settings) as bus:
        first = [stream for stream in _ORDER if stream in found]
        for stream in dict.fromkeys((*first, *sorted(found, key=lambda name: name == streams.BLOBS))):
            contents.consumers += [
                Consumer(stream, info["name"], info["config"].get("filter_subject", ""))
                for info in await access.consumer_infos(bus, stream)
                if "durable_name" in info["config"]
            ]
            if stream not in _LEFT_OUT:
                await _copy(bus, stream, archive, contents)
    removed_names.save(archive, settings)
    archive.writestr(CONTENTS, msgspec.json.format(msgspec.json.encode(contents)))
    return contents


def events_in(message: Message) -> list[Event]:
    """The events in a journal message. One that no planner wrote has none."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(message.body, type=list[Event])
    return []


async def _copy(bus: Bus, stream: str, archive: ZipFile, contents: Contents) -> None:
    unfinished: dict[str, list[int]] = {}
    contents.messages[stream] = 0
    with archive.open(stream_file(stream), "w", force_zip64=True) as file:
        async for message in _read(bus, stream):
            file.write(msgspec.json.encode(message) + b"\n")
            contents.messages[stream] += 1
            if stream == streams.JOURNAL and (events := events_in(message)):
                unfinished.setdefault(run := events[0].run, []).append(message.sequence)
                if events[-1].type == facts.EVENT_TYPES[facts.Finish]:
                    del unfinished[run]
    # A task whose end was erased before the copy came to it would pass for one that is still running.
    for copied in unfinished.values():
        if await access.get_message(bus, stream, copied[0]) is None:
            contents.expired += copied


async def _read(bus: Bus, stream: str) -> AsyncIterator[Message]:
    sequence = 1
    while True:
        info = await jetstream.call(bus, f"STREAM.INFO.{stream}")
        last = info["state"]["last_seq"]
        no_gaps = True
        while sequence <= last:
            first = await access.get_message(bus, stream, sequence, info["config"]["subjects"][0])
            no_gaps &= first is not None and first.sequence == sequence
            if first is None or first.sequence > last:
                break
            sequence = min(first.sequence + access.AT_ONCE, last + 1)
            rest = await asyncio.gather(
                *(access.get_message(bus, stream, n) for n in range(first.sequence + 1, sequence))
            )
            no_gaps &= all(rest)
            for message in filter(None, (first, *rest)):
                yield message
        # In a bucket, a gap may be a key that was written again, so read on to find its new value.
        if stream in _FIRST or no_gaps:
            return
        sequence = last + 1
