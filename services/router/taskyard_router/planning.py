"""Turns a text into a plan. It has no clock and no I/O."""

import re
from datetime import date

from taskyard.errors import Error
from taskyard.messages import RouteReply, Turn
from taskyard_router import chaining
from taskyard_router.draft import Draft
from taskyard_router.index import Index
from taskyard_router.parts import Part, split
from taskyard_router.reading.operations import Operation, peel
from taskyard_router.shortlist import is_sure
from taskyard_router.spelling import respelt
from taskyard_router.threads.following import follow
from taskyard_router.threads.wording import asks_for_export


def plan(index: Index, text: str, today: date, earlier: Turn | None = None) -> RouteReply:
    if asks_for_export(text):
        return RouteReply(export=True, sure=True)
    if earlier:
        followed = follow(index, text, today, earlier)
        if isinstance(followed, RouteReply):
            # A question that the rules asked is theirs to see through, so that a "no" is never planned afresh.
            followed.sure = bool(earlier.question) or not (followed.question or followed.warnings)
            return followed
        text = followed
    parts, operations = _read(index, text, today)
    if any(map(_is_a_search, parts)) and (mended := respelt(index, text)) != text:
        again = _read(index, mended, today)
        # A search keeps the caller's spelling, and a guess never leads to a deed.
        if all(not _is_a_search(part) and part.decision.is_harmless for part in again[0]):
            parts, operations = again
    draft = Draft(index)
    for part in parts:
        if part.decision.profile is None:
            return RouteReply(error=_no_tool(part))
        draft.add_part(part, part.decision.profile, operations if part is parts[-1] else [])
    reply = draft.reply()
    reply.sure = not (reply.question or reply.warnings) and is_sure(parts)
    return reply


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
