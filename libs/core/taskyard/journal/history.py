"""A workflow's history, as its function is given it when it runs."""

from collections.abc import Iterator
from typing import Any

from taskyard.contract.messages import encode
from taskyard.contract.references import map_strings
from taskyard.contract.workflows import Record
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, WorkflowStep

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
