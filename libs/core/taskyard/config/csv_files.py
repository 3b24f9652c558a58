"""Reads CSV as people and their spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

_SEPARATOR_LINE = re.compile(r'"?sep=(.?)"?$', re.IGNORECASE | re.MULTILINE)
"""Excel's way to name the separator, on a line of its own."""
_SAMPLE_ROWS = 50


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
    """
    source, number = iter(io.StringIO(lines, newline=None) if isinstance(lines, str) else lines), 1
    taken: list[str] = []
    put_back: list[str] = []

    def next_line() -> str:
        line = put_back.pop() if put_back else next(source).rstrip("\r\n")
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
    if (named := _SEPARATOR_LINE.match(text)) and named[1]:
        return named[1]
    lines = text[:100_000].split("\n")
    scores = {each: _score(read_csv(lines, each)) for each in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    return best if any(scores[best]) else ";"  # With one column, a comma is part of a value.


def _score(table: Iterable[CsvRow]) -> tuple[int, int]:
    """How many rows are split, and how many of them alike. Nothing counts unless the first split row has a word."""
    rows = list(islice((row.cells for row in table if any(row.cells)), _SAMPLE_ROWS))
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    first = next((cells for cells in rows if len(cells) > 1), [])
    if not any(letter.isalpha() for cell in first for letter in cell) or 2 * widths.total() < len(rows):
        return 0, 0
    return widths.total(), max(widths.values())
