"""Sends one service's spans to a collector. Imported only when one is set."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from opentelemetry import trace as otel
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from taskyard.errors import Error
from taskyard.tracing import Attributes, Kind, Span, Trace

_GRPC_PORT = 4317
_FLUSH_SECONDS = 1.5


class _Ids(RandomIdGenerator, threading.local):
    """Lets a span take ids that were handed out before it was made."""

    chosen: Trace | None = None

    def generate_trace_id(self) -> int:
        return int(self.chosen.trace_id, 16) if self.chosen else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return int(self.chosen.span_id, 16) if self.chosen else super().generate_span_id()


class Exporter:
    def __init__(self, service: str, replica: str) -> None:
        self._ids = _Ids()
        resource = Resource.create({"service.name": service, "service.instance.id": replica})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        # A full queue drops spans, so a dead collector never holds up a task.
        self._provider.add_span_processor(
            BatchSpanProcessor(
                _span_exporter(),
                max_queue_size=int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or 8192),
                schedule_delay_millis=float(os.environ.get("OTEL_BSP_SCHEDULE_DELAY") or 1000),
            )
        )
        self._tracer = self._provider.get_tracer("taskyard")
        if isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider):
            # So that spans made by a tool's own libraries join the task's trace.
            otel.set_tracer_provider(self._provider)

    def samples(self, trace_id: str) -> bool:
        """Whether `OTEL_TRACES_SAMPLER` keeps a new trace."""
        decision = self._provider.sampler.should_sample(Context(), int(trace_id, 16), "task").decision
        return decision is Decision.RECORD_AND_SAMPLE

    @contextmanager
    def span(self, name: str, kind: Kind, parent: Trace, details: Span) -> Iterator[Trace]:
        span = self._tracer.start_span(name, _context(parent), otel.SpanKind[kind.upper()])
        try:
            with otel.use_span(span, record_exception=False, set_status_on_exception=False):
                yield parent.at(f"{span.get_span_context().span_id:016x}")
        finally:
            span.set_attributes(details.attributes)
            _end(span, details.error, None)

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
        """A span that is already over. With `own` ids, its children may have come from any process."""
        self._ids.chosen = own
        try:
            span = self._tracer.start_span(
                name, _context(parent), otel.SpanKind[kind.upper()], attributes, start_time=int(start * 1e9)
            )
        finally:
            self._ids.chosen = None
        _end(span, error, int(max(start, end) * 1e9))

    def close(self) -> None:
        """Send what is left, but do not let a dead collector hold up the exit."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
        if flush.is_alive():
            logging.getLogger(__name__).warning("The trace collector did not answer, so the last spans are lost.")


def _context(parent: Trace | None) -> Context:
    if parent is None:
        return Context()
    flags = otel.TraceFlags(int(parent.sampled))
    remote = otel.SpanContext(int(parent.trace_id, 16), int(parent.span_id, 16), is_remote=True, trace_flags=flags)
    return otel.set_span_in_context(otel.NonRecordingSpan(remote), Context())


def _end(span: otel.Span, error: Error | None, at: int | None) -> None:
    if error is not None:
        span.set_attribute("error.type", error.code)
        span.set_status(otel.StatusCode.ERROR, error.message)
    span.end(at)


def _span_exporter() -> SpanExporter:
    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    endpoint = setting("ENDPOINT")
    # People often set only the address, so its form decides when no protocol is named.
    looks_like_grpc = "://" not in endpoint or urlsplit(endpoint).port == _GRPC_PORT
    if setting("PROTOCOL") == "grpc" or (not setting("PROTOCOL") and looks_like_grpc):
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter

        return GrpcExporter()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
