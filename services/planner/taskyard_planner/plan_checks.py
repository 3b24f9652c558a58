"""Finds the mistakes in steps that only their tools' schemas or their `params` show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import taskyard_conditions
from taskyard.contract.errors import TaskyardError
from taskyard.contract.steps import conditions
from taskyard.contract.steps.mistakes import Mistake, ToolsFor, wrong_fields
from taskyard.contract.steps.needs import references_in
from taskyard.contract.task import Call, Step
from taskyard_planner import schemas, signal_data


def mistakes(
    steps: Sequence[Step], tools_for: ToolsFor, params: Mapping[str, Any] | None, *, is_filled_in: bool = False
) -> Iterator[Mistake]:
    """The mistakes of these steps, at any depth. `params` is None if they are not known yet.

    `is_filled_in` says that a parent has put values in. A condition may be there to keep just those from a tool.
    """
    yield from _wrong_values(steps, "", tools_for, params, is_filled_in, set(), is_guarded=False)
    yield from wrong_fields(steps, tools_for)


def _wrong_values(
    steps: Sequence[Step],
    place: str,
    tools_for: ToolsFor,
    params: Mapping[str, Any] | None,
    is_filled_in: bool,
    guarded: set[str],
    *,
    is_guarded: bool,
) -> Iterator[Mistake]:
    """`guarded` has the steps above whose values count for nothing, as these steps' do if `is_guarded`."""
    guarded, causes = guarded - {step.id for step in steps}, {}
    for step in steps:
        try:
            is_false = not is_guarded and _is_false(step.if_, params)
        except TaskyardError as error:
            is_false, causes[step.id] = False, error.message
        if is_guarded or is_false or (is_filled_in and (step.if_ or step.for_each == [])):
            guarded.add(step.id)
    _add_readers(steps, guarded)
    for index, step in enumerate(steps):
        here, names_only = f"{place}steps[{index}]", step.id in guarded
        if step.id in causes and not names_only:
            yield Mistake((step.id,), f"{here}.if", causes[step.id])
        for call, field in ((step.kind, "input"), (step.undo, "undo.input")):
            if isinstance(call, Call) and (cause := _misfit(call, tools_for, names_only)):
                yield Mistake((step.id,), f"{here}.{field}", cause)
        if step.wait and step.wait.schema and (cause := signal_data.schema_problem(step.wait.schema)):
            yield Mistake((step.id,), f"{here}.wait.schema", cause)
        if step.task and step.task.steps:
            given = None if params is None else {**params, **step.task.params}
            for inner in _wrong_values(
                step.task.steps, f"{here}.task.", tools_for, given, is_filled_in, guarded, is_guarded=names_only
            ):
                yield inner._replace(steps=(step.id, *inner.steps))


def _add_readers(steps: Sequence[Step], guarded: set[str]) -> None:
    """Add the steps that refer to any of these, however indirectly, since they are not taken without them."""
    readers: dict[str, list[str]] = {}
    for step in steps if guarded else ():
        for use in references_in(step):
            readers.setdefault(use.path[0], []).append(step.id)
    waiting = list(guarded)
    while waiting:
        found = readers.pop(waiting.pop(), [])
        guarded.update(found)
        waiting += found


def _is_false(expression: str | None, params: Mapping[str, Any] | None) -> bool:
    """Whether `params` alone make a condition false. It raises if it reads nothing else, and cannot be worked out."""
    if expression is None or params is None or not any(True for _ in conditions.param_paths(expression)):
        return False
    try:
        return not taskyard_conditions.holds(expression, {"params": params})
    except TaskyardError:
        if any(conditions.step_paths(expression)):
            return False
        raise


def _misfit(call: Call, tools_for: ToolsFor, names_only: bool) -> str | None:
    """Why every tool of a capability is sure to refuse an input."""
    given = dict.fromkeys(call.input, ...) if names_only else call.input
    causes = [schemas.misfit(given, tool, has_references=True) for tool in tools_for(call.capability)]
    return causes[0] if causes and all(causes) else None
