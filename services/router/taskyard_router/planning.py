"""Turns a text into a plan. It has no clock and no I/O."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import count
from typing import Any

from taskyard import references
from taskyard.contract import Step
from taskyard.errors import Error
from taskyard.manifest import Manifest
from taskyard.messages import Choice, RouteReply
from taskyard_router import chaining
from taskyard_router.capabilities import route_to
from taskyard_router.index import Index, Profile, is_harmless
from taskyard_router.inputs import question
from taskyard_router.parts import Part, split
from taskyard_router.reading.operations import Operation, peel


def plan(index: Index, text: str, today: date) -> RouteReply:
    parts, operations = _read(index, text, today)
    draft = _Draft(index)
    for part in parts:
        if part.decision.profile is None:
            return RouteReply(error=_no_tool(part))
        draft.add_part(part, part.decision.profile, operations if part is parts[-1] else [])
    return draft.reply()


def _read(index: Index, text: str, today: date) -> tuple[list[Part], list[Operation]]:
    """Arithmetic at the end works on the last part's answer, if that is a number. If not, it stays in the text."""
    request, operations = peel(text)
    if operations:
        parts = split(index, request, today)
        last = parts[-1]
        profile = last.decision.profile
        # In "refund $20 times 2", the arithmetic is on the input.
        is_safe = all(map(is_harmless, last.decision.tools)) and not last.filled.open
        # In "2 + 3 times 4", it is not on the sum.
        is_apart = not last.clues.expression or re.match(r"\s*(?:[,.;?]|and\b|then\b)", text.removeprefix(request))
        if profile and is_safe and is_apart and chaining.answer_field(profile):
            return parts, operations
    return split(index, text, today), []


def _no_tool(part: Part) -> Error:
    choice = part.decision.choice
    nearest = ", ".join(candidate.capability for candidate in choice.candidates[:3])
    return Error(
        "no_tool",
        f"No tool answers {part.clues.text[:100]!r}. {choice.reason}"
        + (f" The nearest capabilities are: {nearest}." if nearest else "")
        + " Word it as a tool's examples do, send it as steps, or serve an agent that answers it.",
    )


class _Draft:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._steps: list[Step] = []
        self._choices: dict[str, Choice] = {}
        self._tools: dict[str, Sequence[Manifest]] = {}
        self._questions: list[str] = []
        self._warnings: list[str] = []

    def add_part(self, part: Part, profile: Profile, operations: list[Operation]) -> None:
        self._questions += [question(profile, slot) for slot in part.filled.open]
        own, used = ([], []) if part.filled.open else chaining.find_operations(part, profile)
        for values in part.filled.inputs:
            step = self._add(profile, references.escape(values), part.decision.tools, part.decision.choice)
            self._follow(step, profile, [*own, *operations])
        unused = [each for each in part.filled.unused if each not in used]
        if unused and not part.filled.open:
            listed = ", ".join(dict.fromkeys(part.clues.sentence.cut(each.start, each.end) for each in unused[:5]))
            note = f"{profile.name} has no input for this part of the text: {listed}."
            if all(map(is_harmless, part.decision.tools)):
                self._warnings.append(note)
            else:
                self._questions.append(f"{note} Should it run without that? If so, ask again and leave it out.")

    def _follow(self, step: str, profile: Profile, operations: list[Operation]) -> None:
        """Add a step for each operation on this one's answer."""
        field = chaining.answer_field(profile) if operations else None
        currency = f"${{{step}.currency}}" if field and chaining.is_priced(profile) else None
        for operation in operations:
            amount, found = f"${{{step}.{field}}}", None
            if field and operation.template:
                found = chaining.calculation(self._index, operation.template, amount)
            elif field and currency:
                found = chaining.conversion(self._index, amount, currency, operation.currency)
                currency = operation.currency
            if found is None:
                self._warnings.append(f"No tool can do all that the text asks with the answer of {step}.")
                return
            step = self._add(*found, found[0].tools, Choice(reason=f"The text asks for this on the answer of {step}."))
            field = chaining.answer_field(found[0])

    def _add(self, profile: Profile, input: dict[str, Any], tools: Sequence[Manifest], choice: Choice) -> str:
        # Steps share their capability's route, so it holds only the tools that all of them may use.
        allowed = self._tools.get(profile.name, tools)
        self._tools[profile.name] = [tool for tool in allowed if tool in tools] or allowed
        for step in self._steps:
            if step.capability == profile.name and step.input == input:
                return step.id
        name = re.sub(r"[^\w-]", "-", profile.name)[:100]
        ids = (name if number == 1 else f"{name}-{number}" for number in count(1))
        step = Step(id=next(each for each in ids if each not in self._choices), capability=profile.name, input=input)
        self._steps.append(step)
        self._choices[step.id] = choice
        return step.id

    def reply(self) -> RouteReply:
        return RouteReply(
            routes={name: route_to(tools) for name, tools in self._tools.items()},
            steps=self._steps,
            choices=self._choices,
            question=" ".join(dict.fromkeys(self._questions)) or None,
            warnings=self._warnings,
        )
