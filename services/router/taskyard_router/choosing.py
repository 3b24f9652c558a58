"""Which capability a piece of text asks for."""

import math
from dataclasses import dataclass

from taskyard.manifest import Manifest
from taskyard.messages import Candidate, Choice
from taskyard_router.clues import Clues
from taskyard_router.encoders import Vector
from taskyard_router.index import Index, Profile, is_harmless, opening
from taskyard_router.reading.words import COMMON, JOINERS, distinct

NEAR = 0.40
"""Below this score, a text is not taken to ask for a capability."""
SURE = 0.55
"""A tool that could do harm needs this score, and a lead of `LEAD` over every other capability."""
LEAD = 0.05

_SUBJECT = 0.15
_CODE = 0.1
_EXPRESSION = 0.6
_NUMBER = 0.05
_CURRENCIES = 0.25
_ABSENT = -0.05
_NAMED = 0.08
_SHARED = 0.1
_OTHER_QUESTION = -0.1
_SHOWN = 5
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
    if scored and scored[0][0] >= _needed(scored[0][2], clues, scored[0][1]):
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


def _needed(profile: Profile, clues: Clues, signs: list[str]) -> float:
    """The model reads only English. Gibberish or another script can land near anything, and so needs more."""
    if signs or not COMMON.isdisjoint(clues.stems - JOINERS) or not profile.words.isdisjoint(clues.named):
        return NEAR
    return SURE if clues.named else math.inf


def _score(profile: Profile, clues: Clues) -> tuple[float, list[str]]:
    """Nearness in meaning, moved by the words and the inputs that the text holds. The phrases say which inputs."""
    score, signs = _inputs(profile, clues)
    score += similarity(profile, clues.vector(profile))
    score += _SHARED * len(profile.words & clues.named) / max(len(clues.named), 1)
    if not profile.title.isdisjoint(clues.named):
        score += _NAMED
    if (asked := opening(clues.sentence)) in _TELLING and asked not in profile.openings:
        score += _OTHER_QUESTION
    return score, signs


def _inputs(profile: Profile, clues: Clues) -> tuple[float, list[str]]:
    score, signs = 0.0, []
    needed = [slot.kind for slot in profile.slots if slot.required]
    if clues.subjects(*profile.vocabularies):
        score += _SUBJECT
        signs.append("it names a value in its vocabulary")
    elif any(slot.required and slot.vocabulary for slot in profile.slots):
        score += _ABSENT
    if "ticker" in needed and clues.listings:
        score += _SUBJECT + _CODE
        signs.append("it marks a ticker")
    if "expression" in needed:
        score += _EXPRESSION if clues.expression else _NUMBER * min(len(clues.sums), 2) or _ABSENT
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
    if score < SURE or score - runner_up < LEAD:
        return "the match is not sure"
    if clues.is_hedged:
        return "the text holds a negation or a condition"
    if opening(clues.sentence) and profile.openings <= {""}:
        return "the text is a question, which none of its examples is"
    return None
