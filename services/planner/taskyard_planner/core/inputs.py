"""A step's input, or its sub-task, with the references filled in."""

import hashlib
import sys
from collections.abc import Mapping, Set
from typing import Any

from taskyard.errors import TaskyardError
from taskyard.journal.state import State, StepState
from taskyard.manifest import ToolRef, squash
from taskyard.messages import encode
from taskyard.references import Filler
from taskyard.secrets import MASK, conceal, secrets_in


def _filled(step: StepState, filler: Filler) -> dict[str, Any]:
    """One input serves every tool of the route, so a field is an expression if any of them says so."""
    return filler.fill_input(step.template, {name for tool in step.route.tools for name in tool.expressions})


def real_input(state: State, step: StepState, limit: int) -> bytes:
    encoded = encode(_filled(step, Filler(state.outputs, limit)) | step.changes)
    if len(encoded) > limit:
        message = f"The input has {len(encoded):,} bytes, and the limit is {limit:,} (TASKYARD_MAX_VALUE_BYTES)."
        raise TaskyardError("too_large", message)
    return encoded


def shown_input(state: State, step: StepState, limit: int) -> dict[str, Any]:
    # Masks can be longer than what they hide, and the real input is known to fit.
    # The plan's shown input would not do as the template: a mask may have broken its references.
    filled = _filled(step, Filler(state.shown_outputs, limit * len(encode(MASK)), MASK)) | step.changes
    # Not every secret of the task: a caller could then hide any input from the audit, by also typing it as a password.
    copied = {*(state.start.secrets or ()), *secrets_sent(state, step)}
    shown: dict[str, Any] = conceal(filled, step.secret_fields, copied)
    return shown


def exact_input(state: State, step: StepState, limit: int) -> dict[str, Any]:
    """What an operator decides on: all that the tool will get, but for its own secret fields."""
    exact: dict[str, Any] = conceal(_filled(step, Filler(state.outputs, limit)) | step.changes, step.secret_fields, ())
    return exact


def secrets_sent(state: State, step: StepState) -> set[str]:
    """What the step's secret fields held. The plan cannot know those that references make up."""
    fields = step.secret_fields
    return set(secrets_in(_filled(step, Filler(state.outputs, sys.maxsize)), fields)) if fields else set()


def not_yet_run(state: State, tool: ToolRef) -> str | None:
    """A capability that the tool requires, and that has not succeeded in this task."""
    if not tool.requires:
        return None
    done = [step for step in state.steps.values() if step.success]
    names = {squash(name or "") for step in done for name in (step.shown.capability, step.ran_on)}
    return next((name for name in tool.requires if squash(name) not in names), None)


def subtask_id(run: str, step: str, key: str = "") -> str:
    return "sub-" + hashlib.sha256(encode([run, step, key])).hexdigest()[:28]


def subtask_body(state: State, step: StepState, limit: int) -> bytes:
    filler = Filler(state.outputs, limit)
    return encode(_fill_task(step.template, frozenset(), filler, state.plans[0].expressions, top=True))


def _fill_task(
    task: dict[str, Any], inner: Set[str], filler: Filler, expressions: Mapping[str, list[str]], *, top: bool = False
) -> dict[str, Any]:
    if "text" in task:
        # The text of the task that is about to start is no template any more. A deeper task's still is.
        text = filler.fill(task["text"]) if top else filler.fill_outer(task["text"], inner)
        return task | {"text": text if isinstance(text, str) else encode(text).decode()}
    inner = inner | {step["id"] for step in task["steps"]}
    steps = [
        step | {"task": _fill_task(step["task"], inner, filler, expressions)}
        if "task" in step
        else step | {"input": filler.fill_input(step.get("input", {}), expressions.get(step["capability"], ()), inner)}
        for step in task["steps"]
    ]
    return task | {"steps": steps}
