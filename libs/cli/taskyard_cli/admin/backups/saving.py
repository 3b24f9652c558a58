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
from taskyard.bus import jetstream, partitions, step_queues, streams
from taskyard.bus.connection import Bus
from taskyard.bus.partitions import Layout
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
        layout = await partitions.read_settled(bus)
        contents.partitions = layout.size
        for partition in layout.partitions[1:]:
            for name in (partition.journal, partition.tasks, partition.wakes):
                found.pop(name, None)
        # Planners give agents their own step queues again, if the restored mesh's accounts allow it.
        found = {name: info for name, info in found.items() if not name.startswith(step_queues.OWN_PREFIX)}
        first = [stream for stream in _ORDER if stream in found]
        for stream in dict.fromkeys((*first, *sorted(found, key=lambda name: name == streams.BLOBS))):
            contents.consumers += [
                Consumer(stream, info["name"], info["config"].get("filter_subject", ""))
                for info in await access.consumer_infos(bus, stream)
                if "durable_name" in info["config"]
            ]
            if stream == streams.JOURNAL:
                await _copy_journal(bus, layout, archive, contents)
            elif stream not in _LEFT_OUT:
                await _copy(bus, stream, layout, archive, contents)
    removed_names.save(archive, settings)
    archive.writestr(CONTENTS, msgspec.json.format(msgspec.json.encode(contents)))
    return contents


def events_in(message: Message) -> list[Event]:
    """The events in a journal message. One that no planner wrote has none."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(message.body, type=list[Event])
    return []


async def _copy(bus: Bus, stream: str, layout: Layout, archive: ZipFile, contents: Contents) -> None:
    """Write a stream, and after a queue's messages those of its other partitions. A message's id names its own."""
    names = {
        streams.TASKS: [partition.tasks for partition in layout.partitions],
        streams.WAKE: [partition.wakes for partition in layout.partitions],
    }.get(stream, [stream])
    contents.messages[stream] = 0
    with archive.open(stream_file(stream), "w", force_zip64=True) as file:
        for name in names:
            async for message in _read(bus, name):
                file.write(msgspec.json.encode(message) + b"\n")
                contents.messages[stream] += 1


async def _copy_journal(bus: Bus, layout: Layout, archive: ZipFile, contents: Contents) -> None:
    """Write all partitions as one journal, each up to where it ended at one moment."""
    names = [partition.journal for partition in layout.partitions]
    infos = await asyncio.gather(*(jetstream.call(bus, f"STREAM.INFO.{name}") for name in names))
    contents.messages[streams.JOURNAL] = offset = 0
    with archive.open(stream_file(streams.JOURNAL), "w", force_zip64=True) as file:
        for name, info in zip(names, infos, strict=True):
            unfinished: dict[str, list[int]] = {}
            async for message in _between(bus, name, 1, info["state"]["last_seq"]):
                if message is None:
                    continue
                if events := events_in(message):
                    unfinished.setdefault(run := events[0].run, []).append(message.sequence)
                    if events[-1].type == facts.EVENT_TYPES[facts.Finish]:
                        del unfinished[run]
                # Each partition's sequences go on from those of the one before, so that `expired` is unambiguous.
                new_id = f"{streams.JOURNAL}:{offset + message.sequence}:{message.id.rpartition(':')[2]}"
                file.write(msgspec.json.encode(msgspec.structs.replace(message, id=new_id)) + b"\n")
                contents.messages[streams.JOURNAL] += 1
            # A task whose end was erased before the copy came to it would pass for one that is still running.
            for copied in unfinished.values():
                if await access.get_message(bus, name, copied[0]) is None:
                    contents.expired += [offset + sequence for sequence in copied]
            offset += info["state"]["last_seq"]


async def _read(bus: Bus, stream: str) -> AsyncIterator[Message]:
    first = 1
    while True:
        info = await jetstream.call(bus, f"STREAM.INFO.{stream}")
        last, has_gaps = info["state"]["last_seq"], False
        async for message in _between(bus, stream, first, last):
            if message is None:
                has_gaps = True
            else:
                yield message
        # In a bucket, a gap may be a key that was written again, so read on to find its new value.
        if stream.startswith(_FIRST) or not has_gaps:
            return
        first = last + 1


async def _between(bus: Bus, stream: str, sequence: int, last: int) -> AsyncIterator[Message | None]:
    """The messages from one sequence up to another, with None wherever some are missing."""
    while sequence <= last:
        first = await access.get_message(bus, stream, sequence, ">")
        if first is None or first.sequence != sequence:
            yield None
        if first is None or first.sequence > last:
            return
        sequence = min(first.sequence + access.AT_ONCE, last + 1)
        yield first
        for message in await asyncio.gather(
            *(access.get_message(bus, stream, n) for n in range(first.sequence + 1, sequence))
        ):
            yield message
