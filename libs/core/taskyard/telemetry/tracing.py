"""Spans and trace context. With no collector set, OpenTelemetry is never imported and a span costs almost nothing."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol, cast

from pydantic import Field

from taskyard.config.environment import EnvironmentSettings
from taskyard.contract.errors import Error, ErrorCode, TaskyardError

Kind = Literal["internal", "client", "server", "producer", "consumer"]
Attributes = Mapping[str, str | int | float | bool]

_CONTENT_BYTES = 16 * 1024
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

exporter: ContextVar["Exporter | None"] = ContextVar("exporter", default=None)
"""Set for each service, since one process may run several."""
current: ContextVar["Trace | None"] = ContextVar("trace", default=None)
"""The span that this code runs in."""


class Trace(NamedTuple):
    """A place in a trace, as a `traceparent` header gives it."""

    trace_id: str
    span_id: str
    sampled: bool = True

    @property
    def header(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-0{self.sampled:d}"

    def at(self, span_id: str) -> "Trace":
        """Another span of the same trace."""
        return Trace(self.trace_id, span_id, self.sampled)


def parse_trace(header: str | None) -> Trace | None:
    match = _TRACEPARENT.fullmatch(header) if header else None
    return Trace(match[1], match[2], bool(int(match[3], 16) & 1)) if match else None


class TraceSettings(EnvironmentSettings):
    """Those of OpenTelemetry's variables that we read. Its SDK reads the others."""

    endpoint: str = Field("", validation_alias="OTEL_EXPORTER_OTLP_ENDPOINT")
    traces_endpoint: str = Field("", validation_alias="OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    disabled: str = Field("", validation_alias="OTEL_SDK_DISABLED")
    exporter: str = Field("", validation_alias="OTEL_TRACES_EXPORTER")


def collector_is_set() -> bool:
    settings = TraceSettings.load()
    is_off = settings.disabled.lower() == "true" or settings.exporter == "none"
    return bool(settings.traces_endpoint or settings.endpoint) and not is_off


class Span:
    """What the code inside a span can add to it."""

    __slots__ = ("attributes", "error")

    def __init__(self, attributes: Attributes) -> None:
        self.attributes: dict[str, Any] = dict(attributes)
        self.error: Error | None = None


class Exporter(Protocol):
    """Sends one service's spans to a collector."""

    def samples(self, trace_id: str) -> bool:
        """Whether `OTEL_TRACES_SAMPLER` keeps a new trace."""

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
    """A span under `parent`, or under the current one. Outside any trace it records nothing."""
    details = Span(attributes)
    parent = parent or current.get()
    out = exporter.get()
    if out is None or parent is None or not parent.sampled:
        reset = current.set(parent)
        try:
            yield details
        finally:
            current.reset(reset)
        return
    with out.span(name, kind, parent, details) as own:
        reset = current.set(own)
        try:
            yield details
        except Exception as error:
            # Only our own messages are known to hold no secret.
            failure = error.error if isinstance(error, TaskyardError) else span_error(type(error).__name__, "Failed.")
            details.error = details.error or failure
            raise
        finally:
            current.reset(reset)


def task_attributes(caller: str, task_id: str, correlation_id: str) -> dict[str, Any]:
    """The attributes by which an engineer finds a task's spans."""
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
