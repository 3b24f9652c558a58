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
from taskyard_router.index import Index, Profile
from taskyard_router.inputs import question
from taskyard_router.parts import Part, split
from taskyard_router.reading.words import Found


def plan(index: Index, text: str, today: date) -> RouteReply:
    parts = split(index, text, today)
    draft = _Draft(index)
    for part in parts:
        if part.decision.profile is None:
            return RouteReply(error=_no_tool(part))
        draft.add_part(part, part.decision.profile)
    return draft.reply()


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

    def add_part(self, part: Part, profile: Profile) -> None:
        self._questions += [question(profile, slot) for slot in part.filled.open]
        chain = None if part.filled.open else chaining.find_chain(part)
        used: list[Found] = []
        for values in part.filled.inputs:
            step = self._add(profile, references.escape(values), part.decision.tools, part.decision.choice)
            used += self._follow(step, chain) if chain else []
        unused = [number for number in part.filled.unused if number not in used]
        if unused and not part.filled.open:
            listed = ", ".join(dict.fromkeys(part.clues.sentence.cut(each.start, each.end) for each in unused[:5]))
            self._warnings.append(f"{profile.name} has no input for this part of the text: {listed}.")

    def _follow(self, step: str, chain: chaining.Chain) -> list[Found]:
        """Add the steps that work on this one's price, and give the values that they use."""
        amount, used = f"${{{step}.{chain.price}}}", []
        if chain.count and (found := chaining.multiplication(self._index, amount, chain.count.value)):
            total = self._add(*found, found[0].tools, Choice(reason=f"The text gives a count for the price of {step}."))
            amount = f"${{{total}.result}}"
            used.append(chain.count)
        source = f"${{{step}.currency}}"
        if chain.currency and (found := chaining.conversion(self._index, amount, source, chain.currency.value)):
            self._add(*found, found[0].tools, Choice(reason=f"The text names a currency for the price of {step}."))
        return used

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
