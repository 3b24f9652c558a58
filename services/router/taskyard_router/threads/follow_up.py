"""Decides whether a text answers the thread's question, follows up its last task, or is a new request."""

import re
from collections.abc import Sequence
from datetime import date

from taskyard.contract.messages import PreviousTask, RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.domains import chaining
from taskyard_router.plans.builder import CONFIRM, described, doubts_in
from taskyard_router.plans.parts import opens_a_request
from taskyard_router.ranking.choosing import choose
from taskyard_router.text.features import Clues
from taskyard_router.text.sentence import PREPOSITIONS, covered
from taskyard_router.threads import wording
from taskyard_router.threads.replanning import Earlier, recall, repeat, touched
from taskyard_router.threads.subjects import with_subject
from taskyard_router.threads.values import Rows, can_repeat, read_values

_MAX_REPLY_NAMES = 2
"""A text that names more things than this, and answers nothing, is a new request."""


def follow(index: Index, text: str, today: date, turn: PreviousTask) -> RouteReply | str:
    """A plan made from the earlier one, or else the text to plan afresh."""
    steps, fragment = recall(index, turn), wording.fragment(text)
    if not steps or fragment is None:
        return text
    clues = Clues(fragment.text, index.encoder, today)
    is_shrug = not fragment.text or wording.is_a_shrug(fragment.text)
    is_new = not is_shrug and _is_a_request(index, clues)
    is_open = any(each.open for each in steps)
    if turn.question and wording.consent(text) is False:
        return RouteReply(question="Nothing was run. What should be done instead?")
    if turn.question and not is_open and wording.consent(text):
        return repeat(index, steps, {}, "The caller confirmed it.").reply()
    if turn.question and is_open:
        if not is_shrug and (reply := _complete(index, steps, clues, turn.question, loosely=not is_new)):
            return reply
    elif not is_shrug:
        if not is_new and (reply := _vary(index, steps, clues, loosely=False)):
            return reply
        if carried := with_subject(index, steps, clues, is_linked=fragment.is_linked):
            return carried
        if fragment.is_linked and not is_new and (reply := _vary(index, steps, clues, loosely=True)):
            return reply
    if not turn.question or is_new or len(clues.named) > _MAX_REPLY_NAMES:
        return text
    again = repeat(index, steps, {}, "The reply does not answer the question.").reply()
    again.question = turn.question
    return again


def _is_a_request(index: Index, clues: Clues) -> bool:
    """It is worded as one, or asks for a tool by one of that tool's own words."""
    if opens_a_request(clues.sentence) or clues.expression:
        return True
    decision = choose(index, clues)
    if not decision.matched or decision.profile is None:
        return False
    is_whole = bool(clues.subjects(*decision.profile.vocabularies)) and len(clues.named) > 1
    cues = decision.profile.cues if is_whole else decision.profile.title
    return not cues.isdisjoint(clues.named) or len({each.value for each in clues.currencies}) > 1


def _complete(index: Index, steps: Sequence[Earlier], clues: Clues, asked: str, *, loosely: bool) -> RouteReply | None:
    changes: dict[str, Rows] = {}
    # What is surely one step's value is not a guess for another's.
    for guess in dict.fromkeys((False, loosely)):
        changes = changes or {each.step.id: rows for each in steps if (rows := _answer(index, each, clues, guess))}
    if not changes:
        return None
    draft = repeat(index, steps, changes, "The text answers the thread's question.")
    draft.doubts += doubts_in(asked)
    return draft.reply()


def _answer(index: Index, earlier: Earlier, clues: Clues, loosely: bool) -> Rows:
    """The reply is for all that was asked, or for the first of it, or says more than was asked."""
    if not earlier.open:
        return []
    singly = [[slot] for slot in sorted(earlier.open, key=lambda slot: slot.kind in ("text", "query"))]
    for slots in (earlier.open, *singly, earlier.slots):
        rows = read_values(index, earlier.profile, slots, clues, loosely=loosely)
        if rows and any(slot.name in rows[0] for slot in earlier.open):
            return rows
    return []


def _vary(index: Index, steps: Sequence[Earlier], clues: Clues, *, loosely: bool) -> RouteReply | None:
    why = "The text gives a new value for the thread's last task."
    changes = {each.step.id: rows for each in steps if (rows := _new_values(index, each, clues, loosely))}
    currency = "" if changes else _lone_currency(clues)
    if currency:
        steps = touched(steps, {each.step.id: [] for each in steps if chaining.is_priced(each.profile)})
    else:
        steps = touched(steps, changes)
    if not steps:
        return None
    draft = repeat(index, steps, changes, why, currency)
    reply = draft.reply()
    harmful = {each.profile.name for each in steps if not can_repeat(each.profile) and not each.profile.is_default}
    for step in reply.steps:
        if step.capability in harmful:
            draft.doubts.append(f"That would run {step.capability} again, with {described(step.input)}. {CONFIRM}")
    return draft.reply()


def _new_values(index: Index, earlier: Earlier, clues: Clues, loosely: bool) -> Rows:
    rows = read_values(index, earlier.profile, [s for s in earlier.slots if s.kind != "query"], clues, loosely=loosely)
    query = next((slot.name for slot in earlier.slots if slot.kind == "query"), None)
    if rows or not loosely or not query or not clues.named or not isinstance(old := earlier.step.input.get(query), str):
        return rows
    link = clues.sentence.at(0)
    if link in PREPOSITIONS and (earlier.profile.is_default or re.search(rf"(?i)\b{link}\b", old)):
        # "hotels in Rome", then "in Paris".
        kept = re.sub(rf"(?i)\s{link}\s(?!.*\s{link}\s).*", "", old).rstrip("?.! ").replace("$${", "${")
        return [{query: f"{kept} {clues.text}"}]
    topic = clues.sentence.cut(int(link in PREPOSITIONS), len(clues.sentence.words))
    return [] if earlier.profile.is_default else [{query: topic}]


def _lone_currency(clues: Clues) -> str:
    others = (word for i, word in enumerate(clues.sentence.words) if i not in covered(clues.currencies))
    if len(clues.currencies) != 1 or clues.numbers or any(word.names_something for word in others):
        return ""
    return str(clues.currencies[0].value or "")
