"""The values of a condition, and the allowance of work that evaluating one may use."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

MAX_COST = 2_000_000
"""Operations for one step's condition, over all its items. One takes about half a microsecond."""
_BYTES_AN_OPERATION = 16
BYTES_A_CHAR = 4
"""At most. Text that is made is paid for by the byte, which also limits memory."""
MAX_EXACT = 2**53
"""Up to here, a double holds every integer."""


class EvaluationError(Exception):
    """Why a part of an expression has no value. As CEL says, the other side of `&&` or `||` may still decide."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.offset: int | None = None


class TooCostlyError(Exception):
    """The allowance is used up. Nothing in the expression can absorb this."""


class Allowance:
    """Counts work in operations, not by a clock, so that a replay comes to the same end."""

    def __init__(self) -> None:
        self.left = MAX_COST

    def spend(self, operations: int) -> None:
        self.left -= operations
        if self.left < 0:
            raise TooCostlyError

    def spend_on(self, size: int) -> None:
        """Pay for reading or making this many bytes."""
        self.spend(size // _BYTES_AN_OPERATION)


class Int(int):
    """A CEL integer. A plain `int` is a JSON number that has not been read yet."""


@dataclass(frozen=True)
class Type:
    """What `type(x)` gives."""

    name: str


TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    Int: "int",
    int: "double",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    datetime: "timestamp",
    timedelta: "duration",
    Type: "type",
}
_KINDS = {
    **{held: f"a {name}" for held, name in TYPE_NAMES.items()},
    **dict.fromkeys((Int, int, float), "a number"),
    type(None): "null",
    bool: "a boolean",
}


def kind(value: Any) -> str:
    """The value's type in words, for a message. Only values of one kind can be compared."""
    return _KINDS[type(value)]


def read(value: Any) -> Any:
    """A JSON value as CEL sees it. Only its top is converted, so a part that is never looked at costs nothing."""
    held = type(value)
    if held is int:
        return float(value) if -MAX_EXACT <= value <= MAX_EXACT else integer(value)
    if held is float and not math.isfinite(value):
        raise EvaluationError("a number is not finite")
    if held not in TYPE_NAMES:
        raise EvaluationError(f"a {held.__name__} is not a JSON value")
    return value


def integer(value: int) -> Int:
    if not -(2**63) <= value < 2**64:
        raise EvaluationError("an integer does not fit in 64 bits")
    return Int(value)
