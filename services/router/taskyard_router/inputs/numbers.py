"""Reads numbers, and identifiers such as an order's."""

from taskyard_router.inputs.reader import UNCLEAR, FillState, Reader, Slot
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, stem
from taskyard_router.text.vocabulary import with_listed
from taskyard_router.text.word_lists import word_set

_ALTERING_WORDS = word_set("% ‰ percent half twice double dozen ¢ cent cents penny pence grand")


class NumberReader(Reader):
    kind = "number"
    types = ("number", "integer")

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        found = state.untaken(state.features.numbers)
        if state.peers(slot):
            return state.assign(slot, found)
        if slot.required:
            return unlabelled_numbers(state)
        labelled = [each for each in found if state.is_labelled(slot, each)]
        return labelled or [each for each in found if state.sentence.at(each.start - 1) in ("top", "first")]

    def has_label(self, features: Features, found: Found, labels: set[str]) -> bool:
        return stem(features.sentence.at(found.end)) in labels  # "3 nights"


def unlabelled_numbers(state: FillState) -> list[Found]:
    """The numbers that no input has taken. "2 * 50", "half of 50", "50%" and "50m" are unclear, and not 50."""
    found = state.untaken(state.features.numbers)
    words = enumerate(state.sentence.words)
    numeric = {i for i, word in words if word.text[0].isdigit() or word.lower in _ALTERING_WORDS}
    return found if numeric - state.taken <= covered(found) else [UNCLEAR]


class IdentifierReader(Reader):
    """A word with a digit, as in "order B-9", or a code in capitals after the input's name: "coupon SUMMER"."""

    kind = "identifier"
    hints = ("id", "uuid", "number", "no", "code", "sku", "reference", "ref", "key", "isbn")

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        found = state.untaken(state.sentence.select(lambda word: any(map(str.isdigit, word.text))))
        if labelled := [each for each in found if state.is_labelled(slot, each)]:
            alike = [each for each in found if each.value[0].isdigit() == labelled[0].value[0].isdigit()]
            return with_listed(state.sentence, labelled, alike)
        if state.tool.takes("number") or not slot.required:
            found = [each for each in found if each.start not in covered(state.features.numbers)]
        if found or not slot.required:
            return state.assign(slot, found)
        codes = state.untaken(state.sentence.select(lambda word: word.text.isupper() and word.is_content))
        return [code for code in codes if state.is_labelled(slot, code)]
