"""A table, and what each of its fields holds. A field is a number only if every cell is one beyond doubt.

"1.234" and "01/02/2030" are read as the file's other numbers and dates show, and otherwise stay text. A field that
mixes numbers with words, two currencies, or percentages with plain numbers is text too.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

from taskyard_knowledge.tables import dates
from taskyard_knowledge.tables.cells import ERROR, Formula, Stored, is_missing
from taskyard_knowledge.tables.numbers import MARKS, WHOLE_CURRENCIES, Amount, Mark, amount, shown_marks

Value = Decimal | str | None

MAX_BYTES = 32 * 1024**2
MAX_CELLS = 2_000_000
MAX_FIELDS = 200
_SAMPLE_CELLS = 50_000
_LIKE_A_DATE = re.compile(
    r"\d{1,4}([-/. ])\w{1,9}\1\d{2,4}\b|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}"
    r"|(?:\w{3} |\d\d?[- ])?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[- ]\d|(?<=\d[- ]...)$)"
)
_DAY_IN_DIGITS = re.compile(r"\d\d?([-/.])\d\d?\1\d\d(\d\d)?\b")
_DATE_HEADING = re.compile(r"dat[aeu]|day|tag\b|fecha", re.IGNORECASE)
_COMPACT_DAY = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_SERIAL_HEADING = re.compile(r"date(?![a-z])|datum", re.IGNORECASE)
_SERIAL_DAY = re.compile(r"[2-5]\d{4}(?:[.,]\d+)?")
_NUMBERING_HEADING = re.compile(
    r"(?:\w+[ _])?(?:version|release|section|clause|wbs)(?:[ _](?:no\.?|number))?", re.IGNORECASE
)
_THREE_DECIMALS = re.compile(r"\.\d{3}\b")
_PHONE = re.compile(r"\+\d[\d ]{8,}")
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d{1,5})?E\+[1-3]\d")


class Field(NamedTuple):
    name: str
    kind: Literal["number", "date", "text"]
    values: Sequence[Value]
    """None for an empty cell."""
    unit: str = ""
    doubt: str = ""
    """Why a field that looks like numbers or dates is text."""
    notices: tuple[str, ...] = ()
    """What was assumed in reading it."""


class _Reading(NamedTuple):
    values: Sequence[Value]
    """One for each of the different cells."""
    notices: list[str]
    unit: str = ""


class _DoubtError(Exception):
    """The cells look like numbers or dates, and cannot safely be read as such."""


@dataclass
class Table:
    name: str
    headings: list[str]
    rows: list[tuple[str, ...]]
    mark: Mark | None = "."
    """The decimal mark, if the kind of file tells it."""
    notices: list[str] = field(default_factory=list)

    def read_field(self, name: str) -> Field:
        position = self.headings.index(name)
        return self.read_cells(name, [row[position] for row in self.rows])

    def read_cells(self, name: str, cells: list[str]) -> Field:
        """A field of this table that holds these cells."""
        different = dict.fromkeys(cells)
        given = [cell for cell in different if not is_missing(cell)]
        kind: Literal["number", "date"] = "date"
        reading, doubt = None, ""
        try:
            if formula := next((cell for cell in given if isinstance(cell, Formula)), None):
                raise _DoubtError(
                    f"the workbook stores no value for its formula {formula[:40]!r}. Open and save it in a spreadsheet"
                )
            if given and not (reading := self._dates(name, given)):
                kind, reading = "number", self._numbers(name, given, stored=_has_stored_point(cells))
            if given and not reading:
                _doubt_mixed(given)
        except _DoubtError as error:
            doubt = str(error)
        if not reading:
            return Field(name, "text", [cell or None for cell in cells], doubt=doubt)
        if errors := [cell for cell in different if ERROR.fullmatch(cell)]:
            reading.notices.append(f"{name} has a spreadsheet's errors, such as {errors[0]}, which count as empty.")
        known = dict(zip(given, reading.values, strict=True))
        return Field(name, kind, [known.get(cell) for cell in cells], reading.unit, notices=tuple(reading.notices))

    def _dates(self, name: str, cells: list[str]) -> _Reading | None:
        if _DATE_HEADING.search(name) and all(map(_COMPACT_DAY.fullmatch, cells)):
            cells = [f"{cell[:4]}-{cell[4:6]}-{cell[6:]}" for cell in cells]
        if not (ways := dates.readings(cells)):
            return None
        notices, (moments, *others) = [], ways.values()
        if others:
            at = next(i for i, each in enumerate(moments) if each != others[0][i])
            separator = found[1] if (found := _DAY_IN_DIGITS.match(cells[at])) else ""
            # No country writes its months first with dots.
            order = "dmy" if separator == "." else self._file_order(separator)
            if order is None or order not in ways:
                raise _DoubtError(
                    f"{cells[at]!r} may be {moments[at].local} or {others[0][at].local}. Write dates as 2030-01-31"
                )
            moments = ways[order]
            cause = "dots stand for the day first" if separator == "." else "the file's other dates show"
            notices.append(f"In {name}, {cells[at]!r} is read as {moments[at].local}, as {cause}.")
        if any(each.short_year for each in moments):
            notices.append(f"In {name}, years of two digits are read as 1969 to 2068.")
        values, moved = dates.in_one_zone(moments)
        if moved:
            notices.append(f"{name} has times in several zones, which are given in UTC.")
        return _Reading(values, notices)

    def _numbers(self, name: str, cells: list[str], *, stored: bool) -> _Reading | None:
        marks = MARKS if not stored and any("," in cell or "." in cell for cell in cells) else MARKS[:1]
        ways = {mark: way for mark in marks if (way := _amounts(cells, mark))}
        if not ways or all(map(_PHONE.fullmatch, cells)):
            return None
        # Version 1.10 is not 1.1.
        if not stored and _NUMBERING_HEADING.fullmatch(name) and any("." in cell for cell in cells):
            raise _DoubtError(f"it holds a numbering such as {cells[0]!r}")
        notices, (amounts, *others) = [], ways.values()
        if others and amounts != others[0]:
            at = next(i for i, each in enumerate(amounts) if each != others[0][i])
            has_dot, unit = "." in cells[at], amounts[at].unit
            mark = "," if has_dot and unit in WHOLE_CURRENCIES else self._file_mark
            if mark is None or (mark == "." and has_dot and _may_be_thousands(cells, amounts)):
                raise _DoubtError(f"{cells[at]!r} may be {amounts[at].value} or {others[0][at].value}")
            amounts = ways[mark]
            if has_dot and unit not in ("", "%", "‰") and self.mark:
                notices.append(f"In {name}, {cells[at]!r} is read as {amounts[at].value}.")
            elif not self.mark:
                notices.append(f"In {name}, {cells[at]!r} is read as {amounts[at].value}, as other numbers show.")
        if not stored and (rounded := next(filter(_ROUNDED_ID.fullmatch, cells), None)):
            notices.append(f"In {name}, {rounded} may be a long number that a spreadsheet rounded.")
        if _SERIAL_HEADING.search(name) and all(map(_SERIAL_DAY.fullmatch, cells)):
            notices.append(f"{name} is read as numbers. If they are a spreadsheet's days, save them as 2030-01-31.")
        values, signs = _signed(name, amounts)
        return _Reading(values, notices + signs, _unit(amounts))

    @cached_property
    def _sample(self) -> set[str]:
        rows = self.rows[: _SAMPLE_CELLS // len(self.headings)]
        return {cell for row in rows for cell in row if not isinstance(cell, Stored)}

    @cached_property
    def _file_mark(self) -> Mark | None:
        """The file's decimal mark, if any cell shows it. It tells what "1.234" means."""
        shown = shown_marks(self._sample) | ({self.mark} if self.mark else set())
        return shown.pop() if len(shown) == 1 else None

    def _file_order(self, separator: str) -> dates.Order | None:
        """The order of the file's dates that have this separator, if only one fits them all."""
        days = [cell for cell in self._sample if (found := _DAY_IN_DIGITS.match(cell)) and found[1] == separator]
        orders = list(dates.readings(days))
        return orders[0] if len(orders) == 1 else None


def _has_stored_point(cells: list[str]) -> bool:
    return any(type(cell) is Stored and "." in cell for cell in cells)


def _may_be_thousands(cells: list[str], amounts: list[Amount]) -> bool:
    """Whether dots look like those of thousands. Who writes 1.250 for one and a quarter writes 990.000, and not 990."""
    padded = [found[0].endswith("0") for cell in cells if (found := _THREE_DECIMALS.search(cell))]
    has_whole = any(each.value and "." not in cell for cell, each in zip(cells, amounts, strict=True))
    is_money = any(each.unit not in ("", "%", "‰") for each in amounts)
    return (any(padded) and has_whole) or (all(padded) and is_money)


def _amounts(cells: list[str], mark: Mark) -> list[Amount] | None:
    found = []
    for cell in cells:
        if not (each := amount(cell, mark)):
            return None
        found.append(each)
    return found


def _unit(amounts: list[Amount]) -> str:
    units = {each.unit for each in amounts if each.unit}
    if len(units) > 1:
        raise _DoubtError(f"it mixes {' and '.join(sorted(units))}")
    # A sheet often has a currency's sign on its first row alone. Beside 5%, though, 0.07 may be 7%.
    if units & {"%", "‰"} and any(each.value and not each.unit for each in amounts):
        raise _DoubtError("it mixes percentages and plain numbers")
    return "".join(units)


def _signed(name: str, amounts: list[Amount]) -> tuple[list[Decimal], list[str]]:
    """The values, with a sign in place of CR and DR, and a notice of which is the negative one."""
    if not (sides := {each.side for each in amounts if each.side}):
        return [each.value for each in amounts], []
    unmarked = {each.value > 0 for each in amounts if each.value and not each.side}
    if unmarked and len(sides) + len(unmarked) > 2:
        raise _DoubtError(f"some of its numbers have {' or '.join(sorted(sides))}, and the others could be either")
    # A card's statement marks only its credits, which go against the charges.
    negative = "CR" if sides == {"CR"} and unmarked == {True} else "DR"
    values = [each.value.copy_negate() if each.side == negative else each.value for each in amounts]
    return values, [f"In {name}, a {'credit' if negative == 'CR' else 'debit'} ({negative}) counts as negative."]


def _doubt_mixed(cells: list[str]) -> None:
    """Raise if the cells are mostly dates or mostly numbers, since as text they would sort wrongly."""
    if 2 * sum(bool(_LIKE_A_DATE.match(cell)) for cell in cells) >= len(cells):
        odd = next((cell for cell in cells if not dates.is_date(cell)), None)
        cause = f"{odd[:40]!r} is not a date" if odd else "some of its dates have the day first, and some the month"
        raise _DoubtError(f"{cause}. Write dates as 2030-01-31")
    if not all(cell.isdigit() or _PHONE.fullmatch(cell) for cell in cells):
        unread = min(([cell for cell in cells if not amount(cell, mark)] for mark in MARKS), key=len)
        if unread and 2 * len(unread) <= len(cells):
            raise _DoubtError(f"{unread[0][:40]!r} is not a number like the others")


def as_json(value: Value) -> int | float | str | None:
    """A value for JSON. A number that its readers would round is given as text."""
    if not isinstance(value, Decimal):
        return value and str(value)
    if value == value.to_integral_value() and abs(value) <= 2**53:
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value and abs(value) < 2**53 else f"{value:f}"
