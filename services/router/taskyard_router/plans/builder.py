"""Builds a plan step by step, with its questions and warnings."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from msgspec.structs import replace

from taskyard.contract import references
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Choice, Pending, RouteReply
from taskyard.contract.steps.needs import needs_of
from taskyard.contract.task import Step
from taskyard_router.catalog.capabilities import route_to
from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.inputs.reader import Answer, Operation, Slot
from taskyard_router.plans.questions import describe, doubts, question
from taskyard_router.plans.reading import Part

_CONFIRM = "Reply yes to run it, or no."


class PlanBuilder:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._steps: list[Step] = []
        self._choices: dict[str, Choice] = {}
        self._tools: dict[str, Sequence[Manifest]] = {}
        self.pending: list[Pending] = []
        self.doubts: list[str] = []
        """Why the plan must not run unasked, a sentence for each cause."""
        self._has_guess = False
        self._profiles: dict[str, Profile] = {}
        self._units: dict[str, str] = {}
        self._stages: list[list[str]] = []
        """The ids of the steps of each stage."""

    def add_part(self, part: Part, profile: Profile, operations: list[Operation]) -> None:
        filled = part.filled
        if part.stage == len(self._stages):
            self._stages.append([])
        waits_for, known, answers = self._stages[-2] if part.stage else [], len(self._steps), []
        for row, own in zip(filled.inputs, filled.operations or [[]] * len(filled.inputs), strict=True):
            values = references.escape(row)
            needs = waits_for if part.match.is_harmless else [*waits_for, *self._acting_on(profile, values)]
            step = self.add(profile, values, part.match.tools, part.match.choice, needs)
            self.ask(step, profile, filled.to_ask)
            for slot in profile.slots if not operations else ():
                if unit := slot.reader.result_unit(part.features):
                    self._units[step] = unit
            answers.append(self.add_operations(Answer.of(step, profile), *own, *operations))
        if filled.combine:
            filled.combine(answers, self.add_operations)
        self._stages[-1] += (step.id for step in self._steps[known:])
        self._has_guess |= bool(filled.guessed or part.doubt)
        if not any(slot.reader.is_whole_request for slot in filled.to_ask):
            self.doubts += [*doubts(profile, part.features, filled), *filter(None, [part.doubt])]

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

    def add_operations(self, answer: Answer, *operations: Operation) -> Answer:
        """Chain a step for each operation on this answer, and give the last one's."""
        for operation in operations:
            able = (each for each in self._index.profiles if answer.value and each.is_harmless)
            calls = ((each, values) for each in able if (values := operation.input_for(each, answer)))
            if (call := next(calls, None)) is None:
                self.doubts.append(f"No tool here can {operation.action} that answer.")
                break
            profile, values = call
            why = Choice(reason=f"The text asks for this on the answer of {answer.step}.")
            answer = Answer.of(self.add(profile, values, profile.tools, why), profile, operation.unit_after(answer))
        return answer

    def add(
        self,
        profile: Profile,
        input: dict[str, Any],
        tools: Sequence[Manifest],
        choice: Choice,
        needs: Sequence[str] = (),
    ) -> str:
        # Steps share their capability's route, so it holds only the tools that all of them may use.
        self._profiles[profile.name] = profile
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

    def describe(self) -> str:
        return describe(self._steps, self._profiles)

    def _ask_about_doubts(self) -> None:
        doubted = " ".join(dict.fromkeys(self.doubts))
        self.doubts = []
        if not (asked := [each.text for each in self.pending if each.kind == "input"]):
            self.confirm(f"{doubted} My best reading is: {self.describe()}.")
            return
        rest = f"So far I have: {self.describe()}." if self._has_guess else "I would go on without that."
        note = f"{asked[-1]} ({doubted} {rest})"
        self.pending = [replace(each, text=note) if each.text == asked[-1] else each for each in self.pending]
        # For harmless tools, to give the input is consent enough, and saves a turn.
        if not all(profile.is_harmless for profile in self._profiles.values()):
            self.confirm(f"{doubted} I would go on with: {self.describe()}.")

    def reply(self) -> RouteReply:
        if self.doubts:
            self._ask_about_doubts()
        pending = list(dict.fromkeys(self.pending))
        # A yes can run nothing until the inputs are there, so it is asked for after them.
        inputs = " ".join(dict.fromkeys(each.text for each in pending if each.kind == "input"))
        confirmations = "\n".join(each.text for each in pending if each.kind == "confirm")
        return RouteReply(
            routes={name: route_to(tools) for name, tools in self._tools.items()},
            steps=self._steps,
            choices=self._choices,
            question=inputs or confirmations or None,
            pending=pending,
            units=self._units,
        )
