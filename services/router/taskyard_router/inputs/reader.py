"""A tool's inputs while they are being filled, and which value belongs to which."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from taskyard_router.catalog.index import Profile
from taskyard_router.inputs.schema import SOURCES, TARGETS, Slot
from taskyard_router.text.features import Clues
from taskyard_router.text.sentence import Found, Sentence, name_words, stem, word_set

MONEY = word_set("amount price cost total sum fee usd budget")
_LABEL_LINKS = word_set(": = # is of number no . id")


@dataclass
class Form:
    """A tool's inputs as they are being filled."""

    profile: Profile
    clues: Clues
    harmless: bool
    taken: set[int] = field(default_factory=set)
    """The words that have filled an input."""
    done: set[str] = field(default_factory=set)
    """The inputs that the text has given."""
    lengths: set[int] = field(default_factory=set)
    """Those of them that gave a length of time, and so are not the ends of a range."""

    @property
    def sentence(self) -> Sentence:
        return self.clues.sentence

    def peers(self, slot: Slot) -> list[Slot]:
        """The other inputs that could take the same kind of value."""
        return [other for other in self.profile.slots if other.kind == slot.kind and other is not slot]

    def free(self, found: Sequence[Found]) -> list[Found]:
        return [each for each in found if each.start not in self.taken]

    def assign(self, slot: Slot, found: Sequence[Found]) -> list[Found]:
        """Where inputs of one kind compete, a value goes to the one whose label it has, and never by position."""
        peers = self.peers(slot)
        if not peers:
            return list(found)
        if labelled := [each for each in found if self.is_labelled(slot, each)]:
            return labelled
        if not slot.required or any(p.required and not any(self.is_labelled(p, f) for f in found) for p in peers):
            return []
        return [each for each in found if not any(self.is_labelled(peer, each) for peer in peers)]

    def is_labelled(self, slot: Slot, found: Found) -> bool:
        shared = {word for peer in self.peers(slot) for word in name_words(peer.name)}
        labels = {stem(word) for word in name_words(slot.name) if word not in shared and word != "a"}
        if labels & SOURCES:
            labels.add("from")
        elif labels & TARGETS:
            labels |= {"to", "until", "into"}
        before = (self.sentence.at(found.start - distance) for distance in (1, 2, 3))
        label = next((word for word in before if word in labels or word not in _LABEL_LINKS), "")
        if slot.kind == "number":
            is_money = any(each.end == found.start or each.start == found.end for each in self.clues.currencies)
            if stem(self.sentence.at(found.end)) in labels or (is_money and not labels.isdisjoint(MONEY)):
                return True
        return stem(label) in labels
