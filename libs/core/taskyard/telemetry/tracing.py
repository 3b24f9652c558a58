"""Spans and trace context. With no collector set, OpenTelemetry is never imported and a span costs almost nothing."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from taskyard.contract.errors import Error, ErrorCode, TaskyardError

if TYPE_CHECKING:
    from taskyard.telemetry.otlp import Exporter

Kind = Literal["internal", "client", "server", "producer", "consumer"]
Attributes = Mapping[str, str | int | float | bool]

_CONTENT_BYTES = 16 * 1024
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

exporter: ContextVar["Exporter | None"] = ContextVar("exporter", default=None)
"""Set for each service, since one process may run several."""
current: ContextVar["Trace | None"] = ContextVar("trace", default=None)


class Trace(NamedTuple):
    """A place in a trace, as a `traceparent` header gives it."""

    trace_id: str
    span_id: str
    sampled: bool = True

    @property
    def header(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-0{self.sampled:d}"

    def at(self, span_id: str) -> "Trace":
        return Trace(self.trace_id, span_id, self.sampled)


def parse_trace(header: str | None) -> Trace | None:
    match = _TRACEPARENT.fullmatch(header) if header else None
    return Trace(match[1], match[2], bool(int(match[3], 16) & 1)) if match else None


def collector_is_set() -> bool:
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    return bool(endpoint) and not disabled and os.environ.get("OTEL_TRACES_EXPORTER") != "none"


class Span:
    """What the code inside a span can add to it."""

    __slots__ = ("attributes", "error")

    def __init__(self, attributes: Attributes) -> None:
        self.attributes: dict[str, Any] = dict(attributes)
        self.error: Error | None = None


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
    """What an engineer searches by."""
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
    """GenAI's conventions are still unstable, so their prefix is written only here."""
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
