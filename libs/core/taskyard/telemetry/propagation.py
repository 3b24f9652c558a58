"""Trace context in headers. `OTEL_PROPAGATORS` names the formats at the mesh's edges, and inside it is always W3C's.

A process that has not loaded OpenTelemetry passes W3C's headers on as they are.
"""

import importlib
import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from taskyard.contract.errors import TaskyardError
from taskyard.contract.subjects import BAGGAGE, TRACEPARENT, TRACESTATE
from taskyard.telemetry import tracing
from taskyard.telemetry.tracing import Trace

log = logging.getLogger(__name__)

# The least that W3C asks a system to pass on.
_BAGGAGE_BYTES = 8192
_TRACESTATE_BYTES = 512


class Incoming(NamedTuple):
    """What a caller's headers say."""

    trace: Trace | None = None
    baggage: str = ""


def load_propagators() -> None:
    """Load the propagators at the start, so that a wrong setting stops the service and fails no request."""
    if names := tracing.TraceSettings.load().propagators:
        try:
            importlib.import_module("opentelemetry.propagate")
        except ValueError as error:
            advice = "Formats other than tracecontext and baggage come in packages such as opentelemetry-propagator-b3."
            raise TaskyardError("invalid_input", f"OTEL_PROPAGATORS is {names!r}: {error} {advice}") from None


def extract(headers: Iterable[tuple[str, object]]) -> Incoming:
    """Read a caller's context. What is malformed is left out, and so are the members of a list past its limit."""
    carrier: dict[str, str] = {}
    for given, value in headers:
        if isinstance(value, str):
            name = given.lower()
            carrier[name] = f"{carrier[name]},{value}" if name in carrier else value
    for name, limit in ((BAGGAGE, _BAGGAGE_BYTES), (TRACESTATE, _TRACESTATE_BYTES)):
        if name in carrier and (members := _within(carrier.pop(name), limit)):
            carrier[name] = members
    if not tracing.uses_opentelemetry():
        return Incoming(_w3c_trace(carrier), carrier.get(BAGGAGE, ""))
    from opentelemetry import context, propagate
    from opentelemetry.baggage.propagation import W3CBaggagePropagator

    try:
        found = propagate.extract(carrier, context.Context())
    except Exception as error:  # Some propagators raise on a malformed header.
        log.warning("A caller's trace headers cannot be read: %s", type(error).__name__)
        return Incoming()
    w3c: dict[str, str] = {}
    W3CBaggagePropagator().inject(w3c, found)
    return Incoming(tracing.trace_in(found), _within(w3c.get(BAGGAGE, ""), _BAGGAGE_BYTES))


def extract_from_message(headers: Mapping[str, str] | None) -> Incoming:
    """Read a task's context from its NATS headers, where the contract has `traceparent` whatever the propagators."""
    if not headers:
        return Incoming()
    found = extract(headers.items())
    if found.trace is None:
        return Incoming(_w3c_trace({name.lower(): value for name, value in headers.items()}), found.baggage)
    return found


def message_headers(incoming: Incoming) -> dict[str, str]:
    """The headers from which `extract_from_message` reads this context."""
    trace, baggage = incoming
    headers = trace.headers if trace else {}
    if baggage:
        headers[BAGGAGE] = baggage
        if tracing.uses_opentelemetry():  # The propagators may have another form for it.
            from opentelemetry import context, propagate
            from opentelemetry.baggage.propagation import W3CBaggagePropagator

            others: dict[str, str] = {}
            propagate.inject(others, W3CBaggagePropagator().extract(headers, context.Context()))
            headers = {name: value for name, value in others.items() if _is_plain(name + value)} | headers
    return headers


def current() -> Incoming:
    """The context that a task continues if this code starts it: the program's own, a tool's, or a request's."""
    trace, baggage = tracing.innermost(), tracing.baggage.get()
    if tracing.uses_opentelemetry():
        from opentelemetry.baggage.propagation import W3CBaggagePropagator

        w3c: dict[str, str] = {}
        W3CBaggagePropagator().inject(w3c)
        trace, baggage = trace or tracing.trace_in(None), w3c.get(BAGGAGE, baggage)
    return Incoming(trace, _within(baggage, _BAGGAGE_BYTES))


def outgoing_headers() -> dict[str, str]:
    """The headers for a request that a tool makes to an outside service."""
    trace = tracing.innermost()
    if not tracing.uses_opentelemetry():
        return trace.headers if trace else {}
    from opentelemetry import propagate

    headers: dict[str, str] = {}
    propagate.inject(headers, tracing.otel_context(trace, None if tracing.forwards_baggage.get() else ""))
    return headers


def _w3c_trace(carrier: Mapping[str, str]) -> Trace | None:
    return tracing.parse_trace(carrier.get(TRACEPARENT), _within(carrier.get(TRACESTATE, ""), _TRACESTATE_BYTES))


def _within(header: str, limit: int) -> str:
    """As many whole members of a list as fit. It is stored and sent on, so each must be safe in any header."""
    kept, room = [], limit + 1
    for member in map(str.strip, header.split(",")):
        if "=" in member and len(member) < room and _is_plain(member):
            kept.append(member)
            room -= len(member) + 1
    return ",".join(kept)


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()
