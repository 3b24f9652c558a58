"""The reader protocol, and what a reader is given. Every reader is registered in `taskyard_router.readers`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

from taskyard_router.text.deeds import ordered_deed
from taskyard_router.text.features import Features
from taskyard_router.text.names import find_runs
from taskyard_router.text.sentence import Found, Sentence, covered, name_words, root, stem
from taskyard_router.text.vocabulary import Vocabulary
from taskyard_router.text.word_lists import ARTICLES, FUNCTION_WORDS, PREPOSITIONS, word_set

ABSENT = -0.05
"""What a capability's score loses when the text lacks a value that it needs."""

_PRICES = ("price", "amount", "cost", "total")
_SOURCES = word_set("from source src origin base start since departure old")
_TARGETS = word_set("to target destination dest dst quote end until into arrival new recipient")
_LINKS = word_set(": = # $ € £ [ ( is of as at to be being number numbered no . id name named called titled") | ARTICLES
_DIRECTIONS = {"to": "to", "into": "to", "onto": "to", "from": "from", "out": "from", "off": "off", "by": "by"}
OPENERS = word_set(": saying says")

# How firmly the words around a value tie it to an input.
HINTED, MARKED, LABELLED = 1, 2, 5


class Reader:
    """Reads one kind of value. A subclass sets `kind` and `find`, and overrides the rest only if it needs to."""

    kind = "other"
    """Inputs of one kind compete for the same values. A string input with this as its `format` gets this reader."""
    types: tuple[str, ...] = ()
    """It reads the inputs of these JSON Schema types, where "enum" counts as one."""
    names: tuple[str, ...] = ()
    """It reads a string input whose name ends in one of these words, unless the tool's examples show otherwise."""
    possible_names: tuple[str, ...] = ()
    """As `names`, but only if an example has such a value."""
    is_evident = True
    """Whether a value shows its kind, as an email address does. If not, an optional input needs it to be marked."""
    wording: frozenset[str] = frozenset()
    """Words that go with such a value, and add nothing to it."""
    advice = ""
    """Added to the question when the value is missing."""
    preposition = ""
    """Set if the value is what a request is about, and so carries over to a follow-up: "in" for a place."""
    is_whole_request = False
    """Whether a value is all of a request, as a sum is. Such a text is never cut."""
    is_distinctive = False
    """Whether a text with such a value can ask for a tool, and yet be far in meaning from its examples."""
    finds_all = True
    """Whether `find` misses no value, so that examples with none show that the input is of another kind."""

    def find(self, features: Features) -> list[Found]:
        """The values of this kind, as far as the text alone shows them. The value None stands for an unclear one."""
        return []

    def read(self, state: "FillState", slot: "Slot") -> list[Found]:
        """The values that the text gives for this input."""
        return state.assign(slot, self.find(state.features))

    def weigh(self, features: Features, count: int, has_subject: bool) -> tuple[float, str]:
        """What the text adds to the score of a tool that requires `count` such inputs, and the reason to show."""
        return 0.0, ""

    def result_unit(self, features: Features) -> str:
        """The unit of the tool's answer, if this input's value settles it."""
        return ""

    def split_operation(self, text: str) -> "tuple[str, Operation] | None":
        """The request, and an operation on its answer, if the text has one at either end."""
        return None

    def read_operations(self, state: "FillState", inputs: list[dict[str, Any]]) -> None:
        """Set the state's `operations`, if the words among a request's values ask for any."""


@dataclass
class Phrasing:
    """How a tool's examples give one of its inputs."""

    before: set[str] = field(default_factory=set)
    after: set[str] = field(default_factory=set)
    """The stems of the words beside its values."""
    values: list[str] = field(default_factory=list)
    """As they were written."""
    directions: set[str] = field(default_factory=set)
    """Those of "to", "from", "off" and "by" that lead to its values."""


@dataclass(frozen=True, eq=False)
class Slot:
    """One input of a tool. For a list, `schema` has the type of its items."""

    name: str
    reader: Reader
    required: bool
    schema: Mapping[str, Any]
    vocabulary: Vocabulary | None = None
    is_list: bool = False
    phrasing: Phrasing = field(default_factory=Phrasing)

    @property
    def kind(self) -> str:
        return self.reader.kind

    @property
    def choices(self) -> list[Any]:
        listed = self.schema.get("enum")
        return [value for value in listed if value is not None] if isinstance(listed, list) else []

    @property
    def is_free_text(self) -> bool:
        return self.kind in ("text", "prose", "query")

    @property
    def description(self) -> str:
        return str(self.schema.get("description", ""))[:400]

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.schema.get("minimum"), self.schema.get("maximum")
        return low if isinstance(low, int | float) else -inf, high if isinstance(high, int | float) else inf

    @cached_property
    def labels(self) -> frozenset[str]:
        """The stems of the words in its name."""
        return frozenset(map(stem, name_words(self.name)))

    @cached_property
    def described(self) -> frozenset[str]:
        """The stems of the words in its title and description."""
        return frozenset(map(stem, name_words(f"{self.schema.get('title', '')} {self.description}")))

    @cached_property
    def samples(self) -> list[str]:
        """The values that its schema shows: the default, `examples`, and those after "such as" or in quotes."""
        shown = [self.schema.get("default"), *(ex if isinstance(ex := self.schema.get("examples"), list) else ())]
        if listed := re.search(r"(?:e\.g\.?|such as|for example|like|one of)[,:]? ([^.()]+)", self.description):
            shown += re.split(r",? (?:or|and) |, ", listed[1])
        shown += re.findall(r"(?<!\w)['\"]([^'\"]+)['\"]", self.description)
        return [value for each in shown if isinstance(each, str) and (value := each.strip(" '\""))]


@dataclass(eq=False)
class Signature:
    """What a reader may know of a capability: its first tool's inputs and outputs, and the words that ask for it."""

    slots: tuple[Slot, ...]
    outputs: Mapping[str, Mapping[str, Any]]
    examples: tuple[str, ...]
    is_default: bool
    """Whether it takes the texts that nothing else matches."""
    title: frozenset[str]
    """The stems of the words in its name."""
    wording: frozenset[str] = frozenset()
    """The roots of the words that its manifest explains. Values in its examples are not among them."""
    input_wording: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each input, the roots in `wording` that only its schema has. They ask for that input."""
    cues: frozenset[str] = frozenset()
    """The stems of the content words that ask for it, such as "forecast"."""
    actions: frozenset[str] = frozenset()
    """The stems of the words that its name, descriptions and examples start with."""
    openers: frozenset[str] = frozenset()
    """The stems of the first words of those of its examples that are no questions."""
    verbs: frozenset[str] = frozenset()
    """The stems of all the words with which an order for it may start."""
    acts: bool = False
    """Whether it does something, and does not only look something up."""
    idioms: frozenset[str] = frozenset()
    """The numbers, dates and negations that its examples have and no input takes, with the next word: "52 week"."""

    @cached_property
    def vocabularies(self) -> tuple[Vocabulary, ...]:
        return tuple(dict.fromkeys(slot.vocabulary for slot in self.slots if slot.vocabulary))

    @cached_property
    def action_roots(self) -> frozenset[str]:
        return frozenset(map(root, self.actions))

    @cached_property
    def example_words(self) -> frozenset[str]:
        return frozenset(word.lower for example in self.examples for word in Sentence(example).words)

    @cached_property
    def answer_field(self) -> str | None:
        """The number in its output that "it" stands for: by its name, or because there is no other."""
        fields = {} if self.takes("query") else self.outputs
        numbers = [n for n, f in fields.items() if f.get("type") in ("number", "integer") and n != "cached_seconds"]
        named = (name for name in ("result", "converted", *_PRICES) if name in numbers)
        return next(named, numbers[0] if len(numbers) == 1 else None)

    @property
    def unit_field(self) -> str | None:
        """The output that says what its answer is in."""
        return "currency" if self.answer_field in _PRICES and "currency" in self.outputs else None

    def knows(self, word: str) -> bool:
        return root(word) in self.wording or ("-" in word and all(root(w) in self.wording for w in word.split("-")))

    def takes(self, *kinds: str) -> bool:
        return not self._kinds.isdisjoint(kinds)

    @cached_property
    def _kinds(self) -> frozenset[str]:
        return frozenset(slot.kind for slot in self.slots)

    def is_source(self, slot: Slot) -> bool:
        """Of two inputs of one kind, whether this is the "from": by its name, or else because it is listed first."""
        first = next(other for other in self.slots if other.kind == slot.kind)
        return bool(slot.labels & _SOURCES) or (not slot.labels & _TARGETS and slot is first)


@dataclass(frozen=True)
class Answer:
    """The number that a step gives and the unit that it is in, as a later step's input refers to them."""

    step: str
    value: str | None
    unit: str | None

    @classmethod
    def of(cls, step: str, tool: Signature, unit: str | None = None) -> "Answer":
        value, own_unit = (name and f"${{{step}.{name}}}" for name in (tool.answer_field, tool.unit_field))
        return cls(step, value, unit or own_unit)


class Operation(ABC):
    """Work on a step's answer, which a further step does: "multiply it by 10"."""

    action: str
    """What it does, as in "No tool here can convert that answer"."""
    is_certain = False
    """Whether its words can mean nothing else. "Times" and "plus" may be words of a topic."""

    @abstractmethod
    def input_for(self, tool: Signature, answer: Answer) -> dict[str, Any] | None:
        """The input with which this tool does it, or None if it is not a tool that can."""

    def unit_after(self, answer: Answer) -> str | None:
        return answer.unit


Combine = Callable[[Sequence[Answer], Callable[[Answer, Operation], Answer]], None]
"""Makes one answer of several. It is given them, and a function that adds the step for an operation."""


@dataclass
class FillState:
    """What the readers share while they fill one tool's inputs from one text. Words are known by their positions."""

    tool: Signature
    features: Features
    harmless: bool
    """False for a tool that could do harm, whose values need firmer marks."""
    is_example: bool = False
    """An example is known to ask for the tool, so its values need no marks."""
    taken: set[int] = field(default_factory=set)
    """The words that an input accounts for."""
    found: dict[str, list[Found]] = field(default_factory=dict)
    """The values of each input that has been read."""
    guessed: list[Slot] = field(default_factory=list)
    """The inputs whose values are only the likeliest reading."""
    operations: list[list[Operation]] = field(default_factory=list)
    """For each step, what the text asks to be done with its answer. It is empty if that is nothing."""
    combine: Combine | None = None

    @property
    def sentence(self) -> Sentence:
        return self.features.sentence

    def peers(self, slot: Slot) -> list[Slot]:
        """The other inputs of the same kind."""
        return [other for other in self.tool.slots if other.kind == slot.kind and other is not slot]

    @cached_property
    def dictation(self) -> int:
        """The position after a colon or "saying", if the tool takes prose. Otherwise, one past the end of the text."""
        words, quoted = self.sentence.words, covered(self.features.quoted)
        openers = (i for i, word in enumerate(words) if word.lower in OPENERS and i and i not in quoted)
        return (next(openers, len(words)) if self.tool.takes("prose") else len(words)) + 1

    def untaken(self, found: Sequence[Found], slot: Slot | None = None) -> list[Found]:
        """The values that no input has, and that are no mere part of a quotation or a dictated message."""
        sentence, quoted = self.sentence, self.features.quoted if self.tool.takes("prose", "text", "query") else []
        inside = covered(each for each in quoted if each.end - each.start > 3)
        found = [e for e in found if e.start not in self.taken and (e.start not in inside or e in quoted)]
        outside = [each for each in found if each.start < self.dictation]
        if slot is None or slot.kind == "prose":
            return found if slot else outside
        labelled = [each for each in found[len(outside) :] if self.mark(slot, each) >= LABELLED]
        if labelled and slot.is_list:
            return [*outside, *found[found.index(labelled[0]) :]]
        # A value may trail the message: "saying hello to #general".
        last = [each for each in found[len(outside) :] if sentence.at(each.end) in ".!?"]
        last = [e for e in last if slot.kind in ("date", "time") or sentence.at(e.start - 1) in PREPOSITIONS | {","}]
        if last and not (outside or labelled) and (slot.required or slot.reader.is_evident):
            return last if slot.required else self.guess(slot, last)
        return [*outside, *labelled]

    @cached_property
    def verb(self) -> int | None:
        """The position of the verb, if the text orders a deed."""
        return ordered_deed(self.features)

    def is_the_order(self, slot: Slot, found: Found) -> bool:
        """Whether a word is the text's verb, and no value of an optional input: "open" in "open an incident"."""
        word = stem(self.sentence.at(found.start))
        return not slot.required and word not in self.tool.openers and found.start == self.verb

    def runs(self) -> list[Found]:
        """The words that may be names, since nothing else explains them."""
        taken = self.taken | covered([*self.features.days, *self.features.quoted])
        taken |= set() if self.verb is None else {self.verb}
        return find_runs(self.sentence, self.tool.knows, taken)

    def guess(self, slot: Slot, found: list[Found]) -> list[Found]:
        self.guessed += [slot] * bool(found)
        return found

    def assign(self, slot: Slot, found: Sequence[Found]) -> list[Found]:
        """The values that are this input's. Among peers, a value goes by the words around it, not by its position."""
        found = self.untaken(found, slot)
        peers = self.peers(slot)
        if slot.reader.is_evident and not peers:
            return found
        rivals = [other for other in self.tool.slots if other is slot or not self.found.get(other.name)]
        owners: list[Slot | None] = []
        spent: set[int] = set()
        for position, each in enumerate(found):
            marks = {other: self.mark(other, each, spent) for other in rivals}
            # An input of another kind claims a value only by its name.
            marks = {o: m for o, m in marks.items() if m >= (HINTED if o.kind == slot.kind else LABELLED + 2)}
            best = [other for other, mark in marks.items() if mark == max(marks.values())]
            owner = best[0] if len(best) == 1 else None
            if (
                position
                and max(marks.values(), default=0) < LABELLED
                and self.sentence.is_listed(found[position - 1], each)
            ):
                owner = owners[-1] if owners[-1] and (owners[-1].is_list or not owner) else owner
            if owner and marks.get(owner, 0) < LABELLED + 2 and stem(self.sentence.at(each.end)) in owner.labels:
                spent.add(each.end)  # In "2 adults 3 children", "adults" is not the label of 3.
            owners.append(owner)
        for position in reversed(range(len(found) - 1)):
            if owners[position] is None and self.sentence.is_listed(found[position], found[position + 1]):
                owners[position] = owners[position + 1]
        for rival in rivals:  # An input with a firmly marked value has no claim on one that is only hinted at.
            held = {i: self.mark(rival, each) for i, each in enumerate(found) if owners[i] is rival}
            if not rival.is_list and max(held.values(), default=0) > HINTED:
                owners = [None if held.get(i) == HINTED else owner for i, owner in enumerate(owners)]
        if own := [each for each, owner in zip(found, owners, strict=True) if owner is slot]:
            return own
        free = [each for each, owner in zip(found, owners, strict=True) if owner is None]
        waiting = [peer for peer in peers if peer in rivals and peer not in owners]
        if self.is_example and slot.required:  # Authors tend to give values in the order of the inputs.
            free = [each for each in free if self.neighbours(each)[0] != "by"] or free
            return free[:1] if waiting and not slot.is_list else free
        if slot.required:
            return [] if any(peer.required for peer in waiting) else free
        if self.is_example and not slot.reader.is_evident and slot.kind != "prose":
            free = [e for e in free if self.neighbours(e)[0] in PREPOSITIONS or not str(e.value)[0].islower()]
        return free if (slot.reader.is_evident or self.is_example) and not waiting else []

    def mark(self, slot: Slot, found: Found, spent: set[int] | None = None) -> int:
        """How firmly the words beside a value tie it to an input: by its name, its examples or its description."""
        sentence, peers = self.sentence, self.peers(slot)
        labels = slot.labels.difference(*(peer.labels for peer in peers)) or (slot.labels if not peers else frozenset())
        leading = []
        for index in range(found.start - 1, found.start - 5, -1):
            leading += [] if index in (spent or ()) else [stem(sentence.at(index))]
            if sentence.at(index) not in _LINKS:
                break
        before, after = self.neighbours(found)
        # A name that is a common word marks only what follows it at once: "about the merger", "a = 3".
        is_labelled = before == slot.name or any(
            word in labels and (word not in _LINKS | FUNCTION_WORDS or leading[0] == "=") for word in leading
        )
        mark = (LABELLED + 2) * is_labelled or LABELLED * (after in labels - FUNCTION_WORDS)
        is_second = before == "and" and "between" in self.features.stems
        is_from = slot.labels & _SOURCES and before in ("from", "since", "between", "starting")
        is_to = slot.labels & _TARGETS and (is_second or before in ("to", "until", "till", "into", "through"))
        mark += (MARKED + 1) * bool(is_from or is_to)
        mark += MARKED * ((before in slot.phrasing.before) + (after in slot.phrasing.after))
        hints = slot.described.difference(FUNCTION_WORDS, self.tool.title, *(peer.described for peer in peers))
        return mark or HINTED * (not hints.isdisjoint([*leading[-1:], after]))

    def direction(self, found: Found) -> Found | None:
        """The word that leads to a value, if it gives a direction: "from" in "from the group ops" and "out of ops"."""
        sentence = self.sentence
        before = [i for i in range(found.start - 1, found.start - 5, -1) if sentence.at(i) not in ARTICLES - {"that"}]
        for index in before[:2]:
            word = sentence.at(index)
            if index in self.taken:
                break
            if word in _DIRECTIONS and (word != "out" or sentence.at(index + 1) == "of"):
                return Found(_DIRECTIONS[word], index, index + 1)
        return None

    def neighbours(self, found: Found) -> tuple[str, str]:
        """The stems of the words on each side of a value, past articles and signs. At an end, "^" or "$"."""
        index = found.start - 1
        while self.sentence.at(index) in ARTICLES - {"that"} or self.sentence.at(index) in tuple("#$€£[("):
            index -= 1
        after = self.sentence.at(found.end)
        return stem(self.sentence.at(index)) or "^", "$" if after in ".?!" else stem(after)
