"""Reads the operations to do on a request's answer: "... and multiply it by 10", "15% of ..."."""

import re
from dataclasses import dataclass

from taskyard_router.domains.arithmetic import read_expression
from taskyard_router.domains.currency import find_currencies
from taskyard_router.text.numbers import with_digits
from taskyard_router.text.sentence import Sentence

_MAX_OPERATIONS = 4
_MAX_TAIL_WORDS = 12
_LINKS = ("and", "then", ",", ".", "?", ";")
_IT = r"(?:it|that|this|them|each|the (?:result|answer|price|total))"
_N = r"(-?\d+(?:\.\d+)?)"
_TAILS = [
    (rf"(?:multiply(?: {_IT})? by|multiplied by|times|[*x\u00d7]) ?{_N}", r"{} * \1"),
    (rf"(?:divide(?: {_IT})? by|divided by|/) {_N}", r"{} / \1"),
    (rf"(?:add|plus|\+) {_N}(?: to {_IT})?", r"{} + \1"),
    (rf"(?:subtract|minus) {_N}(?: from {_IT})?", r"{} - \1"),
    (rf"(?:add|plus|increase {_IT} by) {_N} ?(?:%|percent)(?: to {_IT})?", r"{} * (1 + \1 / 100)"),
    (rf"(?:subtract|minus|(?:reduce|decrease) {_IT} by) {_N} ?(?:%|percent)", r"{} * (1 - \1 / 100)"),
    (rf"(?:take|calculate|find|what is) {_N} ?(?:%|percent) of {_IT}", r"{} * \1 / 100"),
    (rf"double {_IT}|doubled", "{} * 2"),
    (rf"halve {_IT}|halved", "{} / 2"),
    (rf"square {_IT}|squared", "{} ** 2"),
    (rf"round {_IT}", "round({})"),
    (rf"round(?: {_IT})? to (\d) (?:decimals?|(?:decimal )?places?)", r"round({}, \1)"),
]
_HEAD = re.compile(rf"(?i)(?:what is |what's |calculate )?{_N} ?(?:(%|percent) of|times) (?=\D)")


@dataclass(frozen=True)
class Operation:
    formula: str = ""
    """An expression with `{}` for the answer."""
    currency: str = ""
    """Or else the currency to convert it to."""


def split_operations(text: str) -> tuple[str, list[Operation]]:
    """Split a text into the request itself and the operations on its answer, in their order."""
    operations: list[Operation] = []
    while len(operations) < _MAX_OPERATIONS and (found := _trailing_operation(Sentence(text.rstrip(" .?!")))):
        if read_expression(text):
            return text, operations
        text = found[0]
        operations.insert(0, found[1])
    if (head := _HEAD.match(text)) and not read_expression(text):
        operations.insert(0, Operation(f"{{}} * {head[1]}{' / 100' if head[2] else ''}"))
        text = text[head.end() :]
    return text, operations


def _trailing_operation(sentence: Sentence) -> tuple[str, Operation] | None:
    size = len(sentence.words)
    for start in range(max(1, size - _MAX_TAIL_WORDS), size):
        if operation := _read(sentence.text[sentence.words[start].start :].casefold()):
            while start > 1 and sentence.at(start - 1) in _LINKS:
                start -= 1
            return sentence.text[: sentence.words[start - 1].end], operation
    return None


def _read(tail: str) -> Operation | None:
    if match := re.fullmatch(rf"convert {_IT} (?:to|into) (.+)", tail):
        target = Sentence(match[1])
        whole = [each.value for each in find_currencies(target) if (each.start, each.end) == (0, len(target.words))]
        return Operation(currency=whole[0]) if whole and whole[0] else None
    tail = with_digits(tail)
    for pattern, formula in _TAILS:
        if match := re.fullmatch(pattern, tail):
            return Operation(match.expand(formula))
    return None
