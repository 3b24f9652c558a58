"""Reads arithmetic on a request's answer: "... and multiply it by 10", "15% of ..."."""

import re
from dataclasses import dataclass
from typing import Any

from taskyard_router.inputs.reader import Answer, Operation, Signature
from taskyard_router.text.numbers import with_digits
from taskyard_router.text.sentence import split_tail
from taskyard_router.text.word_lists import THE_ANSWER as _IT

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
_OPENING = re.compile("|".join(pattern.partition(_N)[0].rstrip(" ?") for pattern, _ in _TAILS))
"""The words before a tail's number. Most endings have none of them, and so their numbers need not be read."""
_HEAD = re.compile(rf"(?i)(?:what is |what's |calculate )?(?:{_N} ?(?:(%|percent) of|times)|half of) (?=\D)")


@dataclass(frozen=True)
class Formula(Operation):
    expression: str
    """With `{}` for the answer."""
    is_certain: bool = False
    action = "do sums on"

    def input_for(self, tool: Signature, answer: Answer) -> dict[str, Any] | None:
        needed = [slot for slot in tool.slots if slot.required]
        if [slot.kind for slot in needed] != ["expression"] or tool.answer_field != "result":
            return None
        # A reference is pasted in as text, and -3 ** 2 is not (-3) ** 2.
        return {needed[0].name: self.expression.replace("{}", f"({answer.value})")}


def split_formula(text: str) -> tuple[str, Formula] | None:
    if found := split_tail(text, _read_tail):
        return found
    if not (head := _HEAD.match(text)):
        return None
    return text[head.end() :], Formula(f"{{}} * {head[1] or 0.5}{' / 100' if head[2] else ''}")


def _read_tail(tail: str) -> Formula | None:
    if not _OPENING.match(tail):
        return None
    tail = with_digits(tail)
    for pattern, formula in _TAILS:
        if match := re.fullmatch(pattern, tail):
            return Formula(match.expand(formula), bool(re.search("divide|multipl|subtract|double|halve", tail)))
    return None
