"""A caller's trace context is read in the formats that are set, and is safe to store and to pass on."""

import subprocess
import sys

import pytest
from opentelemetry import baggage, context, propagate
from opentelemetry import trace as otel
from opentelemetry.propagators.b3 import B3MultiFormat
from opentelemetry.propagators.composite import CompositePropagator

from taskyard.client.sending import headers_of
from taskyard.telemetry import propagation, tracing
from taskyard.telemetry.tracing import Trace

CALLER = Trace("ab" * 16, "cd" * 8, True, "vendor=1")
B3 = {"X-B3-TraceId": "12" * 16, "X-B3-SpanId": "34" * 8, "X-B3-Sampled": "1"}


@pytest.fixture(params=[True, False], ids=["with OpenTelemetry", "without"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(tracing, "uses_opentelemetry", lambda: request.param)


def test_w3c_s_headers_are_read_in_any_case_and_from_several_lines(either_way):
    headers = [("Traceparent", CALLER.header), ("TraceState", "vendor=1"), ("baggage", "a=1"), ("Baggage", "b=x%2Cy")]

    found = propagation.extract(headers)

    assert found == (CALLER, "a=1,b=x%2Cy")
    assert propagation.extract_from_message(propagation.message_headers(found)) == found


@pytest.mark.parametrize("bad", ["x=1\r\nReply-To: a", "x=é", "nothing", "", "x=" + "y" * 9000])
def test_a_member_that_is_malformed_or_too_long_is_left_out(either_way, bad):
    headers = {"traceparent": CALLER.header, "tracestate": f"vendor=1,{bad}", "baggage": f"a=1,{bad},b=2"}

    assert propagation.extract_from_message(headers) == (CALLER, "a=1,b=2")


def test_baggage_needs_no_trace_and_tracestate_does(either_way):
    headers = [("traceparent", "junk"), ("tracestate", "vendor=1"), ("baggage", "a=1"), ("progressToken", 7)]

    assert propagation.extract(headers) == (None, "a=1")


def test_the_propagators_that_are_set_are_used_and_a_message_may_always_have_a_traceparent(monkeypatch):
    monkeypatch.setattr(propagate, "_HTTP_TEXT_FORMAT", CompositePropagator([B3MultiFormat()]))
    w3c = CALLER.headers | {"baggage": "a=1"}

    assert propagation.extract_from_message(B3) == (Trace("12" * 16, "34" * 8), "")
    assert propagation.extract(w3c.items()) == (None, "")
    assert propagation.extract_from_message(w3c) == (CALLER, "")
    with tracing.span("tool", {}, parent=CALLER):
        assert propagation.outgoing_headers()["x-b3-traceid"] == CALLER.trace_id


def test_a_client_sends_the_program_s_span_and_baggage():
    own = otel.set_span_in_context(otel.NonRecordingSpan(tracing.span_context(CALLER)))
    attached = context.attach(baggage.set_baggage("tenant", "acme", own))
    try:
        implicit, explicit = headers_of(None, None), headers_of(None, Trace("12" * 16, "34" * 8).header)
    finally:
        context.detach(attached)

    assert implicit == CALLER.headers | {"baggage": "tenant=acme"}
    assert explicit == Trace("12" * 16, "34" * 8).headers | {"baggage": "tenant=acme"}
    assert headers_of(None, None) == {}


def test_with_tracing_off_opentelemetry_is_not_loaded_and_an_unknown_propagator_is_named():
    program = f"""
import os, sys
from taskyard.telemetry import propagation, tracing
propagation.load_propagators()
with tracing.span("tool", {{}}, parent=propagation.extract({CALLER.headers}.items()).trace):
    print(propagation.outgoing_headers() == {CALLER.headers}, tracing.uses_opentelemetry())
os.environ["OTEL_PROPAGATORS"] = "b4"
propagation.load_propagators()
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)

    assert ran.stdout == "True False\n"
    assert "OTEL_PROPAGATORS is 'b4'" in ran.stderr
