"""A plan while it is being put together."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from taskyard.contract import references
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Choice, RouteReply
from taskyard.contract.task import Step
from taskyard_router.catalog.capabilities import route_to
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.domains import chaining
from taskyard_router.domains.operations import Operation
from taskyard_router.plans.filling import question
from taskyard_router.plans.parts import Part
from taskyard_router.text.sentence import Found

CONFIRM = "Reply yes to run it, or no."


def doubts_in(asked: str) -> list[str]:
    """A thread keeps only the question, so what is still to be confirmed is read back from it."""
    return [line for line in asked.split("\n") if line.endswith(CONFIRM)]


def described(input: dict[str, Any]) -> str:
    """An input on one line, for a question."""
    return ", ".join(f"{name} {' '.join(str(value).split())[:200]}" for name, value in input.items())


def _other_currencies(part: Part, profile: Profile) -> list[Found]:
    """Those that the answer should be in, and that no input took."""
    if profile.takes("currency", "query"):
        return []
    return [each for each in part.clues.wanted_currencies if each.start not in part.filled.taken]


class Draft:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._steps: list[Step] = []
        self._choices: dict[str, Choice] = {}
        self._tools: dict[str, Sequence[Manifest]] = {}
        self.questions: list[str] = []
        self.doubts: list[str] = []
        """Questions that a yes settles."""
        self.warnings: list[str] = []
        self._stages: list[list[str]] = []
        """The ids of the steps that the text's parts gave, by stage."""

    def add_part(self, part: Part, profile: Profile, operations: list[Operation]) -> None:
        self.questions += [question(profile, slot) for slot in part.filled.open]
        own, used = chaining.find_operations(part, profile)
        if part.stage == len(self._stages):
            self._stages.append([])
        waits_for, known = self._stages[-2] if part.stage else [], len(self._steps)
        for values in map(references.escape, part.filled.inputs):
            needs = waits_for if part.decision.is_harmless else [*waits_for, *self._acting_on(profile, values)]
            step = self.add(profile, values, part.decision.tools, part.decision.choice, needs)
            self.follow(step, profile, [*own, *operations])
        self._stages[-1] += (step.id for step in self._steps[known:])
        unused = [each for each in (*part.filled.unused, *_other_currencies(part, profile)) if each not in used]
        if unused:
            listed = ", ".join(dict.fromkeys(part.clues.sentence.cut(each.start, each.end) for each in unused[:5]))
            note = f"{profile.name} has no input for this part of the text: {listed}."
            if not part.decision.is_harmless:
                self.doubts.append(f"{' '.join(note.split())} It would run without that. {CONFIRM}")
            elif not part.filled.open:
                self.warnings.append(note)

    def _acting_on(self, profile: Profile, input: dict[str, Any]) -> list[str]:
        """This stage's steps that do another deed to the same thing: "back up db-9 and delete db-9" has an order."""
        things = [value for value in input.values() if isinstance(value, str)]
        return [
            step.id
            for step in self._steps
            if step.id in self._stages[-1]
            and step.capability != profile.name
            and not all(map(is_harmless, self._tools[step.capability or ""]))
            and any(value in things for value in step.input.values())
        ]

    def follow(self, step: str, profile: Profile, operations: list[Operation], priced_by: str = "") -> None:
        """Add a step for each operation on this one's answer, whose currency is its own or that of `priced_by`."""
        field = chaining.answer_field(profile) if operations else None
        currency = (
            f"${{{priced_by or step}.currency}}" if field and (priced_by or chaining.is_priced(profile)) else None
        )
        for operation in operations:
            amount, found = f"${{{step}.{field}}}", None
            if field and operation.template:
                found = chaining.calculation(self._index, operation.template, amount)
            elif field and currency:
                found = chaining.conversion(self._index, amount, currency, operation.currency)
                currency = operation.currency
            if found is None:
                self.warnings.append(f"No tool can do all that the text asks with the answer of {step}.")
                return
            step = self.add(*found, found[0].tools, Choice(reason=f"The text asks for this on the answer of {step}."))
            field = chaining.answer_field(found[0])

    def add(
        self,
        profile: Profile,
        input: dict[str, Any],
        tools: Sequence[Manifest],
        choice: Choice,
        needs: Sequence[str] = (),
    ) -> str:
        # Steps share their capability's route, so it holds only the tools that all of them may use.
        allowed = self._tools.get(profile.name, tools)
        self._tools[profile.name] = [tool for tool in allowed if tool in tools] or allowed
        # The same call is made once, unless it is asked for again later: "restart it, clear it, then restart it".
        earlier = self._leading_to(needs)
        for step in self._steps:
            if step.capability == profile.name and step.input == input and step.id not in earlier:
                step.needs = list(dict.fromkeys([*step.needs, *needs]))
                return step.id
        name = re.sub(r"[^\w-]", "-", profile.name)[:100]
        ids = (name if number == 1 else f"{name}-{number}" for number in count(1))
        step = Step(id=next(each for each in ids if each not in self._choices), capability=profile.name, input=input)
        step.needs = list(needs)
        self._steps.append(step)
        self._choices[step.id] = choice
        return step.id

    def _leading_to(self, needs: Sequence[str]) -> set[str]:
        """These steps, and all that they wait for."""
        steps = {step.id: step for step in self._steps}
        found, waiting = set(), list(needs)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += references.needs_of(steps[name])
        return found

    def doubt_the_order(self) -> None:
        calls = ", then ".join(f"{step.capability} with {described(step.input) or 'no input'}" for step in self._steps)
        cause = "The text's order, or a condition in it, is not certain."
        self.doubts.append(f"{cause} It would run {calls}, and check nothing else. {CONFIRM}")

    def reply(self) -> RouteReply:
        asked = " ".join(dict.fromkeys(self.questions))
        return RouteReply(
            routes={name: route_to(tools) for name, tools in self._tools.items()},
            steps=self._steps,
            choices=self._choices,
            question="\n".join(filter(None, [asked, *dict.fromkeys(self.doubts)])) or None,
            warnings=self.warnings,
        )
