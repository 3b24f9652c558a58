"""Tickers and company names. The companies themselves come from a tool's vocabulary."""

from collections.abc import Sequence

from taskyard_router.inputs.reader import FillState, Slot
from taskyard_router.inputs.subjects import SubjectReader
from taskyard_router.text.features import Features, per_text
from taskyard_router.text.sentence import Found, covered
from taskyard_router.text.vocabulary import Mention
from taskyard_router.text.word_lists import STOP_WORDS, word_set

COMPANY_SUFFIXES = word_set("inc corp corporation co company ltd plc group holdings")
SHARE_WORDS = word_set("stock share")
_MARKED = 0.25
"""What a marked ticker adds to the score of a tool that needs one."""


class TickerReader(SubjectReader):
    kind = "ticker"
    hints = ("ticker", "symbol")
    advice = "Give a company's name or its ticker."

    def weigh(self, features: Features, count: int, has_subject: bool) -> tuple[float, str]:
        return (_MARKED, "it marks a ticker") if marked_tickers(features) else (0.0, "")

    def sure_values(self, state: FillState, slot: Slot) -> list[Found]:
        sure = super().sure_values(state, slot)
        return sure + [each for each in marked_tickers(state.features) if covered([each]).isdisjoint(covered(sure))]

    def may_be_a_value(self, state: FillState, name: Found) -> bool:
        # "price of gold" is not that of a company called Gold, unless the text says "stock".
        return not name.value.islower() or not state.tool.title.isdisjoint(state.features.content)

    def guesses(self, state: FillState, mentions: list[Mention]) -> Sequence[Found]:
        # A ticker may be a stop word that the vocabulary lacks: "ON stock".
        capitals = state.sentence.search(r"\b[A-Z]{2,5}(?= (?:stock|shares?)\b(?! (?:market|exchange)))")
        return super().guesses(state, mentions) or ([] if state.sentence.text.isupper() else capitals)


@per_text
def marked_tickers(features: Features) -> list[Found]:
    """The tickers that are written as such: "$meta", "(NYSE: LDI)"."""
    marked = r"(?<![\w$])\$([A-Za-z]{1,6}(?:[.-][A-Za-z]{1,2})?)\b|\([A-Z]{3,6}: ?([A-Z.]{1,7})\)"
    return [Found(each.value.upper(), each.start, each.end) for each in features.sentence.search(marked)]


def as_written(value: str) -> str:
    """A value as a caller would have to write it: a ticker that is also a word is marked, as in "$ON"."""
    return f"${value}" if value.isupper() and (value.lower() in STOP_WORDS or len(value) == 1) else value
