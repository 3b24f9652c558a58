"""A row of a sheet, and the shape that tells headings, records and notes apart."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import msgspec

from taskyard_knowledge.tables.cells import Formula, is_missing
from taskyard_knowledge.tables.dates import is_date
from taskyard_knowledge.tables.numbers import is_number

Shape = Literal["empty", "word", "year", "number", "date"]

_YEAR = re.compile(r"(?:19|20)\d\d")
_LONGEST_VALUE = 60
_LINES_NAMED = 5


class Row(msgspec.Struct, frozen=True, gc=False):
    """It and its tuple are left alone by the garbage collector, which would make a long table cost more a row."""

    line: int
    cells: tuple[str, ...]
    """Up to the last one that is filled."""
    after_gap: bool
    """Whether an empty line is above it."""
    length: int | None = None
    """How many cells a CSV file has for it, empty ones too."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def first(self) -> str:
        return next(filter(None, self.cells))

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def shape(cell: str) -> Shape:
    if isinstance(cell, Formula):
        return "number"
    return _shape(cell) if len(cell) <= _LONGEST_VALUE else "word"


@lru_cache(maxsize=4_096)
def _shape(cell: str) -> Shape:
    if not any(map(str.isdigit, cell)):
        return "empty" if is_missing(cell) else "word"
    if _YEAR.fullmatch(cell):
        return "year"
    return "number" if cell.isdigit() or is_number(cell) else "date" if is_date(cell) else "word"


def value_columns(rows: Sequence[Row]) -> dict[int, Shape]:
    """The columns in which at least half of these rows' cells are numbers or dates, and which they are."""
    found: dict[int, Shape] = {}
    for position in range(max((len(row.cells) for row in rows), default=0)):
        shapes = [each for row in rows if (each := shape(row.cell(position))) != "empty"]
        values = [each for each in shapes if each != "word"]
        if values and 2 * len(values) >= len(shapes):
            found[position] = values[0] if len(set(values)) == 1 else "date" if "date" in values else "number"
    return found


def on_lines(lines: Sequence[int]) -> str:
    """Line numbers for a notice, as in "lines 4, 9"."""
    more = f" and {len(lines) - _LINES_NAMED:,} more" if len(lines) > _LINES_NAMED else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_LINES_NAMED]))}{more}"
