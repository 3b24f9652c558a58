"""The exporter of spans, over OTLP. It is imported only when a collector is set.

Our own spans go to the SDK's queue already finished, since its live spans spend much CPU on locks and checks.

A request to the collector is kept to about 1 MB. `service.name` is the service's name, and `service.instance.id` is the
host and the process. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` replace those, and `taskyard.service` then
still has the service's name.
"""

import copy
import importlib
import logging
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace as otel
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision, ParentBased
from pydantic import Field

from taskyard.contract.errors import Error, TaskyardError
from taskyard.telemetry import tracing
from taskyard.telemetry.otlp_encoding import SCOPE, encode_spans
from taskyard.telemetry.tracing import Attributes, Kind, Raised, Span, Trace, TraceSettings, span_context

_GRPC_PORT = 4317
_FLUSH_SECONDS = 1.5
_KINDS = {kind.name.lower(): kind for kind in otel.SpanKind}
_REQUEST_BYTES = 1_000_000
"""Well under gRPC's limit of 4 MiB, and under that of nginx too."""
_FLUSH_GAP_SECONDS = 0.05
_MUTED = ("mcp-python-sdk", "a2a-python-sdk")
"""Their spans repeat ours, and each of their pings would start a trace."""
_UNSET = otel.Status()
_ids = random.Random()  # Our own, since a tool may seed the shared one.


class OtlpSettings(TraceSettings):
    protocol: str = Field("", validation_alias="OTEL_EXPORTER_OTLP_PROTOCOL")
    traces_protocol: str = Field("", validation_alias="OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
    queue_size: int = Field(8192, validation_alias="OTEL_BSP_MAX_QUEUE_SIZE")
    delay_ms: float = Field(1000, validation_alias="OTEL_BSP_SCHEDULE_DELAY")


class OtlpExporter:
    """Implements `tracing.Exporter`."""

    def __init__(self, service: str, replica: str) -> None:
        settings = OtlpSettings.load()
        ours = Resource.create({"service.name": service, "service.instance.id": replica, "taskyard.service": service})
        self._resource = ours.merge(
            OTELResourceDetector().detect()
        )  # The standard variables have the last word, so `taskyard.service` keeps the service's own name.
        self._provider = _Provider(resource=self._resource, shutdown_on_exit=False)
        # A full queue drops spans, so a dead collector never holds up a task.
        self._queue: SpanProcessor = BatchSpanProcessor(
            _InParts(_span_exporter(settings)),
            max_queue_size=settings.queue_size,
            schedule_delay_millis=settings.delay_ms,
        )
        self._provider.add_span_processor(_ToItsService(self, self._queue))
        self._follows_parent = isinstance(self._provider.sampler, ParentBased)
        self._limits = SpanLimits()
        self._is_closed = False
        self._flush_wanted = threading.Event()
        threading.Thread(target=self._flush_when_wanted, name="flush-spans", daemon=True).start()
        if isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider):
            # So that spans made by a tool's own libraries join the task's trace.
            otel.set_tracer_provider(self._provider)

    def samples(self, trace_id: str, parent: Trace | None = None) -> bool:
        context = Context()
        if parent:
            context = otel.set_span_in_context(otel.NonRecordingSpan(span_context(parent, remote=True)), context)
        decision = self._provider.sampler.should_sample(context, int(trace_id, 16), "task").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def flush_soon(self) -> None:
        self._flush_wanted.set()

    def _flush_when_wanted(self) -> None:
        while self._flush_wanted.wait() and not self._is_closed:
            self._flush_wanted.clear()
            self._queue.force_flush()
            time.sleep(_FLUSH_GAP_SECONDS)

    @contextmanager
    def span(self, name: str, kind: Kind, parent: Trace, details: Span) -> Iterator[Trace]:
        own, start = parent.at(_new_id()), time.time()
        try:
            yield own
        finally:
            self.record(
                name,
                details.attributes,
                kind=kind,
                parent=parent,
                start=start,
                end=time.time(),
                own=own,
                error=details.error,
                raised=details.raised,
            )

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
        raised: Raised | None = None,
    ) -> None:
        if own is None:
            assert parent is not None
            own = parent.at(_new_id())
        if not (self._follows_parent or self.samples(own.trace_id)):
            return
        attributes = {**attributes, "error.type": error.code} if error else attributes
        events = []
        if raised:
            about = {"exception.type": raised.type, "exception.stacktrace": raised.stacktrace}
            attributes = {**attributes, **about}  # Viewers that read Zipkin's format show only an event's name.
            about |= {"exception.message": error.message} if error else {}
            within = BoundedAttributes(attributes=about, max_value_len=self._limits.max_attribute_length)
            events.append(Event("exception", within, int(end * 1e9)))
        most, longest = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        bounded = longest is not None or (most is not None and len(attributes) > most)
        span = ReadableSpan(
            name,
            span_context(own),
            span_context(parent, remote=True) if parent else None,
            self._resource,
            BoundedAttributes(most, attributes, max_value_len=longest) if bounded else attributes,
            events,
            kind=_KINDS[kind],
            status=otel.Status(otel.StatusCode.ERROR, error.message) if error else _UNSET,
            start_time=int(start * 1e9),
            end_time=int(max(start, end) * 1e9),
            instrumentation_scope=SCOPE,
        )
        self._queue.on_end(span)

    def record_library_span(self, span: ReadableSpan) -> None:
        if span.resource is not self._resource:
            span = copy.copy(span)
            span._resource = self._resource  # noqa: SLF001 (the SDK has no other way to change it)
        self._queue.on_end(span)

    def close(self) -> None:
        """Send what is left, but do not let a dead collector hold up the exit."""
        self._is_closed = True
        self._flush_wanted.set()
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
        if flush.is_alive():
            logging.getLogger(__name__).warning("The trace collector did not answer, so the last spans are lost.")


def _new_id() -> str:
    return f"{_ids.getrandbits(64) or 1:016x}"


class _Provider(TracerProvider):
    def get_tracer(self, instrumenting_module_name: str, *arguments: Any, **options: Any) -> otel.Tracer:
        if instrumenting_module_name in _MUTED:
            return otel.NoOpTracer()
        return super().get_tracer(instrumenting_module_name, *arguments, **options)


class _ToItsService(SpanProcessor):
    """Gives a library's span to the service whose code made it. A process has one provider, and may run several."""

    def __init__(self, first: OtlpExporter, queue: SpanProcessor) -> None:
        """`first` is the provider's own service, and `queue` is where its spans wait."""
        self._first = first
        self._queue = queue

    def on_end(self, span: ReadableSpan) -> None:
        own = tracing.exporter.get()
        (own if isinstance(own, OtlpExporter) else self._first).record_library_span(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._queue.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self._queue.shutdown()


class _InParts(SpanExporter):
    """Sends a batch in requests of a size that collectors accept. The SDK only counts a batch's spans."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        parts: list[list[ReadableSpan]] = []
        room = 0
        for span in spans:
            if (size := _most_bytes(span)) > room:
                parts.append([])
                room = _REQUEST_BYTES
            parts[-1].append(span)
            room -= size
        results = [self._exporter.export(part) for part in parts]
        return SpanExportResult.FAILURE if SpanExportResult.FAILURE in results else SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _most_bytes(span: ReadableSpan) -> int:
    """About the most that a span takes when it is encoded."""
    size = 128 + _size_of(span.name) + _size_of(span.status.description)
    for attributes in (span.attributes, *[e.attributes for e in span.events], *[k.attributes for k in span.links]):
        size += 32
        for key, value in (attributes or {}).items():
            size += len(key) + (16 + len(value) if type(value) is str and value.isascii() else _size_of(value))
    return size


def _size_of(value: Any) -> int:
    if isinstance(value, str):
        return 16 + (len(value) if value.isascii() else len(value.encode(errors="replace")))
    return 16 if isinstance(value, int | float | None) else _size_of(repr(value)) + 8 * len(value)


def _span_exporter(settings: OtlpSettings) -> SpanExporter:
    endpoint, protocol = settings.traces_endpoint or settings.endpoint, settings.traces_protocol or settings.protocol
    # People often set only the address, so its form decides when no protocol is named.
    is_grpc = protocol == "grpc" if protocol else "://" not in endpoint or urlsplit(endpoint).port == _GRPC_PORT
    try:
        module = importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}.trace_exporter"
        )
    except ModuleNotFoundError:
        if not is_grpc:
            raise
        advice = "Install it with: pip install 'taskyard[grpc]', or use the collector's HTTP port, usually 4318."
        raise TaskyardError("unavailable", f"Sending traces over gRPC needs the extra `grpc`. {advice}") from None
    vars(module)["encode_spans"] = encode_spans  # The exporters have no option for an encoder.
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter
