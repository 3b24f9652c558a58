"""Gives the last task's subject to a follow-up that asks for something else: "and the news?"."""

from collections.abc import Sequence

from taskyard_router.catalog.index import Index
from taskyard_router.inputs.schema import Slot
from taskyard_router.plans.parts import Part, split
from taskyard_router.text.features import Clues
from taskyard_router.text.names import find_names
from taskyard_router.text.sentence import COMMON, PREPOSITIONS, Found, covered, word_set
from taskyard_router.threads.replanning import Earlier

_POINTERS = word_set("it its they them their there that")


def with_subject(index: Index, steps: Sequence[Earlier], clues: Clues, *, is_linked: bool) -> str | None:
    """The request in full, if harmless tools take that subject and the text has none of its own."""
    sentence = clues.sentence
    pointers = [i for i, word in enumerate(sentence.words) if word.lower in _POINTERS]
    if (
        not (is_linked or pointers)
        or not (clues.named or clues.days)
        or clues.subjects(*index.vocabularies)
        or clues.expression
    ):
        return None
    # The "it" of "what time is it" points at nothing: that request is whole.
    if not is_linked and {sentence.at(i) for i in pointers} == {"it"} and all(map(_is_whole, _parts(index, clues))):
        return None
    last = len(sentence.words) - 1
    ends_in_one = last in pointers and sentence.at(last - 1) in PREPOSITIONS
    request = sentence.without([Found(None, last, last + 1)]) if ends_in_one else clues.text
    for link, values in _subjects(steps).items():
        # A code that is also a word is marked, as its caller would have to.
        written = " and ".join(f"${v}" if v.isupper() and (v.lower() in COMMON or len(v) == 1) else v for v in values)
        text = f"{request} {written}" if ends_in_one else f"{request} {link} {written}"
        if all(_takes(part, link, values, clues) for part in split(index, text, clues.today)):
            return text
    return None


def _parts(index: Index, clues: Clues) -> list[Part]:
    return split(index, clues.text, clues.today)


def _is_whole(part: Part) -> bool:
    profile = part.decision.profile
    return bool(profile and not part.filled.open and not profile.takes("query"))


def _link(slot: Slot) -> str:
    """The preposition of an input that can be a subject."""
    return "for" if slot.vocabulary or slot.kind == "ticker" else "in" if slot.kind in ("place", "timezone") else ""


def _subjects(steps: Sequence[Earlier]) -> dict[str, list[str]]:
    """By the preposition that brings them in."""
    found: dict[str, list[str]] = {}
    for each in steps:
        for slot in each.slots:
            value = each.step.input.get(slot.name)
            if isinstance(value, str) and value and (link := _link(slot)):
                found.setdefault(link, []).append(value)
    return {link: list(dict.fromkeys(values)) for link, values in found.items()}


def _takes(part: Part, link: str, values: Sequence[str], clues: Clues) -> bool:
    profile = part.decision.profile
    if profile is None or not part.decision.matched or not part.decision.is_harmless:
        return False
    given = [row.get(slot.name) for row in part.filled.inputs for slot in profile.slots if _link(slot) == link]
    names = find_names(clues.sentence, profile.cues, covered([*clues.days, *clues.currencies]))
    # "And last week?" asks for a tool that takes days.
    is_dated = not clues.named and profile.takes("date") and not part.filled.unused
    is_asked = is_dated or not profile.words.isdisjoint(clues.named)
    return is_asked and not names and all(value in given for value in values)
