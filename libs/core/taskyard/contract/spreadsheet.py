"""CSV in which no cell can run as a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

_CELL_CHARS = 32_000
"""Excel holds 32,767, and spills the rest into a new row, where it could start a formula."""
# Where a semicolon or a tab is the separator, a cell also starts after one, whatever the quotes say.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]{0,99}[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=\s)")
# CSV is also printed, so it holds nothing that a terminal would obey.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe_cell(text: str, whole: str = "the value") -> str:
    """Text that a spreadsheet shows as text. If it must be cut, the cell says that `whole` has the rest."""
    cell = _FORMULA.sub(r"\1'", text.replace("\0", "\ufffd"))
    if len(cell) > _CELL_CHARS:
        return f"{cell[:_CELL_CHARS]} [cut short: {whole} has all {len(text):,} characters]"
    return cell


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Rows of JSON values. A number stays a number, null is empty, and a list or an object is its JSON."""
    out = io.StringIO()
    plain, quoted = csv.writer(out), csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = [_cell(value) for value in row]
        # Where a comma is no separator, a leading minus would make one formula of the whole line.
        (quoted if cells and str(cells[0]).startswith("-") else plain).writerow(cells)
    return out.getvalue()


def _cell(value: Any) -> str | int | float:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return safe_cell(_CONTROLS.sub("\ufffd", text.replace("\r\n", "\n")))
