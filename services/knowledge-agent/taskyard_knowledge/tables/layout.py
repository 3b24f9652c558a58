"""Finds the tables in a sheet's rows, among titles, repeated headings and footnotes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from taskyard import ToolError
from taskyard_knowledge.tables.cells import fold
from taskyard_knowledge.tables.fields import MAX_CELLS, MAX_FIELDS, Table
from taskyard_knowledge.tables.headings import Headings, find_headings, is_heading, words_over_values
from taskyard_knowledge.tables.numbers import Mark
from taskyard_knowledge.tables.rows import Row, Shape, on_lines, shape, value_columns
from taskyard_knowledge.tables.totals import drop_totals

_MAX_TABLES = 20
_SAMPLE_ROWS = 50
_FOOTER_ROWS = 200
_PROSE_WORDS = 6
_RULE = re.compile(r":?[-=_+]{3,}:?")
_NOTE = re.compile(
    r"(?:(?:data )?sources?|(?:foot)?notes?|quelle|hinweis|anmerkung|stand|fuente|fonte|nota|bron) ?:|©|#+ |\*+ ?\w"
    r"|\(?\d+ rows?\b|(?:generated|exported|downloaded|printed|created) (?:on|by|at)\b|end of (?:report|statement|file)"
    r"|copyright\b|\d\) |\(\d\) |\[\d\] |[¹²³†]",
    re.IGNORECASE,
)
_BEFORE_THOUSANDS = re.compile(r"\W{0,2}\d{1,3}")
_AFTER_THOUSANDS = re.compile(r"\d{3}(?:\.\d+)?\)?")


def collect(lines: Iterable[tuple[int, list[str], int | None]]) -> list[Row]:
    """The rows that hold anything, from each line's number, cells and length. It stops at the limits."""
    rows: list[Row] = []
    count = 0
    follows = None
    for line, cells, length in lines:
        if not any(cells):
            follows = None
            continue
        end = len(cells)
        while not cells[end - 1]:
            end -= 1
        if end > MAX_FIELDS:
            raise ToolError("too_large", f"It has over {MAX_FIELDS} fields.")
        if (count := count + end) > MAX_CELLS:
            raise ToolError("too_large", f"It has over {MAX_CELLS:,} cells.")
        # A line of dashes is drawn under headings and above totals.
        if cells[end - 1][0] not in ":-=_+" or not all(_RULE.fullmatch(cell) for cell in cells if cell):
            rows.append(Row(line, tuple(cells[:end]), bool(rows) and follows is None, length))
        follows = line
    return rows


def find_tables(name: str, rows: list[Row], mark: Mark | None, notices: Sequence[str] = ()) -> list[Table]:
    """The sheet's tables. The largest comes first and has the sheet's name, and each other one is named by its line."""
    if not rows:
        raise ToolError("invalid_input", "It is empty: it has no row of headings.")
    blocks = sorted(_blocks(rows), key=lambda block: sum(row.filled for row in block), reverse=True)
    names = [name, *(f"{name} (line {block[0].line})" for block in blocks[1:])]
    tables = [_table(each, block, mark) for each, block in zip(names, blocks, strict=True)]
    if len(tables) > 1:
        tables[0].notices.append(f"Rows under other headings are tables of their own: {', '.join(names[1:])}.")
    for table in tables:
        table.notices[:0] = notices
    return tables


def _blocks(rows: list[Row]) -> list[list[Row]]:
    """Split the rows where, after an empty line, other headings start another table."""
    if 2 * sum(row.after_gap for row in rows) > len(rows):  # It is double-spaced.
        return [rows]
    starts, current = [0], None
    for i, row in enumerate(rows[:-1]):
        titled = i > 0 and rows[i - 1].filled == 1 and rows[i - 1].after_gap
        if not (row.after_gap or titled) or row.filled < 2 or not is_heading(row):
            continue
        start = i - titled
        if current is None or starts[-1] + current.start > start:
            current = find_headings(rows[starts[-1] : min(start, starts[-1] + _FOOTER_ROWS)] or [row])
        above = rows[max(starts[-1] + current.start, start - 5) : start]
        if not current.rows or not above or _repeats(row, current) or not words_over_values(row, rows[i + 1 : i + 4]):
            continue
        # One word among values may be a row of data, as in "Oslo, unknown".
        clashes = words_over_values(row, above) + (len(row.cells) != len(current.names))
        # Two columns above a wider table are its title, as in "Account, 1234".
        preamble = len(starts) == 1 and len(current.names) <= 2 < row.filled and not _has_values(above)
        if clashes > 1 and not preamble:
            starts, current = [*starts, start], None
        if len(starts) > _MAX_TABLES:
            raise ToolError("too_large", f"It has over {_MAX_TABLES} tables, one under another.")
    return [rows[start:end] for start, end in pairwise([*starts, len(rows)])]


def _has_values(rows: list[Row]) -> bool:
    """Whether these rows of two cells are records: several, which each end in a number, and have no "Name:"."""
    return len(rows) > 1 and all(shape(row.cell(1)) == "number" and not row.first.endswith(":") for row in rows)


def _table(name: str, rows: list[Row], mark: Mark | None) -> Table:
    headings = find_headings(rows)
    notices = headings.notices
    rows = rows[headings.start :]
    repeats = {i for i, row in enumerate(rows) if _repeats(row, headings)}
    titles = {i - 1 for i in repeats if i and rows[i - 1].after_gap and rows[i - 1].filled == 1 < rows[i].filled}
    body = [row for i, row in enumerate(rows) if i not in repeats and i not in titles]
    body, notes = _without_notes(body, len(headings.names))
    if notes := sorted([*notes, *(rows[i] for i in titles)], key=lambda row: row.line):
        notices.append(f"Notes are left out, on {on_lines([row.line for row in notes])}: {notes[0].first[:60]!r}.")
    width = _width(body, headings, notices, commas=mark == ".")
    if len(body) * width > MAX_CELLS:
        raise ToolError("too_large", f"It has over {MAX_CELLS:,} cells.")
    written = [*headings.names, *[""] * width][:width]
    # A field with neither a heading nor a value goes.
    kept = [i for i, heading in enumerate(written) if heading or any(row.cell(i) for row in body)]
    cells = [row.cells if len(row.cells) == width == len(kept) else tuple(map(row.cell, kept)) for row in body]
    table = Table(name, _unique([written[i] or f"column {i + 1}" for i in kept]), cells, mark, notices)
    drop_totals(table, [row.line for row in body])
    return table


def _repeats(row: Row, headings: Headings) -> bool:
    """Whether it is the headings again, as on each page of a report."""
    for each in headings.rows:
        if fold(row.cells[-1]) == fold(each.cells[-1]) and list(map(fold, row.cells)) == list(map(fold, each.cells)):
            return True
    return False


def _without_notes(rows: list[Row], named: int) -> tuple[list[Row], list[Row]]:
    """The records, and the notes among and below them."""
    width = named or max(len(row.cells) for row in rows[:_SAMPLE_ROWS])
    columns = value_columns([row for row in rows[:_SAMPLE_ROWS] if row.filled > 1 or width == 1])
    spaced = 2 * sum(row.after_gap for row in rows[1:]) > len(rows)

    def is_stray(row: Row) -> bool:
        """Words alone, in a comment or where the table has values."""
        if row.filled > 1 or shape(row.first) != "word":
            return False
        if width == 1:
            return bool(columns and _NOTE.match(row.first))
        return len(row.cells) == 1 and (0 in columns or row.first.startswith(("# ", "// ")))

    end = len(rows)
    for i in range(len(rows) - 1, max(len(rows) - _FOOTER_ROWS, 0), -1):
        row = rows[i]
        if _is_record(row, columns, width):
            break
        narrow = row.filled == 1 or 2 * row.filled <= width
        words = len(row.first.split())
        prose = words >= _PROSE_WORDS and (row.first.endswith(".") or row.length == 1 or words >= 2 * _PROSE_WORDS)
        if _NOTE.match(row.first) or (narrow and ((row.after_gap and not spaced) or prose)):
            end = i
    strays = [row for row in rows[:end] if is_stray(row)]
    lines = {row.line for row in strays}
    return [row for row in rows[:end] if row.line not in lines], strays + rows[end:]


def _is_record(row: Row, columns: dict[int, Shape], width: int) -> bool:
    """Whether it fits the table's columns, so that it is no footnote."""
    if not columns:
        return width == 1 or (2 * row.filled > width and not _NOTE.match(row.first))
    shapes = [shape(row.cell(position)) for position in columns]
    values = sum(each not in ("word", "empty") for each in shapes)
    if _NOTE.match(row.first) and "number" not in shapes:  # "Source: ONS, 2030" has two cells.
        return False
    if len(row.cells) == 2 and len(row.first) < 3 and len(row.cells[1].split()) >= _PROSE_WORDS:  # A numbered note.
        return width == 2 and 1 not in columns
    return values > 0 and values >= shapes.count("word")


def _width(rows: list[Row], headings: Headings, notices: list[str], *, commas: bool) -> int:
    """How many cells a row has. A CSV file's row with more is refused, and one with fewer is noted."""
    widest = max(len(headings.names), *(len(row.cells) for row in rows), 0)
    if not rows or rows[0].length is None:
        return widest
    usual = Counter(row.length for row in rows).most_common(1)[0][0] or 0
    width = max((row.length or 0 for row in headings.rows), default=usual)
    for row in rows:
        # An empty last cell can hide a shift, as in "Rent,1,200," under "item,amount,note".
        longer = commas and (row.length or 0) > width and row.length != usual
        if len(row.cells) > width or (longer and _has_split_number(row)):
            under = f"under {width} headings" if headings.rows else f"where most have {width}"
            raise ToolError(
                "invalid_input",
                f"Line {row.line} has {row.length} cells {under}, so its values may be in the wrong fields. "
                "Put quotes round a value that holds the separator, or add the heading.",
            )
    if short := [row.line for row in rows if (row.length or 0) < min(width, widest)]:
        notices.append(f"Lines with too few cells: {len(short):,}, from line {short[0]}. The rest count as empty.")
    return widest


def _has_split_number(row: Row) -> bool:
    return any(_BEFORE_THOUSANDS.fullmatch(a) and _AFTER_THOUSANDS.fullmatch(b) for a, b in pairwise(row.cells))


def _unique(headings: list[str]) -> list[str]:
    """A repeated heading gets a number."""
    written = [" ".join(heading.split()) for heading in headings]
    taken = set(map(fold, written))
    names: dict[str, str] = {}
    for heading in written:
        name, count = heading, 1
        while fold(name) in (names if count == 1 else taken | names.keys()):
            count += 1
            name = f"{heading} {count}"
        names[fold(name)] = name
    return list(names.values())
