"""Finds the earlier step whose effect a model's step would have again."""

import contextlib
import sys
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import ToolRef
from taskyard.contract.references import Filler
from taskyard.contract.spelling import normalize_name
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep


def objection(state: State, capability: str, written: dict[str, Any], schema: Mapping[str, Any]) -> str | None:
    """Why a model may not add this step, in words that follow the step's name. `schema` is that of its input."""
    for earlier in _work(state):
        if (tool := _tool_for(earlier, capability)) is None:
            continue
        # Whatever the input: a model that tries a payment again may well reword its memo.
        if earlier.unsure and tool.writes:
            return f"repeats {earlier.id}, which may have taken effect. Check that with another tool, or stop."
        refused = earlier.decision is not None and earlier.decision.approved is False
        if (refused or _had_effect(earlier, tool)) and same_input(state, earlier.written, written, schema):
            return (
                f"repeats {earlier.id}, which was not approved. Do without it, or stop."
                if refused
                else _repeats(earlier)
            )
    return None


def late_repeat(state: State, step: ToolStep) -> Error | None:
    """The error for a model's step that proves to be a repeat only now that its references can be filled in."""
    if step.role or not (state.plan and state.plan.by_model):
        return None
    for earlier in _work(state):
        tool = None if earlier is step else _tool_for(earlier, step.capability)
        if tool and _had_effect(earlier, tool) and same_input(state, earlier.written, step.written, {}):
            return Error("conflict", f"Step {step.id} did not run: it {_repeats(earlier)}")
    return None


def same_input(state: State, one: dict[str, Any], other: dict[str, Any], schema: Mapping[str, Any]) -> bool:
    """Whether a tool would get the same arguments from two inputs as written."""
    return _same(_arguments(state, one, schema), _arguments(state, other, schema))


def _work(state: State) -> list[ToolStep]:
    return [step for step in state.tool_steps.values() if step.role is None]


def _repeats(earlier: ToolStep) -> str:
    effect = "has taken effect" if earlier.succeeded else "may have taken effect"
    return f"repeats {earlier.id}, which {effect} and is not safe to run twice."


def _tool_for(earlier: ToolStep, capability: str) -> ToolRef | None:
    """The earlier step's tool, if this capability reaches it too. A tool may have several."""
    tools = earlier.route.tools
    tool = next((each for each in tools if each.name == earlier.ran_on), next(iter(tools), None))
    names = [earlier.capability, *(tool.capabilities if tool else ())]
    return tool if normalize_name(capability) in map(normalize_name, names) else None


def _had_effect(earlier: ToolStep, tool: ToolRef) -> bool:
    # An idempotent tool finds its sub-tasks again only within one step. A new step would start new ones.
    # A step that was taken over from the task before a retry does not show whether it started any.
    if earlier.spawned or earlier.unsure or (earlier.succeeded and not earlier.attempts):
        return True
    return not tool.idempotent and (earlier.succeeded or earlier.is_running)


def _arguments(state: State, written: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """The input with its defaults, and with each reference that can be filled in already."""
    listed = schema.get("properties")
    fields = {name: each for name, each in listed.items() if isinstance(each, dict)} if isinstance(listed, dict) else {}
    arguments = {name: field.get("default") for name, field in fields.items()} | written
    for name in written:
        with contextlib.suppress(KeyError, TaskyardError):
            arguments[name] = Filler(state.outputs, sys.maxsize).fill(written[name])
        if fields.get(name, {}).get("type") in ("number", "integer"):
            with contextlib.suppress(InvalidOperation):
                arguments[name] = Decimal(str(arguments[name]))
    return arguments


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
