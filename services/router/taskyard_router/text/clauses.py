"""Cuts a text into clauses, and reads the words that order them, such as "then", "after" and "first"."""

import enum
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from taskyard_router.text.sentence import QUOTED, Sentence, stem
from taskyard_router.text.word_lists import AUXILIARIES, word_set


class Mark(enum.Enum):
    THEN = enum.auto()
    """It comes after all that was said before it."""
    FIRST = enum.auto()
    """It comes before all the rest."""
    AFTER = enum.auto()
    """The clause beside it comes after it: "after you back it up"."""
    BEFORE = enum.auto()
    """The clause beside it comes before it: "before you delete it"."""


@dataclass(frozen=True)
class Clause:
    gap: str
    """The punctuation and linking words between the last clause and this one."""
    written: str
    text: str
    """Without the words that mark it."""
    mark: Mark | None = None
    is_marked_at_end: bool = False
    """As in "delete it afterwards"."""

    @property
    def is_subordinate(self) -> bool:
        return self.mark in (Mark.AFTER, Mark.BEFORE)

    def follows(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.gap, re.IGNORECASE))


_DONE = (
    r"(?:when|once|after|as soon as) (?:(?:that|this|it|they|you|both)(?:'s|'re|'ve| is| are| has| have)?(?: been)? )?"
    r"(?:done|finishe[sd]|complete[sd]?|succeed(?:s|ed)|successful|over)(?: successfully)?"
)
_LATER = rf"afterwards?|thereafter|subsequently|{_DONE}"
_LATER_THAN_THAT = r"(?:after|following) (?:that|this)"
_EARLIER = r"first|beforehand|before (?:that|this)"
_AFTER = r"after|once|as soon as|when(?= you(?:'ve| have)\b)|having"
_BEFORE = r"before|prior to"
_OPENINGS = {
    Mark.THEN: rf"{_LATER}|{_LATER_THAN_THAT}|after which|followed by|next|finally|last(?:ly)?|(?:second|third)(?:ly)?",
    Mark.FIRST: rf"first of all|firstly|{_EARLIER}",
    Mark.AFTER: _AFTER,
    Mark.BEFORE: _BEFORE,
}
_ENDINGS = {Mark.THEN: rf"{_LATER}|{_LATER_THAN_THAT}|last|next", Mark.FIRST: _EARLIER}
_GAP = r"(?:\s*(?:[,;]|[.?!](?!\S)|\b(?:and|but|(?:only )?then)\b))+\s*"
# With no sign before them, these start a clause if more words follow: "delete it after you back it up".
_INSIDE = (
    rf"(?<!\bonly)\s+(?=(?:only )?(?>{_LATER}|{_LATER_THAN_THAT}|after which|followed by|before (?:that|this)"
    rf"|{_AFTER}|{_BEFORE})\s+(?!and\b|but\b|then\b)\w)"
)
_BREAK = re.compile(rf"{_GAP}|{_INSIDE}", re.IGNORECASE)
_ORDER_WORDS = word_set(
    "after afterward afterwards before beforehand once when soon until till prior first following followed "
    "finally lastly thereafter subsequently"
)


def read_clauses(text: str) -> list[Clause]:
    """Cut at every place where a request could start. `plans.ordering` decides which clauses are requests."""
    plain = text.replace("\u2019", "'")
    for enclosed in (QUOTED, r"\([^()]*\)"):
        plain = re.sub(enclosed, lambda match: "_" * len(match[0]), plain)
    clauses: list[Clause] = []
    for gap, start, end in _spans(plain):
        clause = _marked(text[gap:start], text[start:end], plain[start:end])
        last = clauses[-1] if clauses else None
        if last and not last.text and not clause.mark:
            # The mark stood alone: "after that, delete it".
            clauses[-1] = replace(last, written=last.written + clause.gap + clause.written, text=clause.text)
        elif last and len(clauses) == 1 and last.mark is Mark.THEN and last.is_marked_at_end and not clause.mark:
            # Nothing comes before the first clause, so its mark is the next one's: "back it up once done, delete it".
            clauses = [replace(last, mark=None, is_marked_at_end=False), replace(clause, mark=Mark.THEN)]
        else:
            clauses.append(clause)
    return clauses


def _spans(text: str) -> Iterator[tuple[int, int, int]]:
    """For each clause: where its gap starts, where it starts, and where it ends."""
    gap = start = 0
    for match in _BREAK.finditer(text):
        if match.start() > start:
            yield gap, start, match.start()
            gap = match.start()
        start = match.end()
    if start < len(text):
        yield gap, start, len(text)


def _marked(gap: str, written: str, plain: str) -> Clause:
    for mark, words in _OPENINGS.items():
        if match := re.match(rf"(?:please )?(?:only )?(?:{words})(?:\s+|$)", plain, re.IGNORECASE):
            return Clause(gap, written, written[match.end() :], mark)
    for mark, words in _ENDINGS.items():
        if match := re.search(rf"\s+(?:only )?(?:{words})\s*$", plain, re.IGNORECASE):
            return Clause(gap, written, written[: match.start()], mark, is_marked_at_end=True)
    return Clause(gap, written, written, Mark.THEN if "only then" in gap.lower() else None)


def as_command(text: str, verbs: Container[str]) -> str | None:
    """A subordinate clause as a command: "backing it up" and "you have backed it up" give "back it up".

    None unless it opens with one of `verbs`, after any "you". "Once it ships" is a condition, and asks for nothing.
    """
    match = re.match(r"(?i)(?:you(?:['\u2019]ve| have)? )?(?:first |successfully )?([a-z]+)\b(?! of\b)", text)
    if match is None:
        return None
    word = match[1].lower()
    root = re.sub(r"(?:ing|ed)$", "", word)
    undoubled = root[:-1] if root[-1:] == root[-2:-1] else root
    forms = (word, root + "e", root, undoubled, re.sub(r"i$", "y", root))
    verb = next((form for form in forms if stem(form) in verbs), None)
    return verb + text[match.end() :] if verb else None


def order_words(sentence: Sentence) -> list[int]:
    """The positions of the words that may express an order. The "when" of a question is not one."""
    return [
        index
        for index, word in enumerate(sentence.words)
        if word.lower in _ORDER_WORDS and not (word.lower == "when" and sentence.at(index + 1) in AUXILIARIES)
    ]
