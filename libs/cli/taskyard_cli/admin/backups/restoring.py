"""Fills an empty mesh from a backup.

Restored messages get new sequences. Only a task's `driver`, the queued message that runs it, refers to a sequence,
so each running task gets a `takeover` that names the new one. Consumers start afresh, since redelivery is safe.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import msgspec

from taskyard import TaskyardError
from taskyard.bus import blobs, catalog, jetstream, partitions, streams
from taskyard.bus.connection import Bus
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.parsing import named_id
from taskyard.journal import facts
from taskyard.journal.event import Event
from taskyard.journal.state import Entry
from taskyard.journal.store import Journal
from taskyard_cli.admin import partitioning
from taskyard_cli.admin.backups import access, removed_names
from taskyard_cli.admin.backups.archive import Contents, Message, backup_plugins, messages
from taskyard_cli.admin.backups.saving import events_in
from taskyard_cli.display.output import say

_QUEUES = (streams.TASKS, streams.WAKE)
_CATALOG = streams.bucket_stream(streams.CATALOG)
_SCHEDULES = streams.bucket_stream(streams.SCHEDULES)
_WRITTEN_AT_START = (_CATALOG, streams.bucket_stream(streams.KEYS))
"""Services write to these as they start, so they say nothing of whether a mesh has been used."""


async def restore(archive: ZipFile, contents: Contents, settings: Settings) -> None:
    known = backup_plugins()
    if unknown := contents.parts.keys() - known.keys():
        raise TaskyardError("not_found", f"The backup has the part {min(unknown)!r}, which nothing here can restore.")
    async with access.as_planner(settings) as bus:
        bus.require_supported_server()
        await _require_empty(bus)
    try:
        with contextlib.ExitStack() as held:
            for name in contents.parts:
                held.enter_context(known[name].restore(archive, settings))
            async with access.as_planner(settings) as bus:
                await streams.create_streams(bus, settings)
                await _require_empty(bus)
                try:
                    if contents.partitions > (await partitions.read_settled(bus)).size:
                        await partitioning.grow(bus, settings, contents.partitions)
                    await _Restore(bus, archive, contents).run(settings)
                    removed_names.restore(archive, settings)
                    held.close()
                except BaseException:
                    await _undo(bus)
                    raise
    except OSError as error:
        raise TaskyardError("unavailable", f"Cannot use {error.filename or settings.data}: {error.strerror}.") from None


async def _require_empty(bus: Bus) -> None:
    found = await access.stream_infos(bus)
    for name, info in found.items():
        if info["state"]["messages"] and name not in _WRITTEN_AT_START:
            problem = f"The mesh at {bus.address} holds data, in {name}, and a restore overwrites nothing."
            raise TaskyardError("conflict", f"{problem} Restore to a NATS with an empty store.")
    for stream in (name for name in found if name.startswith((*_QUEUES, streams.JOURNAL))):
        for consumer in await access.consumer_infos(bus, stream):
            if consumer["num_waiting"]:
                raise TaskyardError("conflict", f"The {consumer['name']} is running. Stop it, and leave NATS up.")


async def _undo(bus: Bus) -> None:
    """Delete the streams of a failed restore. Services, or the next restore, create them again."""
    try:
        for name in (await access.stream_infos(bus)).keys() - set(_WRITTEN_AT_START):
            await jetstream.call(bus, f"STREAM.DELETE.{name}")
    except TaskyardError:
        say("warning: A part of the backup is left in NATS. Empty its store before you go on.")


class _Restore:
    def __init__(self, bus: Bus, archive: ZipFile, contents: Contents) -> None:
        self._bus = bus
        self._archive = archive
        self._contents = contents
        self._started: dict[str, str] = {}
        """The task that each queued message started."""
        self._unfinished: dict[str, Event] = {}
        """The last event of each unfinished task."""
        self._new_ids: dict[str, str] = {}
        """Each queued message's new id."""
        self._wakes: set[tuple[str, bytes]] = set()
        self._subtasks: set[str] = set()
        """The runs of the unfinished tasks that have a parent."""
        self._queued: set[str] = set()
        """The runs of the unfinished tasks in which a step has queued."""

    async def run(self, settings: Settings) -> None:
        for stream in self._contents.messages:
            if stream not in (*_QUEUES, streams.JOURNAL):
                await self._fill(stream)
        layout = await partitions.in_use(self._bus)
        await self._store_all(self._read_journal(layout))
        for stream in _QUEUES:
            await self._fill_queue(stream, layout)
        for last in self._unfinished.values():
            await self._resume(last)
        for each in self._contents.consumers:
            if not each.stream.startswith(streams.JOURNAL):  # The auditor makes its own, which are of another kind.
                await streams.create_consumer(self._bus, settings, each.stream, each.name, each.subject)

    async def _fill(self, stream: str) -> None:
        if stream == _SCHEDULES:
            await self._store_all(map(_as_restored, messages(self._archive, stream)))
            return
        if stream != _CATALOG:
            # Nobody waits for an old reply, and it would be stored without its expiry.
            await self._store_all(each for each in messages(self._archive, stream) if not blobs.is_reply(each.subject))
            return
        await catalog.clear_ownership(self._bus)
        missing = []
        for message in {each.subject: each for each in messages(self._archive, stream)}.values():
            if catalog.is_proof(message.subject):  # It was a proof of the old mesh's accounts.
                continue
            # An agent that has already started knows its tools better than the backup does.
            agent = catalog.agent_of(message.subject)
            key = streams.bucket_subject(streams.CATALOG, agent) if agent else message.subject
            if catalog.is_ownership(key) or not await jetstream.get_last(self._bus, stream, key):
                missing.append(message)
        for message in missing:
            await self._store(message)

    def _read_journal(self, layout: partitions.Layout) -> Iterator[Message]:
        queued = {message.id for message in messages(self._archive, streams.TASKS)}
        expired = set(self._contents.expired)
        for message in messages(self._archive, streams.JOURNAL):
            if message.sequence in expired:
                continue
            address = layout.address(layout.places(message.subject)[0], message.subject)
            yield msgspec.structs.replace(message, subject=address)
            for event in events_in(message):
                self._unfinished[message.subject] = event
                if event.type == facts.EVENT_TYPES[facts.Finish]:
                    del self._unfinished[message.subject]
                    self._subtasks.discard(event.run)
                    self._queued.discard(event.run)
                elif event.type == facts.EVENT_TYPES[facts.Queued]:
                    self._queued.add(event.run)
                elif event.type == facts.EVENT_TYPES[facts.Start]:
                    if (driver := _field(event, "driver")) in queued:
                        self._started[driver] = event.subject
                    if _field(event, "parent"):
                        self._subtasks.add(event.run)

    async def _fill_queue(self, stream: str, layout: partitions.Layout) -> None:
        # A task goes back to its own partition, since one queue may not have room for all of a caller's.
        task_queues = {partition.tasks: partition for partition in layout.partitions}
        for message in messages(self._archive, stream):
            if message.id in self._started and named_id(message.body) is None:
                # Its task's id was derived from the old sequence. Without this, it would start a second task.
                message.headers[subjects.ASK_ID] = self._started[message.id]
            if stream == streams.WAKE:
                self._wakes.add((message.subject, message.body))
            partition = task_queues.get(message.id.partition(":")[0], partitions.FIRST)
            message.subject = partition.queue_address(message.subject)
            self._new_ids[message.id] = await self._enqueue(message)

    async def _resume(self, last: Event) -> None:
        """Give a task its timer and its driver. It may lack them if it changed while the backup was being taken.

        The backup may also lack a wake between a parent and its sub-task: news, a signal or a cancel. And it may lack a
        queued step's ticket. So those tasks get a driver even if they are parked, and the planner that runs them sends
        what is missing.
        """
        caller, task_id = last.caller, last.subject
        is_parked = last.type == facts.EVENT_TYPES[facts.Park]
        if is_parked and not (last.run in self._subtasks or last.run in self._queued or _field(last, "subtasks")):
            await self._ensure_timer(caller, task_id, _field(last, "until"))
            return
        journal = Journal(self._bus, caller, task_id)
        try:
            await journal.read()
        except (TaskyardError, msgspec.DecodeError) as error:
            say(f"warning: Task {task_id!r} of {caller} cannot be resumed. {error}")
            return
        if (state := journal.state()) is None:
            return
        if (park := state.last_park) and park.until > time.time():
            await self._ensure_timer(caller, task_id, park.until)  # Parking until then again queues no other.
        driver = self._new_ids.get(state.message_id or "")
        if driver is None:
            # With neither a plan nor its own message, nothing says what the task was.
            lost = state.plan is None
            wake = (
                _wake(caller, "cancel", task_id, by=facts.RESTORE) if lost else _wake(caller, "timer", task_id, at=0.0)
            )
            driver = await self._enqueue(wake)
        await journal.append(state.start, [Entry(time.time(), facts.Takeover(driver=driver, holder=facts.RESTORE))])

    async def _ensure_timer(self, caller: str, task_id: str, at: float) -> None:
        timer = _wake(caller, "timer", task_id, at=at)
        if (timer.subject, timer.body) not in self._wakes:
            await self._store(timer)

    async def _store(self, message: Message) -> int:
        return await jetstream.store(self._bus, message.subject, message.body, message.headers)

    async def _store_all(self, waiting: Iterator[Message]) -> None:
        """Store messages a batch at a time. They are sent in order on one connection, so they keep their order."""
        while batch := list(itertools.islice(waiting, access.AT_ONCE)):
            for stored in await asyncio.gather(*map(self._store, batch), return_exceptions=True):
                if isinstance(stored, BaseException):
                    raise stored

    async def _enqueue(self, message: Message) -> str:
        place = await jetstream.store_anywhere(self._bus, message.subject, message.body, message.headers)
        found = await access.get_message(self._bus, *place)
        if found is None:
            raise TaskyardError("conflict", "A planner is running. Stop it, and leave NATS up.")
        return found.id


def _as_restored(schedule: Message) -> Message:
    """A schedule whose ticks up to now are skipped, since the mesh that was backed up may have run them."""
    if schedule.body:
        fields = msgspec.json.decode(schedule.body, type=dict[str, msgspec.Raw])
        schedule.body = encode({**fields, "restored_at": time.time()})
    return schedule


def _field(event: Event, name: str) -> Any:
    return msgspec.json.decode(event.data).get(name)


def _wake(caller: str, kind: str, task_id: str, **fields: object) -> Message:
    return Message("", subjects.wake(caller), encode({"kind": kind, "format": 1, "task_id": task_id, **fields}))
