"""Decides whether a text answers the thread's question, follows up its last task, or is a new request.

A reply that gives an input resumes the whole earlier plan, and any input that is still missing is asked for next. A
value for another input is kept, and the question comes again, as it does after "I don't know" (quote such words to
give them as a value). After a no, the thread is where it was before the question. "No, order B-10" gives a changed
reading to confirm. Of several replies that are sent at once, one answers, and the rest are read as if there were no
thread.

The last task may be one of JSON steps, a loop over a written list, a retry, or one that is still running. The step
of a model's single call can be followed up, but the steps of its full plan cannot.
"""

import dataclasses
from collections.abc import Sequence
from datetime import date

from msgspec.structs import replace

from taskyard.contract.messages.routing import PreviousTask, RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.inputs.arithmetic import expression_in
from taskyard_router.inputs.currency import names_two_currencies
from taskyard_router.inputs.holdings import TOTALS
from taskyard_router.plans.builder import PlanBuilder
from taskyard_router.plans.filling import MAX_STEPS
from taskyard_router.plans.parts import opens_a_request
from taskyard_router.plans.reading import read_part
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Sentence
from taskyard_router.text.word_lists import word_set
from taskyard_router.threads import holdings, replies, wording
from taskyard_router.threads.changes import Change
from taskyard_router.threads.forms import asks_for_data
from taskyard_router.threads.replanning import PreviousStep, previous_steps, together
from taskyard_router.threads.subjects import with_subject
from taskyard_router.threads.wording import Fragment

_MAX_CUES = 20
_MAX_REPLY_NAMES = 2
"""A text that names more things than this, and gives the last task nothing, is a new request."""
_NOTHING_OPEN = "No question is open, so nothing was run. What should be done next?"
_CAN_DO = "Say “export that” for a CSV file, or “show it as a table”. Or give a whole request."
_BACK_REFERENCES = word_set("it that them these those")
_WORK_ON_DATA = word_set("sort order rank filter group export download")


def plan_in_thread(index: Index, text: str, today: date, previous: PreviousTask | None) -> RouteReply | str:
    """A plan made from the thread's previous one, or else the text to plan as a new request."""
    steps = previous_steps(index, previous.steps, previous.pending) if previous else []
    # Where a format is asked for, "csv" is the answer.
    choices = {str(choice).casefold() for each in steps for slot in each.to_ask for choice in slot.choices}
    if wording.bare(text).casefold() not in choices and (data := asks_for_data(text, has_thread=bool(previous))):
        return data
    if (fragment := wording.fragment(text)) is None:
        return text
    if previous is None or not previous.steps:
        # It is not sure, since it may answer a model's words.
        return RouteReply(question=_NOTHING_OPEN) if wording.is_only_a_reply(text) else text
    if previous.together and steps:
        steps = together(index, [*previous_steps(index, previous.earlier), *steps])
        previous = replace(previous, earlier=[])
    if previous.question and steps:
        reply = _as_reply(index, previous, steps, text, fragment, today)
    elif wording.consent(text) is not None or not fragment.text:
        reply = RouteReply(question=_NOTHING_OPEN, sure=True)
    else:
        reply = _as_follow_up(index, previous, steps, text, fragment, today) if steps else None
    if isinstance(reply, RouteReply) and reply.steps:
        words = [*previous.cues, *(word.lower for word in Sentence(previous.text or "").words if word.is_content)]
        reply.cues = [word for word in dict.fromkeys(words) if any(s.profile.knows(word) for s in steps)][:_MAX_CUES]
    return text if reply is None else reply


def _as_reply(
    index: Index, previous: PreviousTask, steps: Sequence[PreviousStep], text: str, fragment: Fragment, today: date
) -> RouteReply | str | None:
    """It is sure, whatever it asks next: a model that was given the reply might plan again after a no."""
    consent, features = wording.consent(text), Features(fragment.text, index.encoder, today)
    is_open = any(each.to_ask for each in steps)
    is_empty = not fragment.text or wording.is_non_answer(fragment.text) or wording.is_non_answer(text)
    is_new = not is_empty and _is_a_request(index, features, steps)
    reply: RouteReply | str | None = None
    if consent is not None and not wording.calls_off(text) and (changes := replies.yes_or_no(steps, consent)):
        reply = replies.with_values(index, previous, steps, changes)
    elif consent is False or _forbids(steps, features):
        reply = RouteReply(question="Nothing was run. What should be done instead?")
    elif consent and previous.pending and not is_open:
        reply = replies.confirmed(index, steps)
    elif is_open and not is_empty and fragment.link != "remove":
        whole = Features(wording.bare(text), index.encoder, today)
        found = replies.answers(index, steps, features, whole, loosely=not is_new)
        if found and not (is_new and any(each.doubts or each.operations for each in found.values())):
            reply = replies.with_values(index, previous, steps, found)
    elif not is_empty:
        reply = _as_follow_up(index, previous, steps, text, fragment, today)
    if reply is None and not is_new and (is_empty or len(features.content) <= _MAX_REPLY_NAMES):
        reply = replies.with_values(index, previous, steps, {})
        if reply.question and not is_empty:
            reply.question = f"I could not use {_quoted(text)}. {reply.question}"
        elif reply.question and consent is None and any(s.is_free_text for each in steps for s in each.to_ask):
            reply.question += " If those words are meant as the value, put them in quotes."
    if isinstance(reply, RouteReply):
        reply.sure = True
    return reply


def _as_follow_up(
    index: Index, previous: PreviousTask, steps: Sequence[PreviousStep], text: str, fragment: Fragment, today: date
) -> RouteReply | str | None:
    if not fragment.text or wording.is_non_answer(fragment.text):
        return None
    features, link = Features(fragment.text, index.encoder, today), fragment.link
    # "Add" and "remove" may ask for a tool of their own.
    if link in ("add", "remove") and _is_an_order(index, text, today):
        return None
    earlier = previous_steps(index, previous.earlier)
    change = Change(index, steps, earlier, features, link, has_run=not previous.question)
    is_new = _is_a_request(index, features, steps if link else ())
    verb = features.sentence.at(0)
    if (reworked := _reworked(change, fragment)) and not _is_an_order(index, text, today):
        return _reply(reworked, previous, fragment)
    if link in ("vary", "join") and expression_in(features):
        return fragment.text
    if is_new:
        certain = holdings.follow_up(index, steps, earlier, features, link, loosely=False, is_a_request=True)
    else:
        certain = change.plan(loosely=False)
    is_a_count = any(number.start == 0 for number in features.numbers) and len(features.content) < 2
    if certain and (is_new or is_a_count or not certain.doubts):
        return _reply(certain, previous, fragment)
    if not previous.question and _is_about_the_data(index, features):
        return RouteReply(question=f"I cannot do {_quoted(text)} with the last answer. {_CAN_DO}")
    if link != "remove" and (carried := with_subject(index, steps, earlier, features, is_linked=bool(link))):
        return carried
    if is_new or not link:
        is_a_swap = bool(wording.replacement(fragment)) and len(features.content) <= _MAX_REPLY_NAMES + 1
        is_a_swap = is_a_swap and not (is_new or any(each.is_action(verb) for each in index.profiles))
        return _no_place(text) if not previous.question and (is_a_swap or _only_refers_back(index, features)) else None
    # "Plus" and "minus" are arithmetic where no input takes the number.
    if link in ("add", "remove") and not certain and (worked_on := change.arithmetic(wording.without_and(text))):
        return _reply(worked_on, previous, Fragment(fragment.text, None))
    guessed = change.plan(loosely=True)
    if builder := guessed if guessed and not guessed.doubts else certain or guessed:
        return _reply(builder, previous, fragment)
    if previous.question or len(features.content) > _MAX_REPLY_NAMES:
        return None
    return _no_place(text)


def _reworked(change: Change, fragment: Fragment) -> PlanBuilder | None:
    """The whole plan again: as it was, reversed, with a sum after it, or with a value dropped or replaced."""
    if wording.asks_again(fragment):
        return change.repeated()
    if wording.asks_for_reverse(fragment):
        return change.reversed()
    if fragment.link in ("add", "remove"):
        return None
    if (gone := wording.unwanted(fragment)) and not wording.replacement(fragment):
        features = Features(gone, change.index.encoder, change.features.today)
        less = dataclasses.replace(change, features=features, link="remove").plan(loosely=False)
        # "No breakfast" turns a switch off, and takes no step away.
        is_a_switch = any(
            slot.kind == "boolean" and slot.labels & features.stems for each in change.steps for slot in each.slots
        )
        return less if less and not (less.doubts or is_a_switch) else None
    if words := wording.replacement(fragment):
        old, new = (Features(each, change.index.encoder, change.features.today) for each in words)
        return dataclasses.replace(change, features=new).replacing(old)
    return change.arithmetic(fragment.text)


def _forbids(steps: Sequence[PreviousStep], features: Features) -> bool:
    """Whether a reply says not to do the deed that it was asked about: "don't cancel it"."""
    sentence = features.sentence
    verb = sentence.at(2 if (sentence.at(0), sentence.at(1)) == ("do", "not") else 1)
    is_negated = sentence.at(0) in ("don't", "dont", "never") or (sentence.at(0), sentence.at(1)) == ("do", "not")
    is_dictation = any(slot.kind in ("prose", "query") for each in steps for slot in each.to_ask)
    return is_negated and not is_dictation and any(each.profile.is_action(verb) for each in steps)


def _is_about_the_data(index: Index, features: Features) -> bool:
    """Whether it asks for work on the last answer that no tool is for: "sort them by price", "what's the total"."""
    sentence = features.sentence
    if sentence.at(0) in _WORK_ON_DATA and sentence.at(1) in _BACK_REFERENCES:
        return not any(sentence.at(0) in each.title | each.actions for each in index.profiles)
    is_total = bool(features.content) and features.content <= TOTALS
    return is_total and all(each.title.isdisjoint(features.content) for each in index.profiles)


def _only_refers_back(index: Index, features: Features) -> bool:
    """Whether a search would get words that mean nothing without the thread: "double that", "why is that?"."""
    refers = any(word.lower in _BACK_REFERENCES for word in features.sentence.words)
    if features.content and not (refers and len(features.content) <= _MAX_REPLY_NAMES):
        return False
    part = read_part(index, features.text, features.today)
    words = features.sentence.words
    has_own = any(word.text != word.lower and word.lower[:2] not in ("i", "i'") for word in words[1:])
    has_own = has_own or bool(features.quoted) or any(word.text[0].isdigit() for word in words)
    return part.is_search and not (part.refusal or has_own)


def _no_place(text: str) -> RouteReply:
    said = f"I found no place for {_quoted(text)} in the last request."
    return RouteReply(question=f"{said} What should be done? Give the whole request.")


def _quoted(text: str) -> str:
    return f"“{' '.join(text.split())[:120].rstrip('?.!')}”"


def _reply(builder: PlanBuilder, previous: PreviousTask, fragment: Fragment) -> RouteReply:
    # What was in doubt about a reading still is, once a value in it has changed.
    if previous.question and not builder.pending and not builder.doubts:
        builder.confirm(f"My best reading is now: {builder.describe()}.")
    reply = builder.reply()
    calls = max(sum(step.capability == name for step in reply.steps) for name in reply.routes)
    if calls > MAX_STEPS + 1:  # A total is one more.
        return RouteReply(question=f"That is {calls} calls, and one request may make {MAX_STEPS}. Which come first?")
    reply.sure = not reply.question
    reply.resets_subjects = fragment.link in ("swap", "remove") or bool(
        wording.replacement(fragment) or wording.unwanted(fragment)
    )
    return reply


def _is_an_order(index: Index, text: str, today: date) -> bool:
    """Whether the text starts with a tool's own verb, and that tool has a place for all its words."""
    part = read_part(index, text, today)
    profile, verb = part.match.profile, part.features.sentence.at(0)
    return bool(profile and part.match.is_specific and profile.is_action(verb) and part.is_sure and verb != "compare")


def _is_a_request(index: Index, features: Features, steps: Sequence[PreviousStep]) -> bool:
    """Whether the text is worded as a request, or asks for a tool by one of that tool's own words.

    A word that names an input of these steps only labels its value: "room 14".
    """
    if opens_a_request(features.sentence) or expression_in(features):
        return True
    part = read_part(index, features.text, features.today)
    if not (match := part.match).is_specific or match.profile is None or part.refusal:
        return False
    is_whole = bool(features.subjects(*match.profile.vocabularies)) and len(features.content) > 1
    cues = match.profile.cues if is_whole else match.profile.title
    labels = (slot.labels for each in steps for slot in each.slots if not slot.is_free_text)
    return not cues.isdisjoint(features.content.difference(*labels)) or names_two_currencies(features)
