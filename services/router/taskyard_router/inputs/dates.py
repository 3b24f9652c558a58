"""Reads days, the two ends of a range of days, and times of day."""

import re
from dataclasses import replace
from datetime import timedelta

from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.text.days import find_periods, find_recent, length_in_days
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, Sentence, covered, name_words

_TIME = r"(?i)(?<![\w:.])(?:\d\d?(?:[:.][0-5]\d)? ?(?:[ap]\.?m|o'clock)|\d\d?:[0-5]\d|noon|midday|midnight)(?![\w:])"


class DateReader(Reader):
    kind = "date"
    names = ("date", "day")
    possible_names = ("due", "deadline", "when", "start", "end", "since", "until", "from", "to", "in", "out", "on")
    advice = "Give a day, such as tomorrow or 2030-01-31."

    def find(self, features: Features) -> list[Found]:
        return features.days

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence, days = state.sentence, state.untaken(state.features.days, slot)
        if re.search(r"(?i)\b(?:dd|mm)[-/. ](?:mm|dd)[-/. ]yy", slot.description):
            state.guessed.append(slot)  # It may not take an ISO date.
        passed = [sentence.cut(day.start, day.end) for day in days if day.value and day.value < state.features.today]
        if not state.harmless and any(re.fullmatch(r"\D*\d\d?(?!\D*ago)\D*", each) for each in passed):
            state.guessed.append(slot)  # With no year, "March 3" may be the one to come.
        if len(state.peers(slot)) == 1:
            return _end_of_range(state, slot)
        is_now = all(sentence.at(each.start) == "today" for each in days)
        if is_now and not slot.required and state.harmless and slot.described & {"now", "today"}:
            state.taken |= covered(days)
            return []  # The tool knows better than the router which day it is at the place in question.
        days = _with_days_between(sentence, days)
        # For the same reason, a tool whose description says that it takes "tomorrow" is given the word.
        known = name_words(str(slot.schema.get("description", "")))
        found = []
        for day in days:
            word = sentence.cut(day.start, day.end).casefold()
            found.append(replace(day, value=word if word in known else day.value and day.value.isoformat()))
        return state.assign(slot, found)


class TimeReader(Reader):
    kind = "time"
    names = ("time",)
    possible_names = ("at", "start", "end", "when")
    advice = "Give a time, such as 9am or 14:30."

    def find(self, features: Features) -> list[Found]:
        return [Found(_clock(each.value.casefold()), each.start, each.end) for each in features.sentence.search(_TIME)]


def _clock(written: str) -> str | None:
    """A time as HH:MM. "7 o'clock" and "3:30" may be in either half of the day."""
    if written[0].isalpha():
        return "00:00" if written == "midnight" else "12:00"
    hour, minute = (int(each) for each in [*re.findall(r"\d+", written), 0][:2])
    if half := re.search("[ap]", written):
        return f"{hour % 12 + 12 * (half[0] == 'p'):02}:{minute:02}" if 0 < hour <= 12 else None
    return f"{hour:02}:{minute:02}" if ":" in written and hour < 24 and (hour > 6 or written[0] == "0") else None


class DateTimeReader(Reader):
    kind = "date-time"
    names = ("datetime",)
    advice = "Give a day and a time, such as tomorrow at 9am."

    def find(self, features: Features) -> list[Found]:
        days, times = features.days, TimeReader().find(features)
        if len(days) != 1 or len(times) != 1 or not (days[0].value and times[0].value):
            return [Found(None, each.start, each.end) for each in (*days, *times)]
        return [Found(f"{days[0].value}T{times[0].value}:00", each.start, each.end) for each in (*days, *times)]


def is_timed(slot: Slot) -> bool:
    """Whether the input says when: a date, or an enum of lengths of time."""
    return slot.kind == "date" or any(length_in_days(str(choice)) for choice in slot.choices)


def _with_days_between(sentence: Sentence, days: list[Found]) -> list[Found]:
    """Add the days between two that are written as a range: "from Friday to Sunday"."""
    if len(days) != 2 or not all(each.value for each in days):
        return days
    first, last = days
    link = "to" if sentence.before(first.start) == "between" else sentence.cut(first.end, last.start).casefold()
    if link not in ("to", "through", "until", "till", "-"):
        return days
    inner = range(1, min((last.value - first.value).days, 100))
    return [first, *(Found(first.value + timedelta(n), first.end, last.start) for n in inner), last]


def _end_of_range(state: FillState, slot: Slot) -> list[Found]:
    """Read one of a tool's two dates as the first or last day of a range, which days, months or years may give."""
    sentence = state.sentence
    chosen = [each for other in state.tool.slots if other.kind == "choice" for each in state.found.get(other.name, ())]
    lengths = covered(chosen) if any(is_timed(other) and other.choices for other in state.tool.slots) else set()
    days = [each for each in state.features.days if each.value]
    periods = [each for each in find_periods(sentence, state.features.today) if each.start not in covered(days)]
    vague = [each for each in state.features.days if not each.value and covered(periods).isdisjoint(covered([each]))]
    spans = [*periods, *(Found((each.value, each.value), each.start, each.end) for each in days), *vague]
    recent = [each for each in find_recent(sentence, state.features.today) if not _is_part_of_a_day(each, days)]
    spans = [*recent, *(each for each in spans if each.end - 1 not in covered(recent))]
    spans = sorted((each for each in spans if each.end - 1 not in lengths), key=lambda each: each.start)
    if not spans or (not slot.required and all(sentence.at(each.start) == "today" for each in spans)):
        return []
    first, last = spans[0], spans[-1]
    is_first = state.tool.is_source(slot)
    # With a period as well, as in "3 months of 2024", it is not clear which days are meant.
    if lengths or any(each.value is None for each in spans) or len({each.start for each in spans}) > 2:
        return [Found(None, first.start, last.end)] if is_first else []
    if first.value[0] > last.value[1] or sentence.at(last.start - 1) == "of" != sentence.at(first.start - 1):
        return [Found(None, first.start, last.end)] if is_first else []  # "the last week of 2024"
    if first.start == last.start:
        before = sentence.at(first.start - 1)
        is_open = before in ("since", "from", "after") or (slot.required and first.value[0] == last.value[1])
        if (is_open and not is_first) or (before in ("until", "to", "before") and is_first):
            return []
    state.taken |= {
        i for i in (first.start - 1, last.start - 1) if sentence.at(i) in ("since", "until", "till", "through")
    }
    own = first if is_first else last
    return [Found(str(own.value[0 if is_first else 1]), own.start, own.end)]


def _is_part_of_a_day(span: Found, days: list[Found]) -> bool:
    """Whether a period only says which day is meant, as "last week" does in "Friday last week"."""
    return any(each.start < span.start < each.end and each.end - each.start > 2 for each in days)
