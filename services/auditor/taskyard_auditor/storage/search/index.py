"""Keeps the search index in step with the table `tasks`. Every function runs inside a write transaction."""

import contextlib
from collections.abc import Iterable, Sequence

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from taskyard.contract.result import UNFINISHED
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, Record, read_event
from taskyard_auditor.storage.database import in_lists, upsert_rows
from taskyard_auditor.storage.schema import events, listings, search_progress, search_segments, search_terms, tasks
from taskyard_auditor.storage.search import bitmaps, terms
from taskyard_auditor.storage.search.bitmaps import SEGMENT_TASKS
from taskyard_auditor.storage.search.listing import TYPES_READ, Entry, Listing, entries_of
from taskyard_auditor.storage.summary import Summary, summaries

_CATCH_UP_EVENTS = 2000
_MOST_UNWRITTEN = 20_000
"""PostgreSQL ends a writer that is silent for a lease, as one could be while it gathered a block of long texts."""

_listed = sa.select(listings).where(listings.c.run.in_(sa.bindparam("runs", expanding=True)))
_segments = sa.select(search_segments).where(search_segments.c.segment.in_(sa.bindparam("ids", expanding=True)))
_progress = sa.select(search_progress.c.position, search_progress.c.numbers)
_unfinished = [terms.of_field("status", status) for status in UNFINISHED]


class _Segment(Struct):
    segment: int
    first_start: int
    last_start: int
    last_finish: int


def add(
    connection: sa.Connection,
    changed: Iterable[tuple[Summary, Sequence[Record]]],
    entries: dict[str, Entry],
    position: int,
) -> None:
    """Index new records, each with its task as it now stands. `position` is that of the last event among them."""
    by_run = {summary.run: (summary, records) for summary, records in changed}
    _, numbers = _read_progress(connection)
    known = _listings(connection, list(by_run))
    changes, rows = bitmaps.Changes(), []
    numbered: dict[int, Summary] = {}
    for run, (summary, records) in by_run.items():
        found = {terms.of_field("status", summary.status)}
        listing = known.get(run)
        before = listing and msgspec.structs.astuple(listing)
        if listing is None:
            listing, numbers = Listing(numbers, run), numbers + 1
            found |= _identity(summary)
        listing.started_at = summary.started_at
        for record in records:
            if entry := entries.get(record.id):
                listing.add(entry)
                found |= entry.terms
        changes.add(listing.number, found, instead_of=_unfinished)
        if len(changes) > _MOST_UNWRITTEN:
            changes.write(connection)
        numbered[listing.number] = summary
        if (row := msgspec.structs.astuple(listing)) != before:
            rows.append(row)
    upsert_rows(connection, listings, rows)
    changes.write(connection)
    _widen_segments(connection, numbered)
    upsert_rows(connection, search_progress, [(1, position, numbers)])


def catch_up(connection: sa.Connection, last_position: int) -> bool:
    """Index some of the events that an earlier release sealed, and say whether all are indexed now."""
    position, _ = _read_progress(connection)
    if position >= last_position:
        return True
    body = sa.case((events.c.type.in_(TYPES_READ), events.c.body))
    unread = sa.select(events.c.position, events.c.id, body).where(events.c.position > position)
    rows = connection.execute(unread.order_by(events.c.position).limit(_CATCH_UP_EVENTS)).all()
    found = summaries(connection, list(dict.fromkeys(row.id.partition("-")[0] for row in rows)))
    records: dict[str, list[Record]] = {}
    for _, event_id, text in rows:
        if (run := event_id.partition("-")[0]) in found:
            own = records.setdefault(run, [])
            with contextlib.suppress(*UNREADABLE_ERRORS):
                own += [read_event(text)] if text else []
    position = rows[-1].position if len(rows) == _CATCH_UP_EVENTS else last_position
    entries = entries_of(record for own in records.values() for record in own)
    add(connection, ((found[run], own) for run, own in records.items()), entries, position)
    return position >= last_position


def erase(connection: sa.Connection, runs: Sequence[str]) -> None:
    """Remove these tasks' text, searchable words, title, error and labels. It is safe to repeat.

    Each stays in the list, where only its id, its caller, its status and its times find it.
    """
    known = _listings(connection, runs)
    bitmaps.clear(connection, [listing.number for listing in known.values()])
    blank = (Listing(each.number, each.run, each.started_at) for each in known.values())
    upsert_rows(connection, listings, [msgspec.structs.astuple(listing) for listing in blank])
    for some in in_lists(runs):
        connection.execute(tasks.update().where(tasks.c.run.in_(some)).values(text=None))
    changes = bitmaps.Changes()
    for run, summary in summaries(connection, list(known)).items():
        changes.add(known[run].number, _identity(summary) | {terms.of_field("status", summary.status)})
    changes.write(connection)


def remove(connection: sa.Connection, runs: Sequence[str]) -> None:
    """Take tasks out of the index altogether, as their rows in `tasks` are deleted."""
    numbers = [listing.number for listing in _listings(connection, runs).values()]
    for some in in_lists(numbers):
        connection.execute(listings.delete().where(listings.c.number.in_(some)))
    for segment in {number // SEGMENT_TASKS for number in numbers}:
        is_inside = listings.c.number.between(segment * SEGMENT_TASKS, (segment + 1) * SEGMENT_TASKS - 1)
        if connection.scalar(sa.select(listings.c.number).where(is_inside).limit(1)) is None:
            for table in (search_terms, search_segments):
                connection.execute(table.delete().where(table.c.segment == segment))
    bitmaps.clear(connection, numbers)


def _identity(summary: Summary) -> set[terms.Term]:
    return terms.of_text(summary.progress.task_id or summary.task_id) | {terms.of_field("caller", summary.caller)}


def _read_progress(connection: sa.Connection) -> tuple[int, int]:
    position, numbers = connection.execute(_progress).first() or (0, 0)
    return position, numbers


def _listings(connection: sa.Connection, runs: Sequence[str]) -> dict[str, Listing]:
    return {row.run: Listing(*row) for some in in_lists(runs) for row in connection.execute(_listed, {"runs": some})}


def _widen_segments(connection: sa.Connection, numbered: dict[int, Summary]) -> None:
    ids = list({number // SEGMENT_TASKS for number in numbered})
    found = {
        row.segment: _Segment(*row) for some in in_lists(ids) for row in connection.execute(_segments, {"ids": some})
    }
    for number, summary in numbered.items():
        if (start := summary.started_at) is not None:
            segment = found.setdefault(number // SEGMENT_TASKS, _Segment(number // SEGMENT_TASKS, start, start, start))
            segment.first_start, segment.last_start = min(segment.first_start, start), max(segment.last_start, start)
            segment.last_finish = max(segment.last_finish, summary.finished_at or start)
    upsert_rows(connection, search_segments, [msgspec.structs.astuple(segment) for segment in found.values()])
