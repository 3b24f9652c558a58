"""CEL's operators. Where CEL would round, or call values of two kinds unequal, these give an error."""

import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from taskyard_conditions.values import BYTES_A_CHAR, Allowance, EvaluationError, Int, integer, kind, read

ORDERINGS = {"_<_": operator.lt, "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge}
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
    "_%_": operator.mod,
}
_NUMBERS = (Int, float)
_DECIMAL = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?")
_SEQUENCES = (str, bytes, list)
_TIME_ARITHMETIC = {
    ("_+_", datetime, timedelta),
    ("_+_", timedelta, datetime),
    ("_+_", timedelta, timedelta),
    ("_-_", datetime, datetime),
    ("_-_", datetime, timedelta),
    ("_-_", timedelta, timedelta),
}


def equal(left: Any, right: Any, allowance: Allowance) -> bool:
    """Whether two values are the same. Anything may be compared with null."""
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return bool(left == right)
    pairs = [(left, right)]
    while pairs:
        left, right = map(read, pairs.pop())
        if left is None or right is None:
            if left is not right:
                return False
        elif kind(left) != kind(right):
            raise _incomparable(kind(left), kind(right))
        elif isinstance(left, list | dict):
            if len(left) != len(right):
                return False
            allowance.spend(3 * len(left))
            if isinstance(left, list):
                pairs += zip(left, right, strict=True)
                continue
            allowance.spend_on(sum(len(key) for key in left if isinstance(key, str)))
            if left.keys() != right.keys():
                return False
            pairs += ((value, right[key]) for key, value in left.items())
        else:
            if isinstance(left, str | bytes):
                allowance.spend_on(min(len(left), len(right)))
            if left != right:
                return False
    return True


def order(name: str, left: Any, right: Any, allowance: Allowance) -> bool:
    if kind(left) != kind(right) or not isinstance(left, int | float | str | bytes | datetime | timedelta):
        raise _incomparable(kind(left), kind(right))
    if isinstance(left, str | bytes):
        allowance.spend_on(min(len(left), len(right)))
    answer = bool(ORDERINGS[name](left, right))
    # Money often comes as text, and as text "900.10" is above "2000".
    numbers = [Decimal(each) for each in (left, right) if isinstance(each, str) and _DECIMAL.fullmatch(each)]
    if len(numbers) == 2 and answer != ORDERINGS[name](*numbers):
        raise EvaluationError("these strings hold numbers, which sort otherwise as text. Write double(x)")
    return answer


class Members:
    """A list's members, arranged so that asking for each of many values takes one pass over the list."""

    def __init__(self, members: list[Any], allowance: Allowance) -> None:
        allowance.spend(4 + 3 * len(members))
        self.members = members  # Kept, so that its `id` stays its own.
        self._scalars: set[tuple[str, Any]] = set()
        self._nested: list[Any] = []
        self._kinds: set[str] = set()
        for member in map(read, members):
            self._kinds.add(kind(member))
            if isinstance(member, list | dict):
                self._nested.append(member)
            else:
                if isinstance(member, str | bytes):
                    allowance.spend_on(len(member))
                self._scalars.add((kind(member), member))

    def include(self, value: Any, allowance: Allowance) -> bool:
        if value is not None and kind(value) not in self._kinds and (others := self._kinds - {"null"}):
            raise _incomparable(kind(value), min(others))
        if isinstance(value, list | dict):
            allowance.spend(4 * len(self._nested))
            return any(type(member) is type(value) and equal(value, member, allowance) for member in self._nested)
        if isinstance(value, str | bytes):
            allowance.spend_on(len(value))
        return (kind(value), value) in self._scalars


def has_key(mapping: dict[Any, Any], key: Any, allowance: Allowance) -> bool:
    if isinstance(key, str):
        allowance.spend_on(len(key))
    elif not isinstance(key, int | float):
        raise EvaluationError(f"{kind(key)} cannot be a map's key")
    if mapping and kind(first := next(iter(mapping))) != kind(key):
        raise EvaluationError(f"each key of the map is {kind(first)}, not {kind(key)}")
    return key in mapping


def element(container: Any, key: Any, allowance: Allowance) -> Any:
    if isinstance(container, dict):
        if not has_key(container, key, allowance):
            raise EvaluationError("the map has no such key")
        return read(container[key])
    if not isinstance(container, list) or type(key) not in _NUMBERS:
        raise EvaluationError(f"{kind(container)} cannot be indexed by {kind(key)}")
    if key != int(key) or not 0 <= key < len(container):
        raise EvaluationError("the list has no such index")
    return read(container[int(key)])


def calculate(name: str, left: Any, right: Any, allowance: Allowance) -> Any:
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return _calculate_numbers(name, left, right)
    if name == "_+_" and type(left) is type(right) and type(left) in _SEQUENCES:
        allowance.spend_on((len(left) + len(right)) * (8 if isinstance(left, list) else BYTES_A_CHAR))
        return left + right
    if (name, type(left), type(right)) in _TIME_ARITHMETIC:
        try:
            return ARITHMETIC[name](left, right)
        except OverflowError:
            raise EvaluationError("a time is out of range") from None
    raise EvaluationError(f"{name.strip('_')} cannot take {kind(left)} and {kind(right)}")


def negate(value: Any) -> Any:
    if type(value) not in _NUMBERS:
        raise EvaluationError(f"- cannot take {kind(value)}")
    return integer(-value) if isinstance(value, Int) else -value


def _calculate_numbers(name: str, left: float, right: float) -> float:
    if name in ("_/_", "_%_") and right == 0:
        raise EvaluationError("division by zero")
    if name == "_%_":
        if left != int(left) or right != int(right):
            raise EvaluationError("% takes whole numbers")
        remainder = abs(int(left)) % abs(int(right))
        return integer(-remainder if left < 0 else remainder)
    if isinstance(left, Int) and isinstance(right, Int):
        if name == "_/_" and left % right:
            raise EvaluationError("dividing these integers would round. Make one a double, as in 2.0 or double(n)")
        return integer(left // right if name == "_/_" else ARITHMETIC[name](left, right))
    if float(left) != left or float(right) != right:
        raise EvaluationError("an integer is too large to mix with a double. Write int(x), or double(n) to round it")
    return float(read(ARITHMETIC[name](left, right)))


def _incomparable(left: str, right: str) -> EvaluationError:
    hint = ". Convert one with double(x) or string(x)" if {left, right} == {"a number", "a string"} else ""
    return EvaluationError(f"{left} cannot be compared with {right}{hint}")
