"""Steps that work on another step's output: "what are 25 shares of Apple worth in euros"."""

from typing import Any

from taskyard_router.domains.currency import wanted_currencies
from taskyard_router.domains.operations import Operation
from taskyard_router.inputs.reader import Signature, Slot
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, distinct, stem
from taskyard_router.text.word_lists import word_set

_PRICES = ("price", "amount", "cost", "total")
_ANSWERS = ("result", "converted", *_PRICES)
_MAX_CURRENCIES = 3
_COUNTED = word_set("share unit")


def answer_field(tool: Signature) -> str | None:
    """The number in a tool's output that "it" stands for: by its name, or because there is no other."""
    numbers = [name for name, field in tool.outputs.items() if field.get("type") in ("number", "integer")]
    return next((name for name in _ANSWERS if name in numbers), numbers[0] if len(numbers) == 1 else None)


def is_priced(tool: Signature) -> bool:
    """Whether the tool's answer is money, in the currency that its field `currency` names."""
    return answer_field(tool) in _PRICES and "currency" in tool.outputs


def price_operations(
    tool: Signature, features: Features, unused: list[Found], steps: int
) -> tuple[list[Operation], list[Found]]:
    """The operations that a count of shares and "in euros" ask for on a price, and the words that they use."""
    if not is_priced(tool) or tool.takes("currency"):
        return [], []
    sentence = features.sentence
    subjects = covered(features.subjects(*tool.vocabularies))
    counts = [
        number
        for number in unused
        if number in features.numbers
        and (
            stem(sentence.at(number.end)) in _COUNTED
            or (number.end in subjects and stem(sentence.at(max(subjects) + 1)) in _COUNTED | {"in", "worth"})
            or sentence.at(number.start - 1) in ("times", "*", "x")
        )
    ]
    # With several numbers or subjects, it is not certain which count is whose.
    counts = counts if len(counts) == len(unused) == steps == 1 else []
    operations = [Operation(f"{{}} * {count.value}") for count in counts]
    wanted = [each for each in wanted_currencies(features) if each.value][:_MAX_CURRENCIES]
    return [*operations, *(Operation(currency=code) for code in distinct(wanted))], [*counts, *wanted]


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
