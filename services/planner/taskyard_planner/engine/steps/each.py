"""A loop: it adds a step for each item of its list, and ends once they all have.

The loop's fact holds only a count, since the list is in an output already. Its own output is made from its items'.
"""

from dataclasses import dataclass

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages.routing import Choice
from taskyard.contract.task import Step, Task
from taskyard.journal import facts, loops
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import branching, checks
from taskyard_planner.engine.steps.base import BaseRules
from taskyard_planner.model import repeats

_LOOPS_OF_FULL_SIZE = 10
_MOST_NAMED = 10


@dataclass(slots=True)
class EachRules(BaseRules):
    step: EachStep

    @property
    def fault(self) -> Error | None:
        return self.step.route.error if self.step.route else None

    def planned(self, reaction: Reaction, choice: Choice | None) -> None:
        if self.step.route and not self.step.routed and self.step.outcome is None:
            reaction.record(checks.routed(self.step, self.step.route, choice))

    def start(self, reaction: Reaction) -> None:
        state, step, limits = reaction.state, self.step, reaction.limits
        self.planned(reaction, None)
        if self.fault:
            raise TaskyardError(self.fault.code, self.fault.message)
        if step.route is None or not all(tool.is_read_only for tool in step.route.tools):
            checks.check_may_write(state, step)
        items = loops.list_of(state.outputs, step.exact.for_each, limits.max_value_bytes)
        if len(items) > limits.max_items:
            message = f"The list has {len(items):,} items, and the limit is {limits.max_items:,}"
            raise TaskyardError("too_large", f"{message} (TASKYARD_MAX_ITEMS).")
        if len(state.steps) - len(state.work) + len(items) > (most := _LOOPS_OF_FULL_SIZE * limits.max_items):
            raise TaskyardError("too_large", f"The task's loops would pass {most:,} items in all (TASKYARD_MAX_ITEMS).")
        not_taken = branching.items_not_taken(state, step, items)
        if repeat := repeats.late_repeat_in(state, step, sorted(set(range(len(items))).difference(not_taken))):
            raise TaskyardError(repeat.code, repeat.message)
        reaction.record(facts.LoopBegan(step=step.id, count=len(items), not_taken=not_taken))

    def end(self, reaction: Reaction) -> None:
        """Every item has ended."""
        reaction.record(facts.LoopEnded(step=self.step.id, error=self._error()))

    def describe(self) -> str:
        tools = self.step.route.tools if self.step.route else None
        what = "a sub-task" if tools is None else f"{tools[0].name} on {tools[0].agent}" if tools else "no tool"
        given = self.step.shown.for_each
        return f"{what}, for each of {f'{len(given):,} items' if isinstance(given, list) else given}"

    def as_asked(self) -> Step:
        if self.step.route is None:
            return Step(task=msgspec.convert(self.step.written, Task))
        return Step(capability=self.step.shown.capability, input=self.step.written)

    def changed_nothing(self, state: State) -> bool:
        """Its items answer for themselves. A loop that a retry took over has none, or has not added them yet."""
        step, first = self.step, state.plans[0]
        if step.items is not None or (step.route and all(tool.is_read_only for tool in step.route.tools)):
            return True
        return not (step.succeeded or any(name.startswith(f"{step.id}[") for name in (*first.reused, *first.retried)))

    def _error(self) -> Error | None:
        items = self.step.items or []
        errors = [(item.id, item.error) for item in items if item.error]
        failed = [(name, error) for name, error in errors if error.code != "skipped"]
        if not errors:
            return None
        if not failed:
            first, error = errors[0]
            return Error("skipped", f"{len(errors):,} of {len(items):,} items were skipped. {first}: {error.message}")
        names = ", ".join(name for name, _ in failed[:_MOST_NAMED]) + (", …" if len(failed) > _MOST_NAMED else "")
        skipped = f", and {len(errors) - len(failed):,} did not run" if len(errors) > len(failed) else ""
        first, error = failed[0]
        message = f"{len(failed):,} of {len(items):,} items failed ({names}){skipped}. {first}: {error.message}"
        return Error(error.code, message)
