"""Fills a tool's inputs from a text, and accounts for every other word of it."""

from dataclasses import dataclass, field
from itertools import groupby, pairwise, product
from math import prod
from typing import Any

from taskyard_router.catalog.index import Profile
from taskyard_router.catalog.phrasings import idiom
from taskyard_router.inputs.reader import FillState, Slot
from taskyard_router.plans.operations import Operation, price_operations
from taskyard_router.readers import read_inputs
from taskyard_router.text.deeds import is_deed_verb, ordered_deed
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, distinct, root, shape, stem
from taskyard_router.text.word_lists import AUXILIARIES, CONDITIONS, FUNCTION_WORDS, NEGATIONS, REQUEST_VERBS, word_set

MAX_STEPS = 24
_SIGNS = word_set("$ € £ ¥ ¢ ₹ % < > + *")
_ASKING = REQUEST_VERBS - word_set("give get provide")
"""These ask about a deed, and not for it: "explain the refund"."""
_ASKING_ROOTS = {root(word) for word in ("compare", "need", "show", "list", "calculate", "convert", "look")}
_LIGHT_VERBS = word_set("issue make process perform run go take put")
_LOOKING = word_set("see view pull bring grab read print work figure hear learn want need catch")
_LEADING = {word: {"date", "choice"} for word in ("over", "past", "last", "across")}
_LEADING |= {"next": {"number"}, "within": {"number"}, "near": {"place"}}
"""Words that are mere grammar before a value of these kinds."""
_COMPARING = word_set(
    "than more less better worse best higher lower bigger larger smaller cheaper against comparison side each"
)
_PARTICLES = word_set("up out")


@dataclass(frozen=True)
class Filled:
    inputs: list[dict[str, Any]]
    """One for each step: a text that lists several values for an input gets a step for each."""
    to_ask: list[Slot] = field(default_factory=list)
    """The inputs that are required and missing, or given and unclear."""
    given: int = 0
    """How many inputs the text gave."""
    unused: list[Found] = field(default_factory=list)
    """The words that no input took and the tool's manifest does not explain."""
    taken: frozenset[int] = frozenset()
    """The positions of the words that gave an input."""
    guessed: list[Slot] = field(default_factory=list)
    """The inputs whose values are only the likeliest reading."""
    operations: list[list[Operation]] = field(default_factory=list)
    """For each step, what the text asks to be done with its price. It is empty if that is nothing."""
    too_many: int = 0
    """How many steps the text asks for, if that is over `MAX_STEPS`."""

    @property
    def is_accounted_for(self) -> bool:
        """Whether every word of the text has a sure place. An input may still be missing."""
        return not (self.unused or self.guessed)

    @property
    def is_complete(self) -> bool:
        return self.is_accounted_for and not self.to_ask


def fill(profile: Profile, features: Features, *, harmless: bool) -> Filled:
    state = read_inputs(FillState(profile, features, harmless))
    sentence, values, to_ask = features.sentence, {}, []
    for slot in profile.slots:
        found = state.found[slot.name]
        negations = [range(0) if slot.kind in ("prose", "query") else sentence.negation_of(each) for each in found]
        state.taken.update(*negations)
        # If the text says only what it does not want, the tool's default may be just that, so it is asked for.
        options = distinct([each for each, no in zip(found, negations, strict=True) if not no]) or [None] * bool(found)
        if slot.required and not options and "default" in slot.schema:
            state.guessed.append(slot)
            options = [slot.schema["default"]]
        is_either = not harmless and any(sentence.at(each.start - 1) == "or" for each in found)
        is_split = len(options) > 1 and not slot.is_list
        if not all(_fits(slot, value) for value in options) or (slot.required and not options) or is_either:
            to_ask.append(slot)
        elif is_split and (slot.kind in ("number", "boolean") or (not harmless and slot.kind in ("date", "choice"))):
            to_ask.append(slot)
        elif options:
            values[slot.name] = [options] if slot.is_list else options
            # A deed is not done several times unasked, and two lists may pair up and not multiply.
            others = [name for name, each in values.items() if len(each) > 1 and name != slot.name]
            is_apart = any(b.start > a.end and not sentence.is_listed(a, b) for a, b in pairwise(found))
            state.guessed += [slot] * (
                is_split and (not harmless or (is_apart and bool(others or not slot.reader.preposition)))
            )
    if (steps := prod(map(len, values.values()))) > MAX_STEPS:
        return Filled([{}], too_many=steps, given=len(values), taken=frozenset(state.taken))
    inputs = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
    operations = price_operations(state, inputs)
    given = sum(bool(covered(found)) for found in state.found.values())
    guessed = [slot for slot in state.guessed if slot.name in values]
    return Filled(inputs, to_ask, given, _left_over(state), frozenset(state.taken), guessed, operations)


def _fits(slot: Slot, value: Any) -> bool:
    if isinstance(value, str) and isinstance(limit := slot.schema.get("maxLength"), int):
        return len(value) <= limit
    return value is not None and not (slot.schema.get("type") == "integer" and isinstance(value, float))


def _left_over(state: FillState) -> list[Found]:
    """The stretches of words that no input took, and that neither grammar nor the tool's manifest explains."""
    sentence, features, tool = state.sentence, state.features, state.tool
    taken = set(state.taken)
    if query := next((state.found[slot.name] for slot in tool.slots if slot.kind == "query"), None):
        taken |= (
            {index for index in range(len(sentence.words)) if sentence.at(index) not in NEGATIONS}
            if query[0].end
            else set(range(len(sentence.words)))
        )
    # A day, a number or a negation changes a request, unless an example has that very phrase.
    counts = [each for each in features.numbers if sentence.at(each.start) != "one"]
    days = features.other_days if state.harmless else features.days
    taken |= covered(
        each for each in features.days if each not in days or idiom(sentence, each.start, each.end) in tool.idioms
    )
    for index in range(len(sentence.words)):
        taken |= {
            i
            for size in (1, 2)
            if idiom(sentence, index, index + size) in tool.idioms
            for i in range(index, index + size)
        }
    firm = covered([*(each for each in days if state.taken.isdisjoint(covered([each]))), *counts, *features.quoted])
    # What is listed with a value is one too, though an example may have the word: "price of AAPL and gold".
    for each in (found[-1] for slot in tool.slots if slot.reader.preposition and (found := state.found[slot.name])):
        beside = Found(None, each.end + 1, each.end + 2)
        is_last = sentence.at(beside.end) in ".?!" and root(sentence.at(beside.start)) not in map(root, tool.outputs)
        firm |= {beside.start} & sentence.content if sentence.is_listed(each, beside) and is_last else set()
    if (verb := ordered_deed(sentence)) is not None and stem(sentence.at(verb)) not in tool.actions | tool.title:
        firm |= {verb} if state.harmless and sentence.at(verb) not in _LIGHT_VERBS else set()
    left = [i for i in range(len(sentence.words)) if i not in taken and (i in firm or not _is_explained(state, i))]
    found: list[Found] = []
    for _, group in groupby(enumerate(left), key=lambda pair: pair[1] - pair[0]):
        start, *rest = (index for _, index in group)
        # Stretches that only grammar parts are shown as one.
        if found and start - found[-1].end < 4 and state.taken.isdisjoint(range(found[-1].end, start)):
            rest, start = rest or [start], found.pop().start
        end = (rest or [start])[-1] + 1
        found.append(Found(sentence.cut(start, end), start, end))
    return found


def _is_explained(state: FillState, index: int) -> bool:
    sentence, tool = state.sentence, state.tool
    word, before, after = sentence.at(index), sentence.at(index - 1), sentence.at(index + 1)
    if word == "if" and state.harmless:  # "tell me if it rains" has no condition.
        return before in ("me", "us", "know", "check", "see", "wondering", "out")
    if word in NEGATIONS or word in CONDITIONS or word in _SIGNS:
        return False
    if not word[0].isalnum() and len(word) == 1:
        return True
    if tool.knows(word) and (shape(sentence.words[index].text) != "number"):
        return True
    leads_to = {s.kind for s in tool.slots for f in state.found[s.name] if index < f.start <= index + 3}
    if leads_to & _LEADING.get(word, set()) or (word == "but" and after in NEGATIONS and index + 1 in state.taken):
        return True
    if word == "when" and index > 1 and after not in AUXILIARIES:
        return False
    if not state.harmless or any(map(is_deed_verb, tool.title & tool.actions)):
        is_asked = word in _ASKING and not state.features.question_word and tool.wording.isdisjoint(_ASKING)
        return ((word in FUNCTION_WORDS or word == "needs") and not is_asked) or word in _LIGHT_VERBS
    if any(len(found) > 1 and slot.reader.preposition for slot in tool.slots if (found := state.found[slot.name])):
        # With several subjects, each one's figures answer a comparison.
        if word in _COMPARING or (word.endswith(("er", "est")) and any(tool.knows(word[:-n]) for n in (2, 3, 4))):
            return True
    if word in _PARTICLES:
        return not {before, sentence.at(index - 2)}.isdisjoint(REQUEST_VERBS | _LOOKING)
    if word in ("all", "everything", "each", "every"):  # Unless a boolean decides what is left out.
        return not any(
            s.kind == "boolean" and (s.schema.get("default") or s.labels & {"all", "include"}) for s in tool.slots
        )
    return word in FUNCTION_WORDS or (index > 0 and root(word) in _ASKING_ROOTS) or word in _LOOKING | _LIGHT_VERBS
