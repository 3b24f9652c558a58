"""A table, and what each of its fields holds. A field is a number only if every cell is one beyond doubt."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

Mark = Literal[".", ","]
Value = Decimal | str | None

DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_OTHER_DATE = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}\b|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}")
_DAY_FORMS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MISSING = frozenset(("", "-", "na", "n/a", "#n/a", "null", "none", "nan"))
_UNIT = re.compile(r"\s?[$€£¥₹%]\s?")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{group} '\u2019\xa0\u202f][0-9]{{3}})+)(?:[{mark}][0-9]+)?"
        rf"|[{mark}][0-9]+)(?:[eE][+-][0-9]{{1,3}})?"
    )
    for mark, group in (".,", ",.")
}
_MAX_NUMBER_CHARS = 60


class Field(NamedTuple):
    name: str
    kind: Literal["number", "date", "text"]
    values: Sequence[Value]
    """None for an empty cell."""
    unit: str = ""
    doubt: str = ""
    """Why a field that looks like numbers or dates is text."""


@dataclass
class Table:
    name: str
    headings: list[str]
    rows: list[list[str]]
    mark: Mark | None = "."
    """The decimal mark, if the kind of file tells it."""
    notices: list[str] = field(default_factory=list)

    def read_field(self, name: str) -> Field:
        position = self.headings.index(name)
        cells = [row[position] for row in self.rows]
        given = [cell for cell in dict.fromkeys(cells) if cell.casefold() not in _MISSING]
        dates = [found for cell in given if (found := DATE.fullmatch(cell))]
        if given and len(dates) == len(given) and len({found[1] for found in dates if found[1]}) < 2:
            known = {cell: cell.replace(" ", "T") for cell in given}
            return Field(name, "date", [known.get(cell) for cell in cells])
        if len(days := _days(given)) == 1:
            return Field(name, "date", [days[0].get(cell) for cell in cells])
        readings = {mark: {cell: number(cell, mark) for cell in given} for mark in (".", ",")}
        whole = {mark: reading for mark, reading in readings.items() if given and None not in reading.values()}
        units = {unit.strip() for cell in given for unit in _UNIT.findall(cell)} if whole else set()
        doubt = ""
        if len(units) > 1:
            doubt = f"it mixes {' and '.join(sorted(units))}"
        elif len(whole) == 2 and whole["."] != whole[","] and self._file_mark is None:
            cell = next(cell for cell in given if whole["."][cell] != whole[","][cell])
            doubt = f"{cell!r} may be {whole['.'][cell]} or {whole[','][cell]}"
        elif whole:
            reading = whole[self._file_mark or "."] if len(whole) == 2 and whole["."] != whole[","] else None
            reading = reading or next(iter(whole.values()))
            return Field(name, "number", [reading.get(cell) for cell in cells], "".join(units))
        elif given and 2 * sum(bool(DATE.match(cell) or _OTHER_DATE.match(cell)) for cell in given) >= len(given):
            cell = next((cell for cell in given if not DATE.fullmatch(cell)), given[0])
            doubt = f"its dates, such as {cell[:40]!r}, are ambiguous or mixed. Write them as 2030-01-31"
        elif given and not all(map(str.isdigit, given)):
            unread = min(([cell for cell in given if each[cell] is None] for each in readings.values()), key=len)
            if 2 * len(unread) <= len(given):
                doubt = f"{unread[0][:40]!r} is not a number like the others"
        return Field(name, "text", [cell or None for cell in cells], doubt=doubt)

    @cached_property
    def _file_mark(self) -> Mark | None:
        """The file's decimal mark, if any cell shows it, as "2,50" does. It tells what "1.234" means."""
        shown: set[Mark] = {self.mark} if self.mark else set()
        for cell in {cell for row in self.rows[:5_000] for cell in row if "," in cell or "." in cell}:
            point, comma = number(cell, "."), number(cell, ",")
            if (point is None) != (comma is None):
                shown.add("," if point is None else ".")
        return shown.pop() if len(shown) == 1 else None


def _days(cells: list[str]) -> list[dict[str, str]]:
    """Each way to read all the cells as days. 01/02/2030 alone has two."""
    found: list[dict[str, str]] = []
    for form in _DAY_FORMS if cells else ():
        with contextlib.suppress(ValueError):
            days = {cell: datetime.strptime(re.sub(r"[-/., ]+", " ", cell), form).date().isoformat() for cell in cells}  # noqa: DTZ007
            found += [days] if days not in found else []
    return found


def number(cell: str, mark: str) -> Decimal | None:
    """A cell's number, or None. It may have a currency sign, or brackets for a minus. "007" is a code."""
    if len(cell) > _MAX_NUMBER_CHARS:
        return None
    text = cell.replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if (unit := _UNIT.search(text)) and (text[: unit.start()] in ("", "-", "+") or unit.end() == len(text)):
        text = text[: unit.start()] + text[unit.end() :]
    if not _NUMBER[mark].fullmatch(text):
        return None
    return Decimal(re.sub(rf"[^0-9eE+\-{mark}]", "", text).replace(mark, "."))


def as_json(value: Value) -> int | float | str | None:
    """A value for JSON. A number that its readers would round is given as text."""
    if not isinstance(value, Decimal):
        return value
    if value == value.to_integral_value() and abs(value) <= 2**53:
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value and abs(value) < 2**53 else f"{value:f}"
