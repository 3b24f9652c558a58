"""Finds the earlier step or item whose effect a model's step would have again.

A tool that writes, is not idempotent, and failed after it may have taken effect, cannot be called again with any
input. The same input is refused for a tool that is not idempotent, that started sub-tasks, that succeeded in the
task which this one retries, or that an operator refused. Each item of a loop counts as a step, so to finish a loop
that failed in part, the model loops again with an `if`. A repeat that shows only once references are filled in fails
with `conflict`, unsent.
"""

import contextlib
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import taskyard_conditions
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest, ToolRef
from taskyard.contract.references import Filler, paths_in
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps import conditions
from taskyard.contract.steps.needs import LOOP_NAMES
from taskyard.contract.task import Step
from taskyard.journal import loops
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, ToolStep
from taskyard_planner.model import secret_flow

_TOOK_EFFECT = "which has taken effect and is not safe to run twice."
_BOOLEANS = {"true": "1", "false": "0"}


class _Call(NamedTuple):
    """One call of a tool, by a step or by an item of its loop."""

    step: str
    written: dict[str, Any]
    for_each: loops.ForEach = None
    position: int = 0

    @property
    def name(self) -> str:
        return self.step if self.for_each is None else f"{self.step}[{self.position}]"


class _Effects:
    """Calls that must not be made again, by their arguments, so that one is found at once among thousands."""

    def __init__(self, state: State, capability: str, schema: Mapping[str, Any], but: str = "") -> None:
        listed = schema.get("properties")
        fields = listed.items() if isinstance(listed, dict) else ()
        self._fields = {name: field for name, field in fields if isinstance(field, dict)}
        self._state = state
        self._capability = capability
        self._calls: dict[int, list[tuple[_Call, str]]] = {}
        for call, why in _made(state, capability):
            if call.step != but:
                self._add(call, self._arguments(call), why)

    def add_planned(self, calls: Iterable[_Call]) -> None:
        for call in calls:
            self._add(call, self._arguments(call), self._twice)

    def first_repeat(self, calls: Iterable[_Call], *, only_once: bool) -> str | None:
        """Words that follow the name of the step with these calls. `only_once` holds them against each other too."""
        for call in calls if self._calls or only_once else ():
            arguments = self._arguments(call)
            for earlier, why in self._calls.get(hash(_key(arguments)), ()):
                if _same(arguments, self._arguments(earlier)):
                    if call.for_each is None:
                        return f"repeats {earlier.name}, {why}"
                    return f"repeats {earlier.name} in its item {call.position}, {why} Leave such items out with `if`."
            if only_once:
                self._add(call, arguments, self._twice)
        return None

    @property
    def _twice(self) -> str:
        return f"and {self._capability} is not safe to run twice."

    def _add(self, call: _Call, arguments: dict[str, Any] | None, why: str) -> None:
        if arguments is not None:
            self._calls.setdefault(hash(_key(arguments)), []).append((call, why))

    def _arguments(self, call: _Call) -> dict[str, Any] | None:
        """The input with its defaults, and with each reference that can be filled in already.

        None for an item whose own part cannot be, since all items read alike as they are written.
        """
        sources: Mapping[str, Any] = self._state.outputs
        if call.for_each is not None:
            sources = loops.with_item(sources, call.for_each, call.position)
        arguments = {name: field.get("default") for name, field in self._fields.items()} | call.written
        for name, written in call.written.items():
            try:
                arguments[name] = Filler(sources, sys.maxsize).fill(written)
            except (KeyError, TaskyardError):
                if call.for_each is not None and any(path[0] in LOOP_NAMES for path in paths_in(written)):
                    return None
            if self._fields.get(name, {}).get("type") in ("number", "integer"):
                with contextlib.suppress(InvalidOperation):
                    arguments[name] = Decimal(str(arguments[name]))
        return arguments


def objection(state: State, step: Step, tool: Manifest, before: Sequence[Step]) -> str | None:
    """Why a model may not add this step after those `before` it in its plan, in words that follow the step's name."""
    capability = step.capability or ""
    for earlier in state.tool_steps.values():
        # Whatever the input: a model that tries a payment again may well reword its memo.
        if earlier.role is None and earlier.unsure and (used := _tool_for(earlier, capability)) and used.writes:
            return f"repeats {earlier.id}, which may have taken effect. Check that with another tool, or stop."
    effects = _Effects(state, capability, tool.input_schema)
    for twin in () if tool.idempotent else before:
        if normalize_name(twin.capability or "") in map(normalize_name, tool.capabilities):
            effects.add_planned(_planned_calls(state, twin))
    return effects.first_repeat(_planned_calls(state, step), only_once=not tool.idempotent)


def late_repeat(state: State, step: ToolStep) -> Error | None:
    """The error for a model's step that proves to be a repeat only now that its references can be filled in."""
    if step.role or step.loop or not (state.plan and state.plan.by_model):
        return None
    effects = _Effects(state, step.capability, {}, but=step.id)
    return _conflict(step.id, effects.first_repeat([_Call(step.id, step.written)], only_once=False))


def late_repeat_in(state: State, loop: EachStep, taken: Iterable[int]) -> Error | None:
    """The same for the items of a loop that is about to begin. From then on, each counts as an effect."""
    if loop.route is None or not (state.plan and state.plan.by_model):
        return None
    calls = (_Call(loop.id, loop.written, loop.exact.for_each, position) for position in taken)
    effects = _Effects(state, loop.shown.capability or "", {})
    only_once = not all(tool.idempotent for tool in loop.route.tools)
    return _conflict(loop.id, effects.first_repeat(calls, only_once=only_once))


def _conflict(step: str, repeat: str | None) -> Error | None:
    return Error("conflict", f"Step {step} did not run: it {repeat}") if repeat else None


def _made(state: State, capability: str) -> Iterator[tuple[_Call, str]]:
    """The task's calls that a model must not make again, each with the reason."""
    for step in state.work:
        if not isinstance(step, ToolStep | EachStep):
            continue
        if isinstance(step, EachStep) and step.items is None:
            # A retry took it over whole. In doubt over which of its items were taken, all count.
            if step.succeeded and state.outputs[step.id]["items"] and _tool_for(step, capability):
                positions = _taken(state, step.exact.for_each, step.exact.if_) or _taken(
                    state, step.exact.for_each, None
                )
                yield from ((_Call(step.id, step.written, step.exact.for_each, at), _TOOK_EFFECT) for at in positions)
            continue
        for each in [step] if isinstance(step, ToolStep) else step.items or ():
            if not isinstance(each, ToolStep) or (tool := _tool_for(each, capability)) is None:
                continue
            call = _Call(step.id, step.written, step.exact.for_each, each.position)
            if each.decision is not None and each.decision.approved is False:
                yield call, "which was not approved. Do without it, or stop."
            elif _had_effect(each, tool):
                yield (
                    call,
                    _TOOK_EFFECT if each.succeeded else "which may have taken effect and is not safe to run twice.",
                )
            elif each.loop and each.outcome is None and not tool.idempotent:
                yield call, "which is about to run and is not safe to run twice."


def _planned_calls(state: State, step: Step) -> list[_Call]:
    if step.for_each is None:
        return [_Call(step.id, step.input)]
    return [_Call(step.id, step.input, step.for_each, at) for at in _taken(state, step.for_each, step.if_)]


def _taken(state: State, for_each: loops.ForEach, expression: str | None) -> Sequence[int]:
    """The positions of the items that a loop is sure to take. None is, while its list or its condition is unknown."""
    try:
        items = loops.list_of(state.outputs, for_each)
        if expression is None:
            return range(len(items))
        names = {path[0] for path in conditions.step_paths(expression)} - set(LOOP_NAMES)
        named = secret_flow.outputs_for(state, expression, names)
        items = secret_flow.items_for(state, expression, for_each, items)
        each = [{"item": item, "index": index} for index, item in enumerate(items)]
        answers = taskyard_conditions.holds_for_each(expression, named | {"steps": named}, each)
    except (KeyError, TaskyardError):
        return ()
    return [index for index, is_taken in enumerate(answers) if is_taken]


def _tool_for(earlier: ToolStep | EachStep, capability: str) -> ToolRef | None:
    """The earlier step's tool, if this capability reaches it too. A tool may have several."""
    tools = earlier.route.tools if earlier.route else []
    tool = next((each for each in tools if each.name == earlier.ran_on), next(iter(tools), None))
    names = [earlier.shown.capability or "", *(tool.capabilities if tool else ())]
    return tool if normalize_name(capability) in map(normalize_name, names) else None


def _had_effect(earlier: ToolStep, tool: ToolRef) -> bool:
    # An idempotent tool finds its sub-tasks again only within one step. A new step would start new ones.
    # A step that was taken over from the task before a retry does not show whether it started any.
    if earlier.spawned or earlier.unsure or (earlier.succeeded and not earlier.attempts):
        return True
    return not tool.idempotent and (earlier.succeeded or earlier.is_running)


def _key(value: Any) -> Hashable:
    """Equal for any two values that are `_same`, and for few others."""
    if isinstance(value, dict):
        return frozenset((name, _key(inner)) for name, inner in value.items() if inner is not None)
    if isinstance(value, list):
        return tuple(map(_key, value))
    text = str(value)
    with contextlib.suppress(InvalidOperation):
        if not (number := Decimal(_BOOLEANS.get(text.lower(), text))).is_nan():
            return number
    return text


def _same(one: Any, other: Any) -> bool:
    """Equal as a tool reads them: a null is a missing field, and the text "5" is the number 5."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_same(one.get(name), other.get(name)) for name in one.keys() | other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, str) and isinstance(other, str):
        return one == other
    if isinstance(one, bool) or isinstance(other, bool):
        return one == other or str(one).lower() == str(other).lower()
    try:
        return Decimal(str(one)) == Decimal(str(other))
    except InvalidOperation:
        return one is other
