"""Reads a few words as new values for the inputs of a tool that is already chosen."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.inputs.arithmetic import expression_in
from taskyard_router.inputs.currency import currencies_in
from taskyard_router.inputs.places import PlaceReader
from taskyard_router.inputs.reader import Operation, Slot
from taskyard_router.inputs.subjects import SubjectReader, marked_tickers
from taskyard_router.plans.filling import fill
from taskyard_router.plans.questions import doubts
from taskyard_router.text.features import Features
from taskyard_router.text.names import is_known_place
from taskyard_router.text.sentence import QUOTED, covered, stem
from taskyard_router.text.vocabulary import Strength
from taskyard_router.text.word_lists import PREPOSITIONS

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Values:
    """What a few words give a tool."""

    rows: Rows
    """An input for each step. An empty one stands for "today"."""
    operations: list[list[Operation]] = field(default_factory=list)
    """For each row, what is to be done with its price."""
    doubts: list[str] = field(default_factory=list)
    """A sentence for each stretch of words that nothing took."""


def read_values(
    index: Index, profile: Profile, slots: Sequence[Slot], features: Features, *, loosely: bool
) -> Values | None:
    """The values that the words give for these slots, if they give any.

    Any word could be a place, a company or a text, so one that no list has is taken only if read `loosely`.
    """
    if len(slots) == 1 and slots[0].is_free_text:
        quoted = re.fullmatch(QUOTED, features.text)
        text = quoted[quoted.lastindex or 0] if quoted else features.text
        return Values([{slots[0].name: [text] if slots[0].is_list else text}]) if loosely and text else None
    features = _with_preposition(index, features)
    # With its peers left out, an input needs no label: "euros" is the currency that was asked for.
    narrowed = replace(profile, slots=tuple(slot for slot in slots if slot.kind != "query"))
    filled = fill(narrowed, features, harmless=has_harmless_tool(profile))
    is_today = bool(features.days) and not features.other_days and any(slot.kind == "date" for slot in slots)
    given = [(slot, row[slot.name]) for row in filled.inputs for slot in slots if slot.name in row]
    if not (given or is_today or filled.operations):
        return None
    if not all(_is_likely(index, features, *each, loosely) for each in given):
        return None
    # A value that was read and is unclear, such as "the weekend" for a day, must not pass for none.
    unclear = [slot for slot in filled.to_ask if not slot.required]
    said = doubts(profile, features, replace(filled, guessed=[*([] if loosely else filled.guessed), *unclear]))
    # Words of the tool's own that ask for something else than its last inputs would pass unnoticed.
    known = profile.cues.union(*(slot.labels | slot.reader.wording for slot in slots))
    used = filled.taken | covered([*filled.unused, *features.days, *currencies_in(features)])
    others = [features.sentence.at(at) for at in sorted(features.sentence.content - used)]
    said += [
        f"I found no place for “{word}”." for word in others if stem(word) not in known and not profile.knows(word)
    ]
    return Values(filled.inputs, filled.operations, said)


def has_harmless_tool(profile: Profile) -> bool:
    return any(map(is_harmless, profile.tools))


def _with_preposition(index: Index, features: Features) -> Features:
    """Put a preposition before a bare name, since names are found by where they stand."""
    if features.sentence.at(0) in PREPOSITIONS or expression_in(features):
        return features
    link = (
        "in"
        if len(currencies_in(features)) == 1 and features.sentence.content <= covered(currencies_in(features))
        else "for"
    )
    return Features(f"{'for' if features.numbers else link} {features.text}", index.encoder, features.today)


def _is_likely(index: Index, features: Features, slot: Slot, value: Any, loosely: bool) -> bool:
    """Whether the value is plausible for this input, and not more likely another kind of thing."""
    if isinstance(value, list):
        return all(_is_likely(index, features, slot, each, loosely) for each in value)
    if slot.vocabulary and value in [each.value for each in features.mentions(slot.vocabulary)]:
        return True
    if isinstance(slot.reader, PlaceReader):
        is_company = any(each.strength >= Strength.PLAIN for each in features.subjects(*index.vocabularies))
        is_other = (is_company and features.sentence.at(0) != "in") or bool(currencies_in(features))
        return is_known_place(value) or (loosely and not is_other)
    if isinstance(slot.reader, SubjectReader) or slot.vocabulary:
        is_marked = bool(marked_tickers(features))
        is_money = any(features.sentence.cut(each.start, each.end) == value for each in currencies_in(features))
        return is_marked or (loosely and features.sentence.at(0) != "in" and not (is_known_place(value) or is_money))
    return loosely or not slot.is_free_text
