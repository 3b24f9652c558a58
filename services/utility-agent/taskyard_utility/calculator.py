"""Arithmetic without `eval`: a small parser that works each value out as it reads it, within fixed bounds."""

import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal

from taskyard import ToolError

Number = int | float

MAX_CHARS = 10_000
MAX_DEPTH = 100
MAX_EXPONENT = 1_000
MAX_DIGITS = 4_000
"""Python will not turn a whole number of over 4,300 digits into text, or so into JSON."""

_LIMIT = 10**MAX_DIGITS
_SPELLINGS = str.maketrans({"\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "^": "**"})
_TOKEN = re.compile(r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|[A-Za-z_]\w*|\*\*|//|\S")
_HELP = "Use numbers, brackets, + - * / // % **, sqrt, abs, round, min and max."


def calculate(expression: str) -> Number:
    if len(expression) > MAX_CHARS:
        raise _refusal(f"The expression is longer than {MAX_CHARS:,} characters.")
    try:
        result = _Parser(expression.translate(_SPELLINGS)).whole()
    except ZeroDivisionError:
        raise _refusal("The expression divides by zero.") from None
    except OverflowError:
        raise _refusal("The result is too large to be a finite number.") from None
    if isinstance(result, int) or result.is_integer():
        return result + 0  # Never -0.0.
    # A short decimal that is off in its last bits is noise from binary arithmetic: 0.1 + 0.2 is 0.3.
    short = float(f"{result:.12g}")
    return short if short == float(f"{result:.15g}") else result


class _Parser:
    """Python's precedence: a power binds tighter than a sign on its left, and groups from the right."""

    def __init__(self, text: str) -> None:
        self._tokens = list(_TOKEN.finditer(text))[::-1]
        self._depth = 0

    def whole(self) -> Number:
        value = self._sum()
        if self._tokens:
            raise self._unexpected()
        return value

    def _sum(self) -> Number:
        value = self._product()
        while sign := self._take("+", "-"):
            value = _checked(_OPERATORS[sign](value, self._product()))
        return value

    def _product(self) -> Number:
        value = self._signed()
        while sign := self._take("*", "/", "//", "%"):
            value = _checked(_OPERATORS[sign](value, self._signed()))
        return value

    def _signed(self) -> Number:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _refusal(f"The expression is nested more than {MAX_DEPTH} deep.")
        if sign := self._take("+", "-"):
            value = self._signed() * (-1 if sign == "-" else 1)
        else:
            value = self._operand()
            if self._take("**"):
                value = _checked(_power(value, self._signed()))
        self._depth -= 1
        return value

    def _operand(self) -> Number:
        if self._tokens and self._tokens[-1]["number"]:
            return _literal(self._tokens.pop()[0])
        name = self._take(*_FUNCTIONS)
        self._expect("(")
        values = [self._sum()]
        while name and self._take(","):
            values.append(self._sum())
        self._expect(")")
        if not name:
            return values[0]
        function, most = _FUNCTIONS[name]
        if len(values) > most:
            raise _refusal(f"{name} was given {len(values)} numbers, and takes at most {most}.")
        return _checked(function(*values))

    def _take(self, *texts: str) -> str | None:
        return self._tokens.pop()[0].lower() if self._tokens and self._tokens[-1][0].lower() in texts else None

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise self._unexpected()

    def _unexpected(self) -> ToolError:
        if not self._tokens:
            return _refusal(f"The expression ends too soon. {_HELP}")
        return _refusal(f"The expression cannot have {self._tokens[-1][0][:30]!r} there. {_HELP}")


def _literal(text: str) -> Number:
    if len(text) > MAX_DIGITS:
        raise _too_large()
    return _checked(int(text) if text.isdigit() else float(text))


def _power(base: Number, exponent: Number) -> Number:
    if abs(exponent) > MAX_EXPONENT:
        raise _refusal(f"An exponent over {MAX_EXPONENT:,} is too large.")
    if base < 0 and exponent != int(exponent):
        raise _refusal("A fractional power of a negative number is not a real number.")
    if base and math.log10(abs(base)) * exponent > MAX_DIGITS:
        raise _too_large()
    result: Number = base**exponent
    return result


def _sqrt(value: Number) -> float:
    if value < 0:
        raise _refusal("The square root of a negative number is not a real number.")
    return math.sqrt(value)


def _round(value: Number, places: Number | None = None) -> Number:
    """Halves go away from zero, as on paper: round(2.5) is 3, and round(2.675, 2) is 2.68."""
    if places is not None and (places != int(places) or abs(places) > MAX_EXPONENT):
        raise _refusal(f"round takes a whole number of places, from -{MAX_EXPONENT:,} to {MAX_EXPONENT:,}.")
    exact = Context(prec=MAX_DIGITS + MAX_EXPONENT + 1, rounding=ROUND_HALF_UP)
    rounded = exact.quantize(Decimal(str(value)), Decimal(f"1e{-int(places or 0)}"))
    return int(rounded) if places is None or isinstance(value, int) else float(rounded)


def _checked(value: Number) -> Number:
    if isinstance(value, float) and not math.isfinite(value):
        raise OverflowError
    if abs(value) >= _LIMIT:
        raise _too_large()
    return value


def _too_large() -> ToolError:
    return _refusal(f"A number of over {MAX_DIGITS:,} digits is too large to work out.")


def _refusal(message: str) -> ToolError:
    return ToolError("invalid_input", message)


_OPERATORS: dict[str, Callable[[Number, Number], Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_FUNCTIONS: dict[str, tuple[Callable[..., Number], int]] = {
    "sqrt": (_sqrt, 1),
    "abs": (abs, 1),
    "round": (_round, 2),
    "min": (lambda *values: min(values), MAX_CHARS),
    "max": (lambda *values: max(values), MAX_CHARS),
}
