"""Fills a tool's inputs from a text. What is not certain is marked, to be asked about."""

from dataclasses import dataclass, field
from itertools import pairwise, product
from math import prod
from typing import Any

from taskyard_router.catalog.index import Profile
from taskyard_router.inputs.reader import Combine, FillState, Operation, Slot
from taskyard_router.plans.accounting import left_over
from taskyard_router.readers import read_inputs, read_operations
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, distinct

MAX_STEPS = 24


@dataclass(frozen=True)
class Filled:
    inputs: list[dict[str, Any]]
    """One for each step: a text that lists several values for an input gets a step for each."""
    to_ask: list[Slot] = field(default_factory=list)
    """The inputs that are required and missing, or given and unclear."""
    given: int = 0
    """How many inputs the text gave."""
    unused: list[Found] = field(default_factory=list)
    """The words that no input took and the tool's manifest does not explain."""
    taken: frozenset[int] = frozenset()
    """The positions of the words that gave an input."""
    guessed: list[Slot] = field(default_factory=list)
    """The inputs whose values are only the likeliest reading."""
    operations: list[list[Operation]] = field(default_factory=list)
    """For each step, what the text asks to be done with its answer. It is empty if that is nothing."""
    combine: Combine | None = None
    too_many: int = 0
    """How many steps the text asks for, if that is over `MAX_STEPS`."""

    @property
    def is_accounted_for(self) -> bool:
        """Whether every word of the text has a sure place. An input may still be missing."""
        return not (self.unused or self.guessed)

    @property
    def is_complete(self) -> bool:
        return self.is_accounted_for and not self.to_ask


def fill(profile: Profile, features: Features, *, harmless: bool) -> Filled:
    state = read_inputs(FillState(profile, features, harmless))
    options = {slot: _options(state, slot) for slot in profile.slots}
    to_ask = [slot for slot, own in options.items() if (slot.required and not own) or None in own]
    values = {s.name: [own] if s.is_list else own for s, own in options.items() if own and s not in to_ask}
    varying = [slot for slot in profile.slots if len(values.get(slot.name, ())) > 1]
    for slot in varying:
        # A deed is not done several times unasked, and values that are not in one list may not be meant alike.
        is_list = all(b.start <= a.end or state.sentence.is_listed(a, b) for a, b in pairwise(state.found[slot.name]))
        is_list &= state.sentence.before(state.found[slot.name][0].start) != "between" or bool(slot.reader.preposition)
        if not harmless or not (is_list or (len(varying) == 1 and slot.reader.preposition)):
            state.guessed.append(slot)
    if (steps := prod(map(len, values.values()))) > MAX_STEPS:
        return Filled([{}], too_many=steps, given=len(values), taken=frozenset(state.taken))
    inputs = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
    read_operations(state, inputs)
    given = sum(bool(covered(found)) for found in state.found.values())
    guessed = [slot for slot in dict.fromkeys(state.guessed) if slot.name in values]
    unused, taken = left_over(state), frozenset(state.taken)
    return Filled(inputs, to_ask, given, unused, taken, guessed, state.operations, state.combine)


def _options(state: FillState, slot: Slot) -> list[Any]:
    """The values that the text wants for an input. None among them means that it must be asked for."""
    sentence, found = state.sentence, state.found[slot.name]
    if not found and slot.required and "default" in slot.schema:
        state.guessed.append(slot)
        return [slot.schema["default"]]
    negations = [range(0) if slot.kind in ("prose", "query") else sentence.negation_of(each) for each in found]
    state.taken.update(*negations)
    # If the text says only what it does not want, the tool's default may be just that.
    unwanted = [each.value for each, no in zip(found, negations, strict=True) if no]
    options = distinct([each for each in found if each.value not in unwanted]) or [None] * bool(found)
    single = ("number", "boolean") if state.harmless else ("number", "boolean", "date", "choice")
    is_either = not state.harmless and any(sentence.at(each.start - 1) == "or" for each in found)
    if is_either or (len(options) > 1 and not slot.is_list and slot.kind in single):
        return [None]
    return [value if _fits(slot, value) else None for value in options]


def _fits(slot: Slot, value: Any) -> bool:
    if isinstance(value, str) and isinstance(limit := slot.schema.get("maxLength"), int):
        return len(value) <= limit
    low, high = slot.bounds
    if isinstance(value, int | float) and not low <= value <= high:
        return False
    return not (slot.schema.get("type") == "integer" and isinstance(value, float))
