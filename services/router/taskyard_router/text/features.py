"""Everything that can be read from one piece of text, worked out once and only if it is needed."""

from datetime import date
from functools import cached_property
from itertools import pairwise

from taskyard_embeddings.minilm import Vector
from taskyard_router.catalog.index import Profile, without_values
from taskyard_router.domains.arithmetic import read_expression
from taskyard_router.domains.currency import find_currencies
from taskyard_router.text.days import find_days
from taskyard_router.text.encoders import Encoder
from taskyard_router.text.numbers import signed_numbers
from taskyard_router.text.periods import find_periods
from taskyard_router.text.phrasing import MAX_PHRASE_CHARS, frame, is_code, opening, tidy, wants_a_lesson
from taskyard_router.text.sentence import NEGATIONS, QUOTED, Found, Sentence, covered, stem
from taskyard_router.text.vocabulary import Mention, Vocabulary


class Clues:
    def __init__(self, text: str, encoder: Encoder, today: date) -> None:
        self.text = text
        self.sentence = Sentence(text)
        self._encoder = encoder
        self.today = today
        self._mentions: dict[Vocabulary, list[Mention]] = {}
        self._subjects: dict[Vocabulary, list[Mention]] = {}
        self._bare: dict[Profile, str] = {}
        self._vectors: dict[str, Vector] = {}

    @cached_property
    def stems(self) -> set[str]:
        return {stem(word.lower) for word in self.sentence.words}

    @cached_property
    def named(self) -> set[str]:
        """The stems of the words that name something."""
        return {stem(w.lower) for w in self.sentence.words if w.names_something and not any(map(str.isdigit, w.text))}

    @cached_property
    def opening(self) -> str:
        return opening(self.sentence)

    @cached_property
    def frame(self) -> str:
        return frame(self.sentence)

    @cached_property
    def other_days(self) -> list[Found]:
        """Those that are not today."""
        return [each for each in self.days if each.value != self.today]

    @cached_property
    def expression(self) -> str | None:
        return read_expression(self.text)

    @cached_property
    def currencies(self) -> list[Found]:
        return find_currencies(self.sentence)

    @cached_property
    def wanted_currencies(self) -> list[Found]:
        """Those that the answer should be in: "in euros and yen"."""
        wanted: list[Found] = []
        for each in self.currencies:
            is_listed = bool(wanted) and self.sentence.is_listed(wanted[-1], each)
            if is_listed or self.sentence.at(each.start - 1) in ("in", "into", "to"):
                wanted.append(each)
        return wanted

    @cached_property
    def wants_a_lesson(self) -> bool:
        return wants_a_lesson(self.text)

    @cached_property
    def days(self) -> list[Found]:
        return find_days(self.sentence, self.today)

    @cached_property
    def numbers(self) -> list[Found]:
        return signed_numbers(self.sentence)

    @cached_property
    def sums(self) -> list[Found]:
        """The numbers that are not years or parts of a date."""
        dated = covered([*self.days, *find_periods(self.sentence, self.today)])
        return [number for number in self.numbers if number.start not in dated]

    @cached_property
    def listings(self) -> list[Found]:
        """Tickers that are marked as such: "$meta", "(NYSE: LDI)"."""
        found = self.sentence.search(
            r"(?<![\w$])\$([A-Za-z]{1,6}(?:[.-][A-Za-z]{1,2})?)\b|\([A-Z]{3,6}: ?([A-Z.]{1,7})\)"
        )
        return [Found(each.value.upper(), each.start, each.end) for each in found]

    @cached_property
    def is_hedged(self) -> bool:
        """Whether it holds a negation or a condition, outside quotation marks."""
        quoted = covered(self.sentence.search(QUOTED))
        return any(word.lower in NEGATIONS and i not in quoted for i, word in enumerate(self.sentence.words))

    def mentions(self, vocabulary: Vocabulary) -> list[Mention]:
        if vocabulary not in self._mentions:
            self._mentions[vocabulary] = vocabulary.find(self.sentence)
        return self._mentions[vocabulary]

    def subjects(self, *vocabularies: Vocabulary) -> list[Mention]:
        """The values that the text is surely about."""
        for vocabulary in vocabularies:
            if vocabulary not in self._subjects:
                self._subjects[vocabulary] = vocabulary.subjects(self.sentence, self.mentions(vocabulary))
        return [found for vocabulary in vocabularies for found in self._subjects[vocabulary]]

    def names(self, profile: Profile) -> list[Mention]:
        """For the default tool, the values of other tools that are given by name, and so may be meant in any sense."""
        named = [each for each in self.subjects(*profile.borrowed) if not is_code(self.sentence, each)]
        # "The Dow" has only the one sense.
        return [each for each in named if "the" not in (self.sentence.at(each.start - 1), self.sentence.at(each.start))]

    def bare(self, profile: Profile) -> str:
        """Without its subjects, a text is near the examples that ask the same, whatever they ask it of."""
        if profile not in self._bare:
            subjects = self.subjects(*profile.vocabularies) or self.names(profile)
            # One span for a whole list, so that its "and" goes too.
            joins = [Found(None, a.end, b.start) for a, b in pairwise(subjects) if self.sentence.is_listed(a, b)]
            text = self.sentence.without([*subjects, *joins]) if subjects else self.text
            if not subjects and len(text) <= MAX_PHRASE_CHARS:
                text = without_values(self.sentence, profile.slots, profile.cues)
            self._bare[profile] = text
        return self._bare[profile]

    def vector(self, profile: Profile) -> Vector:
        return self.encoded(self.bare(profile))

    def encoded(self, text: str) -> Vector:
        if text not in self._vectors:
            self._vectors[text] = self._encoder.encode(tidy(text))
        return self._vectors[text]
