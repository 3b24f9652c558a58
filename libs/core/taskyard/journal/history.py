"""A workflow's history, as its function is given it when it runs."""

import sys
from collections.abc import Iterator
from typing import Any

from taskyard.contract.messages import encode
from taskyard.contract.messages.runs import RunHistory
from taskyard.contract.messages.workflows import Record
from taskyard.contract.references import map_strings
from taskyard.contract.spelling import normalize_name
from taskyard.journal.state import State
from taskyard.journal.step_input import filled_input
from taskyard.journal.step_state import StepState, WorkflowStep
from taskyard.telemetry.masking import conceal, secrets_in

_ASKED_BYTES = 400


def records(state: State, workflow: WorkflowStep, after: int = 0, stored: int | None = None) -> Iterator[Record]:
    """The entries after the first few. With `stored`, only those that so many of the task's facts have made."""
    for position in range(after, len(workflow.history)):
        event, (asked, digest, step), seq = workflow.history[position]
        if stored is not None and seq > stored:
            return
        record = Record(event=event, key=asked.key)
        if event == "added":
            record.digest, record.optional = digest, asked.optional or asked.kind == "progress"
            record.asked = _asked(step) if step else None
            record.is_stray = asked.key in workflow.strays
        elif event == "ended" and step is None:
            record.output = asked.value
        elif event == "ended" and step is not None:
            record.error, record.output = step.error, None if step.error else state.outputs.get(step.id)
        yield record


def runs(state: State, *, secrets: bool) -> list[RunHistory]:
    """The history of each workflow of a task that is under way, or if none is, of each that has ended.

    Without `secrets`, that of a task which has any is withheld: its digests would let guesses be tested.
    """
    begun = [step for step in state.steps.values() if isinstance(step, WorkflowStep) and step.has_begun]
    begun = [step for step in begun if step.attempts]
    has_secrets = bool(state.known_secrets) or state.outputs != state.shown_outputs
    found = []
    for step in [step for step in begun if not step.outcome] or begun:
        tool, given = step.attempts[-1][1], filled_input(state, step, sys.maxsize)
        assert tool is not None
        asked = [name for name in tool.capabilities if normalize_name(name) == normalize_name(step.capability)]
        run = RunHistory(
            step=step.id,
            agent=tool.agent,
            workflow=tool.name,
            capabilities=asked or list(tool.capabilities) or [step.capability],
            version=step.code_version,
            is_open=not step.outcome,
        )
        is_masked = step.written != step.shown.input or conceal(given, step.secret_fields, ()) != given
        run.is_withheld = not secrets and (has_secrets or is_masked)
        if not run.is_withheld:
            run.input, run.records = given, list(records(state, step))
            run.waits = [key for key, call in step.calls.items() if call.asked.kind == "wait"]
            run.secrets = sorted({*state.known_secrets, *secrets_in(given, step.secret_fields)})
        found.append(run)
    return found


def _asked(step: StepState) -> dict[str, Any] | None:
    shown = step.shown
    asked: dict[str, Any] = shown.input
    if shown.wait:
        asked = {"question": shown.wait.question, "timeout": shown.wait.timeout}
    elif shown.sleep is not None:
        asked = {"seconds": shown.sleep}
    if shown.local is not None or len(encode(asked)) > _ASKED_BYTES:
        return None
    unescaped: dict[str, Any] = map_strings(asked, lambda text: text.replace("$${", "${"))
    return unescaped
