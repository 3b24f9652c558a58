"""The features of one piece of text: all that can be read from it without knowing which tool it asks for."""

from collections.abc import Callable
from datetime import date
from functools import cache, cached_property
from typing import TypeVar
from weakref import WeakKeyDictionary

from cachetools import cached

from taskyard_embeddings.minilm import Vector
from taskyard_router.text.days import find_days
from taskyard_router.text.encoders import Encoder
from taskyard_router.text.numbers import signed_numbers
from taskyard_router.text.phrasing import asks_how_to, frame, normalize, question_word
from taskyard_router.text.sentence import QUOTED, Found, Sentence, covered, stem
from taskyard_router.text.vocabulary import Mention, Vocabulary
from taskyard_router.text.word_lists import NEGATIONS

T = TypeVar("T")


class Features:
    """Each is worked out once, since every candidate capability asks for it. Domains add theirs with `per_text`."""

    def __init__(self, text: str, encoder: Encoder, today: date) -> None:
        self.text = text
        self.today = today
        self.sentence = sentence = Sentence(text)
        self.stems = {stem(word.lower) for word in sentence.words}
        self.content = {stem(w.lower) for w in sentence.words if w.is_content and not any(map(str.isdigit, w.text))}
        """The stems of the content words that have no digit."""
        self.question_word = question_word(sentence)
        self.frame = frame(sentence)
        self.asks_how_to = asks_how_to(text)
        self.encoded: Callable[[str], Vector] = cache(lambda phrase: encoder.encode(normalize(phrase)))
        self.mentions: Callable[[Vocabulary], list[Mention]] = cache(lambda vocabulary: vocabulary.find(sentence))
        self._subjects: dict[Vocabulary, list[Mention]] = {}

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
    def is_hedged(self) -> bool:
        """Whether the text has a negation or a condition, outside quotation marks."""
        quoted = covered(self.sentence.search(QUOTED))
        return any(word.lower in NEGATIONS and i not in quoted for i, word in enumerate(self.sentence.words))

    def subjects(self, *vocabularies: Vocabulary) -> list[Mention]:
        """The values of these vocabularies that the text is surely about."""
        for vocabulary in vocabularies:
            if vocabulary not in self._subjects:
                self._subjects[vocabulary] = vocabulary.subjects(self.sentence, self.mentions(vocabulary))
        return [found for vocabulary in vocabularies for found in self._subjects[vocabulary]]


def per_text(find: Callable[[Features], T]) -> Callable[[Features], T]:
    """Cache a function's result for as long as the features live, so that no caller's text outlives its request."""
    return cached(WeakKeyDictionary(), key=lambda features: features)(find)
