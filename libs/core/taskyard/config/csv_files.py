"""Reads CSV as people and their spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from taskyard.contract.errors import TaskyardError

_SEPARATOR_LINE = re.compile(r'"?sep=(\\t|.?)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
"""Excel's way to name the separator, on a line of its own."""
_SAMPLE_ROWS = 200
_MAX_ROW_CELLS = 200_000
_ONE_NUMBER = re.compile(r"\W*(?:(?:\d+|\d{1,3}(?:[. ]\d{3})+),\d+|\d{1,3}(?:,\d{3})+(?:\.\d+)?)\s?[^\d,]{0,3}")


class CsvRow(NamedTuple):
    line: int
    """The line that it starts on."""
    text: str
    """The row as it is written."""
    cells: list[str]
    problem: str | None = None
    """Why it is not valid CSV. Its text and cells are then those of its first line, read leniently."""


def read_csv(lines: str | Iterable[str], separator: str) -> Iterator[CsvRow]:
    """The rows of a text or of its lines, empty ones too. A quoted cell may span lines.

    A bad row costs only its first line, so that one quote which is never closed does not swallow the rest.
    A row of over 200,000 cells raises `too_large`, before it is split.
    """
    source, number = iter(io.StringIO(lines, newline=None) if isinstance(lines, str) else lines), 1
    taken: list[str] = []
    put_back: list[str] = []

    separators = 0

    def next_line() -> str:
        nonlocal separators
        line = put_back.pop() if put_back else next(source).rstrip("\r\n")
        separators = (separators if taken else 0) + line.count(separator)
        if separators >= _MAX_ROW_CELLS:
            raise TaskyardError("too_large", f"The row on line {number} has over {_MAX_ROW_CELLS:,} cells.")
        ends_cell = taken and line.count('"') % 2 and line.rstrip(" ").endswith('"')
        taken.append(line.rstrip(" ") if ends_cell else line)  # The csv module takes no space after a closing quote.
        return taken[-1] + "\n"

    while True:
        try:
            for cells in csv.reader(iter(next_line, None), delimiter=separator, skipinitialspace=True, strict=True):
                if not _SEPARATOR_LINE.fullmatch(text := "\n".join(taken)):
                    yield CsvRow(number, text, [cell.strip() for cell in cells])
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield CsvRow(number, taken[0], _lenient_cells(taken[0], separator), str(error))
            number += 1
            put_back += reversed(taken[1:])
            taken.clear()


def _lenient_cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # A cell is longer than the csv module takes.
        return [line.strip(separator)]


def csv_separator(text: str) -> str:
    """The separator of a table: the one that it names, or else the one that best splits its first rows."""
    if (named := _SEPARATOR_LINE.match(text[:1_000].lstrip("\n"))) and named[1] not in ("", '"'):
        return named[1].replace("\\t", "\t")
    lines = text[:100_000].split("\n")
    scores = {each: _score(read_csv(lines, each)) for each in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    return best if any(scores[best]) else ";"  # With one column, a comma is part of a value.


def _score(table: Iterable[CsvRow]) -> tuple[int, int]:
    """The most rows on end that are split, and how many rows are split alike. Titles and notes break such a run."""
    rows = list(islice((row for row in table if row.text.strip()), _SAMPLE_ROWS))
    split = [row for row in rows if len(row.cells) > 1]
    if all(_ONE_NUMBER.fullmatch(row.text.strip()) for row in split):
        return 0, 0
    runs = [list(run) for is_split, run in groupby(rows, lambda row: len(row.cells) > 1) if is_split]
    run = max(runs, key=len)
    # A few split rows among many are a table between long notes, or one column with a comma here and there.
    is_table = len(run) > 1 and len({len(row.cells) for row in run}) == 1 and ", " not in run[0].text
    if 2 * len(split) < len(rows) and not (is_table and any(map(str.isdigit, run[-1].text))):
        return 0, 0
    return len(run), max(Counter(len(row.cells) for row in split).values())
