"""Decides whether a text answers the thread's question, follows up its last task, or is a new request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from taskyard.contract.messages import Pending, PreviousTask, RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.inputs.arithmetic import expression_in
from taskyard_router.inputs.currency import lone_currency, names_two_currencies
from taskyard_router.plans.operations import is_priced
from taskyard_router.plans.parts import opens_a_request
from taskyard_router.plans.reading import read_part
from taskyard_router.text.features import Features
from taskyard_router.text.word_lists import PREPOSITIONS
from taskyard_router.threads import wording
from taskyard_router.threads.replanning import PreviousStep, affected, previous_steps, replan
from taskyard_router.threads.subjects import with_subject
from taskyard_router.threads.values import Rows, has_harmless_tool, read_values

_MAX_REPLY_NAMES = 2
"""A text that names more things than this, and answers nothing, is a new request."""


def plan_in_thread(index: Index, text: str, today: date, previous: PreviousTask) -> RouteReply | str:
    """A plan made from the thread's previous one, or else the text to plan as a new request."""
    steps, fragment = previous_steps(index, previous), wording.fragment(text)
    if not steps or fragment is None:
        return text
    features = Features(fragment.text, index.encoder, today)
    follow_up = _FollowUp(index, steps, features)
    is_empty = not fragment.text or wording.is_non_answer(fragment.text)
    is_new = not is_empty and _is_a_request(index, features)
    is_open = any(each.to_ask for each in steps)
    if previous.question and wording.consent(text) is False:
        return RouteReply(question="Nothing was run. What should be done instead?")
    confirmations = [each for each in previous.pending if each.kind == "confirm"]
    if previous.question and not previous.pending:  # An earlier release asked it, and kept only its words.
        calls = replan(index, steps, {}, "").describe()
        confirmations = [Pending(kind="confirm", text=f"That would run {calls}. Reply yes to run it, or no.")]
    if previous.pending and not is_open and wording.consent(text):
        return replan(index, steps, {}, "The caller confirmed it.").reply()
    if previous.question and is_open:
        if not is_empty and (reply := follow_up.as_answer(confirmations, loosely=not is_new)):
            return reply
    elif not is_empty:
        if not is_new and (reply := follow_up.as_new_values(loosely=False)):
            return reply
        if carried := with_subject(index, steps, features, is_linked=fragment.is_linked):
            return carried
        if fragment.is_linked and not is_new and (reply := follow_up.as_new_values(loosely=True)):
            return reply
    if not previous.question or is_new or len(features.content) > _MAX_REPLY_NAMES:
        return text
    again = replan(index, steps, {}, "The reply does not answer the question.")
    again.pending += confirmations
    return again.reply()


def _is_a_request(index: Index, features: Features) -> bool:
    """Whether the text is worded as a request, or asks for a tool by one of that tool's own words."""
    if opens_a_request(features.sentence) or expression_in(features):
        return True
    match = read_part(index, features.text, features.today).match
    if not match.is_specific or match.profile is None:
        return False
    is_whole = bool(features.subjects(*match.profile.vocabularies)) and len(features.content) > 1
    cues = match.profile.cues if is_whole else match.profile.title
    return not cues.isdisjoint(features.content) or names_two_currencies(features)


@dataclass(frozen=True)
class _FollowUp:
    """A few words, read against the previous task's steps. To read `loosely` is to accept names that no list has."""

    index: Index
    steps: Sequence[PreviousStep]
    features: Features

    def as_answer(self, confirmations: list[Pending], *, loosely: bool) -> RouteReply | None:
        """The previous plan, with the words as the inputs that its question asked for."""
        # Guess only if no step takes the value for certain.
        for guess in dict.fromkeys((False, loosely)):
            if changes := {each.step.id: rows for each in self.steps if (rows := self._answer(each, guess))}:
                builder = replan(self.index, self.steps, changes, "The text answers the thread's question.")
                builder.pending += confirmations
                return builder.reply()
        return None

    def as_new_values(self, *, loosely: bool) -> RouteReply | None:
        """The previous plan, with the words as new inputs. A tool that could do harm runs again only after a yes."""
        changes = {each.step.id: rows for each in self.steps if (rows := self._values(each, loosely))}
        currency = "" if changes else lone_currency(self.features)
        changed = [each.step.id for each in self.steps if is_priced(each.profile)] if currency else changes
        if not (steps := affected(self.steps, changed)):
            return None
        builder = replan(self.index, steps, changes, "The text gives a new value for the thread's last task.", currency)
        harmful = {s.profile.name for s in steps if not (has_harmless_tool(s.profile) or s.profile.is_default)}
        if harmful:
            builder.confirm(f"That would run it again: {builder.describe()}.")
        return builder.reply()

    def _answer(self, previous: PreviousStep, loosely: bool) -> Rows:
        """The values that a reply gives: for all that was asked, for one of those, or for other inputs too."""
        if not previous.to_ask:
            return []
        singly = [[slot] for slot in sorted(previous.to_ask, key=lambda slot: slot.is_free_text)]
        for slots in (previous.to_ask, *singly, previous.slots):
            rows = read_values(self.index, previous.profile, slots, self.features, loosely=loosely)
            if rows and any(slot.name in rows[0] for slot in previous.to_ask):
                return rows
        return []

    def _values(self, previous: PreviousStep, loosely: bool) -> Rows:
        """New values for a step's inputs, or else a new topic for its query."""
        features, others = self.features, [slot for slot in previous.slots if slot.kind != "query"]
        rows = read_values(self.index, previous.profile, others, features, loosely=loosely)
        query = next((slot.name for slot in previous.slots if slot.kind == "query"), None)
        old = previous.step.input.get(query or "")
        if rows or not (loosely and query and features.content and isinstance(old, str)):
            return rows
        link = features.sentence.at(0)
        if link in PREPOSITIONS and (previous.profile.is_default or re.search(rf"(?i)\b{link}\b", old)):
            # "hotels in Rome", then "in Paris".
            kept = re.sub(rf"(?i)\s{link}\s(?!.*\s{link}\s).*", "", old).rstrip("?.! ").replace("$${", "${")
            return [{query: f"{kept} {features.text}"}]
        topic = features.sentence.cut(int(link in PREPOSITIONS), len(features.sentence.words))
        return [] if previous.profile.is_default else [{query: topic}]
