"""Each caller's notes, as one stored value.

Erasing replaces that value, and the bucket keeps no history. The router goes by likeness, so it may take a product's
recall ("Toyota recall 2024") for the tool `recall`. "Search the web for ..." avoids that.
"""

import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from taskyard import Store, ToolError

FORMAT = 1
ID = re.compile(r"m-[0-9a-f]{10}")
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


_store = Store(_Notes, _Notes(FORMAT, msgspec.Raw(b"[]")))


async def notes(caller: str) -> list[Note]:
    """A caller's notes, the newest first."""
    return _read(await _store.get(caller))


async def add(caller: str, text: str) -> Note:
    """Store a note. The same words make the same id, so a step that runs twice stores one."""
    name = hashlib.sha256(f"{caller} {text.casefold()}".encode()).hexdigest()[:10]
    note = Note(f"m-{name}", text, datetime.now(UTC).isoformat(timespec="seconds"))

    def with_note(notes: list[Note]) -> list[Note]:
        others = [each for each in notes if each.id != note.id]
        if len(others) >= MAX_NOTES:
            raise ToolError("too_large", f"A caller may keep {MAX_NOTES} notes. Erase some with forget.")
        return [note, *others]

    await _change(caller, with_note)
    return note


async def erase(caller: str, id: str | None) -> int:
    """Erase one note, or with no id all of them. Gives how many there were."""
    before = await _change(caller, lambda notes: [each for each in notes if id not in (None, each.id)])
    return sum(id in (None, each.id) for each in before)


async def _change(caller: str, change: Callable[[list[Note]], list[Note]]) -> list[Note]:
    """Change a caller's notes, and give them as they were before."""

    def apply(stored: _Notes) -> _Notes:
        return _Notes(FORMAT, msgspec.Raw(msgspec.json.encode(change(_read(stored)))))

    return _read(await _store.update(caller, apply))


def _read(stored: _Notes) -> list[Note]:
    if stored.format != FORMAT:
        raise ToolError(
            "conflict", f"These notes have format {stored.format}, and this knowledge-agent reads {FORMAT}."
        )
    return msgspec.json.decode(stored.notes, type=list[Note])
