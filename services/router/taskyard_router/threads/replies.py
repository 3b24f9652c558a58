"""Reads a text as the reply to the question with which the thread's last task ended."""

import re
from collections.abc import Sequence

from taskyard.contract.messages.routing import PreviousTask, RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.inputs.reader import Answer, Slot
from taskyard_router.plans.builder import PlanBuilder
from taskyard_router.plans.questions import label
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import QUOTED, Sentence
from taskyard_router.text.word_lists import CONDITIONS, FUNCTION_WORDS, NEGATIONS, PREPOSITIONS, word_set
from taskyard_router.threads.replanning import PreviousStep, replan
from taskyard_router.threads.values import Values, has_harmless_tool, read_values

_GRAMMAR = (FUNCTION_WORDS | CONDITIONS | NEGATIONS | word_set("same instead")) - word_set("of &")
"""Words that a name seldom has, unless with a capital."""


def confirmed(index: Index, steps: Sequence[PreviousStep]) -> RouteReply:
    replan(builder := PlanBuilder(index), index, steps, {}, "The caller confirmed it.")
    return builder.reply()


def with_values(
    index: Index, previous: PreviousTask, steps: Sequence[PreviousStep], found: dict[str, Values]
) -> RouteReply:
    """The plan with these values. Whatever else its question asked is asked again."""
    why = "The text answers the thread's question." if found else "The reply does not answer the question."
    builder = PlanBuilder(index)
    copies = replan(builder, index, steps, {name: values.rows for name, values in found.items()}, why)
    builder.pending += [each for each in previous.pending if each.kind == "confirm"]
    for name, values in found.items():
        builder.doubts += values.doubts
        if values.operations and len(steps) == 1 and len(copies[name]) == len(values.operations):  # "Apple, in euros".
            for step, operations in zip(copies[name], values.operations, strict=True):
                builder.add_operations(Answer.of(step, steps[0].profile), *operations)
        elif values.operations:
            builder.doubts.append("I found no place for the count or the currency in that reply.")
        each = next(each for each in steps if each.step.id == name)
        if len(values.rows) > 1 and not has_harmless_tool(each.profile):
            builder.doubts.append(f"That is {len(values.rows)} calls.")
    if not previous.pending:  # An earlier release asked it, and kept only its words, so the plan is shown again.
        builder.confirm(f"That would run {builder.describe()}.")
    return builder.reply()


def yes_or_no(steps: Sequence[PreviousStep], answer: bool) -> dict[str, Values]:
    """The value for the first input that was asked for as "yes or no?", if there is one."""
    asked = [(each, slot) for each in steps for slot in each.to_ask if slot.kind == "boolean"]
    return {each.step.id: Values([{slot.name: answer}]) for each, slot in asked if slot is asked[0][1]}


def answers(
    index: Index, steps: Sequence[PreviousStep], features: Features, whole: Features, *, loosely: bool
) -> dict[str, Values]:
    """What the words give each step that lacks an input. `whole` has them all, for an input that is any text."""
    found: list[dict[str, Values]] = []
    # Guess only if no step takes the value for certain.
    for guess in dict.fromkeys((False, loosely)):
        read = {each.step.id: _answer(index, each, features, whole, loosely=guess) for each in steps if each.to_ask}
        found.append({name: values for name, values in read.items() if values})
    sure = ({name: values for name, values in each.items() if not values.doubts} for each in found)
    return next(filter(None, (*sure, *found)), {})


def _answer(
    index: Index, previous: PreviousStep, features: Features, whole: Features, *, loosely: bool
) -> Values | None:
    """The values for all that was asked, for one of those, or for other inputs: "tomorrow", when asked where."""
    singly = [[slot] for slot in sorted(previous.to_ask, key=lambda slot: slot.is_free_text)]
    asked = list(previous.to_ask)
    if any(slot.kind == "date" for slot in asked):  # "Last week" has an end too.
        asked += [s for s in previous.slots if s.kind == "date" and s not in asked and s.name not in previous.values]
    found = []
    for slots in (asked, *singly, previous.slots):
        is_text = len(slots) == 1 and slots[0].is_free_text
        if is_text and slots[0].kind == "text" and loosely and not re.fullmatch(QUOTED, whole.text):
            found.append(_name(index, previous, slots[0], features, whole))
            continue
        values = read_values(index, previous.profile, slots, whole if is_text else features, loosely=loosely)
        if values is None or (features.text == whole.text and _overwrites(previous, values, features)):
            continue
        names = set(values.rows[0])
        # A text that is asked for may be any words, even ones that another input could take.
        is_aside = names.isdisjoint(slot.name for slot in previous.to_ask)
        if not (is_aside and any(slot.is_free_text for slot in previous.to_ask)):
            found.append(values)
    return min(found, key=lambda each: len(each.doubts), default=None)


def _overwrites(previous: PreviousStep, values: Values, features: Features) -> bool:
    """Whether it changes an input that a deed already has, with no word for that input: "70F" is no new room."""
    had, row = previous.values, values.rows[0]
    changed = [
        slot for slot in previous.slots if slot.name in had and row.get(slot.name, had[slot.name]) != had[slot.name]
    ]
    return not has_harmless_tool(previous.profile) and any(
        slot.kind != "date" and slot.labels.isdisjoint(features.stems) for slot in changed
    )


def _name(index: Index, previous: PreviousStep, slot: Slot, features: Features, whole: Features) -> Values:
    """A reply for an input that is a name. All of it is the name, unless it also gives other inputs, or is a list."""
    profile, others = previous.profile, [each for each in previous.slots if not each.is_free_text]
    aside = read_values(index, profile, others, features, loosely=False) if others else None
    if aside and not aside.doubts and features.text != whole.text:  # "Friday instead".
        return aside
    sentence = whole.sentence
    if (lead := sentence.words[0].text) in PREPOSITIONS and lead in slot.phrasing.before and len(sentence.words) > 1:
        whole = Features(sentence.cut(1, len(sentence.words)), index.encoder, whole.today)
    labelled = Features(f"{label(slot)} {whole.text}", index.encoder, whole.today)
    read = read_values(index, profile, [slot, *others], labelled, loosely=True) if others else None
    is_clear = read is not None and not read.doubts and not _overwrites(previous, read, whole)
    if read and is_clear and slot.name in read.rows[0] and len(read.rows[0]) > 1:
        return read
    names = re.split(r",? and |, ", whole.text) if slot.is_list else [whole.text]
    words = [word for name in names for word in Sentence(name).words]
    is_a_sentence = any(word.lower in _GRAMMAR and not word.text.istitle() for word in words)
    is_doubted = not has_harmless_tool(profile) and (is_a_sentence or bool(aside and not aside.doubts))
    doubts = [f"I am not sure that this is the {label(slot)}."] * is_doubted
    return Values([{slot.name: names if slot.is_list else whole.text}], doubts=doubts)
