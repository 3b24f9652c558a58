"""Gives the last task's subject to a follow-up that asks for something else: "and the news?"."""

from collections.abc import Sequence

from taskyard_router.catalog.index import Index
from taskyard_router.inputs.arithmetic import expression_in
from taskyard_router.inputs.reader import Slot
from taskyard_router.inputs.subjects import SubjectReader, as_written
from taskyard_router.plans.parts import split
from taskyard_router.plans.reading import Part
from taskyard_router.text.features import Features
from taskyard_router.text.names import find_runs
from taskyard_router.text.sentence import Found, covered
from taskyard_router.text.word_lists import PREPOSITIONS, word_set
from taskyard_router.threads.replanning import PreviousStep

_PLURAL = word_set("they them their both")
_BACK_REFERENCES = _PLURAL | word_set("it its there that")


def with_subject(
    index: Index, steps: Sequence[PreviousStep], earlier: Sequence[PreviousStep], features: Features, *, is_linked: bool
) -> str | None:
    """The text with the previous subject added. None if it has its own, or no harmless tool takes that one."""
    sentence = features.sentence
    pronouns = [i for i, word in enumerate(sentence.words) if word.lower in _BACK_REFERENCES]
    has_own_subject = features.subjects(*index.vocabularies) or expression_in(features)
    if has_own_subject or not (is_linked or pronouns) or not (features.content or features.days):
        return None
    # The "it" of "what time is it" refers to nothing: that request is complete.
    if not is_linked and {sentence.at(i) for i in pronouns} == {"it"} and _is_whole(index, features):
        return None
    last = len(sentence.words) - 1
    ends_in_one = last in pronouns and sentence.at(last - 1) in PREPOSITIONS
    request = sentence.without([Found(None, last, last + 1)]) if ends_in_one else features.text
    is_plural = any(sentence.at(i) in _PLURAL for i in pronouns)
    for link, values in _subjects([*earlier, *steps] if is_plural else steps).items():
        written = " and ".join(map(as_written, values))
        text = f"{request} {written}" if ends_in_one else f"{request} {link} {written}"
        if all(_takes(part, link, values, features) for part in split(index, text, features.today)):
            return text
    return None


def _is_whole(index: Index, features: Features) -> bool:
    parts = split(index, features.text, features.today)
    return all(p.match.profile and not p.filled.to_ask and not p.match.profile.takes("query") for p in parts)


def _preposition(slot: Slot) -> str:
    """The preposition of an input that can be a subject."""
    return SubjectReader.preposition if slot.vocabulary else slot.reader.preposition


def _subjects(steps: Sequence[PreviousStep]) -> dict[str, list[str]]:
    """The previous steps' subjects, by the preposition that goes before them."""
    found: dict[str, list[str]] = {}
    for each in steps:
        for slot in each.slots:
            value = each.step.input.get(slot.name)
            if isinstance(value, str) and value and (link := _preposition(slot)):
                found.setdefault(link, []).append(value)
    return {link: list(dict.fromkeys(values)) for link, values in found.items()}


def _takes(part: Part, link: str, values: Sequence[str], features: Features) -> bool:
    profile = part.match.profile
    if profile is None or not part.match.is_specific or not part.match.is_harmless:
        return False
    given = [row.get(slot.name) for row in part.filled.inputs for slot in profile.slots if _preposition(slot) == link]
    names = find_runs(features.sentence, profile.knows, covered(features.days))
    # "And last week?" asks for a tool that takes days.
    is_dated = not features.content and profile.takes("date") and not part.filled.unused
    is_asked = is_dated or not profile.words.isdisjoint(features.content)
    return is_asked and not names and all(value in given for value in values)
