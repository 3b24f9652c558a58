"""Finds a table's headings under its title, or finds that it has none.

With no headings, the fields are `column 1`, `column 2` and so on. A heading that comes twice gives `amount` and `amount
2`, and two rows of headings are joined, as in `Sales Q1`.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from taskyard_knowledge.tables.cells import fold
from taskyard_knowledge.tables.rows import Row, shape, value_columns

_TITLE_ROWS = 100
_ROWS_BELOW = 20
_LONGEST_UNIT = 16
_DIGITS = re.compile(r"\d+")
_USUAL = re.compile(
    r"(?<![^\W_])(?:(?:first|last|sur|user|vor|nach)?names?|id|code|key|type|status|title|description|category|e-?mail|city"
    r"|country|region|address|phone|department|team|role|customer|product|item|shop|store|style|size|month|question|answer"
    r"|term|notes?|comments?|nom|nombre|nome|naam|navn|namn|nazwa|ort|stadt|land|bezeichnung)(?![^\W_])",
    re.IGNORECASE,
)
"""Words that tell headings from a record, where both have words alone."""
_UNIT = re.compile(r"[(\[].*[)\]]")


class Headings(NamedTuple):
    names: Sequence[str]
    """Empty if it has none."""
    rows: list[Row]
    """The rows that hold them."""
    start: int
    """The position of the first row of data."""
    notices: list[str]


def find_headings(rows: Sequence[Row]) -> Headings:
    top = _top(rows)
    row, below = rows[top], rows[top + 1 : top + 1 + _ROWS_BELOW]
    above = ["What is above it is left out."] if top else []
    if cause := _why_data(row, below):
        notice = f"Line {row.line} is read as data and not as headings, since {cause}. The fields are numbered."
        return Headings([], [], top, [notice, *above])
    held, start = [row], top + 1
    if below and _is_lower(row, below[0], below[1:]):
        held, start = [row, below[0]], top + 2
    elif top and _is_upper(rows[top - 1], row):
        held, top = [rows[top - 1], row], top - 1
    notices = [f"The headings are on line {held[0].line}, and what is above them is left out."] if top else []
    if len(held) > 1:
        notices.append(f"Lines {held[0].line} and {held[1].line} are read as one row of headings.")
    elif not is_heading(row):
        values = [cell for cell in row.cells if shape(cell) not in ("word", "empty")]
        notices.append(f"Line {row.line} is read as the headings, though {values[0]!r} could be a value.")
    elif below and not words_over_values(row, below) and not any(map(_USUAL.search, row.cells)):
        notices.append(f"Line {row.line} is read as the headings. If {row.first[:40]!r} is data, add a row above it.")
    if len(held) == 1 and below and _is_units(below[0], below[1:]):
        units = ", ".join(f"{row.cell(i)} in {cell}" for i, cell in enumerate(below[0].cells) if shape(cell) == "word")
        return Headings(
            row.cells, [row, below[0]], start + 1, [*notices, f"Line {below[0].line} gives units: {units}."]
        )
    return Headings(_joined(*held) if len(held) > 1 else row.cells, held, start, notices)


def is_heading(row: Row) -> bool:
    """Whether it has only what headings have: words, and years or dates in order."""
    values = [cell for cell in row.cells if shape(cell) not in ("word", "empty")]
    if any(shape(cell) == "number" for cell in values) or len(values) == 1:
        return False
    years = [int(cell) for cell in values if shape(cell) == "year"]
    return len({later - earlier for earlier, later in pairwise(years)}) < 2 and len(set(values)) == len(values)


def words_over_values(row: Row, below: Sequence[Row]) -> int:
    """In how many columns of numbers or dates the row has a word, or a period over figures."""
    return sum(
        (own := shape(row.cell(position))) == "word" or (own in ("date", "year") and usual == "number")
        for position, usual in value_columns(below).items()
    )


def _top(rows: Sequence[Row]) -> int:
    """The position of the table's first row, under any title and any lines such as "Account:, 1234"."""
    sample = rows[:_TITLE_ROWS]
    widest = max(row.filled for row in sample)
    first = next(i for i, row in enumerate(sample) if 2 * row.filled > widest)
    # Headings may be missing from most columns.
    if first and sample[first - 1].filled > 1 and not sample[first].after_gap and not is_heading(sample[first]):
        first -= is_heading(sample[first - 1])
    # Where there are none, the first payments may have fewer cells than later ones.
    while (
        first
        and not sample[first].after_gap
        and sample[first - 1].filled > 1
        and _both_dated(*sample[first - 1 : first + 1])
    ):
        first -= 1
    most = max(row.filled for row in sample[: first + 1])
    for i, row in enumerate(sample[first + 1 : -1], first + 1):
        apart = row.after_gap and not sample[i + 1].after_gap
        title = most <= 2 and (i == 1 or not is_heading(sample[first]) or sample[first].first.endswith(":"))
        # A row of data with words in place of its values lies within the headings above it.
        outside = apart or len(row.cells) > len(sample[first].cells) or not is_heading(sample[first])
        if (row.filled > most or (row.filled == most and apart and title)) and outside and is_heading(row):
            below = sample[i + 1 : i + 1 + _ROWS_BELOW]
            if words_over_values(row, below) >= max(len(value_columns(below)), 1) or (apart and row.filled > most):
                return i
        most = max(most, row.filled)
    return first


def _both_dated(row: Row, other: Row) -> bool:
    return shape(row.cell(0)) == shape(other.cell(0)) == "date"


def _why_data(row: Row, below: Sequence[Row]) -> str | None:
    """Why the first row is no row of headings, if it is not."""
    if _is_series(row) and below and not any(map(_is_series, below)):
        return None
    columns = value_columns(below or [row])
    alike = [row.cell(i) for i, usual in columns.items() if shape(row.cell(i)) in (usual, "number")]
    alike += [row.cell(i) for i in columns if row.cell(i).upper() in ("--", "N/A", "NULL")]
    # A heading may be a whole number, such as a size or a month.
    if alike and (not words_over_values(row, below) or any(shape(cell) == "date" for cell in alike)):
        return f"{alike[0]!r} is a value like those below it" if below else f"{alike[0]!r} is a value"
    if figure := next((cell for cell in alike if shape(cell) == "number" and not cell.isdigit()), None):
        return f"{figure!r} is a value like those below it" if len(alike) >= words_over_values(row, below) else None
    others = [other for other in below if fold(other.first) != fold(row.first)]
    for position, cell in enumerate(row.cells if not columns else ()):
        # "INV-1" is like "INV-2".
        same = sum(_DIGITS.sub("0", other.cell(position)) == _DIGITS.sub("0", cell) for other in others)
        if "@" in cell.lstrip("@") or (cell and 3 * same > len(others)):
            return f"{cell[:40]!r} is a value like those below it"
    return None


def _is_series(row: Row) -> bool:
    """Whether whole numbers rise evenly after its first cell, as months or sizes do in headings."""
    if shape(row.cell(0)) not in ("word", "empty"):
        return False
    numbers = [int(cell) for cell in row.cells[1:] if cell.isdecimal() and len(cell) < 5]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    fewest = 3 if not row.cell(0) or _USUAL.search(row.cell(0)) else 5
    return len(numbers) >= fewest and len(steps) == 1 and min(steps) > 0


def _is_lower(upper: Row, row: Row, below: Sequence[Row]) -> bool:
    """Whether a row goes on with the headings above it, as "Q1, Q2" does under "Sales", or "(kg)" under "Weight"."""
    if not below or row.after_gap or list(map(fold, row.cells)) == list(map(fold, upper.cells)):
        return False
    if all(_UNIT.fullmatch(cell) and shape(cell) == "word" for cell in row.cells if cell):
        return True
    figures = [i for i, usual in value_columns(below).items() if usual == "number" and row.cell(i)]
    return (
        row.cell(0) in ("", upper.cell(0))
        and len(figures) > 1
        and all(shape(row.cell(i)) in ("word", "year", "date") for i in figures)
        and (any(not upper.cell(i) for i in figures) or all(shape(row.cell(i)) == "word" for i in figures))
    )


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has only a short word over each of some numbers, such as "kg", and nothing that a record has."""
    columns = value_columns(below)
    words = [i for i, cell in enumerate(row.cells) if shape(cell) != "empty"]
    short = all(i in columns and shape(row.cells[i]) == "word" and len(row.cells[i]) <= _LONGEST_UNIT for i in words)
    return short and len(words) > words.count(0)


def _is_upper(row: Row, lower: Row) -> bool:
    """Whether a row names groups of the headings below it, which need that to be told apart."""
    names = [cell for cell in lower.cells if cell]
    spread = row.filled > 1 and len(row.cells) > 2
    return spread and not lower.after_gap and (len(set(names)) < len(names) or row.cell(0) == lower.cell(0))


def _joined(upper: Row, lower: Row) -> list[str]:
    names, group = [], ""
    for position in range(max(len(upper.cells), len(lower.cells))):
        group = upper.cell(position) or (group if lower.cell(position) else "")
        names.append(" ".join(dict.fromkeys(filter(None, (group, lower.cell(position))))))
    return names
