"""Which capability a piece of text asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Candidate, Choice
from taskyard_embeddings.minilm import Vector
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.ranking.guard import SURE, objection
from taskyard_router.text.features import Clues
from taskyard_router.text.phrasing import MAX_PHRASE_CHARS, first_word, is_code
from taskyard_router.text.sentence import COMMON, JOINERS, Found, Sentence, covered, distinct, stem

# What the words and inputs of a text add to its nearness.
_SUBJECT = 0.15
_CODE = 0.1
_EXPRESSION = 0.6
_NUMBERS = 0.05
_CURRENCIES = 0.25
_ABSENT = -0.05
_NO_SUBJECT = -0.2
_NAMED = 0.08
_SEARCHED = 0.4
_DICTATED = 0.6
_SHARED = 0.1
_OTHER_QUESTION = -0.1
_UNEXPLAINED = -0.22
_LESSON = -0.4
_FRAMED = 0.56
"""The least score of a text that asks about a bare topic as the tool's examples do. A topic can be near anything."""
_NEAREST = 0.8
"""The default tool's examples have no centre, so this share of the nearest one is its score."""

_MAX_WORDS = 80
_SHOWN = 5
_SHORTLIST = 24
_TELLING = ("who", "where", "when", "why")
"""Questions whose first word says what kind of answer they want."""


@dataclass(frozen=True)
class Decision:
    profile: Profile | None
    """None if nothing matches and there is no default."""
    tools: tuple[Manifest, ...]
    matched: bool
    """False for the default, which takes any text."""
    choice: Choice

    @property
    def is_harmless(self) -> bool:
        return all(map(is_harmless, self.tools))


def similarity(profile: Profile, vector: Vector) -> float:
    """Half the nearest phrase and half their centre, so that neither one odd example nor sheer number decides."""
    nearest = float((profile.vectors @ vector).max())
    return nearest * _NEAREST if profile.is_default else (nearest + float(profile.centre @ vector)) / 2


def choose(index: Index, clues: Clues) -> Decision:
    scored = [(*_score(index, profile, clues), profile) for profile in _shortlist(index, clues)]
    scored.sort(key=lambda row: -row[0])
    candidates = [Candidate(capability=each.name, score=round(score, 3)) for score, _, each in scored[:_SHOWN]]
    why = "Nothing in the catalog is near enough"
    if scored and scored[0][0] >= _needed(index, scored[0][2], clues, scored[0][1]):
        score, signs, profile = scored[0]
        doubt = objection(profile, clues, score, scored[1][0] if len(scored) > 1 else 0.0)
        if tools := tuple(t for t in profile.tools if not doubt or is_harmless(t) or t.text == "default"):
            reason = ", and ".join([f"The text is nearest to the examples of {profile.name}", *signs])
            if clues.frame in profile.frames and index.default and takes_the_same(profile, index.default):
                # The wording does not show that the tool knows this topic.
                tools += tuple(tool for tool in index.default.tools if tool.text == "default")
            return Decision(profile, tools, not profile.is_default, Choice(reason=f"{reason}.", candidates=candidates))
        why = f"{profile.name} is nearest, but it is not both low risk and idempotent, and {doubt}"
    if index.default is None:
        return Decision(None, (), False, Choice(reason=f"{why}.", candidates=candidates))
    tools = tuple(tool for tool in index.default.tools if tool.text == "default" or is_harmless(tool))
    return Decision(index.default, tools, False, Choice(reason=f"{why}, so the default.", candidates=candidates))


def _shortlist(index: Index, clues: Clues) -> list[Profile]:
    """In a large catalog, the nearest capabilities and those that a word or an input could lift above them."""
    if len(index.profiles) <= _SHORTLIST:
        return index.profiles
    nearest = set((index.centres @ clues.encoded(clues.text)).argsort()[-_SHORTLIST:].tolist())
    return [
        profile
        for position, profile in enumerate(index.profiles)
        if position in nearest or profile in index.lifted or not profile.words.isdisjoint(clues.named)
    ]


def takes_the_same(profile: Profile, other: Profile) -> bool:
    return [slot.name for slot in profile.slots] == [slot.name for slot in other.slots]


def _needed(index: Index, profile: Profile, clues: Clues, signs: list[str]) -> float:
    """The model reads only English. Gibberish or another script can land near anything, and so needs more."""
    is_english = not COMMON.isdisjoint(clues.stems - JOINERS) or not profile.words.isdisjoint(clues.named)
    if signs or is_english:
        return index.encoder.near
    return SURE if clues.named or clues.numbers else math.inf


def _score(index: Index, profile: Profile, clues: Clues) -> tuple[float, list[str]]:
    """Nearness in meaning, moved by the words and the inputs that the text holds. The phrases say which inputs."""
    score, signs = _inputs(index, profile, clues)
    score += similarity(profile, clues.vector(profile))
    score += _SHARED * len(profile.words & clues.named) / max(len(clues.named), 1)
    if not profile.title.isdisjoint(clues.named):
        score += _NAMED
    if _is_searched(profile, clues):
        score += _SEARCHED
        signs.append("it says to search there")
    if profile.dictates and first_word(clues.sentence) in profile.title:
        score += _DICTATED  # What follows can be about anything.
        signs.append("it opens with the tool's name")
    elif profile.dictates and (clues.opening or clues.is_hedged):
        score -= _DICTATED
    if clues.opening in _TELLING and clues.opening not in profile.openings:
        score += _OTHER_QUESTION
    if clues.wants_a_lesson and not (signs or profile.teaches or profile.takes("query")):
        score += _LESSON
    subjects = clues.subjects(*index.vocabularies)
    if clues.frame in index.frames and (not subjects or _is_only_a_name(clues, subjects)):
        if clues.frame in profile.frames:
            return max(score, _FRAMED), ["it asks about a topic as they do"]
        if profile.is_default or subjects:
            return min(score, _FRAMED - 0.01), signs
    return score, signs


def _is_only_a_name(clues: Clues, subjects: Sequence[Found]) -> bool:
    """As in "What is Tesla?", which asks about the thing itself. A code asks for the tool that lists it."""
    named = {i for i, word in enumerate(clues.sentence.words) if word.names_something}
    return named <= covered(subjects) and not any(is_code(clues.sentence, each) for each in subjects)


def _only_qualifies(index: Index, profile: Profile, clues: Clues) -> bool:
    """Whether a word of the tool's name is part of another thing's, as in "stock photos"."""
    known = profile.words.union(*(each.cues for each in profile.vocabularies))
    return any(
        word.lower in profile.title
        and after.names_something
        and after.text.islower()
        and index.encoder.is_word(after.lower)
        and stem(after.lower) not in known
        for word, after in pairwise(clues.sentence.words[:_MAX_WORDS])
    )


def _is_searched(profile: Profile, clues: Clues) -> bool:
    """In "search X for Y", the topic can be anything, and so must not outweigh the name."""
    if not profile.takes("query"):
        return False
    sentence = clues.sentence
    opening = range(min(len(sentence.words), 8))
    return any(stem(sentence.at(i)) in profile.title and sentence.before(i) == "search" for i in opening)


def _inputs(index: Index, profile: Profile, clues: Clues) -> tuple[float, list[str]]:
    score, signs = 0.0, []
    needed = [slot.kind for slot in profile.slots if slot.required]
    if clues.subjects(*profile.vocabularies):
        score += _SUBJECT
        signs.append("it names a value in its vocabulary")
    elif any(slot.required and slot.vocabulary for slot in profile.slots):
        score += _NO_SUBJECT if clues.named <= profile.title else _ABSENT
        score += _UNEXPLAINED * _only_qualifies(index, profile, clues)
    if not needed:
        # With no input to look for, a word that the tool never uses is the only sign of another meaning.
        words = Sentence(clues.bare(profile)[:MAX_PHRASE_CHARS]).words
        score += _UNEXPLAINED * any(w.names_something and stem(w.lower) not in profile.words for w in words)
    if "ticker" in needed and clues.listings:
        score += _SUBJECT + _CODE
        signs.append("it marks a ticker")
    if "query" in needed and not profile.is_default and profile.cues.isdisjoint(clues.named):
        score += _ABSENT  # Only its topic is near, and the default takes any topic.
    if "expression" in needed:
        # One number among other words is more often a name or a date than a sum.
        score += _EXPRESSION if clues.expression else _NUMBERS if len(clues.sums) > 1 else _ABSENT
        signs += ["it is arithmetic"] if clues.expression else []
    if needed.count("currency") > 1:
        is_pair = len(distinct(clues.currencies)) > 1
        # In "Apple price in euros and yen", neither is the one to convert from.
        is_pair &= clues.currencies != clues.wanted_currencies or not clues.subjects(*index.vocabularies)
        score += _CURRENCIES if is_pair else -_CURRENCIES if clues.subjects(*index.vocabularies) else _ABSENT
        signs += ["it names two currencies"] if is_pair else []
    if clues.other_days and not profile.takes("date", "query"):
        score += 2 * _ABSENT
    return score, signs
