"""Finds the days that a text names: "tomorrow", "last Friday", "March 3", "this weekend"."""

import re
from calendar import monthrange
from collections.abc import Sequence
from datetime import date, timedelta

from taskyard_router.text.numbers import find_numbers
from taskyard_router.text.sentence import Found, Sentence

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "tmrw": 1, "yesterday": -1}
LENGTHS = {"day": 1, "week": 7, "month": 30, "quarter": 91, "year": 365, "decade": 3650}
_MAX_DAYS = 7

_MONTH = f"({'|'.join(MONTHS)})"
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
    # "I was wondering" says nothing of when.
    words = (word.lower for i, word in enumerate(sentence.words) if not sentence.at(i + 1).endswith("ing"))
    is_past = any(word in ("was", "were", "did", "since") for word in words)
    found, index = [], 0
    while index < len(sentence.words):
        ahead = " ".join(_in_digits(sentence, counts, i) for i in range(index, min(index + 8, len(sentence.words))))
        length, days = _read(ahead, today, is_past)
        found += [Found(day, index, index + length) for day in days]
        index += length or 1
    return found


def _in_digits(sentence: Sentence, counts: dict[int, Found], index: int) -> str:
    number = counts.get(index)
    return f"{number.value:f}" if number and number.end == index + 1 else sentence.at(index)


def _read(ahead: str, today: date, is_past: bool) -> tuple[int, Sequence[date | None]]:
    """How many of the words in `ahead` name a time, and that time's days."""

    def starts(pattern: str) -> re.Match[str] | None:
        return re.match(rf"(?:{pattern})(?= |$)", ahead)

    def after(*offsets: int) -> list[date | None]:
        return [today + timedelta(offset) for offset in offsets]

    def on(month: int, day: str, year: str | None) -> list[date | None]:
        """The date. With no year, it is the nearest such day."""
        try:
            if year:
                return [date(int(year), month, int(day))]
            days = [date(today.year + n, month, int(day)) for n in (-1, 0, 1)]
        except ValueError:
            return [None]
        return [min(days, key=lambda each: (is_past and each > today, abs(each - today)))]

    monday = -today.weekday()
    if match := starts(r"(\d{4})-(\d\d)-(\d\d)"):
        days = on(int(match[2]), match[3], match[1])
    elif match := starts(rf"{_MONTH} (?:\. )?{_DAY}{_YEAR}"):
        days = on(MONTHS[match[1]], match[2], match[3])
    elif match := starts(rf"{_DAY} (?:of )?{_MONTH}{_YEAR}"):
        days = on(MONTHS[match[2]], match[1], match[3])
    elif match := starts("day after tomorrow|day before yesterday"):
        days = after(2 if "after" in match[0] else -2)
    elif match := starts("|".join(_OFFSETS)):
        days = after(_OFFSETS[match[0]])
    elif match := starts(r"(in )?(\d{1,3}|a) (day|week|month|year)s?(?(1)| (from now|ago))"):
        count = 1 if match[2] == "a" else int(match[2])
        days = [add_to_date(today, -count if match[4] == "ago" else count, match[3])]
    elif match := starts(rf"(?:next|coming) ([1-{_MAX_DAYS}]) days|([1-{_MAX_DAYS}])[ -]day"):
        days = after(*range(int(match[1] or match[2])))
    elif match := starts(rf"(?:(this|next|last) )?({'|'.join(_WEEKDAYS)})(?: (this|next|last) week)?"):
        weekday = _WEEKDAYS.index(match[2])
        if match[3]:
            days = after(monday + weekday + {"this": 0, "next": 7, "last": -7}[match[3]])
        else:
            coming = (monday + weekday) % 7
            is_behind = match[1] == "last" or (is_past and match[1] != "next" and coming > 0)
            days = after(coming - 7 if is_behind else coming or 7 * (match[1] == "next"))
    elif match := starts(r"(this|the|next|last) (week(?:end)?)(?! ago)"):
        first = monday + {"next": 7, "last": -7}.get(match[1], 0)
        offsets = range(first + 5 * (match[2] == "weekend"), first + 7)
        days = after(*(offset for offset in offsets if offset >= 0 or match[1] == "last"))
    elif match := starts(_VAGUE.pattern):
        days = [None]
    else:
        return 0, []
    return len(match[0].split()), days


def add_to_date(day: date, count: int, unit: str) -> date:
    """Add days, weeks, months or years, by the calendar."""
    if LENGTHS[unit] < 30:
        return day + timedelta(count * LENGTHS[unit])
    year, month = divmod(day.year * 12 + day.month - 1 + count * round(LENGTHS[unit] / 30.4), 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))
