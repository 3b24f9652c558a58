"""A CSV file's tables, as people and their spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Iterator

from taskyard import ToolError
from taskyard.providers import csv_separator, read_csv
from taskyard_knowledge.decoding import decode
from taskyard_knowledge.tables.cells import INVISIBLE
from taskyard_knowledge.tables.fields import Table
from taskyard_knowledge.tables.layout import collect, find_tables

MAX_LINES = 1_100_000
"""A spreadsheet may save all of its 1,048,576 rows."""
_FENCE = re.compile(r"^ *(?:```+|~~~+) ?\w*[ ,;\t]*$", re.MULTILINE)
_KEPT_AS_TEXT = re.compile(r"""="([^"]*)"|'([-+]?[0-9][0-9.,]*)""")
"""How exports keep a spreadsheet from changing a cell, such as ="007"."""


def read_sheet(name: str, raw: bytes) -> list[Table]:
    text, notices = decode(raw)
    if text.count("\n") > MAX_LINES:
        raise ToolError("too_large", f"It has over {MAX_LINES:,} lines.")
    if not text.isascii():
        text = unicodedata.normalize("NFC", INVISIBLE.sub("", text))
    text = _unfenced(text, notices)
    separator = csv_separator(text)
    rows = collect(_lines(text, separator))
    if rows and all(len(row.cells) == 1 and re.fullmatch(r"-?\d+,\d+", row.first) for row in rows):
        raise ToolError(
            "invalid_input",
            f"It has no row of headings to show whether {rows[0].first[:40]!r} is one number or two. Add one.",
        )
    return find_tables(name, rows, "." if separator == "," else None, notices)


def _unfenced(text: str, notices: list[str]) -> str:
    """The text within a Markdown fence that was pasted with it. Empty lines keep the line numbers."""
    fences = []
    for found in _FENCE.finditer(text) if "```" in text or "~~~" in text else ():
        fences.append(found)
        if len(fences) > 2:
            return text
    # After an open quote, a fence is part of a cell.
    if not fences or (above := text[: fences[0].start()]).count('"') % 2:
        return text
    if len(fences) == 1:
        return above + text[fences[0].end() :]
    if above.strip() or text[fences[1].end() :].strip():
        notices.append("What is outside its Markdown fence is left out.")
    return "\n" * above.count("\n") + text[fences[0].end() : fences[1].start()]


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str], int]]:
    guarded = '="' in text or "'" in text
    for row in read_csv(text, separator):
        if row.problem and len(row.text) > csv.field_size_limit():
            raise ToolError("too_large", f"Line {row.line} has a cell of over {csv.field_size_limit():,} characters.")
        if row.problem:
            raise ToolError("invalid_input", f"Line {row.line} is not valid CSV ({row.problem}). Check its quotes.")
        cells = list(map(_unguarded, row.cells)) if guarded else row.cells
        yield row.line, cells, len(cells)


def _unguarded(cell: str) -> str:
    return found[1] or found[2] or "" if cell[:1] in "='" and (found := _KEPT_AS_TEXT.fullmatch(cell)) else cell
