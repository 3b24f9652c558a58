"""Our spans reach a collector as the SDK would have sent them, and obey its settings."""

import contextlib
import contextvars
import importlib.util
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import baggage as otel_baggage
from opentelemetry import propagate
from opentelemetry import trace as otel
from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from taskyard import TaskyardError, providers
from taskyard.contract.errors import Error
from taskyard.telemetry import otlp, otlp_encoding, tracing
from taskyard.telemetry.tracing import Trace
from tests.collector import Collector

PARENT = Trace("ab" * 16, "cd" * 8)
_VALUES = st.one_of(
    st.text(max_size=5),
    st.booleans(),
    st.integers(0, 2),
    st.sampled_from([1.0, 0.5, "x" * 300, ["a", "b"], "\ud800", 2**70]),
)
_RECORDS = st.fixed_dictionaries(
    {
        "attributes": st.dictionaries(st.sampled_from("abc"), _VALUES),
        "kind": st.sampled_from(["internal", "client", "server", "producer", "consumer"]),
        "parent": st.sampled_from([None, PARENT]),
        "error": st.sampled_from([None, None, Error("denied", "No.")]),
    }
)


def sent(work, **environment):
    with pytest.MonkeyPatch.context() as patch:
        collector = InMemorySpanExporter()
        patch.setattr(otlp, "_span_exporter", lambda _: collector)
        patch.setattr(otlp.otel, "set_tracer_provider", lambda _: None)  # It would outlive the test.
        for name, value in environment.items():
            patch.setenv(name, value)
        exporter = otlp.OtlpExporter("service", "replica")
        work(exporter)
        exporter._provider.force_flush()
        exporter.close()
        return collector.get_finished_spans()


def flat(request):
    groups = [(each.resource, scope) for each in request.resource_spans for scope in each.scope_spans]
    return sorted(str((resource, group.scope, span)) for resource, group in groups for span in group.spans)


def one_span(exporter):
    exporter.record("a", {"first": "long text", "last": "long text"}, kind="client", parent=PARENT, start=1, end=2)


@given(st.lists(_RECORDS, max_size=4))
def test_they_are_encoded_as_the_sdk_encodes_them(records):
    def work(exporter):
        for record in records:
            exporter.record("ours", **record, start=1.5, end=2.5, own=PARENT.at("ef" * 8)._replace(state="a=1,b=2"))
        exporter._provider.get_tracer("a library").start_span("theirs").end()

    spans = sent(work)

    assert len(spans) == len(records) + 1
    assert flat(otlp_encoding.encode_spans(spans)) == flat(trace_encoder.encode_spans(spans))


@contextlib.contextmanager
def in_a_tool(exporter, parent=PARENT, baggage=""):
    resets = tracing.exporter.set(exporter), tracing.baggage.set(baggage)
    try:
        with tracing.span("tool", {}, parent=parent):
            yield exporter._provider.get_tracer("a library")
    finally:
        tracing.exporter.reset(resets[0])
        tracing.baggage.reset(resets[1])


def test_a_library_s_span_hangs_below_the_current_one_and_ours_below_a_library_s():
    def work(exporter):
        with in_a_tool(exporter) as library, library.start_as_current_span("theirs"), providers.span("ours", {}):
            pass
        assert otel.get_current_span() is otel.INVALID_SPAN

    ours, theirs, tool = sent(work)

    assert (theirs.context.trace_id, theirs.parent.span_id) == (tool.context.trace_id, tool.context.span_id)
    assert ours.parent.span_id == theirs.context.span_id
    assert f"{tool.parent.span_id:016x}" == PARENT.span_id


def test_a_library_s_span_is_that_of_the_service_which_called_it_even_after_the_first_has_stopped():
    providers_made = []
    sent(lambda exporter: providers_made.append(exporter._provider), OTEL_SERVICE_NAME="first")

    def work(exporter):
        with in_a_tool(exporter):
            providers_made[0].get_tracer("a library").start_span("theirs").end()

    assert [(span.name, span.resource.attributes["service.name"]) for span in sent(work)] == [
        ("theirs", "service"),
        ("tool", "service"),
    ]


def test_a_library_starts_no_trace_under_a_parent_that_is_not_sampled():
    def work(exporter):
        with in_a_tool(exporter, PARENT._replace(sampled=False)) as library:
            library.start_span("theirs").end()
            assert providers.trace_headers() == {"traceparent": f"00-{PARENT.trace_id}-{PARENT.span_id}-00"}

    assert sent(work) == ()


@pytest.mark.parametrize("is_forwarded", [False, True])
def test_a_tool_has_the_caller_s_baggage_and_an_outside_service_has_it_only_on_request(is_forwarded):
    def work(exporter):
        tracing.forwards_baggage.set(is_forwarded)
        with in_a_tool(exporter, PARENT._replace(state="vendor=1"), "tenant=acme"):
            assert dict(otel_baggage.get_all()) == {"tenant": "acme"}
            by_us, by_a_library = providers.trace_headers(), {}
            with providers.span("GET provider", {}):
                propagate.inject(by_a_library)
        for headers in (by_us, by_a_library):
            assert headers["tracestate"] == "vendor=1"
            assert headers.get("baggage") == ("tenant=acme" if is_forwarded else None)

    assert len(contextvars.copy_context().run(sent, work)) == 2


@pytest.mark.parametrize(
    ("sdk", "module"), [("mcp-python-sdk", "mcp.shared._otel"), ("a2a-python-sdk", "a2a.utils.telemetry")]
)
def test_the_protocols_sdks_make_no_spans_and_keep_the_context(sdk, module):
    def work(exporter):
        tracer = exporter._provider.get_tracer(sdk)
        tracer.start_span("ping").end()
        with in_a_tool(exporter), tracer.start_as_current_span("call"):
            assert providers.traceparent() == tracing.current.get().header

    assert [span.name for span in sent(work)] == ["tool"]
    assert f'"{sdk}"' in Path(importlib.util.find_spec(module).origin).read_text().replace("'", '"'), (
        "the SDK has renamed its tracer"
    )


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ("service", "replica")),
        ({"OTEL_SERVICE_NAME": "orders"}, ("orders", "replica")),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=shop,service.instance.id=pod-1"}, ("shop", "pod-1")),
        ({"OTEL_SERVICE_NAME": "orders", "OTEL_RESOURCE_ATTRIBUTES": "service.name=shop"}, ("orders", "replica")),
    ],
)
def test_the_standard_variables_name_the_service(environment, expected):
    [span] = sent(one_span, **environment)

    about = span.resource.attributes
    assert (about["service.name"], about["service.instance.id"], about["taskyard.service"]) == (*expected, "service")


@pytest.mark.parametrize("text", ["x" * 16384, "語" * 5461], ids=["ascii", "three bytes each"])
def test_a_batch_larger_than_grpc_s_limit_is_delivered(text, monkeypatch):
    monkeypatch.setattr(otlp.otel, "set_tracer_provider", lambda _: None)
    with Collector() as collector:
        for name, value in (collector.env["grpc"] | {"OTEL_BSP_SCHEDULE_DELAY": "60000"}).items():
            monkeypatch.setenv(name, value)
        exporter = otlp.OtlpExporter("service", "replica")
        for _ in range(300):
            exporter.record("ours", {"text": text}, kind="client", parent=PARENT, start=1, end=2)
        exporter._queue.force_flush()
        for _ in range(300):
            with exporter._provider.get_tracer("a library").start_span("theirs") as span:
                span.add_event("content", {"texts": [text]})
        exporter._queue.force_flush()
        exporter.close()

        assert Counter(span.name for span in collector.spans) == {"ours": 300, "theirs": 300}


def test_a_sampler_that_does_not_follow_the_parent_has_the_last_word():
    assert sent(one_span, OTEL_TRACES_SAMPLER="parentbased_always_off")
    assert not sent(one_span, OTEL_TRACES_SAMPLER="always_off")


def test_the_sdk_s_limits_on_attributes_hold():
    [span] = sent(one_span, OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="4", OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT="1")

    assert (list(span.attributes.values()), span.dropped_attributes) == (["long"], 1)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_each_of_the_sdk_s_exporters_uses_our_encoder(protocol, monkeypatch):
    batches = []
    for transport in ("grpc", "http"):  # So that the SDK's own is put back afterwards.
        monkeypatch.setattr(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter.encode_spans", None)
    monkeypatch.setattr(otlp, "encode_spans", lambda spans: batches.append(spans) or otlp_encoding.encode_spans(spans))
    spans = sent(one_span)

    with Collector() as collector:
        for name, value in collector.env[protocol].items():
            monkeypatch.setenv(name, value)
        exporter = otlp._span_exporter(otlp.OtlpSettings.load())
        exporter.export(spans)
        exporter.shutdown()

        assert [span.name for span in collector.trace(PARENT.trace_id)] == ["a"]
    assert batches == [spans]


def test_grpc_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)

    with pytest.raises(TaskyardError, match=r"pip install 'taskyard\[grpc\]'"):
        otlp._span_exporter(otlp.OtlpSettings(endpoint="http://127.0.0.1:4317"))
