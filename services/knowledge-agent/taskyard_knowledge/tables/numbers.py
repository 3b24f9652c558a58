"""Numbers as people, banks and spreadsheets write them.

1,200.50, 1.200,50, 1'200.50, 1,23,456, $5 and 5 EUR are numbers, and 5% is 5. (5), ▲5, 5.00- and 5.00 DR are -5. 007
and +4712345678 are text, and so is the whole field that holds one.
"""

import decimal
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import msgspec

Mark = Literal[".", ","]
MARKS: tuple[Mark, ...] = (".", ",")
EXACT = decimal.Context(prec=2_200)
"""Enough for the sum of any numbers that a cell can hold."""

CURRENCY = (
    r"[A-Z]{0,2}\$|[£¥\u20a0-\u20bf฿円元원]|zł|Kč|Ft|[Kk]r\.?|S?Fr\.|Rs\.?|Rp|RM|lei|лв\.?|руб\.?|грн|TL|Euro"  # noqa: RUF001
    "|AED|ARS|AUD|BGN|BRL|BTC|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|MXN|MYR|NGN"
    "|NOK|NZD|PHP|PKR|PLN|RMB|RON|RSD|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
WHOLE_CURRENCIES = ("Rp", "IDR", "CLP", "COP", "VND", "₫", "Ft", "HUF", "ISK", "₲")
"""Those that are written with dots between thousands, and never with three decimals."""
_SAME_UNIT = {"EUR": "€", "Euro": "€", "GBP": "£", "INR": "₹", "US$": "USD"}
_MAX_CHARS = 60
_PLAIN_FORMS = str.maketrans("\u2212\u2010\u2011\u2012\u2013\xa0\u202f\u2009\u2019\uffe5▲△", "-----   '¥--") | {
    0xFEE0 + code: code for code in range(0x21, 0x7F)
}
"""Typographic dashes, spaces and apostrophes, East Asia's full-width forms, and Japan's triangles for a minus."""
_PLAIN = {mark: re.compile(rf"-?(?:0|[1-9][0-9]*)(?:[{mark}][0-9]+)?") for mark in MARKS}
_PARTS = re.compile(r"(\D*?)([.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][+-]?[0-9]{1,3})?)(?:([.,])-{1,2})?(\D*)")
_BEFORE = re.compile(rf"([(+-]?) ?({CURRENCY}|%|) ?([(+-]?) ?")
_AFTER = re.compile(rf" ?([)+-]?) ?({CURRENCY}|[%‰]|) ?([)+-]?) ?((?i:cr|dr|db)\.?|[CDHS]|)")
_DIGITS = {
    mark: re.compile(
        rf"(?:(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{group} '])[0-9]{{3}}(?:\1[0-9]{{3}})*"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+[{group}][0-9]{{3}})(?:[{mark}][0-9]+)?"  # India groups by two.
        rf"|[{mark}][0-9]+|[0-9]{{5,}}[{mark}][0-9]{{2}})"  # A mainframe pads an amount with zeros.
        rf"(?:[eE][+-][0-9]+)?|[0-9][{mark}][0-9]+[eE][0-9]+"
    )
    for mark, group in (".,", ",.")
}
_BARE = {mark: str.maketrans(mark, ".", f"{group} '") for mark, group in (".,", ",.")}
_CENTS = re.compile(r".*[.,][0-9]{2}")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")


class Amount(msgspec.Struct, frozen=True, gc=False):
    value: Decimal
    unit: str = ""
    side: Literal["", "CR", "DR"] = ""


def amount(cell: str, mark: Mark) -> Amount | None:
    """A cell's number with its unit, or None. "007" is a code."""
    if len(cell) > _MAX_CHARS:
        return None
    if _PLAIN[mark].fullmatch(cell):
        return Amount(Decimal(cell.replace(",", ".")))
    parts = _PARTS.fullmatch(cell if cell.isascii() else cell.translate(_PLAIN_FORMS))
    if not parts or not _DIGITS[mark].fullmatch(digits := parts[2]) or (parts[3] and mark in digits):
        return None
    before, after = _BEFORE.fullmatch(parts[1]), _AFTER.fullmatch(parts[4])
    if not before or not after:
        return None
    sign, side = before[1] + before[3] + after[1] + after[3], after[4].upper()
    if sign not in ("", "+", "-", "()") or (side and sign) or (before[2] and after[2] and before[2] != "$"):
        return None
    # "65+" is an age, and "4 D" a seat.
    if (len(side) == 1 or "+" in parts[4]) and not _CENTS.fullmatch(digits):
        return None
    if mark == "," and before[2] in ("$", "£") and _THOUSANDS.fullmatch(digits):
        return None
    value = Decimal(digits.translate(_BARE[mark]))
    unit = after[2] or before[2]
    return Amount(
        value.copy_negate() if sign in ("-", "()") else value,
        _SAME_UNIT.get(unit, unit),
        "" if not side else "CR" if side[0] in "CH" else "DR",  # German books have Haben and Soll.
    )


def is_number(cell: str) -> bool:
    return any(amount(cell, mark) for mark in MARKS)


def shown_marks(cells: Iterable[str]) -> set[Mark]:
    """The decimal marks that the cells show. "2,50" shows one, and "1.234" does not."""
    readings = ([mark for mark in MARKS if amount(cell, mark)] for cell in cells if "," in cell or "." in cell)
    return {marks[0] for marks in readings if len(marks) == 1}
