"""The exporter of spans, over OTLP. It is imported only when a collector is set.

Our own spans go to the SDK's queue already finished, since its live spans spend much CPU on locks and checks.
"""

import importlib
import logging
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from opentelemetry import context as otel_context
from opentelemetry import trace as otel
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision, ParentBased
from pydantic import Field

from taskyard.contract.errors import Error, TaskyardError
from taskyard.telemetry.otlp_encoding import SCOPE, encode_spans
from taskyard.telemetry.tracing import Attributes, Kind, Span, Trace, TraceSettings

_GRPC_PORT = 4317
_FLUSH_SECONDS = 1.5
_KINDS = {kind.name.lower(): kind for kind in otel.SpanKind}
_SAMPLED = otel.TraceFlags(otel.TraceFlags.SAMPLED)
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
        self._resource = Resource.create({"service.name": service, "service.instance.id": replica})
        self._provider = TracerProvider(resource=self._resource, shutdown_on_exit=False)
        # A full queue drops spans, so a dead collector never holds up a task.
        self._queue = BatchSpanProcessor(
            _span_exporter(settings), max_queue_size=settings.queue_size, schedule_delay_millis=settings.delay_ms
        )
        self._provider.add_span_processor(self._queue)
        self._follows_parent = isinstance(self._provider.sampler, ParentBased)
        self._limits = SpanLimits()
        if isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider):
            # So that spans made by a tool's own libraries join the task's trace.
            otel.set_tracer_provider(self._provider)

    def samples(self, trace_id: str) -> bool:
        decision = self._provider.sampler.should_sample(Context(), int(trace_id, 16), "task").decision
        return decision is Decision.RECORD_AND_SAMPLE

    @contextmanager
    def span(self, name: str, kind: Kind, parent: Trace, details: Span) -> Iterator[Trace]:
        own, start = parent.at(_new_id()), time.time()
        # Make it the SDK's current span, so that a library's spans go under it. Request handlers call no such library.
        current = None if kind == "consumer" else otel.set_span_in_context(otel.NonRecordingSpan(_context(own)))
        reset = otel_context.attach(current) if current else None
        try:
            yield own
        finally:
            if reset:
                otel_context.detach(reset)
            attributes, error = details.attributes, details.error
            self.record(name, attributes, kind=kind, parent=parent, start=start, end=time.time(), own=own, error=error)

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
        if own is None:
            assert parent is not None
            own = parent.at(_new_id())
        if not (self._follows_parent or self.samples(own.trace_id)):
            return
        attributes = {**attributes, "error.type": error.code} if error else attributes
        most, longest = self._limits.max_span_attributes, self._limits.max_span_attribute_length
        bounded = longest is not None or (most is not None and len(attributes) > most)
        span = ReadableSpan(
            name,
            _context(own),
            _context(parent, remote=True) if parent else None,
            self._resource,
            BoundedAttributes(most, attributes, max_value_len=longest) if bounded else attributes,
            kind=_KINDS[kind],
            status=otel.Status(otel.StatusCode.ERROR, error.message) if error else _UNSET,
            start_time=int(start * 1e9),
            end_time=int(max(start, end) * 1e9),
            instrumentation_scope=SCOPE,
        )
        self._queue.on_end(span)

    def close(self) -> None:
        """Send what is left, but do not let a dead collector hold up the exit."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
        if flush.is_alive():
            logging.getLogger(__name__).warning("The trace collector did not answer, so the last spans are lost.")


def _new_id() -> str:
    return f"{_ids.getrandbits(64) or 1:016x}"


def _context(trace: Trace, *, remote: bool = False) -> otel.SpanContext:
    return otel.SpanContext(int(trace.trace_id, 16), int(trace.span_id, 16), remote, _SAMPLED)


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
