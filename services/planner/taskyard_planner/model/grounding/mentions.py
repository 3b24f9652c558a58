"""Finds the numbers, days and times that a text states, each with every value that it can stand for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Generic, TypeVar

T = TypeVar("T")

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: value for value, word in enumerate(_SMALL.split())}
_SPELLED |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9, "bn": 10**9}
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_IMPLIED = {word: float(value) for value, word in enumerate(_ORDINALS.split(), 1)} | {
    **dict.fromkeys(("single", "once", "annual", "annually", "yearly"), 1.0),
    **dict.fromkeys(("twice", "double", "pair", "semiannually"), 2.0),
    "couple": 2.0,
    "half": 0.5,
    "triple": 3.0,
    "quarterly": 4.0,
    "monthly": 12.0,
    "weekly": 52.0,
    "daily": 365.0,
}
_NUMBER_WORD = "|".join([*_SPELLED, *_SCALES])
_IN_WORDS = re.compile(
    rf"\b(?P<minus>(?:minus|negative) )?(?P<words>(?:{_NUMBER_WORD})(?:(?:[ -]|(?<=[dn]) and )(?:{_NUMBER_WORD}))*)\b"
    r"(?P<percent> per ?cent)?",
    re.IGNORECASE,
)
_IN_DIGITS = re.compile(
    r"(?P<minus>(?:(?<![\w)%])[-\u2212]|(?i:minus|negative) )[$€£]?)?"
    r"(?P<digits>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?<![\w.])(?=\.[0-9]))(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"
    r"(?:(?: ?[x*\u00d7] ?10|(?<=(?<![0-9.])10))(?:\^|\*\*)(?P<power>-?[0-9]{1,2})(?![0-9]))?"
    rf"(?:(?P<suffix>{'|'.join(_SUFFIXES)})\b| (?P<scale>(?i:{'|'.join(_SCALES)}))\b|(?:st|nd|rd|th)\b)?"
    r"(?:(?P<percent> ?%| per ?cent\b)|°? ?(?P<compass>[NSEW])\b)?"
)
_AT_REST = re.compile(r"\b(?:(?:from|at) rest|stationary|standstill)\b", re.IGNORECASE)
_FRACTION = re.compile(r"(?<![0-9/.])([0-9]{1,4})/([1-9][0-9]{0,3})(?![0-9/]|\.[0-9])")
_SUBTRACTED = re.compile(r"(?:[a-z]|[a-z](?:\^|\*\*)[0-9]) ?[-\u2212] ?$")
_POLYNOMIAL = re.compile(r"(?<![a-z])[a-z](?:(?:\^|\*\*)[0-9]|²)(?= ?[-+\u2212])")
_WELL_SPELLED = re.compile(
    rf"(?:(?:{'|'.join(_SMALL.split()[1:10])}) hundred(?: and)?(?: |$))?"
    rf"(?:(?:{'|'.join(_TENS.split())})(?:[ -](?:{'|'.join(_SMALL.split()[1:10])}))?|{'|'.join(_SMALL.split())})?",
    re.IGNORECASE,
)
_OF_TIME = re.compile(
    r"[0-9]+|(?:day|week|weekend|fortnight|month|quarter|year|decade|season|night|morning|evening|afternoon)s?|ago|now"
    r"|current(?:ly)?|recent(?:ly)?|spring|summer|autumn|fall|winter|christmas|easter|eve|\w+days?|tomorrow|tonight"
)
_OF_AMOUNT = re.compile(r"few|several|quarter|week|fortnight|month|year|decade|hour|day|\w+est|most|least|top")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)}|sept|{'|'.join(name[:3] for name in _MONTHS)})\b\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?:,? ?(?P<year>[0-9]{4})\b)?"
_DATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})(?![0-9])",
        rf"\b{_MONTH} ?(?:the )?{_DAY}{_YEAR}",
        rf"\b{_DAY} (?:of )?{_MONTH}{_YEAR}",
    )
]
_RANGES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b{_MONTH} [0-9]{{1,2}}(?:st|nd|rd|th)?(?: ?[-\u2013] ?| (?:to|until|through) )(?:the )?"
        rf"(?P<own>{_DAY}(?!:| ?[ap]\.?m\b| (?:of )?(?:{'|'.join(name[:3] for name in _MONTHS)})){_YEAR})",
        rf"\b(?P<own>{_DAY})(?: ?[-\u2013] ?| (?:to|until|through) )(?:the )?[0-9]{{1,2}}(?:st|nd|rd|th)? (?:of )?"
        rf"{_MONTH}{_YEAR}",
    )
]
"""The day of a range that shares the other's month: "May 3 to 5", "3-5 May"."""
_EITHER_WAY = re.compile(r"\b([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})\b")
_OFFSETS = {
    "day before yesterday": -2,
    "yesterday": -1,
    "today": 0,
    "tonight": 0,
    "day after tomorrow": 2,
    "tomorrow": 1,
}
_RELATIVE = re.compile(rf"\b(?:{'|'.join(_OFFSETS)}|(?P<which>next |last )?(?:{'|'.join(_WEEKDAYS)}))\b", re.IGNORECASE)
_TIME = re.compile(
    r"(?<![0-9:])(?P<hour>[0-9]{1,2})(?=:| ?[ap]\.?m\b)(?::(?P<minute>[0-9]{2})(?::00)?)?(?![0-9:])"
    r"(?: ?(?P<half>[ap])\.?m\b)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Mention(Generic[T]):
    start: int
    end: int
    values: frozenset[T]


def numbers_in(text: str) -> list[Mention[float]]:
    """ "5%" stands for both 5 and 0.05, since only the tool's description says which it wants."""
    found = []
    for match in _IN_DIGITS.finditer(text):
        value = float(match["digits"].replace(",", ""))
        if match["power"]:
            value = (1 if match[0].lstrip("-").startswith(("10^", "10**")) else value) * 10.0 ** int(match["power"])
        if _SUBTRACTED.search(text[: match.start()][-8:]) and _POLYNOMIAL.search(text) and not match["minus"]:
            value = -value
        # "5 million" is never 5, but "300K" may be kelvins.
        values = {value * _SCALES.get((match["scale"] or "").lower(), 1)}
        values |= {value * _SUFFIXES[match["suffix"]]} if match["suffix"] else set()
        values |= {-value} if match["compass"] in ("S", "W") else set()
        found.append(_number(match, values))
    taken = {position for each in found for position in range(each.start, each.end)}
    spelled = (match for match in _IN_WORDS.finditer(text) if match.start("words") not in taken)
    return [*found, *(_number(match, {_spelled(match["words"])}) for match in spelled)]


def implied_numbers_in(text: str) -> list[Mention[float]]:
    """Words that can give a number, but need not: "quarterly", "second"."""
    words = (match for match in re.finditer(r"\w+", text) if match[0].lower() in _IMPLIED)
    found = [Mention(*match.span(), frozenset({_IMPLIED[match[0].lower()]})) for match in words]
    found += [Mention(*each.span(), frozenset({int(each[1]) / int(each[2])})) for each in _FRACTION.finditer(text)]
    found += [Mention(*each.span(), frozenset({0.0})) for each in _AT_REST.finditer(text)]
    # A power with no number before it has the coefficient 1.
    bare = (each for each in _POLYNOMIAL.finditer(text) if not re.search(r"[-0-9*] ?$", text[: each.start()]))
    return [*found, *(Mention(each.start(), each.start() + 1, frozenset({1.0})) for each in bare)]


def months_in(text: str) -> list[Mention[float]]:
    named = re.finditer(rf"\b(?:May|(?i:{'|'.join(name for name in _MONTHS if name != 'may')}))\b", text)
    return [Mention(*each.span(), frozenset({1.0 + _MONTHS.index(each[0].lower())})) for each in named]


def years_in(text: str, today: date) -> list[Mention[float]]:
    offsets = {"last": -1.0, "this": 0.0, "current": 0.0, "next": 1.0}
    named = re.finditer(rf"(?<!the )\b({'|'.join(offsets)}) year\b", text, re.IGNORECASE)
    return [Mention(*each.span(), frozenset({today.year + offsets[each[1].lower()]})) for each in named]


def is_spelled(text: str) -> bool:
    """Whether a text is one number under a thousand, in words."""
    return bool(text and _WELL_SPELLED.fullmatch(text))


def is_about_time(word: str) -> bool:
    return bool(_OF_TIME.fullmatch(word)) or word in _MONTHS


def is_about_amount(word: str) -> bool:
    return bool(_OF_AMOUNT.fullmatch(word)) or word in _SPELLED or word in _SCALES or word in _IMPLIED


def days_in(text: str, today: date) -> list[Mention[date]]:
    """A day that is not certain has no value: "03/04/2026", or "next Friday"."""
    found: list[Mention[date]] = []
    for match in (match for pattern in (*_DATES, *_RANGES) for match in pattern.finditer(text)):
        name = match["month"].lower()
        month = int(name) if name.isdigit() else 1 + [each[:3] for each in _MONTHS].index(name[:3])
        stated = {int(year) for year in re.findall(r"\b(?:19|20)[0-9]{2}\b", text)}
        # In "from May 3 to May 5, 2027", one year serves both.
        years = {int(match["year"])} if match["year"] else stated or {today.year}
        if not (match["year"] or stated) and (month, int(match["day"])) < (today.month, today.day):
            years.add(today.year + 1)
        span = match.span("own" if match.re in _RANGES else 0)
        found.append(Mention(*span, frozenset(d for y in years for d in _day(y, month, int(match["day"])))))
    for match in _EITHER_WAY.finditer(text):
        one, other, year = map(int, match.groups())
        days = {*_day(year, one, other), *_day(year, other, one)}
        found.append(Mention(*match.span(), frozenset(days if len(days) == 1 else ())))
    for match in _RELATIVE.finditer(text):
        said = match[0].lower()
        offsets = [] if match["which"] else [_OFFSETS[said] if said in _OFFSETS else _days_until(said, today)]
        found.append(Mention(*match.span(), frozenset(today + timedelta(days) for days in offsets)))
    return found


def times_in(text: str) -> list[Mention[tuple[int, int]]]:
    found = []
    for match in _TIME.finditer(text):
        hour, half = int(match["hour"]), (match["half"] or "").lower()
        hour = hour % 12 + 12 * (half == "p") if half else hour
        found.append(Mention(*match.span(), frozenset({(hour, int(match["minute"] or 0))})))
    named = re.finditer(r"\b(?:(noon|midday)|midnight)\b", text, re.IGNORECASE)
    return [*found, *(Mention(*match.span(), frozenset({(12 if match[1] else 0, 0)})) for match in named)]


def _number(match: re.Match[str], values: set[float]) -> Mention[float]:
    values |= {value / 100 for value in values if match["percent"]}
    return Mention(*match.span(), frozenset(-value if match["minus"] else value for value in values))


def _spelled(words: str) -> float:
    total = group = 0.0
    for word in re.findall(r"\w+", words.lower()):
        if (scale := _SCALES.get(word)) is None:
            group += _SPELLED.get(word, 0)
        elif scale < 1000:
            group = (group or 1) * scale
        else:
            total, group = total + (group or 1) * scale, 0
    return total + group


def _day(year: int, month: int, day: int) -> Iterator[date]:
    try:
        yield date(year, month, day)
    except ValueError:
        return


def _days_until(weekday: str, today: date) -> int:
    return (_WEEKDAYS.index(weekday) - today.weekday()) % 7
