"""Finds the values of a tool's vocabulary in a text: "AAPL", "$meta", "disney", "Johnson and Johnson"."""

from collections.abc import Callable, Container, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import TypeVar

from taskyard.contract.spelling import normalize_name
from taskyard_router.text.sentence import Found, Sentence, covered, stem
from taskyard_router.text.word_lists import ARTICLES, AUXILIARIES, JOINERS, STOP_WORDS

F = TypeVar("F", bound=Found)

_MAX_WORDS = 6
_MIN_MISSPELT = 5


class Strength(IntEnum):
    MISSPELT = 0
    DOUBTFUL = 1
    """It may be an everyday word, or part of another name: "cost", "apple pie"."""
    PLAIN = 2
    MARKED = 3
    """It is written as a name or a code: in capitals, or with several words."""


@dataclass(frozen=True)
class Mention(Found):
    strength: Strength


class Vocabulary:
    def __init__(
        self, entries: Mapping[str, Sequence[str]], is_word: Callable[[str], bool], suffixes: Set[str], nouns: Set[str]
    ) -> None:
        """`suffixes` may end a name, as "Inc" does. `nouns` show that the word before is a name, as "stock" does."""
        self._suffixes, self._nouns = suffixes, nouns
        self.cues: set[str] = set()
        """The words that ask for any of the tools which share this vocabulary."""
        self._is_word = is_word
        self._codes = {normalize_name(value): value for value in entries}
        self._names: dict[str, list[str]] = {}
        for value, names in entries.items():
            for key in {_key(name) for name in names}:
                self._names.setdefault(key, []).append(value)
        self._near = {form: key for key in self._names if len(key) >= _MIN_MISSPELT for form in typo_keys(key)}

    def find(self, sentence: Sentence) -> list[Mention]:
        """The longest mentions, from left to right. A name that several values share has the value None."""
        mentions, index = [], 0
        while index < len(sentence.words):
            mention = self._read(sentence, index)
            if mention:
                mentions.append(mention)
            index = mention.end if mention else index + 1
        return mentions

    def subjects(self, sentence: Sentence, mentions: Sequence[Mention]) -> list[Mention]:
        """The mentions that the text is surely about. A weak one needs the words around it to agree."""
        found = strongest(sentence, mentions)
        if any(each.strength >= Strength.PLAIN for each in found):
            return found
        named = sentence.content - covered(found)
        if not named or any(stem(sentence.at(index)) not in self.cues for index in named):
            return []
        if all(each.strength == Strength.MISSPELT for each in found):
            return found
        # "target stock" is a company's, and "low stock" is not.
        held = [each for each in found if stem(sentence.at(each.end)) in self._nouns]
        return [each for each in held if sentence.words[each.start].text != str(each.value).lower()]

    def _read(self, sentence: Sentence, start: int) -> Mention | None:
        word = sentence.words[start]
        if not word.text[0].isalnum():
            return None
        name = self._name(sentence, start)
        code = self._codes.get(normalize_name(word.text))
        if code and (not name or name.end == start + 1) and not word.text.isdigit():
            if sentence.at(start - 1) == "$":
                return Mention(code, start - 1, start + 1, Strength.MARKED)
            written = word.text.isupper() and not _is_all_capitals(sentence)
            if written and word.lower not in ("i", "a"):
                doubtful = word.lower in STOP_WORDS or len(word.text) == 1
                return self._in_context(sentence, Found(code, start, start + 1), None if doubtful else Strength.MARKED)
            if not name and word.is_content and len(word.text) > 1:
                strength = None if self._is_word(word.lower) and code.isupper() else Strength.PLAIN
                return self._in_context(sentence, Found(code, start, start + 1), strength)
        if name:
            marked = (start > 0 and word.text[0].isupper()) or name.end > start + 1
            # A name that is also a cue needs its place too: "price of Target", but not "Price Target".
            is_placed = marked and sentence.at(start - 1) in STOP_WORDS and sentence.at(start - 1) not in ARTICLES
            is_cue = name.end == start + 1 and not is_placed and stem(word.lower) in self.cues
            return self._in_context(sentence, name, None if is_cue else Strength.MARKED if marked else Strength.PLAIN)
        if _MIN_MISSPELT <= len(word.text) <= 32 and word.is_content and not self._is_word(word.lower):
            near = {self._near[form] for form in typo_keys(normalize_name(word.text)) if form in self._near}
            if len(near) == 1 and stem(word.lower) not in self.cues:
                return Mention(self._value(near.pop()), start, start + 1, Strength.MISSPELT)
        return None

    def _name(self, sentence: Sentence, start: int) -> Found | None:
        key, found = "", None
        for end in range(start + 1, min(start + _MAX_WORDS, len(sentence.words)) + 1):
            key += _key(sentence.at(end - 1))
            is_common = end == start + 1 and sentence.at(start) in STOP_WORDS
            if key in self._names and sentence.at(end - 1)[0].isalnum() and not is_common:
                found = Found(self._value(key), start, end)
        while found and sentence.at(found.end) in self._suffixes:
            found = Found(found.value, start, found.end + 1)
        return found

    def _value(self, key: str) -> str | None:
        values = self._names[key]
        return values[0] if len(values) == 1 else None

    def _in_context(self, sentence: Sentence, found: Found, strength: Strength | None) -> Mention:
        if strength is None or _is_a_modifier(sentence, found, self.cues):
            strength = Strength.DOUBTFUL
        return Mention(found.value, found.start, found.end, strength)


def strongest(sentence: Sentence, mentions: Sequence[Mention]) -> list[Mention]:
    """The surest mentions, and those listed beside them."""
    best = max((mention.strength for mention in mentions), default=None)
    return with_listed(sentence, [mention for mention in mentions if mention.strength == best], mentions)


def with_listed(sentence: Sentence, kept: Sequence[F], others: Sequence[F]) -> list[F]:
    """The values in `kept`, and those of `others` that stand in a list with one of them."""
    chosen = set(kept)
    ordered = sorted({*kept, *others}, key=lambda found: (found.start, found.end))
    pairs = [pair for pair in pairwise(ordered) if sentence.is_listed(*pair)]
    for pair in (*pairs, *reversed(pairs)):
        if not chosen.isdisjoint(pair):
            chosen.update(pair)
    return [found for found in ordered if found in chosen]


def _is_a_modifier(sentence: Sentence, found: Found, cues: Container[str]) -> bool:
    """Whether it only qualifies what is meant, as in "apple pie", "NASDAQ: ABNB" and "on the Nasdaq"."""
    last = sentence.words[found.end - 1]
    if sentence.at(found.end) == ":" and found.start > 0:
        return True
    if sentence.at(found.start - 1) == "the" and sentence.before(found.start) in ("on", "in"):
        return True
    if found.end == len(sentence.words) or last.is_possessive:
        return False
    after = sentence.words[found.end]
    asked_of = sentence.at(found.start - 1) in AUXILIARIES and last.text[0].isupper() and after.text.islower()
    is_verb = after.lower.endswith(("ed", "ing")) or asked_of
    return after.is_content and not is_verb and stem(after.lower) not in cues


def _is_all_capitals(sentence: Sentence) -> bool:
    first_words = sentence.words[:20]
    common = sum(word.lower in STOP_WORDS and word.lower not in JOINERS for word in first_words)
    return common > 1 and not any(word.text.islower() for word in first_words)


def _key(name: str) -> str:
    return normalize_name(name.replace("\u2019", "'").replace("'s", "").replace("&", "and"))


def typo_keys(key: str) -> set[str]:
    """The word, and the word less each letter but its first. Two words are one typo apart if these overlap."""
    return {key} | {key[:index] + key[index + 1 :] for index in range(1, len(key))}
