"""Fills a tool's inputs from a text. What cannot be read for certain is left open, to be asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from taskyard_router.catalog.index import Profile
from taskyard_router.domains.units import SCALES
from taskyard_router.inputs import fillers, free_text
from taskyard_router.inputs.reader import Form
from taskyard_router.inputs.schema import Kind, Slot, read_fields
from taskyard_router.ranking import guard
from taskyard_router.text.days import LENGTHS
from taskyard_router.text.features import Clues
from taskyard_router.text.sentence import Found, covered, distinct, name_words, stem

MAX_STEPS = 24

# The surest come first: the words that fill one input are not offered to the next.
_FILLERS: dict[Kind, Callable[[Form, Slot], Sequence[Found]]] = {
    "expression": fillers.expression,
    "email": fillers.email,
    "url": fillers.url,
    "choice": fillers.choice,
    "date": fillers.day,
    "currency": fillers.currency,
    "ticker": fillers.subject,
    "identifier": fillers.identifier,
    "number": fillers.number,
    "timezone": fillers.zone,
    "place": fillers.place,
    "text": free_text.text,
    "query": free_text.query,
    "other": lambda form, slot: [],
}
_WANTED: dict[Kind, str] = {
    "ticker": "Give a company's name or its ticker.",
    "place": "Name a place.",
    "currency": "Give a code such as USD or MXN.",
    "date": "Give a day, such as tomorrow or 2030-01-31.",
    "expression": "Write the whole of it in numbers and signs, such as (2 + 3) * 4.",
}


@dataclass(frozen=True)
class Filled:
    inputs: list[dict[str, Any]]
    """One for each step: a text that lists several values for an input gets a step for each."""
    open: list[Slot]
    """Those that are needed and missing, or given and unclear."""
    given: int
    """How many inputs the text gave."""
    unused: list[Found]
    """Numbers, days and scales that no input took. For a tool that could do harm, any words that are left over."""
    taken: frozenset[int] = frozenset()
    """The words that gave an input."""


def fill(profile: Profile, clues: Clues, *, harmless: bool) -> Filled:
    """For a tool that is not `harmless`, nothing is read loosely, and a list of values is a question."""
    form = Form(profile, clues, harmless)
    values: dict[str, list[Any]] = {}
    open_slots = []
    for slot in sorted(profile.slots, key=_turn):
        found = (fillers.subject if slot.vocabulary else _FILLERS[slot.kind])(form, slot)
        if covered(found):
            form.done.add(slot.name)
        form.taken |= covered(found)
        # If the text says only what it does not want, the tool's default may be just that, so it is asked for.
        is_free = slot.kind in ("text", "query") and not slot.vocabulary
        wanted = [each for each in found if is_free or not clues.sentence.rules_out(each)]
        options = distinct(wanted) or [None] * bool(found)
        too_many = len(options) > 1 and (not harmless or slot.kind == "number" or _count(values, options) > MAX_STEPS)
        if too_many or not all(_fits(slot, value) for value in options) or (slot.required and not options):
            open_slots.append(slot)
        elif options:
            values[slot.name] = options
    names = [slot.name for slot in profile.slots if slot.name in values]
    rows = product(*(values[name] for name in names))
    numbers = [each for each in clues.numbers if clues.sentence.at(each.start) != "one"]
    dated = covered(clues.other_days)
    unused = [*clues.other_days, *(each for each in numbers if each.start not in dated)]
    unused = [each for each in (*unused, *_other_scales(form)) if form.taken.isdisjoint(covered([each]))]
    if harmless:
        unused = [each for each in unused if not _is_a_term(form, each)]
    else:
        unused += [each for each in guard.left_over(form) if each.start not in covered(unused)]
        unused.sort(key=lambda each: each.start)
    if profile.takes("query"):
        unused = []
    inputs = [dict(zip(names, row, strict=True)) for row in rows]
    return Filled(inputs, open_slots, len(form.done), unused, frozenset(form.taken))


def _is_a_term(form: Form, found: Found) -> bool:
    """A length that the tool's own examples use, though it takes none, is part of a name: "52 week high"."""
    number, unit = form.sentence.at(found.start), stem(form.sentence.at(found.end))
    is_timeless = not form.profile.takes("date")
    return is_timeless and number.isdigit() and unit in LENGTHS and {number, unit} <= form.profile.wording


def _other_scales(form: Form) -> list[Found]:
    """Fahrenheit, where the output has a `temperature_c` and no `temperature_f`."""
    named = [Found(word.lower, i, i + 1) for i, word in enumerate(form.sentence.words) if word.lower in SCALES]
    fields = read_fields(form.profile.tools[0].output_schema) if named else {}
    given = {suffix for name in fields for suffix in name_words(name)[-1:]}
    return [each for each in named if given.isdisjoint((each.value, "c" if each.value == "metric" else each.value[0]))]


def _turn(slot: Slot) -> tuple[int, bool]:
    return list(_FILLERS).index("ticker" if slot.vocabulary else slot.kind), not free_text.is_prose(slot)


def _count(values: dict[str, list[Any]], options: list[Any]) -> int:
    return prod(map(len, (*values.values(), options)))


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
    return f"{asked} {_WANTED.get(slot.kind, '')}".strip()
