"""Reads an input that has a vocabulary. A name that the vocabulary lacks is passed on, for the tool to look up."""

from collections.abc import Sequence

from taskyard_router.inputs.reader import UNCLEAR, FillState, Reader, Slot
from taskyard_router.text.names import find_names
from taskyard_router.text.sentence import Found, covered, stem
from taskyard_router.text.vocabulary import Mention, Strength, strongest, with_listed


class SubjectReader(Reader):
    kind = "subject"
    preposition = "for"
    always_scored = True

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence = state.sentence
        mentions = state.features.mentions(slot.vocabulary) if slot.vocabulary else []
        sure = self.sure_values(state, slot)
        known = {(each.start, each.end): each for each in _trusted(state, mentions)}
        cues = slot.vocabulary.cues if slot.vocabulary else state.tool.cues
        runs = find_names(sentence, cues, state.taken | state.claimed | covered(sure), beside=sure)
        names = [known.get((run.start, run.end), run) for run in runs]
        if sure:
            return state.assign(slot, with_listed(sentence, sure, names))
        names = [name for name in names if name in mentions or self.may_be_a_value(state, name)]
        if not names:
            return state.assign(slot, self.guesses(state, mentions)) if state.harmless else []
        marked = [name for name in names if name.start and sentence.words[name.start].text[0].isupper()] or names
        listed = with_listed(sentence, marked[:1], names)
        # Two unknown words may be one name, as "Smith and Wesson" is.
        is_pair = len(listed) == 2 and not any(name in mentions or name.value.isupper() for name in listed)
        return state.assign(slot, listed) if set(marked) <= set(listed) and not is_pair else [UNCLEAR]

    def sure_values(self, state: FillState, slot: Slot) -> list[Found]:
        return [*_trusted(state, state.features.subjects(slot.vocabulary))] if slot.vocabulary else []

    def may_be_a_value(self, state: FillState, name: Found) -> bool:
        """Whether a name that the vocabulary lacks can be meant for this input."""
        return True

    def guesses(self, state: FillState, mentions: list[Mention]) -> Sequence[Found]:
        """Values that are also everyday words: "target" in "target stock price", but not "cost" in "share cost"."""
        doubtful = [each for each in mentions if stem(state.sentence.at(each.start)) not in state.tool.cues]
        doubtful = [each for each in doubtful if state.sentence.words[each.start].text != str(each.value).lower()]
        return strongest(state.sentence, doubtful)


def _trusted(state: FillState, mentions: list[Mention]) -> list[Mention]:
    """A misspelt name is corrected only for a harmless tool."""
    return [each for each in mentions if state.harmless or each.strength > Strength.MISSPELT]
