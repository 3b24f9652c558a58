"""A workbook's sheet as the text of its filled cells, so that it is read as a CSV file is."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import MAXYEAR, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache

from taskyard import ToolError
from taskyard_knowledge.tables.cells import INVISIBLE, Formula, Stored
from taskyard_knowledge.tables.fields import MAX_BYTES, MAX_FIELDS
from taskyard_knowledge.tables.numbers import CURRENCY
from taskyard_knowledge.tables.rows import shape

_MAX_CELLS = 1_000_000
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^]]*]|[_*].')
_LOCALE = re.compile(r"\[\$([^]-]*)[^]]*]|\[[^]]*]|[_*].")
_CURRENCY = re.compile(CURRENCY)


@dataclass
class Grid:
    name: str
    hidden: bool = False
    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    """Only the filled cells, so one in a far corner costs no more than any other."""
    notices: list[str] = field(default_factory=list)
    cells: int = 0
    characters: int = 0
    """A workbook stores a text once, however many cells hold it, so its own size is no bound."""

    def put(self, line: int, column: int, text: str) -> None:
        if text:
            self.rows.setdefault(line, {})[column] = text
            self.cells += 1
            self.characters += len(text)
            check_size(self.cells, self.characters)

    def merge_down(self, top: int, bottom: int, column: int) -> None:
        """Give a label or a date to each row that its merged cell spans. An amount must count once, so it stays."""
        text = self.rows.get(top, {}).get(column, "")
        if shape(text) in ("word", "date", "year"):
            for line in self._lines[bisect_right(self._lines, top) : bisect_right(self._lines, bottom)]:
                self.put(line, column, text)

    def lines(self) -> Iterator[tuple[int, list[str], None]]:
        """Each row's number and cells, with one empty row for each gap, and no column that is empty throughout."""
        columns = sorted({column for row in self.rows.values() for column in row})
        if len(columns) > MAX_FIELDS:
            raise ToolError("too_large", f"It has over {MAX_FIELDS} fields.")
        for line in self._lines:
            if line - 1 not in self.rows:
                yield line - 1, [], None
            yield line, [self.rows[line].get(column, "") for column in columns], None

    @cached_property
    def _lines(self) -> list[int]:
        return sorted(self.rows)


def check_size(cells: int, characters: int) -> None:
    if cells > _MAX_CELLS or characters > MAX_BYTES:
        raise ToolError("too_large", f"It has over {_MAX_CELLS:,} cells or {MAX_BYTES // 1024**2} MiB of text.")


def cell_text(value: object, number_format: str = "") -> str:
    """A cell's value as text. A number has all its digits, and its format's percent sign, currency or leading zeros."""
    match value:
        case None:
            return ""
        case Formula():
            return value
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, number_format)
        case datetime():
            # A time is stored as a fraction of a day, which may fall just short of its second.
            value = value if value.year == MAXYEAR else value + timedelta(milliseconds=500)
            return value.isoformat(timespec="seconds").removesuffix("T00:00:00")
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return unicodedata.normalize("NFC", INVISIBLE.sub("", str(value))).strip()


def _number(value: float, number_format: str) -> str:
    # A spreadsheet keeps 15 digits, and shows 0.1 + 0.2 as 0.3.
    whole = isinstance(value, int) or (value.is_integer() and abs(value) <= 2**53)
    number = Decimal(int(value) if whole else f"{value:.15g}")
    unit, digits = _format(number_format)
    if whole and digits and value >= 0:
        return f"{int(value):0{digits}}"
    if unit == "%":
        number = number.scaleb(2)
    text = f"{number:f}" if -30 < number.adjusted() < 30 else f"{number:E}"
    return Stored(f"{text}{' ' * (len(unit) > 1)}{unit}")


@lru_cache(maxsize=256)
def _format(number_format: str) -> tuple[str, int]:
    """A format's unit, and the digits to which it pads a code such as 00123."""
    positive = number_format.partition(";")[0]
    if "%" in _LITERAL.sub("", positive):
        return "%", 0
    currency = _CURRENCY.search(re.sub(r'["\\]', "", _LOCALE.sub(r"\1", positive)))
    return currency[0] if currency else "", len(positive) if re.fullmatch("0{3,}", positive) else 0
