"""Finds the first tasks that match a search, in the order of their start."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from msgspec import Struct

from taskyard.contract.result import UNFINISHED
from taskyard_auditor import times
from taskyard_auditor.storage.search import bitmaps, terms
from taskyard_auditor.storage.search.terms import Term

_FIRST_SEGMENTS = 16
"""How many segments are looked at first. A common value fills its page from those."""
_PLACES = "SELECT started_at, run, number FROM listings WHERE number IN ({numbers}) AND started_at IS NOT NULL"
_ROWS = """SELECT listings.number, tasks.finished_at, tasks.caller, tasks.status
    FROM listings JOIN tasks ON tasks.run = listings.run WHERE listings.number IN ({numbers})"""


class Place(NamedTuple):
    """Where a task stands in the list. It never changes, which keeps paging stable."""

    started_at: int
    run: str


class Search(Struct, kw_only=True):
    terms: list[Term] = []
    """A task must have them all. The rarest should come first."""
    caller: str | None = None
    status: str | None = None
    since: int = times.EARLIEST
    until: int = times.LATEST + 1
    active_since: int | None = None
    is_newest_first: bool = True
    after: Place | None = None


class _Segment(NamedTuple):
    segment: int
    first_start: int
    last_start: int
    last_finish: int


def find(connection: sa.Connection, search: Search, count: int) -> list[Place]:
    """Up to `count` matches. Segments overlap in time where events came late, so it reads on until none can matter."""
    found: list[Place] = []
    numbers: list[int] = []

    def look_up() -> None:
        more = itertools.islice(_matches(connection, search, numbers, count), count)
        found[:] = sorted([*found, *more], reverse=search.is_newest_first)[:count]
        numbers.clear()

    def is_past_page(segment: _Segment) -> bool:
        if len(found) < count:
            return False
        last = found[-1].started_at
        return segment.last_start < last if search.is_newest_first else segment.first_start > last

    for segments in _growing(_segments(connection, search)):
        if is_past_page(segments[0]):
            break
        candidates = _candidates(connection, search, segments)
        for segment in segments:
            if is_past_page(segment):
                break
            if bitmap := candidates.get(segment.segment):
                numbers += bitmaps.numbers_in(segment.segment, bitmap)
            if len(found) + len(numbers) >= count:
                look_up()
    look_up()
    return found


def _segments(connection: sa.Connection, search: Search) -> list[_Segment]:
    """Those that can hold a match, in the order in which the list comes to them."""
    earliest, latest = search.since, search.until - 1
    if search.after and search.is_newest_first:
        latest = min(latest, search.after.started_at)
    elif search.after:
        earliest = max(earliest, search.after.started_at)
    rows = connection.exec_driver_sql(
        "SELECT segment, first_start, last_start, last_finish FROM search_segments"
        f" WHERE last_start >= {earliest:d} AND first_start <= {latest:d}"
        f" ORDER BY {'last_start DESC' if search.is_newest_first else 'first_start'}"
    )
    return list(map(_Segment._make, rows.all()))


def _growing(segments: list[_Segment]) -> Iterator[list[_Segment]]:
    start, size = 0, _FIRST_SEGMENTS
    while start < len(segments):
        yield segments[start : start + size]
        start, size = start + size, size * 8


def _candidates(connection: sa.Connection, search: Search, segments: Sequence[_Segment]) -> dict[int, int]:
    """By segment, the bitmap of the tasks that have every term."""
    wanted = [*search.terms]
    wanted += [] if search.status is None else [terms.of_field("status", search.status)]
    wanted += [] if search.caller is None else [terms.of_field("caller", search.caller)]
    left = dict.fromkeys((each.segment for each in segments), (1 << bitmaps.SEGMENT_TASKS) - 1)
    if search.active_since is not None:
        quiet = [each.segment for each in segments if each.last_finish < search.active_since]
        running, waiting = (bitmaps.read(connection, terms.of_field("status", status), quiet) for status in UNFINISHED)
        left |= {segment: running.get(segment, 0) | waiting.get(segment, 0) for segment in quiet}
    for term in wanted:
        having = bitmaps.read(connection, term, list(left))
        left = {segment: both for segment, bitmap in having.items() if (both := bitmap & left[segment])}
    return left


def _matches(connection: sa.Connection, search: Search, numbers: list[int], at_once: int) -> Iterator[Place]:
    """Those of the candidates that match, in order. Only as many rows of `tasks` are read as are asked for."""
    rows = connection.exec_driver_sql(_PLACES.format(numbers=bitmaps.integers(numbers))).all() if numbers else ()
    after, is_newest_first = search.after, search.is_newest_first
    places = [
        (started_at, run, number)
        for started_at, run, number in rows
        if search.since <= started_at < search.until
        and (after is None or ((started_at, run) < after if is_newest_first else (started_at, run) > after))
    ]
    places.sort(reverse=is_newest_first)
    for first in range(0, len(places), at_once):
        some = places[first : first + at_once]
        passed = _passing(connection, search, [number for *_, number in some])
        yield from (Place(started_at, run) for started_at, run, number in some if number in passed)


def _passing(connection: sa.Connection, search: Search, numbers: list[int]) -> set[int]:
    """The task's own row has the last word, so that whose task it is never rests on a hash."""
    rows = connection.exec_driver_sql(_ROWS.format(numbers=bitmaps.integers(numbers))).all()
    return {
        number
        for number, finished_at, caller, status in rows
        if (search.active_since is None or finished_at is None or finished_at >= search.active_since)
        and search.caller in (None, caller)
        and search.status in (None, status)
    }
