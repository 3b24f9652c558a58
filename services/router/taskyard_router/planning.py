"""Turns a text into a plan, or into a ranking of capabilities for a model. It has no clock and no I/O."""

import re
from dataclasses import replace
from datetime import date

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import PreviousTask, RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.inputs.reader import Operation
from taskyard_router.plans.builder import PlanBuilder
from taskyard_router.plans.filling import MAX_STEPS
from taskyard_router.plans.ordering import has_unread_order, put_in_order
from taskyard_router.plans.parts import MAX_PIECES, MAX_SPLIT_CHARS, is_too_long, split
from taskyard_router.plans.reading import Part
from taskyard_router.ranking.choosing import similarity
from taskyard_router.readers import split_operations
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Sentence, stem
from taskyard_router.text.vocabulary import typo_keys
from taskyard_router.text.word_lists import CONDITIONS
from taskyard_router.threads.follow_up import plan_in_thread

_MAX_CORRECTED_CHARS = 400
_MAX_RANKED = 200
"""How many capabilities are ranked for a model. It is offered the first few that the caller may use."""
_SHORTLIST = 8


def plan(index: Index, text: str, today: date, previous: PreviousTask | None = None) -> RouteReply:
    in_thread = plan_in_thread(index, text, today, previous)
    if isinstance(in_thread, RouteReply):
        return in_thread
    as_written, text = text, in_thread
    parts, operations, is_order_certain = _read_in_order(index, text, today)
    if not all(part.is_sure for part in parts) and (corrected := _fix_typos(index, text)) != text:
        again = _read_in_order(index, corrected, today)
        # A search keeps the caller's spelling, and a corrected word must not run a tool that could do harm.
        if all(not part.is_search and part.match.is_harmless for part in again[0]):
            parts, operations, is_order_certain = again
    reply = _refusal(index, parts) or _build(index, parts, operations, is_order_certain=is_order_certain)
    reply.sure = not (reply.question or reply.error) and all(part.is_sure for part in parts)
    if not reply.sure:
        nearest = _by_similarity(index, parts, text, today)
        chosen = [part.match.profile.name for part in parts if part.match.profile and part.match.is_specific]
        # A model sees the first three. The rules' choice is in doubt, so it does not push the nearest two out.
        reply.shortlist = list(dict.fromkeys([*nearest[:2], *chosen[:1], *nearest]))[:_SHORTLIST]
        # A piece that no tool is sure of more often says more about its neighbour than asks for something else.
        requests = sum(part.is_sure or bool(part.refusal) or not part.match.is_harmless for part in parts)
        # For a harmless tool, "if it took 20 seconds" may only give an input. The planner checks that it does.
        is_hedged = not parts[0].match.is_harmless and any(
            word in CONDITIONS for part in parts for each in part.filled.unused for word in each.value.split()
        )
        is_one = len(parts) == 1 or (requests == 0 and parts[-1].stage == 0)
        reply.simple = is_one and not (operations or is_hedged or parts[0].filled.too_many) and text == as_written
    return reply


def _refusal(index: Index, parts: list[Part]) -> RouteReply | None:
    """The reply for a text that has no reading which a yes could run."""
    if refusals := [part.refusal for part in parts if part.refusal]:
        return RouteReply(
            question=" ".join([*dict.fromkeys(refusals), "Nothing was run. What should be done instead?"])
        )
    if steps := max(part.filled.too_many for part in parts):
        return RouteReply(question=f"That is {steps} calls, and one request may make {MAX_STEPS}. Which come first?")
    whole = parts[0]
    if not (whole.is_search or whole.is_sure) and is_too_long(index, whole.features):
        limits = f"{MAX_PIECES} parts and {MAX_SPLIT_CHARS:,} characters"
        return RouteReply(question=f"A text with several requests may have up to {limits}. Which come first?")
    return next((RouteReply(error=_no_tool(part)) for part in parts if part.match.profile is None), None)


def _build(index: Index, parts: list[Part], operations: list[Operation], *, is_order_certain: bool) -> RouteReply:
    builder = PlanBuilder(index)
    if not is_order_certain and not all(part.match.is_harmless for part in parts):
        parts = [replace(part, stage=position) for position, part in enumerate(parts)]
        builder.doubts.append("I am not sure of the order, and would check no condition.")
    for part in parts:
        if part.match.profile:
            builder.add_part(part, part.match.profile, operations if part is parts[-1] else [])
    return builder.reply()


def rank(index: Index, text: str, today: date) -> list[str]:
    """Capabilities for a model to plan with: the rules' choice, then the default, then the rest by similarity."""
    parts = split(index, text, today)
    chosen = [profile.name for profile in (*(part.match.profile for part in parts), index.default) if profile]
    return list(dict.fromkeys([*chosen, *_by_similarity(index, parts, text, today)]))[:_MAX_RANKED]


def _by_similarity(index: Index, parts: list[Part], text: str, today: date) -> list[str]:
    vector = (parts[0].features if len(parts) == 1 else Features(text, index.encoder, today)).encoded(text)
    scores = {profile.name: similarity(profile, vector) for profile in index.profiles}
    scores |= {name: float(known @ vector) for name, known in index.for_models.items() if name not in scores}
    return sorted(scores, key=lambda name: -scores[name])


def _read_in_order(index: Index, text: str, today: date) -> tuple[list[Part], list[Operation], bool]:
    """The parts in the order in which they run, the operations on the last, and whether that order is certain."""
    if ordered := put_in_order(index, text, today):
        parts, operations = _read_parts(index, ", then ".join(ordered.stages), today)
        if parts[-1].stage + 1 + len(operations) >= len(ordered.stages):
            return parts, operations, ordered.is_certain and not has_unread_order(parts)
    parts, operations = _read_parts(index, text, today)
    return parts, operations, len(parts) == 1 or not (ordered or has_unread_order(parts))


def _read_parts(index: Index, text: str, today: date) -> tuple[list[Part], list[Operation]]:
    """The parts, and any operations on the last one's answer. Those that may mean something else stay in the text."""
    request, operations = split_operations(text)
    if operations:
        parts = split(index, request, today)
        last, profile = parts[-1], parts[-1].match.profile
        is_meant = profile and (profile.answer_field or any(each.is_certain for each in operations))
        # In "refund $20 times 2", or where a number is missing, the operation may be on an input.
        lacks_a_number = any(slot.kind == "number" or slot.reader.is_whole_request for slot in last.filled.to_ask)
        # In "2 + 3 times 4", the multiplication is not on the sum.
        is_joined = last.is_one_value and not re.match(r"\s*(?:[,.;?]|and\b|then\b)", text.removeprefix(request))
        if is_meant and last.match.is_harmless and not (lacks_a_number or is_joined):
            return parts, operations
    return split(index, text, today), []


def _no_tool(part: Part) -> Error:
    choice = part.match.choice
    nearest = ", ".join(candidate.capability for candidate in choice.candidates[:3])
    return Error(
        "no_tool",
        f"No tool answers {part.features.text[:100]!r}. {choice.reason}"
        + (f" The nearest capabilities are: {nearest}." if nearest else "")
        + " Word it as a tool's examples do, send it as steps, or serve an agent that answers it.",
    )


def _fix_typos(index: Index, text: str) -> str:
    """Replace each unknown word that is one typo from exactly one cue: "wether". Names and values are kept."""
    if len(text) > _MAX_CORRECTED_CHARS:
        return text
    sentence = Sentence(text)
    for position, word in reversed(list(enumerate(sentence.words))):
        is_plain = word.text.isalpha() and (word.text.islower() or position == 0) and 5 <= len(word.text) <= 32
        if not is_plain or any(map(index.encoder.is_word, (word.lower, stem(word.lower)))):
            continue
        near = {cue for form in typo_keys(word.lower) for cue in index.typos.get(form, ())}
        near = {cue for cue in near if any(cue in each.title for each in index.profiles)} or near
        if len(near) == 1 and not any(each.find(Sentence(word.text)) for each in index.vocabularies):
            text = text[: word.start] + near.pop() + text[word.start + len(word.text) :]
    return text
