"""The table `links`, which finds a run by its id, a label, its parent, what it retries or its thread.

Unlike `tasks`, it lasts as long as the events do. It is brought up to date when it is needed, so sealing pays nothing.
"""

import hashlib
import unicodedata
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct, field

from taskyard.contract.messages.erasure import Run
from taskyard.journal import facts
from taskyard_auditor.chain.records import UNREADABLE_ERRORS
from taskyard_auditor.storage import database
from taskyard_auditor.storage.schema import events, links

Kind = Literal["id", "label", "parent", "retry", "thread"]

_STARTS_AT_ONCE = 2000
_RUN_CHARS = 256


class _Parent(Struct):
    task_id: str


class Start(Struct):
    parent: _Parent | None = None
    retry_of: str | None = None
    thread_id: str | None = None
    labels: dict[str, str] | None = None


class _Named(Struct):
    subject: str = ""
    caller: str = ""


class _StartEvent(Struct):
    data: Start = field(default_factory=Start)


def name(kind: Kind, *parts: str) -> str:
    """A label's parts are its name and its value. Any other's are the caller and an id."""
    if kind == "label":  # As in the search index, so that an erasure finds what `list` shows.
        parts = tuple(unicodedata.normalize("NFC", part) for part in parts)
    return hashlib.sha256(msgspec.json.encode([kind, *parts])).hexdigest()[:32]


def read_start(body: str) -> Start:
    try:
        return msgspec.json.decode(body, type=_StartEvent).data
    except UNREADABLE_ERRORS:
        return Start()


def run_in(row: "sa.Row[*tuple[Any, ...]]") -> Run:
    return Run(caller=msgspec.json.decode(row.caller), task_id=msgspec.json.decode(row.task_id), run=row.run)


def as_column(text: str) -> str:
    """A caller or an id as JSON, since not every database can hold a NUL."""
    return msgspec.json.encode(text).decode()


def events_of(run: str) -> sa.ColumnElement[bool]:
    """The events whose ids are `<run>-<seq>`. This range holds them under any collation, and so can use the index."""
    return sa.and_(events.c.id > run, events.c.id < f"{run}z", events.c.id.startswith(f"{run}-", autoescape=True))


def add_some(connection: sa.Connection) -> bool:
    """Link the next runs that have started. False once there are no more."""
    linked = connection.scalar(sa.select(sa.func.max(links.c.position))) or 0
    starts = connection.execute(
        sa.select(events.c.position, events.c.id, events.c.time, events.c.body)
        .where(events.c.position > linked, events.c.type == facts.EVENT_TYPES[facts.Start])
        .order_by(events.c.position)
        .limit(_STARTS_AT_ONCE)
    ).all()
    rows = []
    for position, event_id, time, body in starts:
        about, run = msgspec.json.decode(body, type=_Named), event_id.partition("-")[0][:_RUN_CHARS]
        for kind, parts in _links_of(about, read_start(body)):
            rows.append((name(kind, *parts), position, kind, run, *map(as_column, (about.caller, about.subject)), time))
    if rows:
        database.insert_rows(connection, links, rows)
    return len(starts) == _STARTS_AT_ONCE


def remove_content(connection: sa.Connection, run: str) -> None:
    """Remove the links that are made from what an erasure takes out of `start`."""
    connection.execute(links.delete().where(links.c.run == run, links.c.kind.in_(("label", "thread"))))


def _links_of(about: _Named, start: Start) -> Iterator[tuple[Kind, tuple[str, str]]]:
    yield "id", (about.caller, about.subject)
    for label in (start.labels or {}).items():
        yield "label", label
    if start.parent:
        yield "parent", (about.caller, start.parent.task_id)
    elif start.thread_id is not None:
        yield "thread", (about.caller, start.thread_id)
    if start.retry_of is not None:
        yield "retry", (about.caller, start.retry_of)
