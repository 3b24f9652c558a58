"""Finds periods and lengths of time: "2023", "last week", "the past six months"."""

import re
from calendar import monthrange
from datetime import date, timedelta

from taskyard_router.text.days import LENGTHS, MONTHS, add_to_date
from taskyard_router.text.numbers import find_numbers
from taskyard_router.text.sentence import Found, Sentence, covered

_SHORT_LENGTHS = {"d": 1, "w": 7, "wk": 7, "m": 30, "mo": 30, "y": 365, "yr": 365}
_MAX_DAYS = 200 * 365


def find_recent(sentence: Sentence, today: date) -> list[Found]:
    """Each period that is counted back from today, as its first and last day. "Last week" is a calendar week."""
    found = []
    for index in range(len(sentence.words)):
        if _is_calendar_period(sentence, index):
            unit = sentence.at(index)
            first, last = _first_day(today, unit), today
            if sentence.at(index - 1) == "last":
                last = first - timedelta(1)
                first = _first_day(last, unit)
            found.append(Found((first, last), index - 1, index + 1))
    for length in find_lengths(sentence):
        days, unit = length.value, sentence.at(length.end - 1).removesuffix("s")
        if days > _MAX_DAYS or sentence.at(length.start - 1) in ("next", "coming", "first"):
            span = None
        elif unit in LENGTHS and days % LENGTHS[unit] == 0:
            span = add_to_date(today, -int(days // LENGTHS[unit]), unit), today
        else:
            span = today - timedelta(days), today
        found.append(Found(span, length.start, length.end))
    return found


def _is_calendar_period(sentence: Sentence, index: int) -> bool:
    is_named = sentence.at(index - 1) in ("this", "last") and sentence.at(index - 2) != "the"
    return is_named and sentence.at(index) in ("week", "month", "quarter", "year")


def _first_day(day: date, unit: str) -> date:
    if unit == "week":
        return day - timedelta(day.weekday())
    return date(day.year, day.month - (day.month - 1) % (LENGTHS[unit] // 30), 1)


def find_periods(sentence: Sentence, today: date) -> list[Found]:
    """Each past year or month that is named, as its first and last day."""
    found: list[Found] = []
    for index, word in enumerate(sentence.words):
        has_year = bool(re.fullmatch(r"(19|20)[0-9]{2}", sentence.at(index + 1)))
        led = sentence.at(index - 1) in ("in", "since", "from", "to", "until", "during", "for", "between", "and")
        if word.lower in MONTHS and (led or has_year):
            month = MONTHS[word.lower]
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
        unit = LENGTHS.get(word.lower.removesuffix("s"))
        if sentence.at(index + 1) in ("ago", "to") or _is_calendar_period(sentence, index):
            continue
        if unit and (count := counts.get(index)):
            found.append(Found(float(count.value) * unit, count.start, index + 1))
        elif unit and sentence.at(index - 1) in ("a", "the", "past", "last"):
            found.append(Found(unit, index, index + 1))
        elif index not in counted and (days := length_in_days(word.lower)):
            found.append(Found(days, index, index + 1))
    return found


def length_in_days(code: str) -> int | None:
    """The length that a code such as `6mo`, `5d` or `3-year` stands for."""
    match = re.fullmatch(r"([0-9]{1,4})[ _-]?([a-z]+?)s?", code)
    unit = match and (_SHORT_LENGTHS | LENGTHS).get(match[2])
    return int(match[1]) * unit if match and unit else None
