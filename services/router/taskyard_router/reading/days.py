"""Days and lengths of time."""

import re
from calendar import monthrange
from collections.abc import Sequence
from datetime import date, timedelta

from taskyard_router.reading.numbers import find_numbers
from taskyard_router.reading.words import Found, Sentence, covered

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "tmrw": 1, "yesterday": -1}
_LENGTHS = {"day": 1, "week": 7, "month": 30, "quarter": 91, "year": 365, "decade": 3650}
_SHORT_LENGTHS = {"d": 1, "w": 7, "wk": 7, "m": 30, "mo": 30, "y": 365, "yr": 365}
_MAX_DAYS = 7

_MONTH = f"({'|'.join(_MONTHS)})"
_DAY = r"(?:the )?(\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?: (?:, )?(\d{4}))?"
_VAGUE = re.compile(
    rf"(?:next|last|this|past) (?:month|year|spring|summer|autumn|fall|winter|night)|(?:in|next|last|during) {_MONTH}"
    r"|(?:\S+ )?(?:days?|weeks?|months?|years?|hours?)(?: ago| from now)|in \S+ (?:days|weeks?|months?|years?|hours)"
    r"|(?:next|last|past) (?:\S+ )?(?:days|weeks|months|years)|\d+ / \d+(?: / \d+)?|in \d{4}|the \d+(?:st|nd|rd|th)"
    r"|\d{4}-\d+-\d+|\d+\.\d+\.\d+|christmas|easter|new year"
)


def find_days(sentence: Sentence, today: date) -> list[Found]:
    """Each day that is named, as a date. A time that cannot be pinned to days has the value None."""
    counts = {number.start: number for number in find_numbers(sentence)}
    found, index = [], 0
    while index < len(sentence.words):
        ahead = " ".join(_spelt(sentence, counts, i) for i in range(index, min(index + 8, len(sentence.words))))
        length, days = _read(ahead, today)
        found += [Found(day, index, index + length) for day in days]
        index += length or 1
    return found


def _spelt(sentence: Sentence, counts: dict[int, Found], index: int) -> str:
    number = counts.get(index)
    return f"{number.value:f}" if number and number.end == index + 1 else sentence.at(index)


def _read(ahead: str, today: date) -> tuple[int, Sequence[date | None]]:
    """How many of these words name a time, and its days."""

    def starts(pattern: str) -> re.Match[str] | None:
        return re.match(rf"(?:{pattern})(?= |$)", ahead)

    def after(*offsets: int) -> list[date | None]:
        return [today + timedelta(offset) for offset in offsets]

    monday = -today.weekday()
    if match := starts(r"(\d{4})-(\d\d)-(\d\d)"):
        days = [_date(today, int(match[2]), match[3], match[1])]
    elif match := starts(rf"{_MONTH} (?:\. )?{_DAY}{_YEAR}"):
        days = [_date(today, _MONTHS[match[1]], match[2], match[3])]
    elif match := starts(rf"{_DAY} (?:of )?{_MONTH}{_YEAR}"):
        days = [_date(today, _MONTHS[match[2]], match[1], match[3])]
    elif match := starts("day after tomorrow|day before yesterday"):
        days = after(2 if "after" in match[0] else -2)
    elif match := starts("|".join(_OFFSETS)):
        days = after(_OFFSETS[match[0]])
    elif match := starts(r"(in )?(\d{1,4}|a) (day|week)s?(?(1)| (from now|ago))"):
        count = (1 if match[2] == "a" else int(match[2])) * _LENGTHS[match[3]]
        days = after(-count if match[4] == "ago" else count)
    elif match := starts(rf"(?:next|coming) ([1-{_MAX_DAYS}]) days|([1-{_MAX_DAYS}])[ -]day"):
        days = after(*range(int(match[1] or match[2])))
    elif match := starts(rf"(?:(this|next|last) )?({'|'.join(_WEEKDAYS)})(?: (this|next|last) week)?"):
        weekday = _WEEKDAYS.index(match[2])
        if match[3]:
            days = after(monday + weekday + {"this": 0, "next": 7, "last": -7}[match[3]])
        else:
            coming = (monday + weekday) % 7
            days = after(coming - 7 if match[1] == "last" else coming or 7 * (match[1] == "next"))
    elif match := starts(r"(this|the|next|last) (week(?:end)?)(?! ago)"):
        first = monday + {"next": 7, "last": -7}.get(match[1], 0)
        offsets = range(first + 5 * (match[2] == "weekend"), first + 7)
        days = after(*(offset for offset in offsets if offset >= 0 or match[1] == "last"))
    elif match := starts(_VAGUE.pattern):
        days = [None]
    else:
        return 0, []
    return len(match[0].split()), days


def _date(today: date, month: int, day: str, year: str | None) -> date | None:
    """With no year, the nearest such day."""
    try:
        if year:
            return date(int(year), month, int(day))
        return min((date(today.year + n, month, int(day)) for n in (-1, 0, 1)), key=lambda each: abs(each - today))
    except ValueError:
        return None


def find_periods(sentence: Sentence, today: date) -> list[Found]:
    """Each past year or month that is named, as its first and last day."""
    found: list[Found] = []
    for index, word in enumerate(sentence.words):
        has_year = bool(re.fullmatch(r"(19|20)[0-9]{2}", sentence.at(index + 1)))
        led = sentence.at(index - 1) in ("in", "since", "from", "to", "until", "during", "for", "between", "and")
        if word.lower in _MONTHS and (led or has_year):
            month = _MONTHS[word.lower]
            year = int(sentence.at(index + 1)) if has_year else today.year - (month > today.month)
            days = date(year, month, 1), date(year, month, monthrange(year, month)[1])
            found.append(Found(days, index, index + 1 + has_year))
        elif re.fullmatch(r"(19|20)[0-9]{2}", word.text) and not (found and found[-1].end > index):
            found.append(Found((date(int(word.text), 1, 1), date(int(word.text), 12, 31)), index, index + 1))
    return found


def find_lengths(sentence: Sentence) -> list[Found]:
    """Each length of time, such as "six months" or "the past year", in days."""
    numbers = find_numbers(sentence)
    counts = {number.end: number for number in numbers}
    counted = covered(numbers)
    found = []
    for index, word in enumerate(sentence.words):
        unit = _LENGTHS.get(word.lower.removesuffix("s"))
        if sentence.at(index + 1) in ("ago", "to"):
            continue
        if unit and (count := counts.get(index)):
            found.append(Found(float(count.value) * unit, count.start, index + 1))
        elif unit and sentence.at(index - 1) in ("a", "the", "past", "last", "this"):
            found.append(Found(unit, index, index + 1))
        elif index not in counted and (days := length_in_days(word.lower)):
            found.append(Found(days, index, index + 1))
    return found


def length_in_days(code: str) -> int | None:
    """The length that a code such as `6mo`, `5d` or `3-year` stands for."""
    match = re.fullmatch(r"([0-9]{1,4})[ _-]?([a-z]+?)s?", code)
    unit = match and (_SHORT_LENGTHS | _LENGTHS).get(match[2])
    return int(match[1]) * unit if match and unit else None
