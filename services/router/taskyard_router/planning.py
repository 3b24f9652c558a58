"""Turns a text into a plan. It has no clock and no I/O."""

import re
from dataclasses import replace
from datetime import date

from taskyard.contract.errors import Error
from taskyard.contract.messages import PreviousTask, RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.domains import chaining
from taskyard_router.domains.operations import Operation, peel
from taskyard_router.plans.builder import Draft
from taskyard_router.plans.ordering import has_unread_order, put_in_order
from taskyard_router.plans.parts import Part, split
from taskyard_router.plans.shortlist import is_sure
from taskyard_router.plans.spelling import respelt
from taskyard_router.threads.follow_up import follow
from taskyard_router.threads.wording import asks_for_export


def plan(index: Index, text: str, today: date, earlier: PreviousTask | None = None) -> RouteReply:
    if asks_for_export(text):
        return RouteReply(export=True, sure=True)
    if earlier:
        followed = follow(index, text, today, earlier)
        if isinstance(followed, RouteReply):
            # A question that the rules asked is theirs to see through, so that a "no" is never planned afresh.
            followed.sure = bool(earlier.question) or not (followed.question or followed.warnings)
            return followed
        text = followed
    parts, operations, is_order_certain = _read_in_order(index, text, today)
    if any(map(_is_a_search, parts)) and (mended := respelt(index, text)) != text:
        again = _read_in_order(index, mended, today)
        # A search keeps the caller's spelling, and a guess never leads to a deed.
        if all(not _is_a_search(part) and part.decision.is_harmless for part in again[0]):
            parts, operations, is_order_certain = again
    must_confirm = not is_order_certain and not all(part.decision.is_harmless for part in parts)
    if must_confirm:
        parts = [replace(part, stage=position) for position, part in enumerate(parts)]
    draft = Draft(index)
    for part in parts:
        if part.decision.profile is None:
            return RouteReply(error=_no_tool(part))
        draft.add_part(part, part.decision.profile, operations if part is parts[-1] else [])
    if must_confirm:
        draft.doubt_the_order()
    reply = draft.reply()
    reply.sure = not (reply.question or reply.warnings) and is_sure(parts)
    return reply


def _read_in_order(index: Index, text: str, today: date) -> tuple[list[Part], list[Operation], bool]:
    """The parts in the order in which they run, the operations on the last, and whether that order is certain."""
    if ordered := put_in_order(index, text, today):
        parts, operations = _read(index, ordered.text, today)
        if parts[-1].stage + 1 + len(operations) >= len(ordered.stages):
            return parts, operations, ordered.is_certain and not has_unread_order(parts)
    parts, operations = _read(index, text, today)
    return parts, operations, len(parts) == 1 or not (ordered or has_unread_order(parts))


def _read(index: Index, text: str, today: date) -> tuple[list[Part], list[Operation]]:
    """Arithmetic at the end works on the last part's answer, if that is a number. If not, it stays in the text."""
    request, operations = peel(text)
    if operations:
        parts = split(index, request, today)
        last = parts[-1]
        profile = last.decision.profile
        # In "refund $20 times 2", the arithmetic is on the input.
        is_safe = last.decision.is_harmless
        # A missing name can be asked for, and the chain kept. A missing number may be in the arithmetic.
        is_safe &= not any(slot.kind in ("expression", "number") for slot in last.filled.open)
        # In "2 + 3 times 4", it is not on the sum.
        is_apart = not last.clues.expression or re.match(r"\s*(?:[,.;?]|and\b|then\b)", text.removeprefix(request))
        if profile and is_safe and is_apart and chaining.answer_field(profile):
            return parts, operations
    return split(index, text, today), []


def _is_a_search(part: Part) -> bool:
    profile = part.decision.profile
    return profile is None or profile.takes("query")


def _no_tool(part: Part) -> Error:
    choice = part.decision.choice
    nearest = ", ".join(candidate.capability for candidate in choice.candidates[:3])
    return Error(
        "no_tool",
        f"No tool answers {part.clues.text[:100]!r}. {choice.reason}"
        + (f" The nearest capabilities are: {nearest}." if nearest else "")
        + " Word it as a tool's examples do, send it as steps, or serve an agent that answers it.",
    )
