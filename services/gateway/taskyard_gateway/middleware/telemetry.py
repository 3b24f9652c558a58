"""Each request's span and metrics."""

import os
import time
from typing import Protocol

from prometheus_client import Counter, Gauge, disable_created_metrics
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskyard.telemetry import logs, propagation, tracing
from taskyard.telemetry.tracing import Trace

disable_created_metrics()  # type: ignore[no-untyped-call]
_REQUESTS = Counter(
    "taskyard_http_requests",
    "Requests that ended. `route` is a pattern, or empty if none matched. 499 means that the client left first.",
    ["method", "route", "status"],
)
_OPEN = Gauge("taskyard_http_open_requests", "Requests that the gateway is answering, streams included.")


class Tally(Protocol):
    """Counts a request for the mesh's status."""

    def __call__(self, *, failed: bool) -> None: ...


class TelemetryMiddleware:
    """Records each request, and sets `request.state.traceparent` for the tasks that it starts."""

    def __init__(self, app: ASGIApp, count: Tally) -> None:
        self._app = app
        self._count = count
        # A request's task does not inherit the service's context.
        self._exporter = tracing.exporter.get()
        self._service = logs.service.get()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope["method"] if scope["method"] in ("GET", "HEAD", "POST", "DELETE") else "_OTHER"
        parent, baggage = propagation.extract(Headers(scope=scope).items())
        own, out = parent, self._exporter
        if out and (parent or method == "POST"):  # Polls and probes start no trace.
            own = (parent or Trace(os.urandom(16).hex(), "")).at(os.urandom(8).hex())
            own = own._replace(sampled=out.samples(own.trace_id, parent))
        state = scope.setdefault("state", {})
        state["traceparent"] = own and own.header
        logs.service.set(self._service)
        tracing.current.set(own)
        tracing.baggage.set(baggage)
        status, start = 499, time.time()

        async def send_and_note(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ())]
                if all(name != b"x-content-type-options" for name, _ in message["headers"]):
                    message["headers"].append((b"x-content-type-options", b"nosniff"))
            await send(message)

        _OPEN.inc()
        try:
            await self._app(scope, receive, send_and_note)
        finally:
            _OPEN.dec()
            self._count(failed=status >= 500)
            route = getattr(scope.get("route"), "path_format", "")
            _REQUESTS.labels(method, route, str(int(status))).inc()
            if out and own and own.sampled:
                about = {"http.request.method": method, "http.route": route, "http.response.status_code": int(status)}
                about |= {"taskyard.caller": state["caller"]} if "caller" in state else {}
                error = tracing.span_error(str(status), "Failed.") if status >= 500 else None
                name, end = f"{method} {route}".strip(), time.time()
                out.record(name, about, kind="server", parent=parent, start=start, end=end, own=own, error=error)
