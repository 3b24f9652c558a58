"""The words of a text, in the form in which they are compared."""

import re
from dataclasses import dataclass

_WORD = re.compile(r"([^\W\d_]+(?:(?<=n)['\u2019]t\b)?|\d+)(?:['\u2019](?:s|d|m|ll|ve|re)\b)?", re.IGNORECASE)
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=...)(?:i?ations?|ments?|ings?|ions?|ies?|ied|ers?|est|ed|es|ly|(?<!s)s|e|y)$")
_DERIVED = re.compile(r"(?<=.{5})(?:ical|ic|al|ity|ive|ous|y|e)s?$")
_PLURALS = {"women": "woman", "men": "man", "children": "child", "people": "person", "feet": "foot", "indices": "index"}


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NEGATIONS = word_set("not no never without except excluding exclude unless neither nor non dont cannot")
_EMPTY = word_set(
    "a an the this that these those some any all each both of in on at to for from by with as into about and or but so "
    "then also is are was were be been being am do does did has have had having can could would will shall should may "
    "might must i me my mine we us our you your it its they them their he him his she her there here what which who "
    "whom whose when where why how much many please kindly thanks thank hi hello hey just like want need help let know "
    "tell show give get find look see check provide fetch retrieve calculate compute determine given using use"
)


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int

    @property
    def lower(self) -> str:
        return "not" if self.text[-2:-1] in ("'", "\u2019") else self.text.casefold()

    @property
    def stem(self) -> str:
        word = _PLURALS.get(self.lower, self.lower)
        stem = _ENDING.sub("", word)
        is_doubled = word.endswith(("ing", "ed")) and len(stem) > 3 and stem[-1] == stem[-2] and stem[-1] in "bgmnpt"
        return stem[:-1] if is_doubled else stem

    @property
    def is_content(self) -> bool:
        return self.lower not in _EMPTY

    def is_akin(self, other: "Word") -> bool:
        """Whether they differ as "history" and "historical" do."""
        roots = [_DERIVED.sub("", word.lower) for word in (self, other)]
        return self.stem == other.stem or roots[0] == roots[1]


def words_of(text: str) -> list[Word]:
    """Runs of letters and runs of digits: "A-17b" has three. "Apple's" is "Apple", and "don't" is one."""
    return [Word(found[1], *found.span(1)) for found in _WORD.finditer(text)]


def stems_of(text: str) -> set[str]:
    """With names such as `maxResults` taken both whole and apart."""
    return {word.stem for word in words_of(f"{text} {_CAMEL.sub(' ', text)}")}
