"""Reads what a request is about, if a vocabulary lists it or it is a ticker.

It does not know what a company sells, so "is Tesla down today" is left to the web search, and "Tesla stock" is a
quote.
"""

from taskyard_router.inputs.currency import currencies_in
from taskyard_router.inputs.reader import HINTED, FillState, Reader, Slot
from taskyard_router.text.features import Features, per_text
from taskyard_router.text.names import LOCATIVES
from taskyard_router.text.sentence import Found, covered, stem
from taskyard_router.text.vocabulary import Mention, Strength, strongest, with_listed
from taskyard_router.text.word_lists import STOP_WORDS, word_set

_MARKED = 0.25
"""What a marked ticker adds to the score of a tool that needs one."""


class SubjectReader(Reader):
    """A name that the vocabulary lacks is passed on, for the tool to look up."""

    kind = "subject"
    preposition = "for"
    is_distinctive = True
    finds_all = False
    suffixes: frozenset[str] = frozenset()
    """These may end a name, as "Inc" does."""
    nouns: frozenset[str] = frozenset()
    """These show that the word before is a name, as "stock" does."""

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence, own = state.sentence, self.find(state.features)
        mentions = state.features.mentions(slot.vocabulary) if slot.vocabulary else []
        # A misspelt name is corrected only for a harmless tool.
        mentions = [
            m for m in mentions if (state.harmless or m.strength > Strength.MISSPELT) and m.start not in covered(own)
        ]
        sure = [*own, *(each for each in state.features.subjects(*state.tool.vocabularies) if each in mentions)]
        if sure:
            sure += [each for each in mentions if each.strength >= Strength.PLAIN and each not in sure]
            # In "IBM on the Nasdaq" and "Apple in bitcoin", the second name is no subject.
            first = min(sure, key=lambda each: each.start)
            sure = [each for each in sure if each is first or sentence.before(each.start) not in ("in", "on")]
        known = {(each.start, each.end): each for each in mentions}
        runs = [
            known.get((run.start, run.end), run) for run in state.runs() if covered([run]).isdisjoint(covered(sure))
        ]
        if sure := state.untaken(sure):
            others = [
                *mentions,
                *(run for run in runs if run.value[0].isupper() and run.start not in covered(mentions)),
            ]
            return state.assign(slot, with_listed(sentence, sure, others))
        if names := [run for run in runs if self._stands_as_a_name(state, slot, run, is_known=run in mentions)]:
            listed = with_listed(sentence, ([n for n in names if n.start and n.value[0].isupper()] or names)[:1], runs)
            # Two unknown words may be one name, as "Smith and Wesson" is.
            if len(listed) == 2 and not any(name in mentions or name.value.isupper() for name in listed):
                return [Found(None, listed[0].start, listed[1].end)]
            return state.assign(slot, listed)
        # A value may also be an everyday word: "target" in "target stock price", but not "cost" in "share cost".
        doubtful = [each for each in mentions if stem(sentence.at(each.start)) not in state.tool.cues]
        doubtful = [each for each in doubtful if sentence.words[each.start].text != str(each.value).lower()]
        return state.assign(slot, strongest(sentence, doubtful)) if state.harmless else []

    def _stands_as_a_name(self, state: FillState, slot: Slot, run: Found, *, is_known: bool) -> bool:
        sentence, written = state.sentence, state.sentence.cut(run.start, run.end)
        if run.value is None or not written[0].isalpha():
            return run.value is None
        if is_known or written.isupper() or (written[0].isupper() and (run.start or state.mark(slot, run) > HINTED)):
            return True
        if not self.nouns:
            return state.mark(slot, run) > HINTED
        # "price of gold" is not that of a company called Gold, unless the text says "stock".
        is_placed = sentence.at(run.start - 1) in LOCATIVES and not self.nouns.isdisjoint(state.features.stems)
        is_unusual = not state.features.encoder.is_word(written.casefold()) and state.mark(slot, run) > HINTED
        return (
            run.end == run.start + 1
            and written.isalpha()
            and (is_unusual or (is_placed and sentence.at(run.end) in ".?!"))
        )


class TickerReader(SubjectReader):
    kind = "ticker"
    names = ("ticker",)
    suffixes = word_set("inc corp corporation co company ltd plc group holdings")
    nouns = word_set("stock share")
    wording = suffixes | nouns | word_set("ticker symbol nyse nasdaq")

    def find(self, features: Features) -> list[Found]:
        return marked_tickers(features)

    def weigh(self, features: Features, count: int, has_subject: bool) -> tuple[float, str]:
        return (_MARKED, "it marks a ticker") if marked_tickers(features) else (0.0, "")

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        # A ticker may be a stop word that the vocabulary lacks: "ON stock".
        capitals = state.sentence.search(r"\b[A-Z]{2,5}(?= (?:stock|shares?)\b(?! (?:market|exchange)))")
        money = covered(currencies_in(state.features))
        found = [each for each in super().read(state, slot) if isinstance(each, Mention) or each.end - 1 not in money]
        return found or ([] if state.sentence.text.isupper() else capitals)


@per_text
def marked_tickers(features: Features) -> list[Found]:
    """The tickers that are written as such: "$meta", "(NYSE: LDI)"."""
    marked = r"(?<![\w$])\$([A-Za-z]{1,6}(?:[.-][A-Za-z]{1,2})?)\b|\([A-Z]{3,6}: ?([A-Z.]{1,7})\)"
    return [Found(each.value.upper(), each.start, each.end) for each in features.sentence.search(marked)]


def as_written(value: str) -> str:
    """A value as a caller would have to write it: a ticker that is also a word is marked, as in "$ON"."""
    return f"${value}" if value.isupper() and (value.lower() in STOP_WORDS or len(value) == 1) else value
