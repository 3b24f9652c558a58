"""Finds the days and periods that a text names: "last Friday", "March 3", "2023", "the past six months"."""

import re
from calendar import monthrange
from collections.abc import Sequence
from datetime import date, timedelta

from taskyard_router.text.numbers import find_numbers
from taskyard_router.text.sentence import Found, Sentence, covered

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "tmrw": 1, "yesterday": -1}
LENGTHS = {"day": 1, "week": 7, "month": 30, "quarter": 91, "year": 365, "decade": 3650}
_MAX_DAYS = 7

_MONTH = f"({'|'.join(_MONTHS)})"
_DAY = r"(?:the )?(\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?: (?:, )?(\d{4}))?"
_VAGUE = re.compile(
    rf"(?:next|last|this|past) (?:month|year|spring|summer|autumn|fall|winter|night)|(?:in|next|last|during) {_MONTH}"
    r"|(?:\S+ )?(?:days?|weeks?|months?|years?|hours?)(?: ago| from now)|in \S+ (?:days|weeks?|months?|years?|hours)"
    r"|(?:next|last|past) (?:couple of |\S+ )?(?:days|weeks|months|years)"
    r"|\d+ / \d+(?: / \d+)?|in \d{4}|the \d+(?:st|nd|rd|th)"
    r"|\d{4}-\d+-\d+|\d\d?\.\d\d?\.\d{4}|christmas|easter|thanksgiving|halloween|new year"
)
_MAY_NAME_A_TIME = re.compile(rf"\d|day|morning|afternoon|evening|week|{'|'.join(_OFFSETS)}|{_VAGUE.pattern}")
_SHORT_LENGTHS = {"d": 1, "w": 7, "wk": 7, "m": 30, "mo": 30, "y": 365, "yr": 365}
_LONGEST_PERIOD = 200 * 365


def find_days(sentence: Sentence, today: date) -> list[Found]:
    """Each day that is named, as a date. A time that cannot be pinned to days has the value None."""
    counts = {number.start: number for number in find_numbers(sentence)}
    plain = [_in_digits(sentence, counts, index) for index in range(len(sentence.words))]
    if not _MAY_NAME_A_TIME.search(" ".join(plain)):
        return []
    # "I was wondering" says nothing of when.
    words = (word.lower for i, word in enumerate(sentence.words) if not sentence.at(i + 1).endswith("ing"))
    is_past = any(word in ("was", "were", "did", "since") for word in words)
    found, index = [], 0
    while index < len(sentence.words):
        length, days = _read(" ".join(plain[index : index + 8]), today, is_past)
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
        days = on(_MONTHS[match[1]], match[2], match[3])
    elif match := starts(rf"{_DAY} (?:of )?{_MONTH}{_YEAR}"):
        days = on(_MONTHS[match[2]], match[1], match[3])
    elif match := starts("day after tomorrow|day before yesterday"):
        days = after(2 if "after" in match[0] else -2)
    elif match := starts("this (?:morning|afternoon|evening)"):
        days = after(0)
    elif match := starts("|".join(_OFFSETS)):
        days = after(_OFFSETS[match[0]])
    elif match := starts(r"(in )?(\d{1,3}|a) (day|week|month|year)s?(?(1)| (from now|ago))"):
        count = 1 if match[2] == "a" else int(match[2])
        days = [_add_to_date(today, -count if match[4] == "ago" else count, match[3])]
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


def _add_to_date(day: date, count: int, unit: str) -> date:
    """Add days, weeks, months or years, by the calendar."""
    if LENGTHS[unit] < 30:
        return day + timedelta(count * LENGTHS[unit])
    year, month = divmod(day.year * 12 + day.month - 1 + count * round(LENGTHS[unit] / 30.4), 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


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
            found.append(Found((first, last), index - (4 if _is_from_its_start(sentence, index) else 1), index + 1))
    for length in find_lengths(sentence):
        days, unit = length.value, sentence.at(length.end - 1).removesuffix("s")
        if days > _LONGEST_PERIOD or sentence.at(length.start - 1) in ("next", "coming", "first"):
            span = None
        elif unit in LENGTHS and days % LENGTHS[unit] == 0:
            span = _add_to_date(today, -int(days // LENGTHS[unit]), unit), today
        else:
            span = today - timedelta(days), today
        found.append(Found(span, length.start, length.end))
    return found


def _is_calendar_period(sentence: Sentence, index: int) -> bool:
    is_named = sentence.at(index - 1) in ("this", "last") and sentence.at(index - 2) != "the"
    return sentence.at(index) in ("week", "month", "quarter", "year") and (
        is_named or _is_from_its_start(sentence, index)
    )


def _is_from_its_start(sentence: Sentence, index: int) -> bool:
    before = " ".join(map(sentence.at, range(index - 5, index)))
    return bool(re.fullmatch("(?:since|from) the (?:start|beginning) of (?:the|this|last)", before))


def _first_day(day: date, unit: str) -> date:
    if unit == "week":
        return day - timedelta(day.weekday())
    return date(day.year, day.month - (day.month - 1) % (LENGTHS[unit] // 30), 1)


def find_periods(sentence: Sentence, today: date) -> list[Found]:
    """Each past year or month that is named, as its first and last day."""
    found: list[Found] = []
    for index, word in reversed(list(enumerate(sentence.words))):
        has_year = bool(re.fullmatch(r"(19|20)[0-9]{2}", sentence.at(index + 1)))
        led = sentence.at(index - 1) in ("in", "since", "from", "to", "until", "during", "for", "between", "and")
        if word.lower in _MONTHS and (led or has_year):
            month = _MONTHS[word.lower]
            year = int(sentence.at(index + 1)) if has_year else today.year - (month > today.month)
            if not has_year and found and found[0].start == index + 2 and sentence.at(index + 2) in _MONTHS:
                last = found[0].value[0]  # In "January to March 2025", the last month gives the year.
                year = last.year - (month > last.month)
            days = date(year, month, 1), date(year, month, monthrange(year, month)[1])
            found.insert(0, Found(days, index, index + 1 + has_year))
        elif re.fullmatch(r"(19|20)[0-9]{2}", word.text) and sentence.at(index - 1) not in _MONTHS:
            found.insert(0, Found((date(int(word.text), 1, 1), date(int(word.text), 12, 31)), index, index + 1))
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
        half = index - 2 if sentence.at(index - 1) in ("a", "-") else index - 1
        if unit and sentence.at(half) == "half" and half not in counted:
            found.append(Found(unit / 2, half, index + 1))
        elif unit and sentence.cut(index + 1, min(index + 4, len(sentence.words))).casefold() == "and a half":
            whole = counts.get(index, Found(1, index - 1, index))
            found.append(Found((float(whole.value) + 0.5) * unit, whole.start, index + 4))
        elif unit and sentence.cut(max(index - 2, 0), index).casefold() == "couple of":
            found.append(Found(2 * unit, index - 2, index + 1))
        elif unit and (count := counts.get(index)):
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
