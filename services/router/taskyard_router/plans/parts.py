"""Splits a request into the parts that each ask for a tool, and carries the subject from one to another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from itertools import accumulate, pairwise

from taskyard_router.catalog.index import Index
from taskyard_router.plans.filling import Filled, fill
from taskyard_router.ranking.choosing import Decision, choose
from taskyard_router.text.features import Clues
from taskyard_router.text.names import LOCATIVES, joins_a_country
from taskyard_router.text.sentence import (
    AUXILIARIES,
    COURTESIES,
    QUESTION_WORDS,
    QUOTED,
    REQUEST_VERBS,
    Sentence,
    covered,
    distinct,
    stem,
    word_set,
)
from taskyard_router.threads.values import is_timed

MAX_PIECES = 12
MAX_SPLIT_CHARS = 1000
_BREAKS = word_set("and then also plus , ; ? ! . &")
_BACK_REFERENCES = word_set("it its they them their he she that")
_ALONE = 0.5
"""The score with which a few words, with no verb, count as a request of their own."""


@dataclass(frozen=True)
class Part:
    clues: Clues
    decision: Decision
    filled: Filled
    stage: int = 0
    """It runs once the parts of the stage before have succeeded. Each "then" starts a stage."""


def read_part(index: Index, text: str, today: date) -> Part:
    clues = Clues(text, index.encoder, today)
    decision = choose(index, clues)
    if decision.profile is None:
        return Part(clues, decision, Filled([], [], 0, []))
    return Part(clues, decision, fill(decision.profile, clues, harmless=decision.is_harmless))


def split(index: Index, text: str, today: date) -> list[Part]:
    """A piece between two breaks is a part if it stands alone. If not, it stays with its neighbour."""

    @cache
    def read(text: str) -> Part:
        return read_part(index, text, today)

    def read_all(spans: list[tuple[int, int]]) -> list[Part]:
        alone = [read(text[start:end]) for start, end in spans]
        return [_with_subject(index, alone, position, read) for position in range(len(alone))]

    whole = read(text)
    spans = _pieces(index, whole.clues)
    if not 1 < len(spans) <= MAX_PIECES or len(text) > MAX_SPLIT_CHARS or whole.clues.expression:
        return [whole]
    first = read(text[slice(*spans[0])])
    echoes = [_echo(index, first, text[start:end]) for start, end in spans[1:]]
    if all(echoes):
        return _in_stages([first, *filter(None, echoes)], spans, spans, text)
    groups: list[tuple[int, int]] = []
    last: Part | None = None
    for (start, end), piece in zip(spans, read_all(spans), strict=True):
        stands = _stands(piece, read(text[start:end]))
        if stands and last and not _continues(last, piece):
            groups.append((start, end))
        else:
            groups[-1:] = [(groups[-1][0] if groups else start, end)]
        last = piece if stands else last
    parts = _in_stages(read_all(groups), groups, spans, text) if len(groups) > 1 else [whole]
    return [whole] if _loses_a_doubt(parts, whole) else parts


def _in_stages(
    parts: list[Part], groups: list[tuple[int, int]], pieces: list[tuple[int, int]], text: str
) -> list[Part]:
    """A "then" orders the parts round it, even where the piece that it opens has stayed with its neighbour."""
    opened = [start for (_, end), (start, _) in pairwise(pieces) if "then" in text[end:start].lower()]
    steps_up = (any(before < start <= after for start in opened) for (before, _), (after, _) in pairwise(groups))
    return [replace(part, stage=stage) for part, stage in zip(parts, accumulate(steps_up, initial=0), strict=True)]


def _echo(index: Index, first: Part, text: str) -> Part | None:
    """In "weather in Paris tomorrow and Rome on Monday", each piece's values go together, and not with the other's."""
    profile = first.decision.profile
    if profile is None or not first.decision.is_harmless or not _is_a_set(first):
        return None
    if any(slot.kind in ("query", "text") and not slot.vocabulary for slot in profile.slots):
        return None
    # Names are told by where they stand.
    is_placed = Sentence(text).at(0) in LOCATIVES
    clues = Clues(text if is_placed else f"for {text}", index.encoder, first.clues.today)
    filled = fill(profile, clues, harmless=True)
    named = {i for i, word in enumerate(clues.sentence.words) if word.names_something}
    if not named <= filled.taken or filled.unused or len(first.filled.inputs) > 1:
        return None
    timed = {slot.name for slot in profile.slots if is_timed(slot)}
    is_redated = bool(clues.days) or not timed.isdisjoint(filled.inputs[0])
    kept = {name: value for name, value in first.filled.inputs[0].items() if not (is_redated and name in timed)}
    part = Part(clues, first.decision, replace(filled, inputs=[kept | row for row in filled.inputs]))
    return part if _is_a_set(part) else None


def _is_a_set(part: Part) -> bool:
    """Whether it gives all that is needed, and more than one value. "Today" is one, though it fills no input."""
    is_today = bool(part.clues.days) and not part.clues.other_days
    return not part.filled.open and part.filled.given + is_today > 1


def _pieces(index: Index, clues: Clues) -> list[tuple[int, int]]:
    sentence = clues.sentence
    whole = covered([*(m for each in index.vocabularies for m in clues.mentions(each)), *clues.numbers, *clues.days])
    whole |= covered(sentence.search(QUOTED))
    spans: list[tuple[int, int]] = []
    is_open = quoted = False
    depth = 0
    for position, word in enumerate(sentence.words):
        quoted ^= word.text in '"\u201c\u201d'
        depth += (word.text == "(") - (word.text == ")")
        inside = quoted or depth > 0 or position in whole or joins_a_country(sentence, position)
        is_sum = word.lower == "plus" and not sentence.at(position + 1).isalpha()
        if word.lower in _BREAKS and not inside and not is_sum:
            if is_open and word.text in "!?":
                spans[-1] = (spans[-1][0], word.end)
            is_open = False
        elif is_open:
            spans[-1] = (spans[-1][0], word.end)
        else:
            spans.append((word.start, word.end))
            is_open = True
    return spans


def _with_subject(index: Index, parts: list[Part], position: int, read: Callable[[str], Part]) -> Part:
    """A part with no subject of its own takes the nearest one that gives it an input."""
    part = parts[position]
    if _subject(index, part.clues) or part.clues.expression:
        return part
    for other in sorted(range(len(parts)), key=lambda other: abs(other - position)):
        if subject := _subject(index, parts[other].clues):
            joined = read(f"{part.clues.text.rstrip('?!')} {subject}")
            profile = joined.decision.profile
            if profile is None or profile.is_default or not joined.decision.is_harmless:
                return part
            if _is_listed_value(index, parts[other].clues):
                return joined if joined.clues.subjects(*profile.vocabularies) else part
            gains = profile is not part.decision.profile or joined.filled.given > part.filled.given
            return joined if gains and joined.filled.given else part
    return part


def _is_listed_value(index: Index, clues: Clues) -> bool:
    return any(clues.subjects(*profile.vocabularies) for profile in index.profiles)


def _subject(index: Index, clues: Clues) -> str:
    """What a part is about, as words that can be added to another: "for Nvidia and AMD", "in Tokyo"."""
    sentence = clues.sentence
    for profile in index.profiles:
        if found := [each for each in clues.subjects(*profile.vocabularies) if not sentence.rules_out(each)]:
            return "for " + " and ".join(sentence.cut(each.start, each.end) for each in found)
    timed = covered(clues.days)
    named = [i for i, word in enumerate(sentence.words) if word.names_something and i not in timed]
    links = [i for i in range(named[-1] if named else 0) if sentence.at(i) in LOCATIVES]
    start = next((link for link in links if sentence.at(link) != "of"), links[0] if links else None)
    return "" if start is None else sentence.cut(start, named[-1] + 1)


def stands_alone(part: Part) -> bool:
    return _stands(part, part)


def _stands(piece: Part, alone: Part) -> bool:
    """`piece` has been given a subject, and `alone` is the same words without."""
    sentence, profile = alone.clues.sentence, piece.decision.profile
    if profile is None:
        return opens_a_request(sentence)
    if alone.clues.expression:
        return True
    values = covered([*alone.clues.subjects(*profile.vocabularies), *alone.clues.currencies])
    own = {stem(word.lower) for i, word in enumerate(sentence.words) if word.names_something and i not in values}
    if len(distinct(alone.clues.currencies)) > 1 and not alone.filled.open:
        return True
    if not own:
        return bool(values) and opens_a_request(sentence)
    if profile.is_default or piece.decision.choice.candidates[0].score < _ALONE:
        # With no good match, only a question that leans on no other is a request of its own.
        asks = bool(alone.clues.opening) or not profile.is_default or not profile.title.isdisjoint(own)
        return asks and opens_a_request(sentence) and _BACK_REFERENCES.isdisjoint(alone.clues.stems)
    is_whole = not piece.filled.open and piece.filled.given > 0
    is_named = not profile.title.isdisjoint(own) and (is_whole or len(own) < 3)
    return opens_a_request(sentence) or is_named or (is_whole and not profile.cues.isdisjoint(own))


def opens_a_request(sentence: Sentence) -> bool:
    words = [word.lower for word in sentence.words if word.lower not in COURTESIES and word.lower != "i"]
    return len(words) > 2 and words[0] in QUESTION_WORDS | AUXILIARIES | REQUEST_VERBS


def _continues(last: Part, piece: Part) -> bool:
    """Two pieces for one tool are one request, unless each matches it and has all of its inputs."""
    same = last.decision.profile is piece.decision.profile
    return same and not all(
        each.decision.matched and each.filled.given and not each.filled.open for each in (last, piece)
    )


def _loses_a_doubt(parts: list[Part], whole: Part) -> bool:
    """In "if it rains, refund A-17", the second part must not run without the first."""
    acts = any(not part.decision.is_harmless for part in parts)
    return acts and whole.clues.is_hedged
