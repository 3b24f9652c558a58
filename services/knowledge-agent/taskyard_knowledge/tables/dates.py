"""Dates as people and their programs write them, read into ISO 8601."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

import msgspec

Order = Literal["dmy", "mdy", "ymd"]
ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")

_MONTHS = (
    "january januar jänner janvier enero gennaio januari janeiro",
    "february februar février febrero febbraio februari fevereiro",
    "march märz mrz mars marzo maart mrt março",
    "april avril abril aprile",
    "may mai mayo maggio mei maio maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro desember",
)
"""In English, German, French, Spanish, Italian, Dutch, Portuguese and the Nordic languages."""
_MONTH = {
    name[:length]: number
    for number, names in enumerate(_MONTHS, 1)
    for name in names.split()
    for length in (3, 4, 5, None)
    if name[:length] != "jui"
}
_MAX_CHARS = 60
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>.+?)"
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s?(?P<half>[ap]\.?m\.?)?"
    r" ?(?:(?P<utc>z|utc|gmt)?(?P<offset>[+-]\d\d?(?::?\d\d)?)?|(?P<zone>[a-z]{1,3}t)))?",
    re.IGNORECASE,
)
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})\.?")
_YEAR_FIRST = re.compile(r"([0-9]{4})[年년] ?([0-9]{1,2})[月월] ?([0-9]{1,2})[日일]")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)[0-9]{2})[-/m](0[1-9]|1[0-2])")
_WORDS = re.compile(r"[0-9]+|[^\W\d]+|[^-/.,\s]")
_FILLERS = frozenset(("st", "nd", "rd", "th", "er", "of", "de"))
_PIVOT = 69
"""A year of two digits is 1969 to 2068, as in POSIX."""


class Moment(msgspec.Struct, frozen=True, gc=False):
    local: str
    offset: str = ""
    short_year: bool = False


def moment(cell: str, order: Order) -> Moment | None:
    """A cell's date, or None. `order` matters only to a day in digits that does not start with its full year."""
    if len(cell) > _MAX_CHARS or not (found := _MOMENT.fullmatch(cell)) or not (day := _day(found["day"], order)):
        return None
    if not found["hour"]:
        return day
    hour = int(found["hour"])
    if half := found["half"]:
        hour = 24 if hour > 12 else hour % 12 + 12 * (half[0] in "pP")
    seconds = f":{found['second'].replace(',', '.')}" if found["second"] else ""
    local, offset = f"{day.local}T{hour:02}:{found['minute']}{seconds}", "Z" if found["utc"] else ""
    if written := found["offset"]:
        digits = written[1:].replace(":", "")
        digits = digits.zfill(4) if len(digits) > 2 else f"{digits:0>2}00"
        offset = f"{written[0]}{digits[:2]}:{digits[2:]}" if int(digits) else "Z"
    try:
        datetime.fromisoformat(local + offset)
    except ValueError:
        return None
    # A zone's abbreviation may stand for several zones, so it is only passed on.
    return Moment(local, offset or (f" {found['zone'].upper()}" if found["zone"] else ""), day.short_year)


def is_date(cell: str) -> bool:
    return any(moment(cell, order) for order in ORDERS)


def readings(cells: Sequence[str]) -> dict[Order, list[Moment]]:
    """Each different way to read all the cells as dates. 01/02/2030 alone has two."""
    found: dict[Order, list[Moment]] = {}
    ordered = any(_NUMERIC.match(cell) and not cell[:4].isdigit() for cell in cells)
    for order in ORDERS if ordered else ORDERS[:1]:
        moments = []
        for cell in cells:
            if not (each := moment(cell, order)):
                break
            moments.append(each)
        if moments and len(moments) == len(cells) and moments not in found.values():
            found[order] = moments
    return found


def in_one_zone(moments: Sequence[Moment]) -> tuple[list[str], bool]:
    """The moments as text that sorts in order of time, and whether they had to be moved to UTC for that."""
    if len({each.offset for each in moments if each.offset[:1].strip()}) < 2:
        return [each.local + each.offset for each in moments], False
    return [_in_utc(each) if each.offset[:1].strip() else each.local + each.offset for each in moments], True


def _in_utc(each: Moment) -> str:
    try:
        return datetime.fromisoformat(each.local + each.offset).astimezone(UTC).isoformat().replace("+00:00", "Z")
    except OverflowError:  # The year 1 or 9999 stands for "never".
        return f"{each.local}Z"


@lru_cache(maxsize=4_096)
def _day(text: str, order: Order) -> Moment | None:
    text = text.lower()
    if found := _NUMERIC.fullmatch(text):
        first, separator, second, third = found.groups()
        if len(first) == 4:
            return _checked(first, second, third)
        if len(third) < 4 and separator != "/" and not len(first) == len(second) == 2:  # "1.2.10" is a version.
            return None
        if order == "ymd":
            return _checked(first, second, third) if separator == "-" else None
        return _checked(third, second, first) if order == "dmy" else _checked(third, first, second)
    if found := _YEAR_FIRST.fullmatch(text):
        return _checked(*found.groups())
    if found := _YEAR_AND_MONTH.fullmatch(text):
        return Moment(f"{found[1]}-{found[2]}")
    match [word for word in _WORDS.findall(text) if word not in _FILLERS]:
        case [year, month, day] if month in _MONTH and len(year) == 4:
            return _checked(year, str(_MONTH[month]), day)
        case [day, month, year] if month in _MONTH:
            return _checked(year, str(_MONTH[month]), day)
        case [month, day, year] if month in _MONTH:
            return _checked(year, str(_MONTH[month]), day)
        case [month, year] if month in _MONTH and re.fullmatch("(19|20)[0-9]{2}", year):
            return Moment(f"{year}-{_MONTH[month]:02}")
    return None


def _checked(year: str, month: str, day: str) -> Moment | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        full = int(year) + (0 if len(year) == 4 else 2000 if int(year) < _PIVOT else 1900)
        return Moment(datetime(full, int(month), int(day), tzinfo=UTC).date().isoformat(), "", len(year) == 2)
    except ValueError:
        return None
