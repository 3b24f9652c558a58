"""Finds the rows of a batch file, and refuses a file that does not hold one task a row."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import NamedTuple, NoReturn

from taskyard.config.csv_files import CsvRow, read_csv
from taskyard.config.files import FENCE_LINE
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import is_json

_SAMPLE_ROWS = 2000
_NO_SEPARATOR = "\x1f"
"""A character that no task holds, so that each row is one cell."""
_TITLE_ROWS = 3
_QUOTED = re.compile(r'"((?>(?:[^"]+|"")*))"')
_OPEN_QUOTE = re.compile(r'[,;\t]*"(?>(?:[^"]+|"")*)')
_HEADING = re.compile(r"(?:task|text|question|prompt|request|input)s?|quer(?:y|ies)", re.IGNORECASE)
_COMMENT = re.compile(r"(?:#+|//)(?:\s|$)")
_FILLER = ',;\t" '
"""All that a spreadsheet writes for an empty row."""
_INVISIBLE = "\ufeff\u200b"


class Row(NamedTuple):
    number: int
    """The line that it starts on."""
    text: str
    problem: str | None = None


Skip = Callable[[Row], None]
"""Is told of each comment and heading."""


def rows_of(lines: Iterable[str], name: str, skip: Skip = lambda _: None) -> Iterator[Row]:
    """The rows that hold tasks. The suffix of `name` marks a spreadsheet."""
    if name.lower().endswith((".yaml", ".yml")):
        _refuse(f"{name} is YAML, and a batch takes one task a line, as text or JSON. For one task, leave out --batch.")
    if name.lower().endswith((".csv", ".tsv")):
        return _spreadsheet_rows(lines, name, skip)
    rows = (row for numbered in enumerate(lines, 1) if (row := _unless_comment(Row(*numbered), skip)))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    _refuse_document([row.text for row in sample], name)
    return (row for row in map(_unquoted, itertools.chain(sample, rows)) if row.text)


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message)


def _unless_comment(row: Row, skip: Skip = lambda _: None) -> Row | None:
    """The row, trimmed, or None if it is a comment, a Markdown fence or empty."""
    text = _trimmed(row.text)
    if _COMMENT.match(text):
        skip(row)
        return None
    return row._replace(text=text) if text and not FENCE_LINE.fullmatch(text) else None


def _trimmed(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def _refuse_document(lines: list[str], name: str) -> None:
    """Refuse JSON that is spread over lines. Each piece would be taken as plain words, and searched for on the web."""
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
    """The row without the quotes that jq puts round a string, or a spreadsheet round a cell."""
    if not row.text.startswith('"'):
        return row
    with contextlib.suppress(ValueError):
        return row._replace(text=json.loads(row.text).strip())
    if _OPEN_QUOTE.fullmatch(row.text):
        return row._replace(problem="Its quote is not closed. A cell may span lines only in a file named *.csv.")
    return row._replace(text=_without_quotes(row.text))


def _without_quotes(text: str) -> str:
    return (quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(text)) else text).strip()


def _spreadsheet_rows(lines: Iterable[str], name: str, skip: Skip) -> Iterator[Row]:
    """The rows of a CSV file, which may fill only one column."""
    (lines,) = itertools.tee(lines, 1)  # A copy of it reads ahead, and leaves it at the start.
    separator = next((mark for mark in "\t,;" if _splits_every_row(copy(lines), mark)), _NO_SEPARATOR)
    # A title may stand above the heading.
    first_rows = list(itertools.islice(_csv_rows(copy(lines), separator), _TITLE_ROWS))
    heading = next((row.line for row in first_rows if _HEADING.fullmatch(_trimmed(row.text).strip(_FILLER))), 0)
    for row in _csv_rows(lines, separator, skip):
        text, cells = _trimmed(row.text), [cell for cell in map(_trimmed, row.cells) if cell]
        if separator != _NO_SEPARATOR and len(cells) > 1:
            _refuse(
                f"{name}, line {row.line} has {len(cells)} columns, and a batch takes one. "
                "Save the tasks' column alone. If each whole line is a task, name the file *.txt."
            )
        if not text.strip(_FILLER):
            continue
        if row.line <= heading:
            skip(Row(row.line, text))
        elif row.problem and _OPEN_QUOTE.fullmatch(text):
            yield Row(row.line, text, "Its quote is not closed.")
        elif separator == _NO_SEPARATOR:
            yield Row(row.line, _without_quotes(text))
        elif cells:
            yield Row(row.line, cells[0])


def _splits_every_row(lines: Iterable[str], separator: str) -> bool:
    """Whether it separates columns. A file of one column is saved with no quotes round its commas or semicolons."""
    sample = itertools.islice(_csv_rows(lines, separator), _SAMPLE_ROWS)
    widths = (len(row.cells) for row in sample if row.text.strip(_FILLER) and not is_json(row.text))
    return min(widths, default=0) > 1


def _csv_rows(lines: Iterable[str], separator: str, skip: Skip = lambda _: None) -> Iterator[CsvRow]:
    rows = read_csv(lines, separator)
    return (row for row in rows if _unless_comment(Row(row.line, row.text), skip))
