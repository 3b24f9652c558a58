"""The table `search_terms`: for each segment of 1,024 tasks and each term, a bitmap of the tasks that have it.

Filters are combined by AND on bitmaps, which costs the same whether their values are rare or common. The key begins
with the segment, so a batch of new tasks writes to a few pages however large the index is.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from taskyard_auditor.storage.database import in_lists, upsert_rows
from taskyard_auditor.storage.schema import search_terms
from taskyard_auditor.storage.search.terms import Term

SEGMENT_TASKS = 1024
"""A task's `number` is its segment times this, plus its bit."""


class Changes:
    """Bits to set and to clear, gathered so that each bitmap is written once."""

    def __init__(self) -> None:
        self._set: defaultdict[int, defaultdict[Term, int]] = defaultdict(lambda: defaultdict(int))
        self._cleared: defaultdict[int, defaultdict[Term, int]] = defaultdict(lambda: defaultdict(int))

    def add(self, number: int, terms: Iterable[Term], *, instead_of: Iterable[Term] = ()) -> None:
        segment, place = divmod(number, SEGMENT_TASKS)
        bit, added, cleared = 1 << place, self._set[segment], self._cleared[segment]
        for term in terms:
            added[term] |= bit
        for term in instead_of:
            cleared[term] |= bit

    def write(self, connection: sa.Connection) -> None:
        for segment, added in self._set.items():
            cleared, terms = self._cleared[segment], list(added.keys() | self._cleared[segment].keys())
            stored = {
                term: bitmap
                for some in in_lists(terms)
                for _, term, bitmap in _select(connection, f"segment = {segment:d} AND term IN ({integers(some)})")
            }
            changed = {
                term: bitmap
                for term in terms
                if (bitmap := stored.get(term, 0) & ~cleared.get(term, 0) | added.get(term, 0)) != stored.get(term, 0)
            }
            _store(connection, segment, changed)
        self._set.clear()
        self._cleared.clear()

    def __len__(self) -> int:
        """How many bitmaps are to be written."""
        return sum(map(len, self._set.values()))


def clear(connection: sa.Connection, numbers: Iterable[int]) -> None:
    """Take tasks out of every bitmap. A term that no other task of the segment has is deleted."""
    masks: defaultdict[int, int] = defaultdict(int)
    for number in numbers:
        masks[number // SEGMENT_TASKS] |= 1 << number % SEGMENT_TASKS
    for segment, mask in masks.items():
        overlaps = f"first_bit < {mask.bit_length():d} AND first_bit + 4 * length(bits) > {_lowest(mask):d}"
        rows = _select(connection, f"segment = {segment:d} AND {overlaps}")
        _store(connection, segment, {term: bitmap & ~mask for _, term, bitmap in rows if bitmap & mask})


def read(connection: sa.Connection, term: Term, segments: Sequence[int]) -> dict[int, int]:
    """A term's bitmap in each of these segments that has one."""
    return {
        segment: bitmap
        for some in in_lists(segments)
        for segment, _, bitmap in _select(connection, f"segment IN ({integers(some)}) AND term = {term:d}")
    }


def numbers_in(segment: int, bitmap: int) -> list[int]:
    first = segment * SEGMENT_TASKS
    return [first + place for place, digit in enumerate(reversed(f"{bitmap:b}")) if digit == "1"]


def integers(values: Iterable[int]) -> str:
    """A list for `IN`. As parameters, hundreds of values would cost more than the query does."""
    return ",".join([f"{value:d}" for value in values])


def _select(connection: sa.Connection, condition: str) -> Iterator[tuple[int, Term, int]]:
    rows = connection.exec_driver_sql(f"SELECT segment, term, first_bit, bits FROM search_terms WHERE {condition}")
    return ((segment, term, int(bits, 16) << first_bit) for segment, term, first_bit, bits in rows.all())


def _store(connection: sa.Connection, segment: int, bitmaps: dict[Term, int]) -> None:
    for terms in in_lists([term for term, bitmap in bitmaps.items() if not bitmap]):
        connection.exec_driver_sql(
            f"DELETE FROM search_terms WHERE segment = {segment:d} AND term IN ({integers(terms)})"
        )
    rows = [
        (segment, term, (low := _lowest(bitmap)), f"{bitmap >> low:x}") for term, bitmap in bitmaps.items() if bitmap
    ]
    upsert_rows(connection, search_terms, rows)


def _lowest(bitmap: int) -> int:
    return (bitmap & -bitmap).bit_length() - 1
