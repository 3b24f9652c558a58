"""Operations on a request's answer, and the tools that can do them: "... and multiply it by 10", "in euros"."""

import re
from dataclasses import dataclass
from typing import Any

from taskyard_router.inputs.arithmetic import read_expression
from taskyard_router.inputs.currency import find_currencies, wanted_currencies
from taskyard_router.inputs.reader import FillState, Signature, Slot
from taskyard_router.text.numbers import with_digits
from taskyard_router.text.sentence import Sentence, covered, distinct, stem
from taskyard_router.text.word_lists import word_set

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
_PRICES = ("price", "amount", "cost", "total")
_ANSWERS = ("result", "converted", *_PRICES)
_MAX_CURRENCIES = 3
_COUNTED = word_set("share unit stock")
TOTALS = word_set("total together altogether combined sum")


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


def answer_field(tool: Signature) -> str | None:
    """The number in a tool's output that "it" stands for: by its name, or because there is no other."""
    fields = {} if tool.takes("query") else tool.outputs
    numbers = [n for n, each in fields.items() if each.get("type") in ("number", "integer") and n != "cached_seconds"]
    return next((name for name in _ANSWERS if name in numbers), numbers[0] if len(numbers) == 1 else None)


def is_priced(tool: Signature) -> bool:
    """Whether the tool's answer is money, in the currency that its field `currency` names."""
    return answer_field(tool) in _PRICES and "currency" in tool.outputs


def price_operations(state: FillState, inputs: list[dict[str, Any]]) -> list[list[Operation]]:
    """For each step, what a count of shares and "in euros" ask to be done with its price. It takes those words."""
    tool, sentence = state.tool, state.sentence
    if not is_priced(tool) or tool.takes("currency"):
        return []
    subjects = [each for slot in tool.slots if slot.reader.preposition for each in state.found[slot.name]]
    is_counted = bool(state.features.stems & (_COUNTED | {"worth", "value"})) or bool(wanted_currencies(state.features))
    counts: dict[Any, Any] = {}
    for number in state.untaken(state.features.numbers):
        has_unit = stem(sentence.at(number.end)) in _COUNTED
        start = number.end + has_unit + (sentence.at(number.end + has_unit) in ("of", "in"))
        owners = [each.value for each in subjects if each.start == start and is_counted]
        if not owners and len(inputs) == 1 and (has_unit or sentence.at(number.start - 1) in ("times", "*", "x")):
            owners = [each.value for each in subjects[:1]] or [None]
        if owners and owners[0] not in counts:
            counts[owners[0]] = number
    if len(counts) != len(inputs):  # In "25 shares of Apple and Microsoft", it is not certain whose the count is.
        counts = {}
    wanted = [each for each in wanted_currencies(state.features) if each.value][:_MAX_CURRENCIES]
    state.taken |= covered([*counts.values(), *wanted])
    if len(counts) > 1:
        state.taken |= covered(sentence.select(lambda word: word.lower in TOTALS))
    conversions = [Operation(currency=code) for code in distinct(wanted)]
    owned = ([n for owner, n in counts.items() if owner is None or owner in row.values()] for row in inputs)
    operations = [
        [*(Operation(f"{{}} * {count.value}") for count in own if count.value != 1 or len(counts) > 1), *conversions]
        for own in owned
    ]
    return operations if any(operations) else []


def input_for(tool: Signature, operation: Operation, amount: str, currency: str | None) -> dict[str, Any] | None:
    """The input with which this tool does the operation on `amount`, or None if it is not a tool that can."""
    if operation.formula:
        needed = [slot for slot in tool.slots if slot.required]
        is_calculator = [slot.kind for slot in needed] == ["expression"] and answer_field(tool) == "result"
        # A reference is pasted in as text, and -3 ** 2 is not (-3) ** 2.
        return {needed[0].name: operation.formula.format(f"({amount})")} if is_calculator else None
    slots = [slot for slot in tool.slots if slot.required or slot.kind in ("currency", "number")]
    if not currency or sorted(slot.kind for slot in slots) != ["currency", "currency", "number"]:
        return None
    return {
        slot.name: amount if slot.kind == "number" else currency if tool.is_source(slot) else operation.currency
        for slot in slots
    }


def may_be_an_operand(slot: Slot) -> bool:
    """Whether arithmetic in the text may be meant as this input's value, and not as work on the tool's answer."""
    return slot.kind in ("expression", "number")
