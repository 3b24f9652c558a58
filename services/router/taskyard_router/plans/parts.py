"""Splits a request into the parts that each ask for a tool, and carries the subject from one to another."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import cache
from itertools import accumulate, pairwise

from taskyard_router.catalog.index import Index
from taskyard_router.inputs.dates import is_timed
from taskyard_router.plans.filling import fill
from taskyard_router.plans.reading import Part, read_part
from taskyard_router.text.deeds import ordered_deed
from taskyard_router.text.features import Features
from taskyard_router.text.names import LOCATIVES, joins_a_country
from taskyard_router.text.sentence import Sentence, covered, stem
from taskyard_router.text.word_lists import AUXILIARIES, CONDITIONS, COURTESIES, QUESTION_WORDS, REQUEST_VERBS, word_set

MAX_PIECES = 12
MAX_SPLIT_CHARS = 1000
_BREAKS = word_set("and then also plus , ; ? ! . &")
_BACK_REFERENCES = word_set("it its they them their he she that")
_ALONE_SCORE = 0.5
"""The score with which a few words, with no verb, count as a request of their own."""


def is_too_long(index: Index, features: Features) -> bool:
    """Whether the text may hold several requests, and is past the limits within which it is split."""
    pieces = len(_pieces(index, features))
    return pieces > MAX_PIECES or (pieces > 1 and len(features.text) > MAX_SPLIT_CHARS)


def split(index: Index, text: str, today: date) -> list[Part]:
    """Cut the text at "and", "then" and punctuation. A piece that is no request of its own joins the one before."""
    read = cache(lambda piece: read_part(index, piece, today))

    def read_all(spans: list[tuple[int, int]]) -> list[Part]:
        alone = [read(text[start:end]) for start, end in spans]
        return [_with_subject(index, alone, position, read) for position in range(len(alone))]

    whole = read(text)
    spans = _pieces(index, whole.features)
    if len(spans) < 2 or is_too_long(index, whole.features) or whole.is_one_value:
        return [whole]
    if _is_one_request(whole, spans):
        return [whole]
    first = read(text[slice(*spans[0])])
    elliptical = [_elliptical_part(index, first, text[start:end]) for start, end in spans[1:]]
    if all(elliptical):
        return _in_stages([first, *filter(None, elliptical)], spans, spans, text)
    groups: list[tuple[int, int]] = []
    last: Part | None = None
    for (start, end), piece in zip(spans, read_all(spans), strict=True):
        stands = is_own_request(index, piece, read(text[start:end]))
        if stands and last and not _continues(last, piece, lambda: read(text[groups[-1][0] : end])):  # noqa: B023
            groups.append((start, end))
            last = piece
        else:
            groups[-1:] = [(groups[-1][0] if groups else start, end)]
            last = last or (piece if stands else None)
    return _in_stages(read_all(groups), groups, spans, text) if len(groups) > 1 else [whole]


def _is_one_request(whole: Part, spans: list[tuple[int, int]]) -> bool:
    """Whether a look-up is sure of it all, and all pieces but one have only values: "Hi, price of AMD and Intel"."""
    profile, sentence = whole.match.profile, whole.features.sentence
    if not (profile and whole.is_sure) or profile.acts or any(slot.is_free_text for slot in profile.slots):
        return False
    own = [sentence.words[position].start for position in sentence.content - whole.filled.taken]
    texts = {(start, end): Sentence(sentence.text[start:end]) for start, end in spans}
    asking = sum(opens_a_request(piece) or any(a <= at < b for at in own) for (a, b), piece in texts.items())
    return asking < 2 and "then" not in whole.features.stems


def _in_stages(
    parts: list[Part], groups: list[tuple[int, int]], pieces: list[tuple[int, int]], text: str
) -> list[Part]:
    """Number the parts' stages. A "then" starts one even where the piece after it has joined its neighbour."""
    opened = [start for (_, end), (start, _) in pairwise(pieces) if "then" in text[end:start].lower()]
    steps_up = (any(before < start <= after for start in opened) for (before, _), (after, _) in pairwise(groups))
    return [replace(part, stage=stage) for part, stage in zip(parts, accumulate(steps_up, initial=0), strict=True)]


def _elliptical_part(index: Index, first: Part, text: str) -> Part | None:
    """Read a piece as more values for the first one's tool: "weather in Paris today and Rome on Monday"."""
    profile = first.match.profile
    if profile is None or first.refusal or not _is_complete_with_several_values(first):
        return None
    if any(slot.is_free_text for slot in profile.slots):
        return None
    # Names are found by where they stand, so a bare one is given a preposition.
    is_placed = Sentence(text).at(0) in LOCATIVES
    features = Features(text if is_placed else f"for {text}", index.encoder, first.features.today)
    filled = fill(profile, features, harmless=first.match.is_harmless)
    if not first.match.is_harmless:  # "refund $20 on order A-17 and $30 on order B-2"
        is_bare = (
            filled.is_complete and profile.actions.isdisjoint(features.stems) and not opens_a_request(Sentence(text))
        )
        return Part(features, first.match, filled, doubt="The text names the deed only once.") if is_bare else None
    if (
        not features.sentence.content <= filled.taken
        or filled.unused
        or filled.operations
        or len(first.filled.inputs) > 1
    ):
        return None
    timed = {slot.name for slot in profile.slots if is_timed(slot)}
    is_redated = bool(features.days) or not timed.isdisjoint(filled.inputs[0])
    kept = {name: value for name, value in first.filled.inputs[0].items() if not (is_redated and name in timed)}
    part = Part(features, first.match, replace(filled, inputs=[kept | row for row in filled.inputs]))
    return part if _is_complete_with_several_values(part) else None


def _is_complete_with_several_values(part: Part) -> bool:
    """Whether it gives all required inputs, and two values or more. "Today" counts, though it fills no input."""
    is_today = bool(part.features.days) and not part.features.other_days
    return not part.filled.to_ask and part.filled.given + is_today > 1


def _pieces(index: Index, features: Features) -> list[tuple[int, int]]:
    """The spans of characters between breaks. A name, a number, a quotation or a bracket is never cut."""
    sentence = features.sentence
    mentions = (mention for each in index.vocabularies for mention in features.mentions(each))
    whole = covered([*mentions, *features.numbers, *features.days, *features.quoted])
    spans: list[tuple[int, int]] = []
    is_open = quoted = False
    depth = 0
    for position, word in enumerate(sentence.words):
        quoted ^= word.text in '"\u201c\u201d'
        depth += (word.text == "(") - (word.text == ")")
        inside = quoted or depth > 0 or position in whole or joins_a_country(sentence, position)
        is_sum = word.lower == "plus" and not sentence.at(position + 1).isalpha()
        is_range = word.lower == "and" and "between" in map(sentence.at, range(position - 4, position))
        if word.lower in _BREAKS and not (inside or is_sum or is_range):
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
    """Give a part with no subject the nearest part's, if that fills one of its inputs."""
    part = parts[position]
    if _subject(index, part.features) or part.is_one_value or part.refusal:
        return part
    for other in sorted(range(len(parts)), key=lambda other: abs(other - position)):
        if subject := _subject(index, parts[other].features):
            joined = read(f"{part.features.text.rstrip('?!')} {subject}")
            profile = joined.match.profile
            if profile is None or profile.is_default or not joined.match.is_harmless:
                return part
            if any(parts[other].features.subjects(*each.vocabularies) for each in index.profiles):
                return joined if joined.features.subjects(*profile.vocabularies) else part
            gains = profile is not part.match.profile or joined.filled.given > part.filled.given
            return joined if gains and joined.filled.given and joined.filled.is_accounted_for else part
    return part


def _subject(index: Index, features: Features) -> str:
    """What a part is about, as words that can be added to another: "for Nvidia and AMD", "in Tokyo"."""
    sentence = features.sentence
    for profile in index.profiles:
        if found := [each for each in features.subjects(*profile.vocabularies) if not sentence.negation_of(each)]:
            return "for " + " and ".join(sentence.cut(each.start, each.end) for each in found)
    named = sorted(sentence.content - covered(features.days))
    links = [i for i in range(named[-1] if named else 0) if sentence.at(i) in LOCATIVES]
    start = next((link for link in links if sentence.at(link) != "of"), links[0] if links else None)
    return "" if start is None else sentence.cut(start, named[-1] + 1)


def is_own_request(index: Index, piece: Part, alone: Part) -> bool:
    """Whether a piece is a request of its own. `piece` has been given a subject, and `alone` has not."""
    sentence, profile = alone.features.sentence, piece.match.profile
    if sentence.at(0) in CONDITIONS | {"once", "after", "until", "only"}:
        return False
    if ordered_deed(alone.features, index.deeds) is not None or alone.is_one_value:
        return True
    if profile is None or alone.refusal:
        return opens_a_request(sentence)
    values = covered(alone.features.subjects(*profile.vocabularies))
    if alone.match.profile is profile and not any(slot.is_free_text for slot in profile.slots):
        values |= alone.filled.taken
        if alone.filled.is_complete and sum(slot.required for slot in profile.slots) > 1:
            return True
    own = {stem(sentence.at(position)) for position in sentence.content - values}
    if not own:
        return bool(values) and opens_a_request(sentence)
    if profile.is_default or piece.match.score < _ALONE_SCORE:
        # With no good match, only a question that refers to no other is a request of its own.
        asks = bool(alone.features.question_word) or not profile.is_default or not profile.title.isdisjoint(own)
        asks |= alone.features.first_word == "search"
        return asks and opens_a_request(sentence) and _BACK_REFERENCES.isdisjoint(alone.features.stems)
    is_whole = not piece.filled.to_ask and piece.filled.given > 0
    is_named = not profile.title.isdisjoint(own) and (is_whole or len(own) < 3)
    return opens_a_request(sentence) or is_named or (is_whole and not profile.cues.isdisjoint(own))


def opens_a_request(sentence: Sentence) -> bool:
    words = [word.lower for word in sentence.words if word.lower not in COURTESIES and word.lower != "i"]
    return len(words) > 2 and words[0] in QUESTION_WORDS | AUXILIARIES | REQUEST_VERBS


def _repeats(last: Part, piece: Part) -> bool:
    """Whether a piece adds nothing once it has its neighbour's subject, as "gold" in "price of AAPL and gold"."""
    return last.match.is_harmless and last.filled.inputs == piece.filled.inputs


def _continues(last: Part, piece: Part, read_both: Callable[[], Part]) -> bool:
    """Whether two pieces are one request: "How do Apple" and "Nvidia compare over six months"."""
    are_whole = all(each.match.is_specific and each.filled.given and not each.filled.to_ask for each in (last, piece))
    if last.match.profile is piece.match.profile and (not are_whole or _repeats(last, piece)):
        return not (last.refusal or piece.refusal)
    vocabularies = piece.match.profile.vocabularies if piece.match.profile else ()
    ends = any(each.end == len(last.features.sentence.words) for each in last.features.subjects(*vocabularies))
    if last.match.profile is piece.match.profile and ends and 0 in covered(piece.features.subjects(*vocabularies)):
        return True  # The cut is inside one list.
    both = read_both()
    if not (both.is_sure and both.match.profile):
        return False
    if any(slot.is_free_text for slot in both.match.profile.slots) or not both.match.is_harmless:
        # A piece that gives only more inputs belongs to the deed before it, and one that is sure by itself does not.
        # In "email Al: it broke and was not fixed", the piece goes on with the message, and is no question.
        goes_on = both.match.profile.takes("prose") and piece.features.question_word in AUXILIARIES
        is_new = opens_a_request(piece.features.sentence) and not goes_on
        is_deed = ordered_deed(piece.features) is not None or piece.is_sure or is_new
        return both.match.profile is last.match.profile and not is_deed
    rows = both.filled.inputs
    is_one_list = sum(len({repr(row[name]) for row in rows}) > 1 for name in rows[0]) < 2
    # A piece with no word of its own asks for whatever its neighbour does.
    agree = all(each.match.profile is both.match.profile or not each.own_words for each in (last, piece))
    return is_one_list and agree and (not piece.is_sure or not opens_a_request(piece.features.sentence))
