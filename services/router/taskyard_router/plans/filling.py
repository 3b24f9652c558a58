"""Fills a tool's inputs from a text, by running their readers. What is not certain is left to be asked."""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from taskyard_router.catalog.index import Profile
from taskyard_router.domains.units import unused_scales
from taskyard_router.inputs.reader import FillState, Slot
from taskyard_router.ranking.guard import left_over
from taskyard_router.readers import claimed_words, in_reading_order
from taskyard_router.text.days import LENGTHS
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, distinct, name_words, stem

MAX_STEPS = 24


@dataclass(frozen=True)
class Filled:
    inputs: list[dict[str, Any]]
    """One for each step: a text that lists several values for an input gets a step for each."""
    to_ask: list[Slot]
    """The inputs that are required and missing, or given and unclear."""
    given: int
    """How many inputs the text gave."""
    unused: list[Found]
    """Numbers, days and scales that no input took. For a tool that could do harm, any words that are left over."""
    taken: frozenset[int] = frozenset()
    """The positions of the words that gave an input."""


def fill(profile: Profile, features: Features, *, harmless: bool) -> Filled:
    """Read every input. For a tool that is not `harmless`, nothing is guessed, and a list of values is a question."""
    state = FillState(profile, features, harmless, claimed_words(features))
    values: dict[str, list[Any]] = {}
    to_ask = []
    for slot, reader in in_reading_order(profile.slots):
        found = reader.read(state, slot)
        if covered(found):
            state.given.add(slot.name)
        state.taken |= covered(found)
        # If the text says only what it does not want, the tool's default may be just that, so it is asked for.
        wanted = [each for each in found if slot.is_free_text or not features.sentence.rules_out(each)]
        options = distinct(wanted) or [None] * bool(found)
        steps = prod(map(len, (*values.values(), options)))
        too_many = len(options) > 1 and (not harmless or slot.kind == "number" or steps > MAX_STEPS)
        if too_many or not all(_fits(slot, value) for value in options) or (slot.required and not options):
            to_ask.append(slot)
        elif options:
            values[slot.name] = options
    names = [slot.name for slot in profile.slots if slot.name in values]
    inputs = [dict(zip(names, row, strict=True)) for row in product(*(values[name] for name in names))]
    unused = [] if profile.takes("query") else _unused(profile, state)
    return Filled(inputs, to_ask, len(state.given), unused, frozenset(state.taken))


def _unused(profile: Profile, state: FillState) -> list[Found]:
    features, dated = state.features, covered(state.features.other_days)
    numbers = [each for each in features.numbers if state.sentence.at(each.start) != "one" and each.start not in dated]
    unused = [*features.other_days, *numbers, *unused_scales(profile, state.sentence)]
    unused = [each for each in unused if state.taken.isdisjoint(covered([each]))]
    if state.harmless:
        return [each for each in unused if not _is_part_of_a_name(state, each)]
    unused += [each for each in left_over(profile, features, state.taken) if each.start not in covered(unused)]
    return sorted(unused, key=lambda each: each.start)


def _is_part_of_a_name(state: FillState, found: Found) -> bool:
    """Whether a length of time is in the examples of a tool that takes no dates, as in "52 week high"."""
    number, unit = state.sentence.at(found.start), stem(state.sentence.at(found.end))
    is_timeless = not state.tool.takes("date")
    return is_timeless and number.isdigit() and unit in LENGTHS and {number, unit} <= state.tool.wording


def _fits(slot: Slot, value: Any) -> bool:
    if isinstance(value, str) and isinstance(limit := slot.schema.get("maxLength"), int):
        return len(value) <= limit
    return value is not None and not (slot.schema.get("type") == "integer" and isinstance(value, float))


def question(profile: Profile, slot: Slot) -> str:
    asked = f"Which {' '.join(name_words(slot.name)) or 'input'} should {profile.name} use?"
    if slot.choices:
        return f"{asked} Choose from: {', '.join(map(str, slot.choices[:20]))}."
    if slot.kind in ("query", "text") and isinstance(limit := slot.schema.get("maxLength"), int):
        return f"{asked} Give up to {limit:,} characters."
    return f"{asked} {slot.reader.advice}".strip()
