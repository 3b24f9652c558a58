"""The planner's spans, made from stored facts. Their ids follow from the task, so any planner can end them.

A span cannot be changed once it is sent, and it is sent when it ends. So one that lasts long, or that is open when its
task parks, goes in two parts. `live_spans` sends its start, which has its id and so its children. The whole span is
sent from here when it ends, as one more of those children.

A start has `taskyard.started`, so search by the plain name for durations and errors. The task's span has
`taskyard.status` and `taskyard.retry_of`, and `take_over` has `taskyard.previous_replica`. A task parks for an
`approval`, a `signal`, a `timer`, a `subtask` or other `code`.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from taskyard.clock import now
from taskyard.contract.errors import Error
from taskyard.contract.steps.timing import rfc3339
from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.step_state import StepState
from taskyard.runtime.service import Node
from taskyard.telemetry import tracing
from taskyard.telemetry.tracing import Trace
from taskyard_planner.adapters.telemetry import step_spans
from taskyard_planner.adapters.telemetry.span import WHOLE, Span

_QUOTATION = re.compile(r"""(?<=\s)['"].*""", re.DOTALL)
_TASK_SPAN = "invoke_workflow taskyard"
_KNOWN_AT_START = {
    f"taskyard.{name}"
    for name in ("tool", "attempt", "signal", "until", "question", "reason", "undoes", "items.count", "retry_of")
} | {"gen_ai.conversation.id"}
"""A start has no `gen_ai.operation.name`, or viewers that count operations would count it twice."""


def task_trace(state: State) -> Trace:
    return _trace_of(state.start.traceparent, state.start.tracestate)


def step_trace(state: State, step: StepState, part: int | str) -> Trace:
    """The span of a step's attempt, by its number, or that of another part of the step, by its name."""
    return task_trace(state).at(hashlib.sha256(f"{state.start.run}/{step.index}/{part}".encode()).hexdigest()[:16])


@lru_cache(maxsize=256)
def _trace_of(traceparent: str, tracestate: str) -> Trace:
    _, trace_id, span_id, flags = traceparent.split("-")  # A planner wrote it.
    return Trace(trace_id, span_id, flags == "01", tracestate)


def exporter_for(state: State) -> tracing.Exporter | None:
    """None unless the task is traced."""
    exporter = tracing.exporter.get()
    return exporter if exporter and task_trace(state).sampled else None


def record(node: Node, state: State, entries: Sequence[Entry]) -> None:
    """Send the spans that end with facts which this planner has just appended."""
    if exporter := exporter_for(state):
        for at, fact in entries:
            for span in ended_by(node, state, at, fact):
                _send(exporter, node, state, span, at)


def record_duplicate(node: Node, state: State) -> None:
    """Send the span of a task that was not stored, since another copy was stored first."""
    if exporter := exporter_for(state):
        _send(exporter, node, state, _task(node, state, "duplicate")._replace(part=None), now(), task_trace(state))


def record_takeover(node: Node, state: State, at: float, holder_before: str | None) -> None:
    if (exporter := exporter_for(state)) and holder_before:
        attributes = {"taskyard.previous_replica": holder_before.rpartition("/")[0]}
        _send(exporter, node, state, Span("take_over", None, None, attributes), at)


def record_park(node: Node, state: State) -> None:
    """Say what a task that has just parked waits for. It is the trace's last row until the task goes on."""
    if state.last_park and state.finish is None and (exporter := exporter_for(state)):
        reasons = ", ".join(sorted({wait.reason for wait in state.waits.values()}))
        span = Span(f"park for {reasons}", None, None, {"taskyard.until": rfc3339(state.last_park.until)})
        _send(exporter, node, state, span, state.parked_at)


def record_start(exporter: tracing.Exporter, node: Node, state: State, span: Span, until: float) -> None:
    """Send the first part of a span, which covers it so far."""
    known = {name: value for name, value in span.attributes.items() if name in _KNOWN_AT_START}
    start = Span(f"{span.name} (started)", span.step, span.part, known | {"taskyard.started": True}, span.start)
    _send(exporter, node, state, start, until, own_trace(state, span))


def record_rejection(attributes: dict[str, Any], own: Trace, parent: Trace | None, start: float, error: Error) -> None:
    if (exporter := tracing.exporter.get()) and own.sampled:
        attributes |= tracing.genai_attributes("invoke_workflow", {"workflow.name": "taskyard"})
        attributes["taskyard.status"] = "rejected"
        # A message may quote the body, and nothing has been routed yet to say which parts of that are secret.
        error = Error(error.code, _QUOTATION.sub("…", error.message))
        exporter.record(
            _TASK_SPAN, attributes, kind="server", parent=parent, start=start, end=now(), own=own, error=error
        )


def ended_by(node: Node, state: State, at: float, fact: facts.Fact) -> Iterator[Span]:
    """The spans that end with a fact."""
    if isinstance(fact, facts.Routed | facts.Grant | facts.Dispatch):  # Most facts, and they end none.
        return
    yield from step_spans.ended_by(state, at, fact, with_content=node.settings.trace_content)
    match fact:
        case facts.Start():
            queued = tracing.messaging_attributes("receive", "taskyard.submit.{caller}")
            yield Span("receive taskyard.submit", None, None, queued, fact.queued_at, kind="consumer")
        case facts.Stop():
            failure = f"The step {fact.failed_step!r} failed." if fact.failed_step else None
            reason = failure or (fact.error.message if fact.error else "The task was cancelled.")
            yield Span("stop", None, None, {"taskyard.reason": reason} | ({"taskyard.by": fact.by} if fact.by else {}))
        case facts.Finish():
            yield _task(node, state, fact.status, fact.error)


def open_spans(node: Node, state: State) -> Iterator[Span]:
    if state.finish is None:
        yield _task(node, state, "running")
        yield from step_spans.open_spans(state, with_content=node.settings.trace_content)


def own_trace(state: State, span: Span) -> Trace:
    assert span.part is not None
    return step_trace(state, span.step, span.part) if span.step else task_trace(state)


def opened_at(state: State, span: Span) -> float | None:
    """When a planner first knew of a span, which for a task's is after the queue. None if it is never open."""
    return None if span.part is None else span.start if span.step else state.started_at


def _is_in_two_parts(state: State, span: Span, end: float) -> bool:
    """It follows from the journal, since the planner that ends a span may not be the one that sent its start."""
    seconds, opened = state.start.live_seconds, opened_at(state, span)
    return bool(seconds) and opened is not None and (end - opened >= seconds or opened <= state.parked_at)


def _send(
    exporter: tracing.Exporter, node: Node, state: State, span: Span, at: float, own: Trace | None = None
) -> None:
    """`own` is given for a span that is not to be taken for a second part."""
    attributes = tracing.task_attributes(state.caller, state.task_id, state.start.correlation_id)
    attributes["taskyard.replica"] = node.replica
    if span.step:
        attributes["taskyard.step"] = span.step.id
    if own is None and _is_in_two_parts(state, span, at):
        parent: Trace | None = own_trace(state, span)
    else:
        own = own or (None if span.part is None else own_trace(state, span))
        parent = _parent(state, span, own)
    exporter.record(
        span.name,
        attributes | span.attributes,
        kind=span.kind,
        parent=parent,
        start=at if span.start is None else span.start,
        end=span.end or at,
        own=own,
        error=span.error,
    )


def _parent(state: State, span: Span, own: Trace | None) -> Trace | None:
    task = task_trace(state)
    if own == task:
        return task.at(state.start.parent_span) if state.start.parent_span else None
    above = span.step and ((span.step.loop or span.step.workflow) if span.part == WHOLE else span.step)
    return step_trace(state, above, WHOLE) if above else task


def _task(node: Node, state: State, status: str, error: Error | None = None) -> Span:
    start = state.start
    names = {"workflow.name": "taskyard"} | ({"conversation.id": start.thread_id} if start.thread_id else {})
    if node.settings.trace_content:
        content = {"input.messages": start.text, "output.messages": state.finish.answer if state.finish else None}
        for (name, text), role in zip(content.items(), ("user", "assistant"), strict=True):
            if text:
                names[name] = tracing.message_list(role, text)
    attributes = tracing.genai_attributes("invoke_workflow", names) | {"taskyard.status": status}
    if start.retry_of:
        attributes["taskyard.retry_of"] = start.retry_of
    return Span(_TASK_SPAN, None, WHOLE, attributes, min(start.queued_at, state.started_at), error, "server")
