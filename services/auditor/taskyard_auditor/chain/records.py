"""Reads a journal message into records: each event verbatim, with the columns that filters use."""

import hashlib
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from taskyard_auditor import times

UNREADABLE = "taskyard.audit.unreadable"
UNREADABLE_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)
NUL_STAND_IN = "\ufffd"
_UNREADABLE_FORMAT = 1


class JournalMessage(NamedTuple):
    id: str
    """The same for every delivery of the message."""
    caller: str
    task_id: str
    stored_at: float
    body: bytes


class Record(Struct, gc=False):
    """An event as it is stored. Verifying derives the columns from `body` again, so their rules must never change."""

    id: str
    time: int
    caller: str
    task_id: str
    type: str
    tool: str | None
    body: str
    seq: int
    data: Raw


class _Envelope(Struct):
    """The fields of an event that the audit needs: fewer than `Event` has, so a later release's events fit too."""

    id: Annotated[str, Meta(min_length=1, max_length=256)]
    type: str
    time: datetime
    subject: str = ""
    caller: str = ""
    seq: int = 0
    data: Raw = msgspec.field(default_factory=lambda: Raw(b"null"))


class _Named(Struct):
    tool: str | None = None


class _Tools(_Named):
    approvals: list[_Named] | None = None


_decode_message = msgspec.json.Decoder(list[Raw]).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_tools = msgspec.json.Decoder(_Tools).decode


def read_message(message: JournalMessage) -> list[Record]:
    """A message's events. It never fails: what cannot be read becomes a record that holds the message's bytes."""
    try:
        events = _decode_message(message.body)
    except UNREADABLE_ERRORS as error:
        return [_unreadable(message, error)]
    records = []
    problem = None
    for event in events:
        try:
            # In JSON a line break can only be spacing, and an export has one event a line.
            records.append(read_event(str(event, "utf-8").replace("\n", " ").replace("\r", " ")))
        except UNREADABLE_ERRORS as error:
            problem = problem or error
    return [*records, _unreadable(message, problem)] if problem else records


def read_event(body: str) -> Record:
    """Read one event, or raise one of `UNREADABLE_ERRORS`."""
    event = _decode_envelope(body)
    time = times.microseconds(event.time)
    if not times.EARLIEST <= time <= times.LATEST:
        raise ValueError("The time is out of range")
    tool = _tool(event.data)
    record = Record(event.id, time, event.caller, event.subject, event.type, tool, body, event.seq, event.data)
    if "\\" in body:  # JSON can hold a NUL only as an escape.
        record.id, record.type = storable(record.id), storable(record.type)
        record.caller, record.task_id = storable(record.caller), storable(record.task_id)
    return record


def exact_subject(record: Record) -> str:
    return _decode_envelope(record.body).subject


def storable(text: str) -> str:
    """The text without NULs, which become U+FFFD, since PostgreSQL cannot hold them.

    An event's body keeps them, as JSON escapes.
    """
    return text.replace("\0", NUL_STAND_IN)


def _tool(data: Raw) -> str | None:
    try:
        named = _decode_tools(data)
    except UNREADABLE_ERRORS:
        return None
    tool = named.approvals[0].tool if named.approvals and named.tool is None else named.tool
    return tool and storable(tool)


def _unreadable(message: JournalMessage, error: Exception) -> Record:
    event: dict[str, Any] = {
        "specversion": "1.0",
        "id": "unreadable-" + hashlib.sha256(message.id.encode()).hexdigest()[:32],
        "source": "taskyard/auditor",
        "type": UNREADABLE,
        "time": datetime.fromtimestamp(message.stored_at, UTC),
        **({"subject": message.task_id} if message.task_id else {}),
        "caller": message.caller,
        "format": _UNREADABLE_FORMAT,
        "data": {"message": message.id, "reason": str(error)[:500], "body_base64": message.body},
    }
    return read_event(msgspec.json.encode(event).decode())
