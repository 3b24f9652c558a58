"""A text as words, and the small closed classes of English that the rules rest on."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


def word_set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


QUESTION_WORDS = word_set("what whats which who whom whose when where why how hows")
AUXILIARIES = word_set("is are was were am do does did has have had will would can could should shall may might must")
REQUEST_VERBS = word_set(
    "tell show give get find fetch search look check list share summarize summarise provide explain describe define "
    "compare display retrieve calculate compute evaluate solve convert recommend suggest return"
)
ARTICLES = word_set("a an the my our your their his her its some any this that these those")
PRONOUNS = word_set("i me we us you he she it they them one ones there here i'm i'd i'll i've you're")
PREPOSITIONS = word_set("in at for near of on about to from with by around regarding into over as during between")
JOINERS = word_set("and or vs versus , & ;")
NEGATIONS = word_set("not no never don't dont doesn't didn't won't shouldn't can't cannot without unless if")
COURTESIES = word_set("please pls kindly thanks thank hi hello hey ok okay just also then help let know want need like")
TIME_WORDS = word_set(
    "now today todays tonight tomorrow yesterday currently current right latest recent recently next last past "
    "morning afternoon evening night day days week weeks weekend month months year years"
)
_OTHERS = word_set(
    "be been being doing going gonna looking much many more most very so but than up down out outside all both each "
    "good bad nice well really still general specific info information details detail celsius fahrenheit degrees"
)
_GRAMMAR = QUESTION_WORDS | AUXILIARIES | ARTICLES | PRONOUNS | PREPOSITIONS | JOINERS | NEGATIONS
COMMON = _GRAMMAR | REQUEST_VERBS | COURTESIES | TIME_WORDS | _OTHERS
"""Words that name nothing."""

_EXCLUDING = word_set("not except excluding instead")
_LINKS = word_set("a an the in for on of")

QUOTED = re.compile(r'"([^"]+)"|\u201c([^\u201c\u201d]+)\u201d|(?<!\w)\'([^\']+)\'(?!\w)')
_WORD = re.compile(r"\w+(?:(?:['.&-]|(?<=\d),(?=\d{3}(?!\d)))\w+)*|\S")


class Word(NamedTuple):
    text: str
    """As it was written, less any 's."""
    lower: str
    start: int
    end: int

    @property
    def names_something(self) -> bool:
        return self.lower not in COMMON and self.text[0].isalpha()


@dataclass(frozen=True)
class Found:
    """A value, and the words from `start` up to `end` that gave it."""

    value: Any
    start: int
    end: int


class Sentence:
    def __init__(self, text: str) -> None:
        self.text = text
        self.words = []
        for match in _WORD.finditer(text.replace("\u2019", "'")):
            written = match[0].removesuffix("'s").removesuffix("'S")
            self.words.append(Word(written, written.casefold(), match.start(), match.end()))

    def at(self, index: int) -> str:
        """A word in lower case, or nothing beyond either end."""
        return self.words[index].lower if 0 <= index < len(self.words) else ""

    def before(self, index: int) -> str:
        """The word before this one, looking past "the"."""
        return self.at(index - 2) if self.at(index - 1) == "the" else self.at(index - 1)

    def cut(self, start: int, end: int) -> str:
        """These words as they were written."""
        if start >= end:
            return ""
        last = self.words[end - 1]
        return self.text[self.words[start].start : last.start + len(last.text)]

    def without(self, found: Iterable[Found]) -> str:
        gone = covered(found)
        kept, end = [], 0
        for index in sorted(gone):
            kept.append(self.text[end : self.words[index].start])
            end = self.words[index].end
        return " ".join(" ".join([*kept, self.text[end:]]).split())

    def search(self, pattern: str | re.Pattern[str]) -> list[Found]:
        """Each match of a pattern, as its last group if it has one."""
        starts = [word.start for word in self.words]
        return [
            Found(match[match.lastindex or 0], bisect_left(starts, match.start()), bisect_left(starts, match.end()))
            for match in re.finditer(pattern, self.text)
        ]

    def rules_out(self, found: Found) -> bool:
        """As in "not a suite", "except for Rome" and "instead of Friday"."""
        index = found.start - 1
        while self.at(index) in _LINKS:
            index -= 1
        return self.at(index) in _EXCLUDING or (self.at(index - 1), self.at(index)) == ("rather", "than")

    def is_listed(self, first: Found, second: Found) -> bool:
        """Whether only "and", "or" or a comma stands between two values."""
        between = [self.at(index) for index in range(first.end, min(second.start, first.end + 4))]
        return 0 < len(between) < 4 and between[0] in JOINERS and set(between) <= JOINERS | {".", "$", "the"}


def covered(found: Iterable[Found]) -> set[int]:
    return {index for each in found for index in range(each.start, each.end)}


def distinct(found: Sequence[Found]) -> list[Any]:
    values = {repr(each.value): each.value for each in found}
    return list(values.values())


def stem(word: str) -> str:
    """Enough to make a plural meet its singular."""
    word = re.sub(r"ies$", "y", word)
    return word.removesuffix("s") if len(word) > 3 and not word.endswith(("ss", "ws")) else word


def name_words(name: str) -> list[str]:
    """The words of a name such as `order_id`, `orderId` or `stock-quote`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
