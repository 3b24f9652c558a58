"""The features of one piece of text: all that can be read from it without knowing which tool it asks for."""

import re
from collections.abc import Callable
from datetime import date
from functools import cache, cached_property
from typing import TypeVar
from weakref import WeakKeyDictionary

from cachetools import cached

from taskyard_embeddings.minilm import Vector
from taskyard_router.text.days import find_days
from taskyard_router.text.encoders import Encoder
from taskyard_router.text.meanings import Contrast
from taskyard_router.text.numbers import signed_numbers
from taskyard_router.text.sentence import QUOTED, Found, Sentence, stem
from taskyard_router.text.vocabulary import Mention, Vocabulary
from taskyard_router.text.word_lists import AUXILIARIES, COURTESIES, JOINERS, QUESTION_WORDS, REQUEST_VERBS, word_set

T = TypeVar("T")
MAX_PHRASE_CHARS = 400
"""Only this much of a text is compared by meaning."""
_MAX_TOPIC_WORDS = 4
_LEAD = word_set("and now first finally but so yo go ahead to quickly") | COURTESIES
_ASKS = re.compile(
    r"(?:(?:can|could|would|will) (?:you|we)|(?:i|we)(?:'d| would)? (?:want|need|like)(?: you)? to"
    r"|(?:we|you) (?:should|must|have to)|(?:can|could|may) i (?:get|have))\b"
)
_FORMAT = re.compile(
    r"(?i)\b((?:in|as|using) (?:(?:the |an? |this )?form(?:at)?\b[^,;?!]{1,40}?|(?:[^\s,;]+ ){1,2}format"
    r"|(?:yy(?:yy)?|mm|dd|hh)(?:[-/.:]?(?:yy|mm|dd|ss))+))(?=(?:,? please)?[.?!]*\s*$)"
)


class Features:
    """Each is worked out once, since every candidate capability asks for it. Readers add theirs with `per_text`."""

    def __init__(self, text: str, encoder: Encoder, today: date) -> None:
        self.text = text
        self.today = today
        self.encoder = encoder
        self.sentence = sentence = Sentence(text)
        self.stems = {stem(word.lower) for word in sentence.words}
        self.content = {stem(w.lower) for w in sentence.words if w.is_content and not any(map(str.isdigit, w.text))}
        """The stems of the content words that have no digit."""
        self.start, self.is_asked = _request_start(sentence)
        """Where the request itself starts, and whether the words before it ask for something: "could you"."""
        self.first_word = stem(first := sentence.at(self.start))
        self.question_word = first if first in QUESTION_WORDS | AUXILIARIES else ""
        self.frame = frame(sentence)
        self.asks_how_to = asks_how_to(text)
        self.encoded: Callable[[str], Vector] = cache(lambda phrase: encoder.encode(normalize(phrase)))
        mentions = cache(lambda vocabulary: vocabulary.find(sentence))
        self.mentions: Callable[[Vocabulary], list[Mention]] = mentions
        self._subjects = cache(lambda vocabulary: vocabulary.subjects(sentence, mentions(vocabulary)))

    @cached_property
    def days(self) -> list[Found]:
        return find_days(self.sentence, self.today)

    @cached_property
    def other_days(self) -> list[Found]:
        """The days that are not today."""
        return [each for each in self.days if each.value != self.today]

    @cached_property
    def numbers(self) -> list[Found]:
        return signed_numbers(self.sentence)

    @cached_property
    def quoted(self) -> list[Found]:
        return self.sentence.search(QUOTED)

    @cached_property
    def has_list(self) -> bool:
        return any(self.sentence.at(index - 1) in JOINERS for index in self.sentence.content)

    @cached_property
    def formats(self) -> list[Found]:
        """The last words, if they say how to write the answer: "in the format of YYYY", "in JSON format"."""
        return self.sentence.search(_FORMAT)

    def nearness(self, word: str, kind: Contrast) -> float:
        return float(self.encoded(word) @ kind.direction(self.encoder))

    def subjects(self, *vocabularies: Vocabulary) -> list[Mention]:
        """The values of these vocabularies that the text is surely about."""
        return [found for vocabulary in vocabularies for found in self._subjects(vocabulary)]


def per_text(find: Callable[[Features], T]) -> Callable[[Features], T]:
    """Cache a function's result for as long as the features live, so that no caller's text outlives its request."""
    return cached(WeakKeyDictionary(), key=lambda features: features)(find)


def _request_start(sentence: Sentence) -> tuple[int, bool]:
    at, is_asked = 0, False
    while at < min(len(sentence.words), 12):
        if match := _ASKS.match(" ".join(sentence.at(at + offset) for offset in range(6))):
            at, is_asked = at + len(match[0].split()), True
        elif sentence.at(at) in _LEAD or not sentence.at(at)[0].isalnum():
            at, is_asked = at + 1, is_asked or sentence.at(at) in ("please", "kindly")
        else:
            break
    return at, is_asked


def frame(sentence: Sentence) -> str:
    """The words before bare topics, such as "who was" or "tell me about". It is empty if the text says more."""
    words = [word for word in sentence.words if word.text not in "?.!" and word.lower != "please"]
    start = next((i for i, word in enumerate(words) if word.is_content), 0)
    topic = [word for word in words[start:] if word.lower not in JOINERS]
    is_bare = all((w.is_content or w.text in "()+#") and not w.is_possessive for w in topic)
    if start and is_bare and len(topic) <= _MAX_TOPIC_WORDS and words[0].lower in QUESTION_WORDS | REQUEST_VERBS:
        return " ".join(word.lower for word in words[:start])
    return ""


def asks_how_to(text: str) -> bool:
    """Whether it asks how a thing is done or works. "How to refund this" is about a real case, and does not."""
    how_to = r"^how to\b(?!.*\b(?:this|these)\b)|^how do(?:es)? .* work$|\b(?:explained|tutorial)$"
    return bool(re.search(how_to, normalize(text)))


def is_code(sentence: Sentence, found: Found) -> bool:
    written = sentence.cut(found.start, found.end)
    return written.isupper() or written.startswith("$")


def normalize(phrase: str) -> str:
    """A phrase as it is encoded: without case, closing marks or numbers' values, which do not change the tool."""
    plain = re.sub(r"\w(?:[\w,.-]*\w)?", _without_value, phrase[:MAX_PHRASE_CHARS].casefold())
    return plain.strip(" \t\n?.!,;")


def _without_value(word: re.Match[str]) -> str:
    """One stand-in for all numbers and codes such as A-17. A name such as "ps5" is kept."""
    return "12" if re.search(r"^\d|-\d|\d\d", word[0]) else word[0]
