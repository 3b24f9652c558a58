"""An OTLP collector on loopback, for gRPC and HTTP, that keeps what it is sent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as wire
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as rpc

STATUS_ERROR = 2


@dataclass
class Span:
    service: str
    name: str
    trace_id: str
    id: str
    parent: str
    attributes: dict
    error: str | None
    seconds: float
    state: str = ""
    events: dict = field(default_factory=dict)
    resource: dict = field(default_factory=dict)


class Collector(rpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def __enter__(self):
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.Export(wire.ExportTraceServiceRequest.FromString(body), None)
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        rpc.add_TraceServiceServicer_to_server(self, self._grpc)
        ports = {"grpc": self._grpc.add_insecure_port("127.0.0.1:0"), "http/protobuf": self._http.server_port}
        self._grpc.start()
        self.env = {
            protocol: {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
                "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
                "OTEL_BSP_SCHEDULE_DELAY": "50",
                "TASKYARD_TRACE_LIVE_SECONDS": "0",  # Or a slow machine would send some spans in two parts.
            }
            for protocol, port in ports.items()
        }
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0).wait()

    def Export(self, request, context):  # noqa: N802
        for group in request.resource_spans:
            resource = _values(group.resource.attributes)
            self.spans += [
                Span(
                    resource["service.name"],
                    span.name,
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    _values(span.attributes),
                    span.status.message if span.status.code == STATUS_ERROR else None,
                    (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
                    span.trace_state,
                    {event.name: _values(event.attributes) for event in span.events},
                    resource,
                )
                for scope in group.scope_spans
                for span in scope.spans
            ]
        return wire.ExportTraceServiceResponse()

    def trace(self, trace_id):
        return [span for span in list(self.spans) if span.trace_id == trace_id]


def orphans(spans, *outside):
    known = {span.id for span in spans} | {"", *outside}
    return [span for span in spans if span.parent not in known]


def joined(spans):
    """A trace with each span that came in two parts as one. One that is still open keeps the name of its start."""
    starts = {span.id: span for span in spans if span.attributes.get("taskyard.started")}
    wholes = {
        span.parent: span
        for span in spans
        if (start := starts.get(span.parent)) and span.id not in starts and _subject(span) == _subject(start)
    }
    return [
        replace(wholes[span.id], id=span.id, parent=span.parent) if span.id in wholes else span
        for span in spans
        if wholes.get(span.parent) is not span
    ]


def _subject(span):
    return span.name.split()[0], span.attributes.get("taskyard.task.id"), span.attributes.get("taskyard.step")


def _values(attributes):
    return {found.key: _value(found.value) for found in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return [_value(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)
