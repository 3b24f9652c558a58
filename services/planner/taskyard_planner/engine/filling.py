"""A step's input, or its sub-task, with the references filled in."""

import hashlib
import sys
import unicodedata
from collections.abc import Collection, Mapping, Set
from typing import Any

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode, step_key
from taskyard.contract.references import Filler, lookup, paths_in
from taskyard.contract.task import Task
from taskyard.journal.facts import Origin
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, SubTaskStep, ToolStep
from taskyard.telemetry.masking import MASK, conceal, scrub, secrets_in


def _filled(step: ToolStep, filler: Filler) -> dict[str, Any]:
    """The input, filled in. It serves every tool of the route, so a field is an expression if any tool says so."""
    return filler.fill_input(step.written, {name for tool in step.route.tools for name in tool.expressions})


def filled_input(state: State, step: ToolStep, limit: int) -> dict[str, Any]:
    return _filled(step, Filler(state.outputs, limit)) | step.changes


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
        if reference not in sizes:
            sizes[reference] = len(encode(lookup(state.outputs, reference)))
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
    filled = _filled(step, Filler(state.shown_outputs, limit * len(encode(MASK)), MASK)) | step.changes
    # Only some secrets are masked. With all, a caller could hide any input from the audit by typing it as a password.
    copied = {*(state.start.secrets or ()), *secrets_sent(state, step)}
    shown: dict[str, Any] = conceal(filled, step.secret_fields, copied)
    return shown


def secrets_sent(state: State, step: ToolStep) -> set[str]:
    """The values in the step's secret fields, including those that references filled in after the plan was made."""
    fields = step.secret_fields
    return set(secrets_in(_filled(step, Filler(state.outputs, sys.maxsize)), fields)) if fields else set()


def origin_of(state: State) -> Origin:
    """The first task of the chain of retries that this one is in, which may be this one."""
    return state.plans[0].origin or Origin(state.task_id, state.start.run)


def idempotency_key(state: State, step: ToolStep) -> str | None:
    """The key that the step's tool is given, unless it is the one that an agent works out by itself."""
    if state.plans[0].origin is None and not step.amendments:
        return None
    origin = origin_of(state)
    return step_key(state.caller, origin.task_id, origin.run, step.id, step.changes)


def subtask_id(run: str, step: str, key: str = "") -> str:
    return "sub-" + hashlib.sha256(encode([run, step, key])).hexdigest()[:28]


def subtask_body(state: State, step: SubTaskStep, limit: int) -> bytes:
    filler = Filler(state.outputs, limit)
    return encode(_fill_task(step.written, frozenset(), filler, state.plans[0].expressions, top=True))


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
    steps = [
        step | {"task": _fill_task(step["task"], inner, filler, expressions)}
        if "task" in step
        else step | {"input": filler.fill_input(step.get("input", {}), expressions.get(step["capability"], ()), inner)}
        for step in task["steps"]
    ]
    return task | {"steps": steps}
