"""Finds the rows of a batch file, and refuses a file that does not hold one task a row."""

import contextlib
import csv
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn

from taskyard.config.files import FENCE_LINE
from taskyard.contract.errors import TaskyardError

_SAMPLE_ROWS = 2000
_CELL_LINES = 1000
_TITLE_ROWS = 3
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_OPEN_QUOTE = re.compile(r'[,;\t]*"(?:[^"]|"")*+')
_HEADING = re.compile(r"(?:task|text|question|prompt|request|input)s?|quer(?:y|ies)", re.IGNORECASE)
_COMMENT = re.compile(r"(?:#+|//)(?:\s|$)")
_INVISIBLE = "\ufeff\u200b"


class Row(NamedTuple):
    number: int
    """The line that it starts on."""
    text: str
    problem: str | None = None


def rows_of(lines: Iterable[str], name: str, skip: Callable[[Row], None] = lambda _: None) -> Iterator[Row]:
    """The rows that hold tasks. `skip` gets comments and headings. The suffix of `name` marks a spreadsheet."""
    if name.lower().endswith((".yaml", ".yml")):
        _refuse(f"{name} is YAML, and a batch takes one task a line, as text or JSON. For one task, leave out --batch.")
    rows: Iterator[Row] = (Row(number, line) for number, line in enumerate(lines, 1))
    if name.lower().endswith((".csv", ".tsv")):
        return _cells(_kept(_joined(rows), skip), name, skip)
    sample = list(itertools.islice(rows := _kept(rows, skip), _SAMPLE_ROWS))
    _refuse_document([row.text for row in sample], name)
    return (row for row in map(_unquoted, itertools.chain(sample, rows)) if row.text)


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message)


def _kept(rows: Iterable[Row], skip: Callable[[Row], None]) -> Iterator[Row]:
    for row in rows:
        text = row.text.strip().strip(_INVISIBLE).strip()
        if _COMMENT.match(text):
            skip(row)
        elif text and not FENCE_LINE.fullmatch(text):
            yield row._replace(text=text)


def _refuse_document(lines: list[str], name: str) -> None:
    """Read a line at a time, the pieces of one JSON document would each be searched for on the web."""
    if not lines or not lines[0].startswith(("{", "[")):
        return
    spread = lines[0].replace(" ", "") in ("[", "[{")
    with contextlib.suppress(ValueError, RecursionError):
        spread = spread or json.JSONDecoder().raw_decode("\n".join(lines))[1] > len(lines[0])
    if spread:
        _refuse(
            f"{name} holds JSON that is spread over several lines, and a batch takes one task a line. "
            "For a list of tasks, pipe it through `jq -c '.[]'`. For one task, leave out --batch."
        )


def _unquoted(row: Row) -> Row:
    """jq puts quotes round a string, and a spreadsheet round a cell, each with its own escapes."""
    if not row.text.startswith('"'):
        return row
    with contextlib.suppress(ValueError):
        return row._replace(text=json.loads(row.text).strip())
    if _OPEN_QUOTE.fullmatch(row.text):
        return row._replace(problem="Its quote is not closed. A cell may span lines only in a file named *.csv.")
    return row._replace(text=_cell(row.text))


def _cell(text: str) -> str:
    return (quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(text)) else text).strip()


def _joined(rows: Iterator[Row]) -> Iterator[Row]:
    """A quoted cell may hold line breaks."""
    while row := next(rows, None):
        if not _OPEN_QUOTE.fullmatch(row.text):
            yield row
            continue
        taken = []
        for following in itertools.islice(rows, _CELL_LINES):
            taken.append(following)
            if following.text.count('"') % 2:
                break
        text = "\n".join(each.text for each in (row, *taken))
        if _QUOTED.fullmatch(text.strip(",;\t ")):
            yield row._replace(text=text)
        else:
            yield row._replace(problem="Its quote is not closed.")
            rows = itertools.chain(taken, rows)


def _cells(rows: Iterator[Row], name: str, skip: Callable[[Row], None]) -> Iterator[Row]:
    sample = [row for row in itertools.islice(rows, _SAMPLE_ROWS) if not re.fullmatch(r"sep=.?", row.text)]
    # Only a separator that splits every row marks columns: one column is saved with its commas or semicolons bare.
    filled = [row.text for row in sample if row.text.strip(',;\t" ') and not row.text.startswith("{")]
    separator = next((mark for mark in ",;\t" if filled and all(len(_split(t, mark)) > 1 for t in filled)), None)
    # A title may stand above the heading.
    headings = (row.number for row in sample[:_TITLE_ROWS] if _HEADING.fullmatch(row.text.strip(',;\t" ')))
    heading = next(headings, 0)
    for row in itertools.chain(sample, rows):
        if not row.text.strip(',;\t" '):
            continue
        cells = [cell.strip() for cell in _split(row.text, separator)] if separator else [_cell(row.text)]
        if len(cells := [cell for cell in cells if cell]) > 1:
            _refuse(
                f"{name}, line {row.number} has {len(cells)} columns, and a batch takes one. "
                "Save the tasks' column alone. If each whole line is a task, name the file *.txt."
            )
        if row.number <= heading:
            skip(row)
        elif cells:
            yield row._replace(text=cells[0])


def _split(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator))
    except csv.Error:  # A cell over the module's limit, which the task's own limits will judge.
        return [_cell(text.strip(separator))]
