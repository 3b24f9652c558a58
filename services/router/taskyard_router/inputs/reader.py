"""The reader protocol, and what a reader is given. Every reader is registered in `taskyard_router.readers`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, Sentence, name_words, stem
from taskyard_router.text.vocabulary import Vocabulary
from taskyard_router.text.word_lists import word_set

UNCLEAR = Found(None, 0, 0)
"""What a reader gives when the text has a value that cannot be read for certain. The caller is then asked."""
ABSENT = -0.05
"""What a capability's score loses when the text lacks a value that it needs."""

_SOURCES = word_set("from source origin base start since")
_TARGETS = word_set("to target destination quote end until into")
_LABEL_LINKS = word_set(": = # is of number no . id")


class Reader:
    """Reads one kind of value. A subclass sets `kind` and `read`, and overrides the rest only if it needs to."""

    kind = "other"
    """Inputs of one kind compete for the same values."""
    types: tuple[str, ...] = ()
    """It reads the inputs of these JSON Schema types, where "enum" counts as one."""
    hints: tuple[str, ...] = ()
    """It reads a string input that has one of these as its `format`, or as the last word of its name."""
    advice = ""
    """Added to the question when the value is missing."""
    preposition = ""
    """Set if the value is what a request is about, and so carries over to a follow-up: "in" for a place."""
    always_scored = False
    """Whether a text can ask for such an input's tool and yet be far in meaning from the tool's examples."""

    def read(self, state: "FillState", slot: "Slot") -> list[Found]:
        """Every value that the text offers for this input. The value None stands for one that is unclear."""
        return []

    def takes_input(self, name: str, json_type: object) -> bool:
        return json_type in self.types

    def weigh(self, features: Features, count: int, has_subject: bool) -> tuple[float, str]:
        """What the text adds to the score of a tool that requires `count` such inputs, and the reason to show."""
        return 0.0, ""

    def claims(self, features: Features) -> list[Found]:
        """The words that are surely of this kind, and so must not be taken for a name."""
        return []

    def has_label(self, features: Features, found: Found, labels: set[str]) -> bool:
        """Whether a value is marked as an input's in some other way than by one of `labels` before it."""
        return False


@dataclass(frozen=True)
class Slot:
    """One input of a tool."""

    name: str
    reader: Reader
    required: bool
    schema: Mapping[str, Any]
    vocabulary: Vocabulary | None = None

    @property
    def kind(self) -> str:
        return self.reader.kind

    @property
    def choices(self) -> list[Any]:
        listed = self.schema.get("enum")
        return [value for value in listed if value is not None] if isinstance(listed, list) else []

    @property
    def is_free_text(self) -> bool:
        return self.kind in ("text", "query") and not self.vocabulary


@dataclass(frozen=True, eq=False)
class Signature:
    """What a reader may know of a capability: its first tool's inputs and outputs, and the words that ask for it."""

    slots: tuple[Slot, ...]
    outputs: Mapping[str, Mapping[str, Any]]
    vocabularies: tuple[Vocabulary, ...]
    examples: tuple[str, ...]
    is_default: bool
    """Whether it takes the texts that nothing else matches."""
    title: frozenset[str]
    """The stems of the words in its name."""
    cues: frozenset[str]
    """The stems of the words that ask for it, such as "forecast", and not of those that give it an input."""
    wording: frozenset[str]
    """The stems of all the words in its examples and descriptions."""

    def takes(self, *kinds: str) -> bool:
        return any(slot.kind in kinds for slot in self.slots)

    def is_source(self, slot: Slot) -> bool:
        """Of two inputs of one kind, whether this is the "from": by its name, or else because it is listed first."""
        words = set(name_words(slot.name))
        first = next(other for other in self.slots if other.kind == slot.kind)
        return bool(words & _SOURCES) or (not words & _TARGETS and slot is first)


@dataclass
class FillState:
    """What the readers share while they fill one tool's inputs from one text. Words are known by their positions."""

    tool: Signature
    features: Features
    harmless: bool
    """False for a tool that could do harm, for which a reader must not guess."""
    claimed: set[int]
    """The words that any reader `claims`."""
    taken: set[int] = field(default_factory=set)
    """The words that have filled an input."""
    lengths: set[int] = field(default_factory=set)
    """The words that filled an enum, such as "six months", and so are not the ends of a range of dates."""
    given: set[str] = field(default_factory=set)
    """The names of the inputs that the text has given."""

    @property
    def sentence(self) -> Sentence:
        return self.features.sentence

    def peers(self, slot: Slot) -> list[Slot]:
        """The other inputs of the same kind."""
        return [other for other in self.tool.slots if other.kind == slot.kind and other is not slot]

    def untaken(self, found: Sequence[Found]) -> list[Found]:
        return [each for each in found if each.start not in self.taken]

    def assign(self, slot: Slot, found: Sequence[Found]) -> list[Found]:
        """The values that are this input's. Among peers, a value goes by its label, and never by its position."""
        peers = self.peers(slot)
        if not peers:
            return list(found)
        if labelled := [each for each in found if self.is_labelled(slot, each)]:
            return labelled
        if not slot.required or any(p.required and not any(self.is_labelled(p, f) for f in found) for p in peers):
            return []
        return [each for each in found if not any(self.is_labelled(peer, each) for peer in peers)]

    def is_labelled(self, slot: Slot, found: Found) -> bool:
        """Whether a word of the input's name marks the value, as in "order no. 17"."""
        shared = {word for peer in self.peers(slot) for word in name_words(peer.name)}
        labels = {stem(word) for word in name_words(slot.name) if word not in shared and word != "a"}
        if labels & _SOURCES:
            labels.add("from")
        elif labels & _TARGETS:
            labels |= {"to", "until", "into"}
        before = (self.sentence.at(found.start - distance) for distance in (1, 2, 3))
        label = next((word for word in before if word in labels or word not in _LABEL_LINKS), "")
        return stem(label) in labels or slot.reader.has_label(self.features, found, labels)
