"""The spans that only a workflow has: its replays, its notes of progress, and its waits for other code.

Each `invoke_agent` below a workflow is one run of its function from the top. If that did not end the workflow,
`taskyard.suspension` is `wait`, `handover`, `crash` (which is marked as failed), `code` or `continue`. On a `replay`,
`taskyard.calls` counts the recorded calls, which get no second span. On `wait for code`, `taskyard.reason` says which
call differs.
"""

from collections.abc import Iterator
from typing import Any

from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, WorkflowStep
from taskyard.telemetry import tracing
from taskyard_planner.adapters.telemetry.span import Span


def ended_by(state: State, at: float, fact: facts.Fact, ended: list[StepState], with_content: bool) -> Iterator[Span]:
    """The spans that end with a fact, which `ended` these steps."""
    match fact:
        case facts.Execution() if fact.replayed:
            about: dict[str, Any] = {"taskyard.attempt": fact.attempt, "taskyard.calls": fact.replayed}
            about |= {"taskyard.workflow.version": str(fact.version), "taskyard.workflow.replica": fact.replica}
            yield Span("replay", state.steps[fact.step], None, about)
        case facts.Suspend(reason="continue"):
            yield Span("continue_as", state.steps[fact.step], None, {"taskyard.attempt": fact.attempt})
        case facts.Revise(action="replay"):
            workflow = state.workflow(fact.step)
            attempt = next(attempt for attempt, found_at in reversed(workflow.code_found.items()) if found_at <= at)
            yield _wait_for_code(workflow, attempt, "replayed")
        case facts.Plan(workflow=str(name)) if not fact.order:  # A retry's would be the earlier task's notes.
            for call in fact.calls:
                if call.kind == "progress":
                    yield _progress(state.steps[name], call.value, with_content)
    for step in ended:
        yield from open_wait(step, "stopped")


def open_wait(step: StepState, outcome: str = "") -> Iterator[Span]:
    """A workflow's wait for other code, if no replay has ended it."""
    if not isinstance(step, WorkflowStep) or step.attempt in step.code_found:
        return
    if step.suspended and step.suspended.reason == "code":
        yield _wait_for_code(step, step.attempt, outcome)


def _wait_for_code(workflow: WorkflowStep, attempt: int, outcome: str) -> Span:
    began, fact = workflow.suspensions[attempt]
    attributes = {"taskyard.outcome": outcome, "taskyard.reason": fact.differs}
    return Span("wait for code", workflow, f"code-{attempt}", attributes, began)


def _progress(workflow: StepState, note: dict[str, Any], with_content: bool) -> Span:
    attributes: dict[str, Any] = {}
    if note.get("fraction") is not None:
        attributes["taskyard.progress.fraction"] = float(note["fraction"])
    if with_content:
        attributes["taskyard.progress.text"] = tracing.excerpt(note["text"].encode(errors="replace"))
    return Span("progress", workflow, None, attributes)
