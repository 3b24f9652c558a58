"""Each caller's notes, as one value in a bucket. Every write is a compare-and-set, and replaces the old value."""

import contextlib
import hashlib
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from taskyard import ToolError
from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.contract import subjects
from taskyard.runtime.service import current_node

FORMAT = 1
MAX_NOTES = 200
MAX_NOTE_CHARS = 1_000
"""With `MAX_NOTES`, this keeps a caller's notes within one message."""


class Note(msgspec.Struct, frozen=True):
    id: str
    text: str
    at: str


class _Notes(msgspec.Struct):
    format: int
    notes: msgspec.Raw = msgspec.Raw()
    """Decoded only once the format is known to be ours."""


class Memory:
    def __init__(self) -> None:
        self._node = current_node.get()

    @property
    def _bucket(self) -> Bucket[_Notes]:
        if self._node is None:
            raise ToolError("unavailable", "Notes are kept in NATS, and this agent is not on a mesh.")
        return Bucket(self._node.bus, streams.MEMORY, _Notes, direct=True)

    async def notes(self, caller: str) -> list[Note]:
        """The newest first."""
        if self._node and self._node.settings.stream_replicas > 1:
            # A server that lags may answer the read. Writing the same notes back succeeds only if they are current.
            with contextlib.suppress(jetstream.FullError):
                return await self._change(caller, list)
        return _read((await self._bucket.get(subjects.encode_id(caller))).value)

    async def add(self, caller: str, text: str) -> Note:
        """The same words make the same note, so a step that runs twice stores one."""
        name = hashlib.sha256(f"{caller} {text.casefold()}".encode()).hexdigest()[:10]
        note = Note(f"m-{name}", text, datetime.now(UTC).isoformat(timespec="seconds"))

        def with_note(notes: list[Note]) -> list[Note]:
            others = [each for each in notes if each.id != note.id]
            if len(others) >= MAX_NOTES:
                raise ToolError("too_large", f"A caller may keep {MAX_NOTES} notes. Erase some with forget.")
            return [note, *others]

        await self._change(caller, with_note)
        return note

    async def erase(self, caller: str, id: str | None) -> int:
        """One note, or with no id all of them. Gives how many there were."""
        before = await self._change(caller, lambda notes: [each for each in notes if id not in (None, each.id)])
        return sum(id in (None, each.id) for each in before)

    async def _change(self, caller: str, change: Callable[[list[Note]], list[Note]]) -> list[Note]:
        """The notes before. It writes even what is unchanged, since only that shows that the read was not stale."""

        async def apply(stored: _Notes | None) -> _Notes:
            return _Notes(FORMAT, msgspec.Raw(msgspec.json.encode(change(_read(stored)))))

        before, _ = await self._bucket.update(subjects.encode_id(caller), apply)
        return _read(before.value)


def _read(stored: _Notes | None) -> list[Note]:
    if stored is None:
        return []
    if stored.format != FORMAT:
        raise ToolError(
            "conflict", f"These notes have format {stored.format}, and this knowledge-agent reads {FORMAT}."
        )
    return msgspec.json.decode(stored.notes, type=list[Note])
