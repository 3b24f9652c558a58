"""Reads and appends one task's journal."""

import asyncio
import bisect
import contextlib
import itertools
import os
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from taskyard import clock
from taskyard.bus import blobs, group_commit, jetstream, partitions
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.result import BlobRef, Erased
from taskyard.journal import facts, tombstone
from taskyard.journal.event import CONTENT_TYPE, JOURNAL_FORMAT, Event
from taskyard.journal.state import Entry, State, fold

_APPEND_BYTES = 256 * 1024
_SALT_BYTES = 12
_AGAIN_AT_ONCE = 32
_READ_ONE_BY_ONE = 32
_READ_PARTS = 32
_decode_events = msgspec.json.Decoder(list[Event]).decode


class StaleJournalError(Exception):
    """An append was refused, because someone else has appended since this cursor last read."""


class NewerReleaseError(TaskyardError):
    """A newer release stored something that this one does not understand."""

    def __init__(self, problem: str) -> None:
        super().__init__("unavailable", f"{problem} Upgrade Taskyard.")


class Journal:
    """A cursor in a task's journal. An append succeeds only at the journal's end, which fences out a stale writer."""

    def __init__(self, bus: Bus, caller: str, task_id: str, *, strict: bool = False) -> None:
        """A reader passes over an event of an unknown type. Whoever acts on the task must be `strict`, and stop."""
        self.caller = caller
        self.task_id = task_id
        self.subject = subjects.journal(caller, task_id)
        self.entries: list[Entry] = []
        """All that is known to be stored."""
        self.used_blobs = False
        self.refusable = False
        """If set, a store at its limit fails the first append with NoRoomError. Later ones always wait for room."""
        self.strict = strict
        self._bus = bus
        self._partition = partitions.FIRST
        """Where the message at `_sequence` is. Until there is one, it is looked up afresh each time."""
        self._sequence = 0
        self._last_hash = 0
        """That of the message at `_sequence`."""
        self._latest: tuple[State, int] | None = None
        """A state, and how many of the entries it is known to be the fold of."""
        self._reading: asyncio.Lock | None = None
        self._read_at: list[tuple[int, int]] = []
        """For each message that was read: the `seq` of its last event, and its sequence."""

    @property
    def is_reading(self) -> bool:
        return self._reading is not None and self._reading.locked()

    def state(self, unstored: Sequence[Entry] = ()) -> State | None:
        entries = [*self.entries, *unstored]
        return fold(self.caller, self.task_id, entries, clock.skips()) if entries else None

    def latest(self) -> State | None:
        """Like `state`, but it brings the one that it last gave up to date, unless facts were applied to that since."""
        if self._latest is None or self._latest[0].folded != self._latest[1]:
            state = self.state()
        else:
            state = self._latest[0]
            for entry in self.entries[state.folded :]:
                state.apply(*entry)
        if state is not None:
            self.agree(state)
        return state

    def agree(self, state: State) -> None:
        """Say that a state is the fold of `entries`, as it is once all the facts that were applied to it are stored."""
        self._latest = state, len(self.entries)

    async def is_intact(self) -> bool:
        """Whether what was last read or appended is still stored. The task may have expired, or NATS lost its end."""
        sequence, last_hash = self._sequence, self._last_hash
        if not sequence:
            return True
        last = await retry(partial(jetstream.get_at, self._bus, self._stream, sequence))
        return last is not None and hash(last.body) == last_hash

    async def read(self) -> list[Event]:
        """Catch up, and give the events that are new."""
        self._reading = self._reading or asyncio.Lock()
        async with self._reading:
            return await self._read()

    async def _read(self) -> list[Event]:
        found: list[Event] = []
        async for message in self._unread():
            events = _decode_events(message.body)
            if self.entries and tombstone.is_erased(events[-1]):
                self.entries, self._read_at, self._latest, found = [], [], None, []
            if events[0].seq != len(self.entries) + 1:
                if self.entries or not await self._is_expiring():
                    raise TaskyardError("not_found", f"The journal of task {self.task_id!r} has a gap.")
                await self.erase(events[0].run)  # What is left of an expired task, whose id is free again.
                continue
            if self.strict and (
                unknown := next((each.type for each in events if each.type not in facts.FACT_TYPES), None)
            ):
                raise NewerReleaseError(f"Task {self.task_id!r} has a {unknown} event, which is new to this release.")
            self.entries += [await restore(self._bus, event) for event in events]
            self._read_at.append((len(self.entries), message.sequence))
            self._sequence, self._last_hash = message.sequence, hash(message.body)
            found += events
        return found

    async def read_again(self, after: int, until: int) -> list[Event]:
        """The events above one `seq` and up to another, which `read` has given before."""
        first, end = (bisect.bisect_left(self._read_at, (seq,)) for seq in (after + 1, until))
        places = self._read_at[first : end + 1]
        get = partial(jetstream.get_at, self._bus, self._stream)
        found: list[Event] = []
        for start in range(0, len(places), _AGAIN_AT_ONCE):
            some = places[start : start + _AGAIN_AT_ONCE]
            for message in await asyncio.gather(*(retry(partial(get, sequence)) for _, sequence in some)):
                if message is None:
                    raise TaskyardError("not_found", f"The journal of task {self.task_id!r} has a gap.")
                found += (event for event in _decode_events(message.body) if after < event.seq <= until)
        return found

    async def append(self, start: facts.Start, entries: Sequence[Entry]) -> None:
        """Raises StaleJournalError if someone else has written. `entries` then holds the part that was stored."""
        encoded = []
        for number, entry in enumerate(entries, len(self.entries) + 1):
            data = encode(entry.fact)
            if entry.fact.secrets is not None or len(data) > blobs.INLINE_BYTES:
                data = await self._with_references(start.run, data)
            encoded.append(self._event(start.run, number, entry, data))
        headers = {
            "Content-Type": CONTENT_TYPE,
            subjects.TRACEPARENT: start.traceparent,
            subjects.CORRELATION_ID: start.correlation_id,
        }
        if start.tracestate:
            headers[subjects.TRACESTATE] = start.tracestate
        first = size = 0
        for index, event in enumerate(encoded):
            size += len(event) + 1
            if index + 1 == len(encoded) or size + len(encoded[index + 1]) >= _APPEND_BYTES:
                body = b"[%b]" % b",".join(encoded[first : index + 1])
                self._sequence, self._last_hash = await self._store(body, headers), hash(body)
                self.entries += entries[first : index + 1]
                first, size = index + 1, 0

    async def last_event(self) -> Event | None:
        last = await self._last()
        return _decode_events(last.body)[-1] if last else None

    async def first_event(self) -> Event | None:
        """The oldest that is still stored, wherever the cursor is."""
        first = await self._next(after=0)
        return _decode_events(first.body)[0] if first else None

    async def erase(self, run: str) -> None:
        """Delete a finished run, oldest message first, so that a reader can tell what is left from a whole task."""
        while (message := await self._next()) and (events := _decode_events(message.body))[0].run == run:
            if tombstone.is_erased(events[-1]):
                await retry(partial(self._require_audited, message.sequence))
            await retry(lambda: jetstream.delete(self._bus, self._stream, message.sequence))

    async def _require_audited(self, sequence: int) -> None:
        """NATS takes the deletion of a message that the auditor holds as an acknowledgement of all before it.

        Only a tombstone needs this check. Any other message is deleted after it is sealed, and so after all before it.
        """
        with contextlib.suppress(jetstream.RefusedError):  # With no consumer, nothing is held.
            info = await jetstream.call(self._bus, f"CONSUMER.INFO.{self._stream}.auditor")
            if info["ack_floor"]["stream_seq"] < sequence:
                raise UnavailableError("An erased task cannot expire until the auditor has read its tombstone.")

    async def replace_with_tombstone(self, run: str, erased: Erased) -> None:
        """Erase a finished run. Its id is never free meanwhile, so a copy of the task cannot run it again."""
        first = await self._next()
        last = await self._last()
        if first is None or last is None:
            return
        began, ended, sequence = _decode_events(first.body)[0], _decode_events(last.body)[-1], last.sequence
        if ended.run != run or began.seq != 1:
            await self.erase(run)  # It is expiring.
            return
        if not tombstone.is_erased(ended):
            body, headers = tombstone.tombstone(began, ended, erased), {"Content-Type": CONTENT_TYPE}
            address = (await partitions.in_use(self._bus)).address(self._partition, self.subject)
            sequence = await jetstream.store(self._bus, address, body, headers, after=sequence)
        await jetstream.call(self._bus, f"STREAM.PURGE.{self._stream}", {"filter": self.subject, "seq": sequence})

    @property
    def _stream(self) -> str:
        return self._partition.journal

    @property
    def _waits_for_room(self) -> bool:
        return bool(self.entries) or not self.refusable

    async def _is_expiring(self) -> bool:
        last = await self.last_event()
        return last is None or last.type == facts.EVENT_TYPES[facts.Finish]

    async def _unread(self) -> AsyncIterator[jetstream.Stored]:
        """The messages after the cursor, at least up to the last that is stored when this is called.

        One round trip for each would never catch up with a long loop that is running, so a backlog is read in parts,
        side by side.
        """
        for count in itertools.count():
            if count >= _READ_ONE_BY_ONE and self.entries:
                break
            if (message := await self._next()) is None:
                return
            yield message
        last = await self._last()
        if last is None or (span := last.sequence - self._sequence) <= 0:
            return
        bounds = sorted({self._sequence + span * part // _READ_PARTS for part in range(_READ_PARTS + 1)})
        parts = [asyncio.ensure_future(self._between(*pair)) for pair in itertools.pairwise(bounds)]
        try:
            messages = [message for found in await asyncio.gather(*parts) for message in found]
        finally:
            for part in parts:
                part.cancel()
        for message in messages:
            yield message

    async def _between(self, after: int, last: int) -> list[jetstream.Stored]:
        found = []
        while after < last:
            message = await retry(partial(jetstream.get_next, self._bus, self._stream, self.subject, after))
            if message is None or message.sequence > last:
                break
            found.append(message)
            after = message.sequence
        return found

    async def _locate(self) -> bool:
        """Find the partition of a journal that has not been read yet. True if it began before the mesh last grew."""
        if self._sequence:
            return False
        layout = await partitions.in_use(self._bus)
        newest, *earlier = layout.places(self.subject)
        for partition in (each for each in earlier if each.of not in layout.emptied):
            if await jetstream.get_last(self._bus, partition.journal, self.subject):
                self._partition = partition
                return True
        if not self._sequence:
            self._partition = newest
        return False

    async def _next(self, after: int | None = None) -> jetstream.Stored | None:
        await retry(self._locate)
        after = self._sequence if after is None else after
        return await retry(partial(jetstream.get_next, self._bus, self._stream, self.subject, after))

    async def _last(self) -> jetstream.Stored | None:
        await retry(self._locate)
        return await retry(partial(jetstream.get_last, self._bus, self._stream, self.subject))

    async def _store_once(self, body: bytes, headers: dict[str, str]) -> int:
        if await self._locate():
            # No journal may begin in an earlier partition, since another planner could begin it in the newest.
            raise jetstream.ConflictError
        address = (await partitions.in_use(self._bus)).address(self._partition, self.subject)
        return await group_commit.store(self._bus, self._stream, address, body, headers, after=self._sequence)

    async def _store(self, body: bytes, headers: dict[str, str]) -> int:
        while True:
            try:
                return await retry(partial(self._store_once, body, headers), wait_for_room=self._waits_for_room)
            except (jetstream.ConflictError, jetstream.NoRoomError) as error:
                if following := await self._next():
                    if following.body == body:
                        return following.sequence  # It had landed, and only its acknowledgement was lost.
                    raise StaleJournalError from None
                if isinstance(error, jetstream.NoRoomError):
                    raise
                last = await self.last_event()
                if (last.seq if last else 0) != len(self.entries):
                    raise StaleJournalError from None
            await asyncio.sleep(0.02)  # A cluster refuses while an earlier try is still being replicated.

    def _event(self, run: str, number: int, entry: Entry, data: bytes) -> bytes:
        event = Event(
            id=f"{run}-{number}",
            source="taskyard/planner",
            type=facts.EVENT_TYPES[type(entry.fact)],
            time=datetime.fromtimestamp(entry.at, UTC),
            subject=self.task_id,
            caller=self.caller,
            seq=number,
            format=entry.fact.format if isinstance(entry.fact, facts.Start | facts.Plan) else 1,
            salt=os.urandom(_SALT_BYTES).hex(),
            data=msgspec.Raw(data),
        )
        return encode(event)

    async def _with_references(self, run: str, data: bytes) -> bytes:
        """Move a fact's secrets, and its largest fields, into blobs."""
        self.used_blobs = True
        fields: dict[str, Any] = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        refs = {}
        if secrets := fields.pop("secrets", None):
            # The salt keeps a short secret from being guessed from the checksum in the reference.
            salted = encode({"salt": os.urandom(16), "value": secrets})
            refs["secrets"] = await blobs.write(self._bus, blobs.MESH, run, salted, wait_for_room=self._waits_for_room)
        size = sum(map(len, fields.values()))
        for name in sorted(fields, key=lambda name: len(fields[name]), reverse=True):
            if size <= blobs.INLINE_BYTES:
                break
            owner = blobs.of_caller(self.caller)
            refs[name] = await blobs.write(
                self._bus, owner, run, bytes(fields[name]), wait_for_room=self._waits_for_room
            )
            size -= len(fields[name])
            fields[name] = None
        return encode(fields | {"refs": refs})


async def restore(bus: Bus, event: Event, *, secrets: bool = True) -> Entry:
    """The fact in an event, with its blobs read back in. An unknown type gives a bare `Fact`, which changes nothing."""
    if event.format > JOURNAL_FORMAT:
        message = f"Task {event.subject!r} is in journal format {event.format}, and this release reads up to"
        raise NewerReleaseError(f"{message} {JOURNAL_FORMAT}.")
    fields = msgspec.json.decode(event.data)
    for name, ref in fields.pop("refs", {}).items():
        if secrets or name != "secrets":
            value = msgspec.json.decode(await blobs.read(bus, msgspec.convert(ref, BlobRef)))
            fields[name] = value["value"] if name == "secrets" else value
    return Entry(event.time.timestamp(), msgspec.convert(fields, facts.FACT_TYPES.get(event.type, facts.Fact)))
