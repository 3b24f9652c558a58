"""Scores each capability against a piece of text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from taskyard_embeddings.minilm import Vector
from taskyard_router.catalog.index import Index, Profile, without_values
from taskyard_router.inputs.reader import ABSENT
from taskyard_router.text.features import MAX_PHRASE_CHARS, Features, is_code
from taskyard_router.text.sentence import Found, Sentence, covered, stem
from taskyard_router.text.word_lists import JOINERS, NEGATIONS, STOP_WORDS

# What each of these adds to a capability's similarity with the text. Readers add more, in `weigh`.
_SUBJECT = 0.15  # The text names a value in its vocabulary.
_NO_SUBJECT = -0.2  # It needs such a value, and the text has nothing but its name.
_NAMED = 0.08  # The text has a word of its name.
_ADDRESSED = 0.6  # The text says to use it, so what follows can be about anything.
_SHARED = 0.1  # Times the share of the text's content words that its examples use.
_OTHER_QUESTION = -0.1  # The text asks who, where, when or why, and no example does.
_UNEXPLAINED = -0.22  # The text has a word that suggests another meaning.
_HOW_TO = -0.4  # The text asks how a thing is done, and no example does.
_FRAMED = 0.56
"""The least score when a text asks about a bare topic as the examples do, since a topic can be near anything."""
_NEAREST = 0.8
"""The default tool's examples are too varied to have a centre, so its score is this share of the nearest one's."""

SURE = 0.55
_SHORTLIST = 24
_SPECIFIC_QUESTIONS = ("who", "where", "when", "why")


@dataclass(frozen=True)
class Scored:
    profile: Profile
    score: float
    reasons: list[str]
    is_near: bool
    """Whether the score is enough to take the text as a request for it."""


def similarity(profile: Profile, vector: Vector) -> float:
    """The mean of the nearest example's cosine and the centre's, so that no one odd example decides."""
    nearest = float((profile.vectors @ vector).max())
    return nearest * _NEAREST if profile.is_default else (nearest + float(profile.centre @ vector)) / 2


def score_all(index: Index, features: Features) -> list[Scored]:
    """The capabilities that the text may ask for, best first."""
    scored = [(each, *_score(index, each, features, bare)) for each, bare in _phrases(index, features).items()]
    scored.sort(key=lambda row: -row[1])
    return [Scored(each, score, why, score >= _least_score(index, each, features, why)) for each, score, why in scored]


def _shortlist(index: Index, features: Features) -> list[Profile]:
    """The capabilities worth scoring: in a large catalog, the nearest, and those that a word or input could lift."""
    if len(index.profiles) <= _SHORTLIST:
        return index.profiles
    nearest = set((index.centres @ features.encoded(features.text)).argsort()[-_SHORTLIST:].tolist())
    return [
        profile
        for position, profile in enumerate(index.profiles)
        if position in nearest or profile in index.always_scored or not profile.words.isdisjoint(features.content)
    ]


def _least_score(index: Index, profile: Profile, features: Features, reasons: list[str]) -> float:
    """The score that a match needs. The model reads only English, and other text can land near anything."""
    is_english = not STOP_WORDS.isdisjoint(features.stems - JOINERS) or not profile.words.isdisjoint(features.content)
    if reasons or is_english:
        return index.encoder.near
    return SURE if features.content or features.numbers else math.inf


def _score(index: Index, profile: Profile, features: Features, bare: str) -> tuple[float, list[str]]:
    """Similarity in meaning, adjusted by the words and values in the text, and the reasons to show."""
    score, reasons = _input_score(index, profile, features, bare)
    score += similarity(profile, features.encoded(bare))
    score += _SHARED * len(profile.words & features.content) / max(len(features.content), 1)
    if not profile.title.isdisjoint(features.content):
        score += _NAMED
    if _is_addressed(profile, features):
        score += _ADDRESSED
        reasons.append("it opens with the tool's name")
    elif profile.takes_dictation and (features.question_word or not NEGATIONS.isdisjoint(features.stems)):
        score -= _ADDRESSED
    if features.question_word in _SPECIFIC_QUESTIONS and features.question_word not in profile.question_words:
        score += _OTHER_QUESTION
    if features.asks_how_to and not (reasons or profile.answers_how_to or profile.takes("query")):
        score += _HOW_TO
    subjects = features.subjects(*index.vocabularies)
    if features.frame in index.frames and features.has_list:
        # They may be two topics or one title. A look-up takes only one, and the default takes either.
        if profile.is_default and not subjects:
            return max(score, _FRAMED), ["it asks about several topics"]
    elif features.frame in index.frames and (not subjects or _is_only_a_name(features, subjects)):
        if features.frame in profile.frames:
            return max(score, _FRAMED), ["it asks about a topic as they do"]
        if profile.is_default or subjects:
            return min(score, _FRAMED - 0.01), reasons
    return score, reasons


def _is_only_a_name(features: Features, subjects: Sequence[Found]) -> bool:
    """Whether it asks about the thing itself: "What is Tesla?". A code such as TSLA asks for its tool."""
    sentence = features.sentence
    return sentence.content <= covered(subjects) and not any(is_code(sentence, each) for each in subjects)


def _only_qualifies(index: Index, profile: Profile, features: Features) -> bool:
    """Whether a word of the tool's name is part of another thing's name, as in "stock photos"."""
    known = profile.words.union(*(each.cues for each in profile.vocabularies))
    return any(
        word.lower in profile.title
        and after.is_content
        and after.text.islower()
        and index.encoder.is_word(after.lower)
        and stem(after.lower) not in known
        for word, after in pairwise(features.sentence.words[:80])
    )


def _is_addressed(profile: Profile, features: Features) -> bool:
    """Whether the text says "search X for Y", or "note Y" to a tool that takes dictation."""
    sentence = features.sentence
    if profile.takes("query"):
        return any(stem(sentence.at(i)) in profile.title and sentence.before(i) == "search" for i in range(8))
    return profile.takes_dictation and features.first_word in profile.title


def _input_score(index: Index, profile: Profile, features: Features, bare: str) -> tuple[float, list[str]]:
    """What the text gains or loses by having the values that the capability needs, and the reasons to show."""
    score, reasons = 0.0, []
    needed = [slot.reader for slot in profile.slots if slot.required]
    if features.subjects(*profile.vocabularies):
        score += _SUBJECT
        reasons.append("it names a value in its vocabulary")
    elif any(slot.required and slot.vocabulary for slot in profile.slots):
        score += _NO_SUBJECT if features.content <= profile.title else ABSENT
        score += _UNEXPLAINED * _only_qualifies(index, profile, features)
    if not needed:
        # With no input to look for, a word that the tool never uses is the only sign of another meaning.
        words = Sentence(bare[:MAX_PHRASE_CHARS]).words
        score += _UNEXPLAINED * any(w.is_content and stem(w.lower) not in profile.words for w in words)
    needs_query = any(reader.kind == "query" for reader in needed)
    if needs_query and not profile.is_default and profile.cues.isdisjoint(features.content):
        score += ABSENT  # Only its topic is near, and the default takes any topic.
    for reader in dict.fromkeys(needed):
        weight, reason = reader.weigh(features, needed.count(reader), bool(features.subjects(*index.vocabularies)))
        score += weight
        reasons += [reason] if reason else []
    if features.other_days and not profile.takes("date", "date-time", "query", "prose", "number"):
        score += 2 * ABSENT
    return score, reasons


def _phrases(index: Index, features: Features) -> dict[Profile, str]:
    """What each capability is compared with. Encoding is most of a request's time, so they share a phrase if they can.

    One that the text does not mention gets the phrase of the one that it mentions most.
    """
    profiles = _shortlist(index, features)
    mentions = {
        each: 2 * bool(features.subjects(*each.vocabularies)) + len(each.cues & features.content) for each in profiles
    }
    leader = max(profiles, key=mentions.__getitem__, default=None)
    if leader is None or not mentions[leader]:
        return {each: _without_subjects(each, features) for each in profiles}
    shared = _without_subjects(leader, features)
    phrases = {each: _without_subjects(each, features) if mentions[each] else shared for each in profiles}
    # To the default, a name may mean anything, unless it is a code or has an article, as "the Dow" has.
    sentence, names = features.sentence, features.subjects(*leader.vocabularies)
    if index.default and names:
        is_meant = any(is_code(sentence, n) or "the" in map(sentence.at, (n.start - 1, n.start)) for n in names)
        phrases[index.default] = features.text if is_meant else shared
    return phrases


def _without_subjects(profile: Profile, features: Features) -> str:
    """The text without what it is about, so that it is near the examples that ask the same of something else."""
    sentence = features.sentence
    if subjects := features.subjects(*profile.vocabularies):
        joiners = [Found(None, a.end, b.start) for a, b in pairwise(subjects) if sentence.is_listed(a, b)]
        return sentence.without([*subjects, *joiners])
    return without_values(sentence, profile) if len(features.text) <= MAX_PHRASE_CHARS else features.text
