"""Reads a few words as new values for the inputs of a tool that is already chosen."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.inputs.arithmetic import expression_in
from taskyard_router.inputs.currency import currencies_in
from taskyard_router.inputs.places import PlaceReader
from taskyard_router.inputs.reader import Slot
from taskyard_router.inputs.subjects import SubjectReader, marked_tickers
from taskyard_router.plans.filling import fill
from taskyard_router.text.features import Features
from taskyard_router.text.names import is_known_place
from taskyard_router.text.sentence import QUOTED, covered, name_words, stem
from taskyard_router.text.vocabulary import Strength
from taskyard_router.text.word_lists import CONDITIONS, NEGATIONS, PREPOSITIONS, TIME_WORDS

Rows = list[dict[str, Any]]


def read_values(index: Index, profile: Profile, slots: Sequence[Slot], features: Features, *, loosely: bool) -> Rows:
    """An input for each step, if the words are values for these slots and nothing else.

    Any word could be a place, a company or a text, so one that no list has is taken only if read `loosely`.
    """
    if len(slots) == 1 and slots[0].is_free_text:
        quoted = re.fullmatch(QUOTED, features.text)
        text = quoted[quoted.lastindex or 0] if quoted else features.text
        return [{slots[0].name: text}] if loosely and text else []
    if not (NEGATIONS | CONDITIONS).isdisjoint(features.stems) or not slots:
        return []
    features = _with_preposition(index, features)
    # With its peers left out, an input needs no label: "euros" is the currency that was asked for.
    narrowed = replace(profile, slots=tuple(slot for slot in slots if slot.kind != "query"))
    filled = fill(narrowed, features, harmless=has_harmless_tool(profile))
    known = profile.cues | {stem(word) for slot in slots for word in name_words(slot.name)}
    used = filled.taken | (covered(currencies_in(features)) if features.numbers else set())
    values = features.sentence.select(lambda word: word.is_content or word.text[0].isdigit())
    if any(each.start not in used and stem(each.value.casefold()) not in known for each in values):
        return []
    is_today = bool(features.days) and any(slot.kind == "date" for slot in slots) and TIME_WORDS & features.stems
    if filled.unused or not (filled.inputs[0] or (is_today and not features.other_days)):
        return []
    given = [(slot, row[slot.name]) for row in filled.inputs for slot in slots if slot.name in row]
    return filled.inputs if all(_is_likely(index, features, *each, loosely) for each in given) else []


def has_harmless_tool(profile: Profile) -> bool:
    return any(map(is_harmless, profile.tools))


def _with_preposition(index: Index, features: Features) -> Features:
    """Put a preposition before a bare name, since names are found by where they stand."""
    if features.sentence.at(0) in PREPOSITIONS or expression_in(features):
        return features
    link = "in" if len(currencies_in(features)) == 1 and not features.numbers else "for"
    return Features(f"{link} {features.text}", index.encoder, features.today)


def _is_likely(index: Index, features: Features, slot: Slot, value: Any, loosely: bool) -> bool:
    """Whether the value is plausible for this input, and not more likely another kind of thing."""
    if slot.vocabulary and value in [each.value for each in features.mentions(slot.vocabulary)]:
        return True
    if isinstance(slot.reader, PlaceReader):
        is_company = any(each.strength >= Strength.PLAIN for each in features.subjects(*index.vocabularies))
        is_other = (is_company and features.sentence.at(0) != "in") or bool(currencies_in(features))
        return is_known_place(value) or (loosely and not is_other)
    if isinstance(slot.reader, SubjectReader) or slot.vocabulary:
        is_marked = bool(marked_tickers(features))
        return is_marked or (loosely and features.sentence.at(0) != "in" and not is_known_place(value))
    return loosely or slot.kind != "text"
