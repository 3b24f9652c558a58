"""A step's input, or its sub-task, with the references filled in.

When references copy over 64 KiB into an input, it is built only as it is sent. A planner builds two of those at a time,
which bounds its memory.
"""

import hashlib
import sys
import unicodedata
from collections import ChainMap
from collections.abc import Collection, Mapping, Set
from typing import Any

import msgspec

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import step_key
from taskyard.contract.references import Filler, lookup, paths_in
from taskyard.contract.steps import conditions
from taskyard.contract.steps.needs import LOOP_NAMES, UNDO_NAME, references_in, steps_in
from taskyard.contract.task import Step, Task
from taskyard.journal.facts import Origin
from taskyard.journal.state import State
from taskyard.journal.step_input import fill_with, filled_input, sources
from taskyard.journal.step_state import StepState, SubTaskStep, ToolStep, WorkflowStep
from taskyard.telemetry.masking import MASK, conceal, scrub, secrets_in


def real_input(state: State, step: ToolStep, limit: int) -> bytes:
    encoded = encode(filled_input(state, step, limit))
    if len(encoded) > limit:
        message = f"The input has {len(encoded):,} bytes, and the limit is {limit:,} (TASKYARD_MAX_VALUE_BYTES)."
        raise TaskyardError("too_large", message)
    return encoded


def referred_bytes(state: State, step: StepState, sizes: dict[str, int]) -> int:
    """How much references copy into a step. `sizes` remembers each, since a thousand steps may have the same."""
    references = [".".join(path) for path in paths_in(step.written)] if step.shown.needs else []
    for reference in references:
        if reference not in sizes or (step.loop and reference.partition(".")[0] in LOOP_NAMES):
            sizes[reference] = len(encode(lookup(sources(state, step), reference)))
    return sum(sizes[reference] for reference in references)


def check_copies(size: int, limit: int, setting: str) -> None:
    if size > limit:
        message = f"References would copy {size:,} bytes into this task's inputs, and the limit is {limit:,}"
        raise TaskyardError("too_large", f"{message} ({setting}).")


def shares_large_input(state: State, step: ToolStep) -> bool:
    return bool(step.large_input) and any(state.steps[name].readers > 1 for name in step.shown.needs)


def shown_input(state: State, step: ToolStep, limit: int) -> dict[str, Any]:
    # Masks can be longer than what they hide, and the real input is known to fit.
    # It starts from the input as written, since in the plan's shown input a mask may have broken its references.
    filled = fill_with(step, Filler(sources(state, step, masked=True), limit * len(encode(MASK)), MASK)) | step.changes
    # Only some secrets are masked. With all, a caller could hide any input from the audit by typing it as a password.
    copied = {*(state.start.secrets or ()), *secrets_sent(state, step)}
    # An undo's references were filled in from the real outputs, and a workflow has those too.
    if step.undoes or step.workflow or (isinstance(step, WorkflowStep) and step.input is not None):
        copied |= state.known_secrets.near(filled)
    shown: dict[str, Any] = conceal(filled, step.secret_fields, copied)
    return shown


def secrets_sent(state: State, step: ToolStep) -> set[str]:
    """The values in the step's secret fields, including those that references filled in after the plan was made."""
    fields = step.secret_fields
    return set(secrets_in(fill_with(step, Filler(sources(state, step), sys.maxsize)), fields)) if fields else set()


def origin_of(state: State) -> Origin:
    """The first task of the chain of retries that this one is in, which may be this one."""
    return state.plans[0].origin or Origin(state.task_id, state.start.run)


def idempotency_key(state: State, step: ToolStep) -> str | None:
    """The key that the step's tool is given, unless it is the one that an agent works out by itself."""
    if step.undoes:  # Each task's undo takes back an effect of its own.
        return step_key(state.caller, state.task_id, state.run, step.id, step.changes)
    if step.workflow:  # A retry may run mended code, which gives the same call another input.
        call = {"input": hashlib.sha256(msgspec.json.encode(step.written | step.changes, order="sorted")).hexdigest()}
        return step_key(
            state.caller, "", idempotency_key(state, step.workflow) or _own_key(state, step.workflow), step.id, call
        )
    if state.plans[0].origin is None and not step.amendments:
        return None
    origin, times = origin_of(state), state.plans[0].times_undone.get((step.loop or step).id)
    # With its old key, a step that was undone would be taken for a repeat, and do nothing.
    name = f"{step.id}.{times}" if times else step.id
    if rerun := state.plans[0].keyed_by.get((step.loop or step).id):
        name = f"{name}.{rerun}"
    return step_key(state.caller, origin.task_id, origin.run, name, step.changes)


def _own_key(state: State, step: ToolStep) -> str:
    return step_key(state.caller, state.task_id, state.run, step.id)


def subtask_id(run: str, step: str, key: str = "") -> str:
    return "sub-" + hashlib.sha256(encode([run, step, key])).hexdigest()[:28]


def subtask_body(state: State, step: SubTaskStep, limit: int) -> bytes:
    filler = Filler(sources(state, step), limit)
    body = _fill_task(step.written, frozenset(), filler, state.plans[0].expressions, top=True)
    return encode(body | _for_conditions(state, step) if state.plans[0].has_flow else body)


def _for_conditions(state: State, step: SubTaskStep) -> dict[str, Any]:
    """The fields that give a sub-task's conditions what they read from above, and no more."""
    task = msgspec.convert(step.written, Task)
    outer = [use.path for use in references_in(Step(task=task)) if use.in_condition]
    params = [path for inner, _ in steps_in(task.steps) for path in conditions.param_paths(inner.if_ or "")]
    above = ChainMap[str, Any](sources(state, step), state.first_secrets.outer)  # type: ignore[arg-type]
    return {
        "outer": conditions.pruned(above, outer),
        "params": conditions.pruned(state.first_secrets.params, params) | task.params,
    }


def check_words(subtask: Task, known_secrets: Collection[str]) -> None:
    """Refuse a secret in plain words. Routing cuts words up and respells them, so no mask could follow it."""
    if (
        subtask.text
        and scrub(subtask.text, {unicodedata.normalize("NFC", each) for each in known_secrets}) != subtask.text
    ):
        advice = "Give the sub-task steps, and pass the secret as an input."
        raise TaskyardError("invalid_input", f"The sub-task's text holds a secret, which would be recorded. {advice}")


def _fill_task(
    task: dict[str, Any], inner: Set[str], filler: Filler, expressions: Mapping[str, list[str]], *, top: bool = False
) -> dict[str, Any]:
    if "text" in task:
        # The task that is about to start gets its final text. A deeper task's keeps its own references.
        text = filler.fill_words(task["text"], None if top else inner)
        return task | {"text": text if isinstance(text, str) else encode(text).decode()}
    inner = inner | {step["id"] for step in task["steps"]}
    return task | {"steps": [_fill_step(step, inner, filler, expressions) for step in task["steps"]]}


def _fill_step(
    step: dict[str, Any], inner: Set[str], filler: Filler, expressions: Mapping[str, list[str]]
) -> dict[str, Any]:
    """Fill a sub-task's step, but for what it refers to in `inner`, or in its own loop and undo."""
    filled = step | {name: filler.fill(step[name], inner) for name in ("for_each", "sleep") if name in step}
    if wait := step.get("wait"):
        filled["wait"] = wait | {name: filler.fill(value, inner) for name, value in wait.items() if name != "schema"}
    if "for_each" in step:
        inner = inner | set(LOOP_NAMES)
    if "task" in step:
        filled["task"] = _fill_task(step["task"], inner, filler, expressions)
    elif "capability" in step:
        filled["input"] = filler.fill_input(step.get("input", {}), expressions.get(step["capability"], ()), inner)
    if undo := step.get("undo"):
        given = filler.fill_input(undo["input"], expressions.get(undo["capability"], ()), inner | {UNDO_NAME})
        filled["undo"] = undo | {"input": given}
    return filled
