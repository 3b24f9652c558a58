"""Fills in the `{field}` placeholders of a view. A view is not trusted, so it can read only the output's fields."""

import json
import re
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, TypeGuard

MAX_CHARS = 4_000

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}:]*)(?::([^{}]*))?\}")
_NUMBER_FORMAT = re.compile(r"[+ ]?\d{0,2},?(\.\d{1,2})?[defg%]?")
_SCALES = ((10**12, "trillion"), (10**9, "billion"), (10**6, "million"))
_TWO_DECIMALS_FROM = {"money": 1, "price": 100, "rate": 10**4}
"""A number below this is shown with more digits, as a small rate or a share quoted in pence needs."""


def fill(pattern: str, fields: Any) -> str:
    """The pattern with its values, not yet escaped. Nothing if one of them is missing or null."""
    pattern = pattern[:MAX_CHARS]
    text, done = "", 0
    for found in _FIELD.finditer(pattern):
        name, form = found.groups()
        if name is None:
            value = found[0][0]
        elif isinstance(fields, dict) and fields.get(name) is not None:
            value = _formatted(fields[name], form or "")
        else:
            return ""
        text, done = text + pattern[done : found.start()] + value, found.end()
        if len(text) > MAX_CHARS:
            return text
    return text + pattern[done:]


def value_of(pattern: str, fields: Any) -> Any:
    """What a cell stands for: the JSON value of its one field, or its text if it has several."""
    names = [name for name, _ in placeholders(pattern)]
    if len(names) == 1:
        return fields.get(names[0]) if isinstance(fields, dict) else None
    return fill(pattern, fields) or None


def placeholders(pattern: str) -> list[tuple[str, str]]:
    """The name and the format of each field in a pattern."""
    return [(found[1], found[2] or "") for found in _FIELD.finditer(pattern[:MAX_CHARS]) if found[1] is not None]


def words_of(name: str) -> list[str]:
    """The words of a name such as `market_cap`, `marketCap` or `stock-quote`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower())


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def plain(value: Any) -> str:
    if isinstance(value, str):
        return value[:MAX_CHARS]
    try:
        return json.dumps(value, ensure_ascii=False, default=str)[:MAX_CHARS]
    except (ValueError, TypeError, RecursionError):
        return "(too large to show)"


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def _formatted(value: Any, form: str) -> str:
    try:
        if form == "time" and isinstance(value, str):
            moment = datetime.fromisoformat(value)
            return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if moment.tzinfo else value.replace("T", " ")
        if not form or not is_number(value):
            return plain(value)
        if form == "large":
            scale, word = next(((s, w) for s, w in _SCALES if abs(value) >= s), (1, ""))
            return f"{value / scale:,.2f} {word}" if word else f"{value:,.0f}"
        if form in _TWO_DECIMALS_FROM:
            return _amount(value, _TWO_DECIMALS_FROM[form])
        return format(value, form) if _NUMBER_FORMAT.fullmatch(form) else plain(value)
    except (ValueError, ArithmeticError):
        return plain(value)


def _amount(value: float, two_decimals_from: int) -> str:
    if abs(value) >= two_decimals_from:
        # From the decimal digits: as a float, 55.555 is a little under, and would round down.
        return f"{Decimal(str(value)).quantize(Decimal('0.01'), ROUND_HALF_UP):,f}"
    whole, _, decimals = f"{Decimal(f'{value:.4f}' if abs(value) >= 1 else f'{value:.5g}'):,f}".partition(".")
    return f"{whole}.{decimals.rstrip('0').ljust(2, '0')}"
