"""The functions that a condition may call, and what each costs. Most are run by Google's CEL library."""

import re
import zoneinfo
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from taskyard_conditions.native import ARGUMENTS, environment
from taskyard_conditions.values import BYTES_A_CHAR, TYPE_NAMES, Allowance, EvaluationError, Int, Type, kind, read

if TYPE_CHECKING:
    from cel_expr_python import cel

_TEXT_TESTS = {"contains": str.__contains__, "startsWith": str.startswith, "endsWith": str.endswith}
_SEARCHES = ("indexOf", "lastIndexOf", "replace", "split")
_EXTREMES = {"math.@max": max, "math.@min": min}  # What the parser makes of math.greatest and math.least.
_TIME_PARTS = ("FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek", "DayOfYear", "Hours", "Minutes", "Seconds")
NAMES = frozenset(
    {
        *("size", "type", "dyn", "bool", "int", "uint", "double", "string", "bytes", "timestamp", "duration"),
        *("matches", "charAt", "substring", "lowerAscii", "upperAscii", "trim", "join"),
        *_TEXT_TESTS,
        *_SEARCHES,
        *_EXTREMES,
        *(f"get{part}" for part in (*_TIME_PARTS, "Milliseconds")),
        *(f"math.{name}" for name in ("abs", "ceil", "floor", "round", "trunc", "sign", "sqrt")),
    }
)
"""Only functions whose cost is known before they run."""
BOOLEAN = frozenset({"bool", "dyn", "matches", *_TEXT_TESTS})
"""Those that can give a boolean."""
_LIBRARY_CALL_COST = 40
_CLASS_SIZES = (
    (re.compile(r"\\[pP]"), 4000),
    (re.compile(r"(?<!\\)\.|\\\\\.|\[\^|\[:\^|\\[DSWx]|[^\x00-\x7f]"), 10),
)
"""RE2 matches bytes, so a Unicode class takes many instructions, and whatever else reaches beyond ASCII takes a few."""
_FORMS = {"timestamp": ". It takes a time like 2030-01-31T09:00:00Z", "duration": ". It takes a length like 1h30m"}
_AS_TEXT = {datetime: "timestamp", timedelta: "duration"}  # The library takes these only as text.


def takes(name: str, method: bool, count: int) -> bool:
    """Whether the function can be called in this way, with this many arguments, a method's target among them."""
    return name in _EXTREMES or (count <= len(ARGUMENTS) and _program(name, method, ("dyn",) * count) is not None)


def call(name: str, method: bool, arguments: Sequence[Any], allowance: Allowance) -> Any:
    first = arguments[0]
    if name == "dyn":
        return first
    if name == "type":
        return Type(TYPE_NAMES[type(first)])
    if name == "string" and type(first) is float:  # The library writes 1234567 as 1.234567e+06.
        return str(int(first)) if first.is_integer() else format(Decimal(repr(first)), "f")
    if name == "size" and isinstance(first, str | bytes | list | dict):
        return Int(len(first))
    if name in _TEXT_TESTS and isinstance(first, str) and isinstance(part := arguments[1], str):
        # Python's search is quadratic at worst, but only up to a part of this length.
        searched = len(first) * (1 + min(len(part), 2500) // 32) if name == "contains" else 0
        allowance.spend_on(len(part) + searched)
        return _TEXT_TESTS[name](first, part)
    if name in _EXTREMES:
        return _extreme(name, first if len(arguments) == 1 and isinstance(first, list) else arguments, allowance)
    if name == "join" and isinstance(first, list):
        return _join(first, arguments[1] if len(arguments) > 1 else "", allowance)
    return _call_library(name, method, arguments, allowance)


def _extreme(name: str, values: Sequence[Any], allowance: Allowance) -> Any:
    allowance.spend(len(values))
    numbers = [read(value) for value in values]
    if not numbers or any(type(number) not in (Int, float) for number in numbers):
        raise EvaluationError("math.greatest() and math.least() take one or more numbers")
    return _EXTREMES[name](numbers)


def _join(parts: list[Any], separator: Any, allowance: Allowance) -> str:
    allowance.spend(len(parts))
    if not isinstance(separator, str) or not all(isinstance(part, str) for part in parts):
        raise EvaluationError("join() takes strings")
    allowance.spend_on(BYTES_A_CHAR * (sum(map(len, parts)) + len(parts) * len(separator)))
    return separator.join(parts)


def _call_library(name: str, method: bool, arguments: Sequence[Any], allowance: Allowance) -> Any:
    allowance.spend(_LIBRARY_CALL_COST)
    # The library's own message may quote the data, so it is never passed on.
    given = " and ".join(map(kind, arguments))
    refusal = EvaluationError(f"{name}() cannot take what it was given: {given}{_FORMS.get(name, '')}")
    if any(isinstance(argument, list | dict | Type) for argument in arguments):
        raise refusal
    _spend_on_texts(name, [argument for argument in arguments if isinstance(argument, str | bytes)], allowance)
    program = _program(name, method, tuple(_AS_TEXT.get(type(argument), "dyn") for argument in arguments))
    if program is None:
        raise refusal
    try:
        match arguments:
            case [datetime() as time, str(zone)]:
                arguments = [time, _offset(time, zone)]
        data = dict(zip(ARGUMENTS, (_for_library(argument, name) for argument in arguments), strict=False))
        result = program.eval(data=data)
        if result.type().name() == "ERROR":
            raise refusal
        value = result.plain_value()
    except (RuntimeError, ValueError, OverflowError):
        raise refusal from None
    if isinstance(value, bytearray):
        return bytes(value)
    return Int(value) if type(value) is int else read(value)


def _for_library(value: Any, name: str) -> Any:
    if isinstance(value, str | bytes):
        encoded = value.encode() if isinstance(value, str) else value
        if b"\0" in encoded:  # The library would cut the text short there.
            raise EvaluationError(f"{name}() cannot take text with a NUL character")
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    counts = name in ("charAt", "substring", "timestamp", *_SEARCHES)
    if isinstance(value, Int) or (counts and isinstance(value, float) and value.is_integer()):
        return int(value)
    return value


def _spend_on_texts(name: str, texts: list[str | bytes], allowance: Allowance) -> None:
    """Pay for the worst case before the call, since nothing can stop it midway."""
    lengths = [len(text) for text in texts]
    allowance.spend_on(BYTES_A_CHAR * sum(lengths))
    if name in _SEARCHES and len(texts) > 1:
        allowance.spend_on(BYTES_A_CHAR * lengths[0] * sum(lengths[1:]) + (16 * lengths[0] if name == "split" else 0))
    if name == "matches" and len(texts) > 1 and isinstance(pattern := texts[1], str):
        size = _pattern_size(pattern)
        allowance.spend(size)
        allowance.spend_on(size * lengths[0])


def _pattern_size(pattern: str) -> int:
    """About how many instructions RE2 makes of a pattern. A repeat copies its part."""
    classes = [size for kind_of_class, size in _CLASS_SIZES for _ in kind_of_class.finditer(pattern)]
    size, copies = len(pattern) + sum(classes), 1
    for of_group, low, high in re.findall(r"(\)?)\{(\d{1,4})(?:,(\d{0,4}))?\}", pattern):
        times = max(int(low), int(high or 0), 1)
        if of_group:
            copies = min(copies * times, 1000)  # RE2 refuses more.
        else:
            size += times * max(classes, default=1)
    return size * copies


def _offset(time: datetime, zone: str) -> str:
    """A time zone as its offset at that time. Given a name, the library would open whatever file it spells."""
    if re.fullmatch(r"[+-]?[0-9]{2}:[0-9]{2}", zone):
        return zone
    if zone not in _zone_names():
        raise EvaluationError("there is no such time zone. Write one like Europe/Paris or +01:00")
    offset = f"{time.astimezone(zoneinfo.ZoneInfo(zone)):%z}"
    return f"{offset[:3]}:{offset[3:5]}"


@cache
def _zone_names() -> set[str]:
    return zoneinfo.available_timezones() - {"localtime"}


@lru_cache(maxsize=512)
def _program(name: str, method: bool, conversions: tuple[str, ...]) -> "cel.Expression | None":
    arguments = [f"{conversion}({variable})" for conversion, variable in zip(conversions, ARGUMENTS, strict=False)]
    target = f"{arguments.pop(0)}." if method else ""
    try:
        return environment().compile(f"{target}{name}({', '.join(arguments)})")
    except RuntimeError:
        return None
