"""Spans and trace context. With no collector set, OpenTelemetry is never imported and a span costs almost nothing.

An agent sends `receive taskyard.step` as it takes an attempt, so an open attempt without it is still queued. Its
`execute_tool` covers the token check and the tool. That span is sent once, so while it runs, the spans of the tool's
libraries lack their parent. Its `taskyard.delivery` is above 1 if an earlier replica stopped, and `taskyard.replayed`
marks a workflow's replay or a kept reply that was sent again.

With `TASKYARD_TRACE_CONTENT`, the spans of a task and of a model have `gen_ai.input.messages` and
`gen_ai.output.messages`, a model's also has `gen_ai.system_instructions`, and a tool's has
`gen_ai.tool.call.arguments` and `gen_ai.tool.call.result`.
"""

import json
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

from pydantic import Field

from taskyard.config.environment import EnvironmentSettings
from taskyard.contract.errors import Error, ErrorCode, TaskyardError
from taskyard.contract.subjects import BAGGAGE, TRACEPARENT, TRACESTATE

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanContext

Kind = Literal["internal", "client", "server", "producer", "consumer"]
Attributes = Mapping[str, str | int | float | bool]

_CONTENT_BYTES = 16 * 1024
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

exporter: ContextVar["Exporter | None"] = ContextVar("exporter", default=None)
"""Set for each service, since one process may run several."""
current: ContextVar["Trace | None"] = ContextVar("trace", default=None)
"""The span that this code runs in."""
baggage: ContextVar[str] = ContextVar("baggage", default="")
"""The caller's `baggage` header, in a tool and in a request to the gateway."""
forwards_baggage: ContextVar[bool] = ContextVar("forwards_baggage", default=False)
"""Whether outside services may have it too."""


class Trace(NamedTuple):
    """A place in a trace, as a `traceparent` header gives it."""

    trace_id: str
    span_id: str
    sampled: bool = True
    state: str = ""
    """The `tracestate` header."""

    @property
    def header(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-0{self.sampled:d}"

    @property
    def headers(self) -> dict[str, str]:
        return {TRACEPARENT: self.header, TRACESTATE: self.state} if self.state else {TRACEPARENT: self.header}

    def at(self, span_id: str) -> "Trace":
        """Another span of the same trace."""
        return Trace(self.trace_id, span_id, self.sampled, self.state)


def parse_trace(header: str | None, state: str | None = None) -> Trace | None:
    match = _TRACEPARENT.fullmatch(header) if header else None
    return Trace(match[1], match[2], bool(int(match[3], 16) & 1), state or "") if match else None


class TraceSettings(EnvironmentSettings):
    """Those of OpenTelemetry's variables that we read. Its SDK reads the others."""

    endpoint: str = Field("", validation_alias="OTEL_EXPORTER_OTLP_ENDPOINT")
    traces_endpoint: str = Field("", validation_alias="OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    disabled: str = Field("", validation_alias="OTEL_SDK_DISABLED")
    exporter: str = Field("", validation_alias="OTEL_TRACES_EXPORTER")
    propagators: str = Field("", validation_alias="OTEL_PROPAGATORS")


def collector_is_set() -> bool:
    settings = TraceSettings.load()
    is_off = settings.disabled.lower() == "true" or settings.exporter == "none"
    return bool(settings.traces_endpoint or settings.endpoint) and not is_off


class Raised(NamedTuple):
    """An exception, with secrets masked."""

    type: str
    stacktrace: str


class Span:
    """What the code inside a span can add to it."""

    __slots__ = ("attributes", "error", "raised")

    def __init__(self, attributes: Attributes) -> None:
        self.attributes: dict[str, Any] = dict(attributes)
        self.error: Error | None = None
        self.raised: Raised | None = None


class Exporter(Protocol):
    """Sends one service's spans to a collector."""

    def samples(self, trace_id: str, parent: Trace | None = None) -> bool:
        """Whether `OTEL_TRACES_SAMPLER` keeps a trace that begins here, or that a caller began."""

    def flush_soon(self) -> None:
        """Send the spans so far without waiting for a full batch. It does not block."""

    def span(self, name: str, kind: Kind, parent: Trace, details: Span) -> AbstractContextManager[Trace]:
        """Time a block, and record it as a span."""

    def record(
        self,
        name: str,
        attributes: Attributes,
        *,
        kind: Kind,
        parent: Trace | None,
        start: float,
        end: float,
        own: Trace | None = None,
        error: Error | None = None,
    ) -> None:
        """Record a span that is already over. `own` fixes its ids, so that other processes can record its children."""


@contextmanager
def span(name: str, attributes: Attributes, *, kind: Kind = "internal", parent: Trace | None = None) -> Iterator[Span]:
    """A span under `parent`, or under the current one. Outside any trace it records nothing.

    Instrumented libraries find it as OpenTelemetry's current span, also when it is not sampled. In a `client` span
    they find no baggage, since they would send it to the outside service.
    """
    details, out = Span(attributes), exporter.get()
    calls_libraries = kind != "consumer"  # The mesh's own request handlers call none.
    if kind == "client" and not forwards_baggage.get():
        carried: str | None = ""
    else:
        carried = baggage.get() if parent else None
    parent = parent or (innermost() if calls_libraries else current.get())
    is_recorded = out is not None and parent is not None and parent.sampled
    with out.span(name, kind, parent, details) if out and parent and is_recorded else nullcontext(parent) as own:
        reset, attached = current.set(own), None
        if calls_libraries and (carried or uses_opentelemetry()):
            from opentelemetry import context

            attached = context.attach(otel_context(own, carried))
        try:
            yield details
        except TaskyardError as error:
            details.error = details.error or error.error
            raise
        except Exception as error:
            if is_recorded and details.error is None:  # Only our own messages are known to hold no secret.
                details.error = span_error(type(error).__name__, "Failed.")
                details.raised = raised(error, "".join(traceback.format_tb(error.__traceback__)) + details.error.code)
            raise
        finally:
            if attached:
                context.detach(attached)
            current.reset(reset)


def uses_opentelemetry() -> bool:
    """Whether this process has loaded it: for a collector, for `OTEL_PROPAGATORS`, or in the user's own code."""
    return "opentelemetry.context" in sys.modules


def innermost() -> Trace | None:
    """The current span, which may be one that a tool has opened with OpenTelemetry."""
    trace = current.get()
    if trace and uses_opentelemetry() and (found := trace_in(None)) and found.trace_id == trace.trace_id:
        return found
    return trace


def trace_in(context: "Context | None") -> Trace | None:
    """The span in one of OpenTelemetry's contexts, or in its current one."""
    from opentelemetry.trace import get_current_span

    own = get_current_span(context).get_span_context()
    if not own.is_valid:
        return None
    return Trace(f"{own.trace_id:032x}", f"{own.span_id:016x}", own.trace_flags.sampled, own.trace_state.to_header())


def otel_context(trace: Trace | None, carried: str | None) -> "Context":
    """OpenTelemetry's current context, moved to a span of ours. Unless `carried` is None, it replaces the baggage."""
    from opentelemetry import baggage as otel_baggage
    from opentelemetry import context as otel
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.trace import NonRecordingSpan, set_span_in_context

    context = otel.get_current()
    if carried is not None and otel_baggage.get_all(context):
        context = otel_baggage.clear(context)
    if carried:
        context = W3CBaggagePropagator().extract({BAGGAGE: carried}, context)
    return set_span_in_context(NonRecordingSpan(span_context(trace)), context) if trace else context


@lru_cache(maxsize=1024)  # A span is the parent of several.
def span_context(trace: Trace, remote: bool = False) -> "SpanContext":
    from opentelemetry import trace as otel

    state = otel.TraceState.from_header([trace.state]) if trace.state else otel.DEFAULT_TRACE_STATE
    return otel.SpanContext(
        int(trace.trace_id, 16), int(trace.span_id, 16), remote, otel.TraceFlags(trace.sampled), state
    )


def raised(error: BaseException, stacktrace: str) -> Raised:
    """A long stack trace keeps its end, which is where the exception was raised."""
    encoded = stacktrace.encode(errors="replace")
    cut = "(cut) …" if len(encoded) > _CONTENT_BYTES else ""
    return Raised(type(error).__qualname__, cut + encoded[-_CONTENT_BYTES:].decode(errors="ignore"))


def task_attributes(caller: str, task_id: str, correlation_id: str) -> dict[str, Any]:
    """The attributes by which an engineer finds a task's spans.

    A provider's span has none of them, and a local step's `execute_tool` lacks the correlation id.
    """
    return {
        "taskyard.task.id": task_id,
        "taskyard.caller": caller,
        "taskyard.correlation_id": correlation_id,
        "messaging.message.conversation_id": correlation_id,
    }


def messaging_attributes(operation: Literal["send", "receive", "process"], destination: str) -> dict[str, Any]:
    return {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.template": destination,
    }


def genai_attributes(operation: str, names: Mapping[str, str]) -> dict[str, Any]:
    """Attributes by OpenTelemetry's GenAI conventions. Those are unstable, so their prefix is written only here."""
    return {"gen_ai.operation.name": operation, **{f"gen_ai.{name}": value for name, value in names.items()}}


def excerpt(content: bytes) -> str:
    """Content for an attribute, cut to a size that collectors accept."""
    return content[:_CONTENT_BYTES].decode(errors="ignore") + ("… (cut)" if len(content) > _CONTENT_BYTES else "")


def message_list(role: str, text: str) -> str:
    """A prompt or an answer in the form of `gen_ai.input.messages`."""
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": excerpt(text.encode())}]}])


def span_error(kind: str, message: str) -> Error:
    """A span's failure whose `error.type` is not an error code, but an HTTP status or an exception's name."""
    return Error(cast(ErrorCode, kind), message)
