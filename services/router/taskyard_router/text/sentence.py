"""A text as a list of words, and values found among them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from taskyard_router.text.word_lists import JOINERS, NEGATIONS, STOP_WORDS, word_set

T = TypeVar("T")
_MAX_TAIL_WORDS = 12
_EXCLUDING = NEGATIONS | word_set("instead exclude skip ignore omit hide non")
_ALL = word_set("any anything all every everything")
_LINKS = word_set("a an the in for on of any yet been be include including run running use using by from with")

QUOTED = re.compile(r'"([^"]+)"|\u201c([^\u201c\u201d]+)\u201d|(?<!\w)\'([^\']+)\'(?!\w)')
_SHAPES = {
    "url": r"https?://\S*[^\s.,;!?)\"']",
    "email": r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "path": r"(?<![^\s(\"'=])(?:(?:~|\.\.?)?/(?=\.?[^\W\d])|[A-Za-z]:\\)(?:[\w.~*/\\-]*[\w*/\\])?",
    "handle": r"(?<!\w)[#@][^\W\d](?:[\w.-]*\w)?",
}
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ied|ed|ier|ly|ion)$")
_LAST_LETTER = re.compile(r"(?<=\w{3})[ey]$|(?<=\w(\w))\1$")
_SHAPE = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SHAPES.items()))
_WORD = re.compile(
    "|".join([*_SHAPES.values(), r"[^\W\d]\w*(?:['.&/:-]\w+)*|\w+(?:(?:['.&:-]|(?<=\d),(?=\d{3}(?!\d)))\w+)*|\S"])
)


class Word(NamedTuple):
    text: str
    """As it was written, less any 's."""
    lower: str
    start: int
    end: int

    @property
    def is_content(self) -> bool:
        return self.lower not in STOP_WORDS and self.text[0].isalpha()

    @property
    def is_possessive(self) -> bool:
        return self.end - self.start > len(self.text)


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
        self.content = {index for index, word in enumerate(self.words) if word.is_content}
        """The positions of the content words."""

    def at(self, index: int) -> str:
        """The word at a position, in lower case. It is empty beyond either end."""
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

    def select(self, test: Callable[[Word], bool]) -> list[Found]:
        """Each word that passes a test, as it was written."""
        return [Found(word.text, index, index + 1) for index, word in enumerate(self.words) if test(word)]

    def search(self, pattern: str | re.Pattern[str]) -> list[Found]:
        """Each match of a pattern, as its last group if it has one."""
        starts = [word.start for word in self.words]
        return [
            Found(match[match.lastindex or 0], bisect_left(starts, match.start()), bisect_left(starts, match.end()))
            for match in re.finditer(pattern, self.text)
        ]

    def negation_of(self, found: Found) -> range:
        """The words that exclude this value, if any do: "not a suite", "no longer open", "rather than Friday"."""
        index = found.start - 1
        while self.at(index) in _LINKS:
            index -= 1
        if (self.at(index - 1), self.at(index)) in (("rather", "than"), ("no", "longer"), ("but", "not")):
            return range(index - 1, found.start)
        is_exception = self.at(index) == "but" and not _ALL.isdisjoint(map(self.at, range(index - 3, index)))
        return range(index, found.start) if self.at(index) in _EXCLUDING or is_exception else range(0)

    def is_listed(self, first: Found, second: Found) -> bool:
        """Whether only "and", "or" or a comma stands between two values."""
        between = [self.at(index) for index in range(first.end, min(second.start, first.end + 4))]
        return (
            0 < len(between) < 4
            and between[0] in JOINERS
            and set(between) <= JOINERS | {".", "$", "the", "in", "for", "on"}
        )


def split_tail(text: str, read: Callable[[str], T | None]) -> tuple[str, T] | None:
    """Find the longest ending that `read` gives a value for. The rest is given without the "and" that led to it."""
    sentence = Sentence(text.rstrip(" .?!"))
    for start in range(max(1, len(sentence.words) - _MAX_TAIL_WORDS), len(sentence.words)):
        if value := read(sentence.text[sentence.words[start].start :].casefold()):
            while start > 1 and sentence.at(start - 1) in ("and", "then", ",", ".", "?", ";"):
                start -= 1
            return sentence.text[: sentence.words[start - 1].end], value
    return None


def covered(found: Iterable[Found]) -> set[int]:
    """The positions of the words that gave these values."""
    return {index for each in found for index in range(each.start, each.end)}


def distinct(found: Sequence[Found]) -> list[Any]:
    values = {repr(each.value): each.value for each in found}
    return list(values.values())


def stem(word: str) -> str:
    """A word without its plural ending."""
    word = word[:-3] + "y" if word.endswith("ies") else word
    return word.removesuffix("s") if len(word) > 3 and not word.endswith(("ss", "ws")) else word


def root(word: str) -> str:
    """What the forms of a word share: "scale", "scaled" and "scaling" have one root."""
    return _LAST_LETTER.sub("", _ENDING.sub("", stem(word)))


def shape(word: str) -> str:
    """What a word looks like: a url, email, path, handle, number, code, name or word."""
    if word.isalpha():
        return "name" if word[0].isupper() else "word"
    if match := _SHAPE.fullmatch(word):
        return str(match.lastgroup)
    if word.isdigit():
        return "number"
    return "code" if re.search(r"\d|\w[_/.:]\w\w", word) else "name" if word[:1].isupper() else "word"


def name_words(name: str) -> list[str]:
    """The words of a name such as `order_id`, `orderId` or `stock-quote`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
