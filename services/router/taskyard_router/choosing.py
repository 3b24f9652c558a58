"""Which capability a piece of text asks for."""

import math
from dataclasses import dataclass

from taskyard.manifest import Manifest
from taskyard.messages import Candidate, Choice
from taskyard_router.clues import Clues
from taskyard_router.encoders import Vector
from taskyard_router.index import Index, Profile, is_harmless
from taskyard_router.reading.words import COMMON, COURTESIES, JOINERS, distinct, stem, word_set

_SURE = 0.55
_LEAD = 0.05
"""A tool that could do harm needs that score, and this lead over every other capability."""
_FAIRLY_SURE = 0.48
_CLEAR_LEAD = 0.12
"""Or else these, if it is not high risk and its examples share a word with the text."""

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
_SHARED = 0.1
_OTHER_QUESTION = -0.1

_SHOWN = 5
_REVERSALS = word_set("cancel undo stop reverse revert avoid deny reject refuse")
_NARRATORS = word_set("i i've we he she they you")
_TELLING = ("who", "where", "when", "why")
"""Questions whose first word says what kind of answer they want."""


@dataclass(frozen=True)
class Decision:
    profile: Profile | None
    """None if nothing matches and there is no default."""
    tools: tuple[Manifest, ...]
    matched: bool
    """False if the default was taken for want of a match."""
    choice: Choice


def similarity(profile: Profile, vector: Vector) -> float:
    """Half the nearest phrase and half their centre, so that neither one odd example nor sheer number decides."""
    return (float((profile.vectors @ vector).max()) + float(profile.centre @ vector)) / 2


def choose(index: Index, clues: Clues) -> Decision:
    scored = sorted(((*_score(profile, clues), profile) for profile in index.profiles), key=lambda row: -row[0])
    candidates = [Candidate(capability=each.name, score=round(score, 3)) for score, _, each in scored[:_SHOWN]]
    doubt = "Nothing in the catalog is near enough"
    if scored and scored[0][0] >= _needed(index, scored[0][2], clues, scored[0][1]):
        score, signs, profile = scored[0]
        objection = _objection(profile, clues, score, scored[1][0] if len(scored) > 1 else 0.0)
        if tools := tuple(t for t in profile.tools if not objection or is_harmless(t) or t.text == "default"):
            reason = ", and ".join([f"The text is nearest to the examples of {profile.name}", *signs])
            return Decision(profile, tools, True, Choice(reason=f"{reason}.", candidates=candidates))
        doubt = f"{profile.name} is nearest, but it is not both low risk and idempotent, and {objection}"
    if index.default is None:
        return Decision(None, (), False, Choice(reason=f"{doubt}.", candidates=candidates))
    tools = tuple(tool for tool in index.default.tools if tool.text == "default" or is_harmless(tool))
    return Decision(index.default, tools, False, Choice(reason=f"{doubt}, so the default.", candidates=candidates))


def _needed(index: Index, profile: Profile, clues: Clues, signs: list[str]) -> float:
    """The model reads only English. Gibberish or another script can land near anything, and so needs more."""
    is_english = not COMMON.isdisjoint(clues.stems - JOINERS) or not profile.words.isdisjoint(clues.named)
    if signs or is_english:
        return index.encoder.near
    return _SURE if clues.named or clues.numbers else math.inf


def _score(profile: Profile, clues: Clues) -> tuple[float, list[str]]:
    """Nearness in meaning, moved by the words and the inputs that the text holds. The phrases say which inputs."""
    score, signs = _inputs(profile, clues)
    score += similarity(profile, clues.vector(profile))
    score += _SHARED * len(profile.words & clues.named) / max(len(clues.named), 1)
    if not profile.title.isdisjoint(clues.named):
        score += _NAMED
    if _is_searched(profile, clues):
        score += _SEARCHED
        signs.append("it says to search there")
    if clues.opening in _TELLING and clues.opening not in profile.openings:
        score += _OTHER_QUESTION
    return score, signs


def _is_searched(profile: Profile, clues: Clues) -> bool:
    """In "search X for Y", the topic can be anything, and so must not outweigh the name."""
    if not any(slot.kind == "query" for slot in profile.slots):
        return False
    sentence = clues.sentence
    opening = range(min(len(sentence.words), 8))
    return any(stem(sentence.at(i)) in profile.title and sentence.before(i) == "search" for i in opening)


def _inputs(profile: Profile, clues: Clues) -> tuple[float, list[str]]:
    score, signs = 0.0, []
    needed = [slot.kind for slot in profile.slots if slot.required]
    if clues.subjects(*profile.vocabularies):
        score += _SUBJECT
        signs.append("it names a value in its vocabulary")
    elif any(slot.required and slot.vocabulary for slot in profile.slots):
        score += _NO_SUBJECT if clues.named <= profile.title else _ABSENT
    if "ticker" in needed and clues.listings:
        score += _SUBJECT + _CODE
        signs.append("it marks a ticker")
    if "expression" in needed:
        # One number among other words is more often a name or a date than a sum.
        score += _EXPRESSION if clues.expression else _NUMBERS if len(clues.sums) > 1 else _ABSENT
        signs += ["it is arithmetic"] if clues.expression else []
    if needed.count("currency") > 1:
        is_pair = len(distinct(clues.currencies)) > 1
        score += _CURRENCIES if is_pair else _ABSENT
        signs += ["it names two currencies"] if is_pair else []
    if clues.other_days and not any(slot.kind in ("date", "query") for slot in profile.slots):
        score += _ABSENT
    return score, signs


def _objection(profile: Profile, clues: Clues, score: float, runner_up: float) -> str | None:
    """Why the text is too doubtful for a tool that could do harm. Embeddings hardly see a "not"."""
    is_high = any(tool.risk == "high" for tool in profile.tools)
    is_clear = score >= _FAIRLY_SURE and score - runner_up >= _CLEAR_LEAD and not profile.words.isdisjoint(clues.named)
    if not (score >= _SURE and score - runner_up >= _LEAD) and (is_high or not is_clear):
        return "the match is not sure"
    if clues.is_hedged or not (_REVERSALS - profile.words).isdisjoint(clues.named):
        return "the text holds a negation or a condition"
    if clues.opening and profile.openings <= {""}:
        return "the text is a question, which none of its examples is"
    if is_high and clues.sentence.at(0) in _NARRATORS and COURTESIES.isdisjoint(clues.stems):
        return "the text reports something, and does not ask for it"
    return None
