"""Builds a plan step by step, with its questions and warnings."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from taskyard.contract import references
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Choice, Pending, RouteReply
from taskyard.contract.steps.needs import needs_of
from taskyard.contract.task import Step
from taskyard_router.catalog.capabilities import route_to
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.domains.currency import unused_currencies
from taskyard_router.domains.operations import Operation, answer_field, input_for, is_priced, price_operations
from taskyard_router.inputs.reader import Slot
from taskyard_router.plans.filling import question
from taskyard_router.plans.parts import Part

_CONFIRM = "Reply yes to run it, or no."


def describe_input(input: dict[str, Any]) -> str:
    """An input on one line, for a question."""
    return ", ".join(f"{name} {' '.join(str(value).split())[:200]}" for name, value in input.items())


class PlanBuilder:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._steps: list[Step] = []
        self._choices: dict[str, Choice] = {}
        self._tools: dict[str, Sequence[Manifest]] = {}
        self.pending: list[Pending] = []
        self.warnings: list[str] = []
        self._stages: list[list[str]] = []
        """The ids of the steps of each stage."""

    def add_part(self, part: Part, profile: Profile, operations: list[Operation]) -> None:
        own, used = price_operations(profile, part.features, part.filled.unused, len(part.filled.inputs))
        if part.stage == len(self._stages):
            self._stages.append([])
        waits_for, known = self._stages[-2] if part.stage else [], len(self._steps)
        for values in map(references.escape, part.filled.inputs):
            needs = waits_for if part.match.is_harmless else [*waits_for, *self._acting_on(profile, values)]
            step = self.add(profile, values, part.match.tools, part.match.choice, needs)
            self.ask(step, profile, part.filled.to_ask)
            self.add_operations(step, profile, [*own, *operations])
        self._stages[-1] += (step.id for step in self._steps[known:])
        currencies = unused_currencies(profile, part.features, part.filled.taken)
        if unused := [each for each in (*part.filled.unused, *currencies) if each not in used]:
            listed = ", ".join(dict.fromkeys(part.features.sentence.cut(each.start, each.end) for each in unused[:5]))
            note = f"{profile.name} has no input for this part of the text: {listed}."
            if not part.match.is_harmless:
                self.confirm(f"{' '.join(note.split())} It would run without that.")
            elif not part.filled.to_ask:
                self.warnings.append(note)

    def _acting_on(self, profile: Profile, input: dict[str, Any]) -> list[str]:
        """This stage's other harmful steps on the same thing. "Back up db-9 and delete db-9" has an order."""
        things = [value for value in input.values() if isinstance(value, str)]
        return [
            step.id
            for step in self._steps
            if step.id in self._stages[-1]
            and step.capability != profile.name
            and not all(map(is_harmless, self._tools[step.capability or ""]))
            and any(value in things for value in step.input.values())
        ]

    def add_operations(self, step: str, profile: Profile, operations: list[Operation], priced_by: str = "") -> None:
        """Chain a step for each operation on this step's answer. Its currency is its own, or that of `priced_by`."""
        currency = f"${{{priced_by or step}.currency}}" if priced_by or (operations and is_priced(profile)) else None
        for operation in operations:
            field = answer_field(profile)
            able = (each for each in self._index.profiles if field and each.is_harmless)
            calls = ((each, input_for(each, operation, f"${{{step}.{field}}}", currency)) for each in able)
            profile, values = next((call for call in calls if call[1]), (profile, None))
            if values is None:
                self.warnings.append(f"No tool can do all that the text asks with the answer of {step}.")
                return
            why = Choice(reason=f"The text asks for this on the answer of {step}.")
            step, currency = self.add(profile, values, profile.tools, why), operation.currency or currency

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
                waiting += needs_of(steps[name])
        return found

    def ask(self, step: str, profile: Profile, slots: Sequence[Slot]) -> None:
        """Have the caller give these inputs of a step before the plan runs."""
        self.pending += [Pending(kind="input", step=step, input=s.name, text=question(profile, s)) for s in slots]

    def confirm(self, warning: str) -> None:
        """Have the caller say yes to this before the plan runs."""
        self.pending.append(Pending(kind="confirm", text=f"{warning} {_CONFIRM}"))

    def confirm_order(self) -> None:
        calls = (f"{step.capability} with {describe_input(step.input) or 'no input'}" for step in self._steps)
        cause = "The text's order, or a condition in it, is not certain."
        self.confirm(f"{cause} It would run {', then '.join(calls)}, and check nothing else.")

    def reply(self) -> RouteReply:
        pending = list(dict.fromkeys(self.pending))
        asked = " ".join(dict.fromkeys(each.text for each in pending if each.kind == "input"))
        return RouteReply(
            routes={name: route_to(tools) for name, tools in self._tools.items()},
            steps=self._steps,
            choices=self._choices,
            question="\n".join(filter(None, [asked, *(each.text for each in pending if each.kind == "confirm")]))
            or None,
            pending=pending,
            warnings=self.warnings,
        )
