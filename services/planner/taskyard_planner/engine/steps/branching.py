"""Whether a step is taken: its condition, and the steps that it refers to."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import taskyard_conditions
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.references import lookup
from taskyard.contract.result import Outcome
from taskyard.contract.steps import conditions
from taskyard.contract.steps.needs import LOOP_NAMES, references_in
from taskyard.contract.task import Step
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, StepState
from taskyard.telemetry.masking import conceal
from taskyard_planner.model import secret_flow

_MOST_VALUES = 8
_VALUE_BYTES = 200


def lacking_output(state: State, step: StepState, asked: Step) -> facts.NotTaken | None:
    """The fact for a step that refers to one that was not taken. One that only needs it goes ahead."""
    names = (use.path[0] for use in references_in(asked))
    source = next((name for name in names if name in step.shown.needs and _is_not_taken(state, name)), None)
    return facts.NotTaken(step=step.id, reason=f"It refers to {source!r}, which was not taken.") if source else None


def follows_untaken(state: State, step: StepState) -> bool:
    return any(_is_not_taken(state, name) for name in step.shown.needs)


def false_condition(state: State, step: StepState) -> facts.NotTaken | None:
    """The fact for a step whose condition is false. A condition on a loop's items is left to `items_not_taken`."""
    if (expression := step.exact.if_) is None or _is_about_items(step):
        return None
    try:
        if taskyard_conditions.holds(expression, _variables(state, step)):
            return None
    except TaskyardError as error:
        raise _failed(step, error) from None
    return facts.NotTaken(step=step.id, reason=f"Its condition is false: {step.shown.if_}", values=_values(state, step))


def items_not_taken(state: State, loop: EachStep, items: Sequence[Any]) -> list[int]:
    """The items for which the condition is false. All are judged first, so that an error leaves no loop half done."""
    if (expression := loop.exact.if_) is None or not _is_about_items(loop):
        return []
    try:
        if state.plans[-1].by_model:
            items = secret_flow.items_for(state, expression, loop.exact.for_each, list(items))
        each = [{"item": item, "index": index} for index, item in enumerate(items)]
        answers = taskyard_conditions.holds_for_each(expression, _variables(state, loop), each)
    except TaskyardError as error:
        raise _failed(loop, error) from None
    return [index for index, is_taken in enumerate(answers) if not is_taken]


def _is_not_taken(state: State, name: str) -> bool:
    return state.steps[name].outcome is Outcome.NOT_TAKEN


def _is_about_items(step: StepState) -> bool:
    paths = conditions.step_paths(step.exact.if_ or "")
    return isinstance(step, EachStep) and any(path[0] in LOOP_NAMES for path in paths)


def _variables(state: State, step: StepState) -> dict[str, Any]:
    expression = step.exact.if_ or ""
    names = {path[0] for path in conditions.step_paths(expression)}
    names -= set(LOOP_NAMES if isinstance(step, EachStep) else ())
    if state.plans[-1].by_model:
        named = secret_flow.outputs_for(state, expression, names)
    else:
        known = ChainMap(state.outputs, state.first_secrets.outer)
        named = {name: known[name] for name in names}
    return named | {"steps": named, "params": state.first_secrets.params}


def _values(state: State, step: StepState) -> dict[str, Any]:
    """The short values that a condition read, with secrets masked."""
    expression, given = step.exact.if_ or "", state.first_secrets
    known: Mapping[str, Any] = ChainMap(state.shown_outputs, given.outer)
    found = {".".join(path): lookup(known, ".".join(path)) for path in conditions.step_paths(expression)}
    # A parameter may be the secret of a sub-task's tool, which this task would not know to mask.
    for path in () if state.start.salted else filter(None, conditions.param_paths(expression)):
        found[".".join(["params", *path])] = lookup(given.params, ".".join(path))
    short = [(path, value) for path, value in found.items() if len(encode(value)) <= _VALUE_BYTES]
    return dict(conceal(dict(short[:_MOST_VALUES]), (), state.known_secrets))


def _failed(step: StepState, error: TaskyardError) -> TaskyardError:
    return TaskyardError(error.code, f"{error.message} The condition is: {step.shown.if_}")
