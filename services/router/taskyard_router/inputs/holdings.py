"""Reads what a request for a price asks to be done with it: "25 shares of", "in euros", "in total"."""

from collections.abc import Callable, Sequence
from typing import Any

from taskyard_router.inputs.currency import Conversion, wanted_currencies
from taskyard_router.inputs.formulas import Formula
from taskyard_router.inputs.reader import Answer, Combine, FillState, Operation, Reader
from taskyard_router.text.sentence import Found, covered, distinct, stem
from taskyard_router.text.word_lists import word_set

_MAX_CURRENCIES = 3
_COUNTED = word_set("share unit stock")
TOTALS = word_set("total together altogether combined sum")


class HoldingsReader(Reader):
    """It reads no input. A tool asks for it by giving a `currency` beside its price."""

    kind = "holdings"

    def read_operations(self, state: FillState, inputs: list[dict[str, Any]]) -> None:
        if not state.tool.unit_field or state.tool.takes("currency"):
            return
        counts = _counts(state, len(inputs))
        wanted = [each for each in wanted_currencies(state.features) if each.value][:_MAX_CURRENCIES]
        state.taken |= covered([*counts.values(), *wanted])
        if len(counts) > 1:
            state.taken |= covered(state.sentence.select(lambda word: word.lower in TOTALS))
        operations: list[list[Operation]] = []
        for row in inputs:
            own = [count.value for owner, count in counts.items() if owner is None or owner in row.values()]
            products = [Formula(f"{{}} * {count}") for count in own if count != 1 or len(counts) > 1]
            operations.append([*products, *map(Conversion, distinct(wanted))])
        state.operations = operations if any(operations) else []
        state.combine = total_of(operations, is_asked=bool(TOTALS & state.features.stems))


def _counts(state: FillState, steps: int) -> dict[Any, Found]:
    """How many there are of each subject. None is the key for a tool that has no subject."""
    sentence = state.sentence
    subjects = [each for slot in state.tool.slots if slot.reader.preposition for each in state.found[slot.name]]
    is_counted = bool(state.features.stems & (_COUNTED | {"worth", "value"})) or bool(wanted_currencies(state.features))
    counts: dict[Any, Found] = {}
    for number in state.untaken(state.features.numbers):
        has_unit = stem(sentence.at(number.end)) in _COUNTED
        start = number.end + has_unit + (sentence.at(number.end + has_unit) in ("of", "in"))
        owners = [each.value for each in subjects if each.start == start and is_counted]
        if not owners and steps == 1 and (has_unit or sentence.at(number.start - 1) in ("times", "*", "x")):
            owners = [each.value for each in subjects[:1]] or [None]
        if owners:
            counts.setdefault(owners[0], number)
        if has_unit and sentence.at(number.end + 1) == "each":  # "25 shares each of Apple and Microsoft"
            counts |= {each.value: Found(number.value, number.start, number.end + 2) for each in subjects}
    # In "25 shares of Apple and Microsoft", it is not certain whose the count is.
    return counts if len(counts) == steps else {}


def total_of(operations: list[list[Operation]], *, is_asked: bool) -> Combine | None:
    """Several counted holdings are added up if that is asked for, or if they are wanted in one currency."""
    are_counted = len(operations) > 1 and all(own and isinstance(own[0], Formula) for own in operations)
    return _add_up if are_counted and (is_asked or isinstance(operations[0][-1], Conversion)) else None


def _add_up(answers: Sequence[Answer], apply: Callable[[Answer, Operation], Answer]) -> None:
    first, *others = answers
    others = [each if each.unit == first.unit else apply(each, Conversion(first.unit or "")) for each in others]
    apply(first, Formula(" + ".join(["{}", *(f"({each.value})" for each in others)])))
