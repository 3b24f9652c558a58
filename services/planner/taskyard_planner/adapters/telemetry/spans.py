"""The planner's spans, made from stored facts. Their ids follow from the task, so any planner can end them."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from taskyard.contract.errors import Error
from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.step_state import StepState
from taskyard.runtime.service import Node
from taskyard.telemetry import tracing
from taskyard.telemetry.tracing import Trace
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.telemetry import step_spans

_QUOTATION = re.compile(r"""(?<=\s)['"].*""", re.DOTALL)
_TASK_SPAN = "invoke_workflow taskyard"


def task_trace(state: State) -> Trace:
    _, trace_id, span_id, flags = state.start.traceparent.split("-")  # A planner wrote it.
    return Trace(trace_id, span_id, flags == "01")


def step_trace(state: State, step: StepState, part: int | str) -> Trace:
    """The span of a step's attempt, by its number, or that of another part of the step, by its name."""
    return task_trace(state).at(hashlib.sha256(f"{state.start.run}/{step.index}/{part}".encode()).hexdigest()[:16])


def record(node: Node, state: State, entries: Sequence[Entry]) -> None:
    exporter = tracing.exporter.get()
    if exporter is None or not (trace := task_trace(state)).sampled:
        return
    common = _common(node, state)
    for at, fact in entries:
        if isinstance(fact, facts.Start):
            queued = common | tracing.messaging_attributes("receive", "taskyard.submit.{caller}")
            name = "receive taskyard.submit"
            exporter.record(name, queued, kind="consumer", parent=trace, start=fact.queued_at, end=at)
        for span in step_spans.ended_by(state, fact, with_content=node.settings.trace_content):
            step = span.step
            whole = None if span.part == step_spans.WHOLE else step if step.undoes else step.loop
            exporter.record(
                span.name,
                common | {"taskyard.step": step.id} | span.attributes,
                kind="client" if isinstance(span.part, int) else "internal",
                parent=step_trace(state, whole, step_spans.WHOLE) if whole else trace,
                start=at if span.start is None else span.start,
                end=at,
                own=step_trace(state, step, span.part),
                error=span.error,
            )
        if isinstance(fact, facts.Finish):
            record_task(node, state, at, fact.status, fact.error)


def record_task(node: Node, state: State, end: float, status: str, error: Error | None = None) -> None:
    exporter = tracing.exporter.get()
    if exporter is None or not (trace := task_trace(state)).sampled:
        return
    start = state.start
    names = {"workflow.name": "taskyard"} | ({"conversation.id": start.thread_id} if start.thread_id else {})
    if node.settings.trace_content:
        content = {"input.messages": start.text, "output.messages": state.finish.answer if state.finish else None}
        for (name, text), role in zip(content.items(), ("user", "assistant"), strict=True):
            if text:
                names[name] = tracing.message_list(role, text)
    exporter.record(
        _TASK_SPAN,
        _common(node, state) | tracing.genai_attributes("invoke_workflow", names) | {"taskyard.status": status},
        kind="server",
        parent=trace.at(start.parent_span) if start.parent_span else None,
        start=min(start.queued_at, state.started_at),
        end=end,
        own=trace,
        error=error,
    )


def record_rejection(attributes: dict[str, Any], own: Trace, parent: Trace | None, start: float, error: Error) -> None:
    if (exporter := tracing.exporter.get()) and own.sampled:
        attributes |= tracing.genai_attributes("invoke_workflow", {"workflow.name": "taskyard"})
        attributes["taskyard.status"] = "rejected"
        # A message may quote the body, and nothing has been routed yet to say which parts of that are secret.
        error = Error(error.code, _QUOTATION.sub("…", error.message))
        exporter.record(
            _TASK_SPAN, attributes, kind="server", parent=parent, start=start, end=now(), own=own, error=error
        )


def _common(node: Node, state: State) -> dict[str, Any]:
    attributes = tracing.task_attributes(state.caller, state.task_id, state.start.correlation_id)
    return attributes | {"taskyard.replica": node.replica}
