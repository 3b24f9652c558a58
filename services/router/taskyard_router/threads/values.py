"""Reads a few words as new values for the inputs of a tool that is already chosen."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.inputs.schema import Slot
from taskyard_router.plans.filling import fill
from taskyard_router.text.features import Clues
from taskyard_router.text.names import is_known_place
from taskyard_router.text.periods import length_in_days
from taskyard_router.text.sentence import PREPOSITIONS, QUOTED, TIME_WORDS, covered, name_words, stem
from taskyard_router.text.vocabulary import Strength

Rows = list[dict[str, Any]]


def read_values(index: Index, profile: Profile, slots: Sequence[Slot], clues: Clues, *, loosely: bool) -> Rows:
    """A row for each step, if the words are values for these inputs and nothing else.

    Any word could be a place, a company or a text, so those that no list holds are read only `loosely`.
    """
    if len(slots) == 1 and slots[0].kind in ("text", "query") and not slots[0].vocabulary:
        quoted = re.fullmatch(QUOTED, clues.text)
        text = quoted[quoted.lastindex or 0] if quoted else clues.text
        return [{slots[0].name: text}] if loosely and text else []
    if clues.is_hedged or not slots:
        return []
    clues = _placed(index, clues)
    # Without its rivals, an input needs no label: "euros" is the currency that was asked for.
    narrowed = replace(profile, slots=tuple(slot for slot in slots if slot.kind != "query"))
    filled = fill(narrowed, clues, harmless=can_repeat(profile))
    known = profile.cues | {stem(word) for slot in slots for word in name_words(slot.name)}
    used = filled.taken | (covered(clues.currencies) if clues.numbers else set())
    for position, word in enumerate(clues.sentence.words):
        is_value = word.names_something or word.text[0].isdigit()
        if position not in used and is_value and stem(word.lower) not in known:
            return []
    is_today = bool(clues.days) and any(slot.kind == "date" for slot in slots) and TIME_WORDS & clues.stems
    if filled.unused or not (filled.inputs[0] or (is_today and not clues.other_days)):
        return []
    given = [(slot, row[slot.name]) for row in filled.inputs for slot in slots if slot.name in row]
    return filled.inputs if all(_is_likely(index, clues, *each, loosely) for each in given) else []


def can_repeat(profile: Profile) -> bool:
    return any(map(is_harmless, profile.tools))


def is_timed(slot: Slot) -> bool:
    return slot.kind == "date" or any(length_in_days(str(choice)) for choice in slot.choices)


def _placed(index: Index, clues: Clues) -> Clues:
    """Names are told by where they stand, so a bare one is given a preposition."""
    if clues.sentence.at(0) in PREPOSITIONS or clues.expression:
        return clues
    link = "in" if len(clues.currencies) == 1 and not clues.numbers else "for"
    return Clues(f"{link} {clues.text}", index.encoder, clues.today)


def _is_likely(index: Index, clues: Clues, slot: Slot, value: Any, loosely: bool) -> bool:
    if slot.vocabulary and value in [each.value for each in clues.mentions(slot.vocabulary)]:
        return True
    if slot.kind in ("place", "timezone"):
        is_company = any(each.strength >= Strength.PLAIN for each in clues.subjects(*index.vocabularies))
        is_other = (is_company and clues.sentence.at(0) != "in") or bool(clues.currencies)
        return is_known_place(value) or (loosely and not is_other)
    if slot.kind == "ticker" or slot.vocabulary:
        return bool(clues.listings) or (loosely and clues.sentence.at(0) != "in" and not is_known_place(value))
    return loosely or slot.kind != "text"
