"""Reads an export a page at a time. The pages have no common transaction, so an erasure or a cut may overtake one."""

import re
from typing import NamedTuple

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Engine

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard_auditor import times
from taskyard_auditor.chain.erasures import proof_in
from taskyard_auditor.chain.lines import Line, filtered_line, sealed_line
from taskyard_auditor.chain.records import storable
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.query.messages import PAGE_BYTES, Page, Query
from taskyard_auditor.storage import heads
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.schema import blocks, events
from taskyard_auditor.storage.verify import check_columns, check_counts, sealed_events

_SCAN_ROWS = 100_000
"""The most rows that one page scans, so that it comes in time. An index for the filters would slow every write."""
_PIECE_CHARS = PAGE_BYTES // 6
"""How much of an over-long line one page holds. JSON may spend six bytes on a character."""
_CURSOR = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})\.([0-9]{1,18})(?:\.([\w.-]{1,400}))?", re.ASCII)


class _Cursor(NamedTuple):
    after: int
    end: int
    """Where the audit ended when the export began."""
    sent: int = 0
    """Characters of the next line that earlier pages held."""
    head: str | None = None
    """The head for the export's first line, until that has been sent."""

    def __str__(self) -> str:
        return f"{self.after}.{self.end}.{self.sent}" + (f".{self.head}" if self.head else "")


def read_page(engine: Engine, folder: AuditFolder, query: Query) -> Page:
    conditions = _conditions(query)
    cursor = _parse_cursor(query.cursor) if query.cursor else _first_cursor(engine, folder)
    with engine.connect() as connection:
        cut = heads.stored_cut(connection)
        if cut and cursor.after < cut.position:
            if query.cursor or cursor.end <= cut.position:
                raise _overtaken("The retention removed events")
            cursor = cursor._replace(after=cut.position)
        return _read_rows(connection, query, conditions, cursor, cut.text if cut else None)


def _read_rows(
    connection: sa.Connection, query: Query, conditions: list[sa.ColumnElement[bool]], cursor: _Cursor, cut: str | None
) -> Page:
    stop = min(cursor.after + _SCAN_ROWS, cursor.end)
    rows = sealed_events(blocks.c.position > cursor.after, blocks.c.position <= stop)
    rows = rows.where(events.c.position > cursor.after, events.c.position <= stop, *conditions)
    filtered = query.filtered
    lines: list[str] = []
    size = 0
    with connection.execute(rows) as result:
        for row in result:
            position, body, stated_hash, seal = row[:4]
            if query.check:
                check_columns(row)
            if not isinstance(body, str):
                raise BrokenError(f"Event {position} was changed: its body is not text.", position)
            # The record of such an erasure is beyond the export's head, and a line that is partly sent has changed.
            is_at_risk = cursor.sent or not filtered
            record = proof.record.position if is_at_risk and (proof := proof_in(body)) else 0
            if record > cursor.end and record <= heads.last_position(connection):
                raise _overtaken("A task was erased")
            if filtered:
                line = filtered_line(position, body)
            else:
                line = sealed_line(Line(position, body, stated_hash, seal, cursor.head, cursor.head and cut))
            line = line[cursor.sent :]
            size += len(encode(line)) + 1
            if size > PAGE_BYTES and lines:
                return Page(lines=lines, cursor=str(cursor))
            if size > PAGE_BYTES and len(line) > _PIECE_CHARS:
                cursor = cursor._replace(after=position - 1, sent=cursor.sent + _PIECE_CHARS)
                return Page(lines=[line[:_PIECE_CHARS]], cursor=str(cursor), continued=True)
            lines.append(line)
            cursor = _Cursor(position, cursor.end)
    return Page(lines=lines, cursor=str(cursor._replace(after=stop)) if stop < cursor.end else None)


def _overtaken(change: str) -> TaskyardError:
    return TaskyardError("unavailable", f"{change} while the audit was being read. Start again.")


def check_whole(engine: Engine, folder: AuditFolder, key: Ed25519PublicKey) -> None:
    """The checks of `Query.check` that cover the whole database: its end, and its counts of rows."""
    in_file = folder.read_head()
    with engine.connect() as connection:
        check_counts(connection, heads.check_end(connection, folder, in_file, key))


def _first_cursor(engine: Engine, folder: AuditFolder) -> _Cursor:
    in_file = folder.read_head()
    with engine.connect() as connection:
        known = [head for head in (in_file, heads.stored_head(connection)) if head]
        # With the newer head, the export of a database that has lost its tail does not verify either.
        head = max(known, key=lambda head: head.position, default=None)
        return _Cursor(0, heads.last_position(connection), 0, head.text if head else None)


def _parse_cursor(text: str) -> _Cursor:
    if not (match := _CURSOR.fullmatch(text)):
        raise TaskyardError("invalid_input", "cursor is not one that `audit` gave. Leave it out to start again.")
    return _Cursor(int(match[1]), int(match[2]), int(match[3]), match[4])


def _conditions(query: Query) -> list[sa.ColumnElement[bool]]:
    exact = ((events.c.caller, query.caller), (events.c.task_id, query.task_id), (events.c.tool, query.tool))
    conditions = [column == storable(value) for column, value in exact if value is not None]
    if query.types:
        names = [storable(prefix + name) for name in query.types for prefix in ("", "taskyard.")]
        conditions.append(events.c.type.in_(names))
    if query.since is not None:
        conditions.append(events.c.time >= times.parse_time("since", query.since))
    if query.until is not None:
        conditions.append(events.c.time < times.parse_time("until", query.until))
    return conditions
