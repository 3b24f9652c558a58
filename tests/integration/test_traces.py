"""A task is one trace across every service."""

import contextlib
import json
import socket
from datetime import datetime

import nats
import pytest

from tests.collector import Collector, joined, orphans
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import PROBE, QUICK, all_events, new_id, open_gate, plan, step, until_step

TASK = "invoke_workflow taskyard"
CALLER_SPAN = "b7ad6b7169203331"


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def traced(collector, tmp_path_factory):
    """Live mode, with providers that refuse every connection. Some services export by gRPC, and some by HTTP."""
    env = QUICK | collector.env["http/protobuf"] | {"DEMO_MODE": "0", "TASKYARD_COOL_SECONDS": "0"}
    env |= {"TASKYARD_TRACE_LIVE_SECONDS": "0.2"}
    with Mesh(tmp_path_factory.mktemp("traced"), env) as mesh:
        started = [
            mesh.serve("planner", wait=False),
            mesh.serve("router", "scoper", "auditor", env=collector.env["grpc"], wait=False),
            mesh.serve("utility-agent", wait=False),
            mesh.serve(PROBE, env={"TASKYARD_TRACE_CONTENT": "1"}, wait=False),
        ]
        for process in started:
            process.wait_ready()
        yield mesh


async def whole_trace(collector, trace_id, services):
    def whole():
        spans = joined(collector.trace(trace_id))
        ended = any(span.name == "invoke_workflow taskyard" and span.parent in ("", CALLER_SPAN) for span in spans)
        ended = ended and not any(span.attributes.get("taskyard.started") for span in spans)
        return ended and {span.service for span in spans} >= services and not orphans(spans, CALLER_SPAN) and spans

    return await eventually(whole)


async def test_every_service_joins_the_caller_s_trace(traced, collector):
    trace_id = new_id()
    task = plan(step("first", "echo", value="private words"), {"id": "second", "task": "what is 6 * 7"})
    async with traced.client("ann") as client:
        result = await client.ask(task, correlation_id="order-17", traceparent=f"00-{trace_id}-{CALLER_SPAN}-01")

    assert (result.status, result.trace_id) == ("completed", trace_id)
    await eventually(lambda: any(span.name == "execute_tool calculator" for span in collector.trace(trace_id)))
    spans = await whole_trace(collector, trace_id, {"planner", "router", "scoper", "auditor", "utility-agent"})
    assert {span.name for span in spans} == {
        "invoke_workflow taskyard",
        "receive taskyard.submit",
        "process taskyard.route",
        "process taskyard.scope.steps",
        "step first: echo",
        "step second: task",
        "step calculator: calculator",
        "invoke_agent utility-agent",
        "invoke_agent planner",
        "receive taskyard.step",
        "execute_tool echo",
        "execute_tool calculator",
        "process taskyard.journal",
    }
    assert [span.name for span in spans if span.parent == CALLER_SPAN] == ["invoke_workflow taskyard"]
    assert {(s.attributes["taskyard.caller"], s.attributes["taskyard.correlation_id"]) for s in spans} == {
        ("ann", "order-17")
    }
    assert {s.attributes["taskyard.task.id"] for s in spans} == {
        result.task_id,
        result.results["second"].output["task_id"],
    }
    (tool,) = (span.attributes for span in spans if span.name == "execute_tool echo")
    assert (tool["gen_ai.tool.name"], tool["taskyard.step"], tool["taskyard.attempt"]) == ("echo", "first", 1)
    assert tool["taskyard.replica"].endswith(str(traced.services["utility-agent"].pid))
    assert not any(words in repr(spans) for words in ("private words", "6 * 7"))
    assert not any(span.error for span in spans)


async def test_a_failed_step_is_red_and_its_provider_request_is_a_child(traced, collector):
    async with traced.client() as client:
        result = await client.ask(plan(step("sky", "weather", location="Oslo"), step("typo", "ecko"), parallel=True))

    def tool_spans():
        return [span for span in collector.trace(result.trace_id) if span.name.startswith("execute_tool")]

    await eventually(lambda: len(tool_spans()) == 3)
    spans = await whole_trace(collector, result.trace_id, {"planner", "utility-agent"})
    for tool in tool_spans():
        assert (tool.attributes["error.type"], tool.error) == ("unavailable", result.results["sky"].error.message)
        assert [child.attributes["server.address"] for child in spans if child.parent == tool.id] == ["127.0.0.1"]
    assert [span.attributes["error.type"] for span in spans if span.name == "step typo: ecko"] == ["no_tool"]
    assert [span.name for span in spans if span.name.startswith("backoff")] == ["backoff open-meteo-weather"] * 2


async def test_content_is_recorded_on_request_but_secrets_reach_no_record(traced, collector):
    password = "hunter2-" + new_id()
    task = plan(
        step("in", "login", user="visible-user", password=password),
        step("use", "read", value="Bearer ${in.token}"),
        {"id": "sub", "task": plan(step("deep", "read", value="${in.token}"))},
        step("oops", "login", user="clumsy", password=password),
        step("typo", "logn", password=password),
        on_failure="continue",
    )
    async with traced.client() as client:
        result = await client.ask(task)
        events = await all_events(client, result.task_id)
        events += await all_events(client, result.results["sub"].output["task_id"])
    await eventually(lambda: sum(s.name.startswith("execute_tool") for s in collector.trace(result.trace_id)) == 4)
    spans = await whole_trace(collector, result.trace_id, {"planner", "probe", "auditor"})

    assert result.results["use"].output["value"] == f"Bearer token-for-{password[::-1]}"
    assert "visible-user" in repr(spans)
    (failed,) = (span for span in spans if span.events)
    assert "in login" in failed.events["exception"]["exception.stacktrace"]
    assert f"trace_id={result.trace_id}" in traced.services[str(PROBE)].log()
    logs = [process.log() for process in traced.services.values()]
    for record in (repr(spans), json.dumps(events), result.answer, traced.command("audit", "export").stdout, *logs):
        assert password not in record
        assert password[::-1] not in record


def outline(spans):
    """The planner's spans of steps: each one's step, name, outcome and error, and the name of its parent."""
    names = {span.id: span.name for span in spans}
    return sorted(
        (own["taskyard.step"], span.name, own.get("taskyard.outcome"), own.get("error.type"), names[span.parent])
        for span in spans
        if span.service == "planner" and "taskyard.step" in (own := span.attributes)
    )


async def test_waits_loops_and_branches_are_spans_without_their_data(traced, collector):
    task = plan(
        step("each", "read", value="${item}") | {"for_each": [1, 2, 3], "if": "item != 2"},
        step("never", "read") | {"if": "size(each.items) > 5"},
        {"id": "nap", "sleep": 0.1},
        {"id": "parcel", "wait": {"signal": "shipped"}},
        {"id": "maybe", "wait": {"signal": "tip", "timeout": 0.1, "optional": True}},
        {"id": "asked", "wait": {"signal": "ok", "timeout": 0.1, "question": "Is it private?"}},
    )
    async with traced.client("ann") as client:
        task_id = await client.submit(task)
        await client.signal(task_id, "shipped", "private words")
        result = await client.wait(task_id)

    spans = await whole_trace(collector, result.trace_id, {"planner", "probe"})
    assert outline(spans) == [
        ("asked", "question asked: ok", "timed_out", "timeout", TASK),
        ("each", "for_each each: read", "succeeded", None, TASK),
        ("each[0]", "invoke_agent probe", None, None, "step each[0]: read"),
        ("each[0]", "step each[0]: read", "succeeded", None, "for_each each: read"),
        ("each[2]", "invoke_agent probe", None, None, "step each[2]: read"),
        ("each[2]", "step each[2]: read", "succeeded", None, "for_each each: read"),
        ("maybe", "wait maybe: tip", "timed_out", None, TASK),
        ("nap", "sleep nap", "elapsed", None, TASK),
        ("never", "not_taken never", "not_taken", None, TASK),
        ("parcel", "wait parcel: shipped", "received", None, TASK),
    ]
    by_name = {span.name: span for span in spans}
    assert by_name["sleep nap"].seconds >= 0.099
    assert by_name["wait parcel: shipped"].attributes["taskyard.by"] == "ann"
    assert by_name["for_each each: read"].attributes["taskyard.items.not_taken"] == 1
    assert "private" not in repr(spans)


async def test_a_cancel_ends_every_span_and_each_undo_has_its_own(traced, collector):
    task_id = new_id()
    task = plan(
        step("kept", "write") | {"undo": {"capability": "flaky", "input": {"code": "no_data"}}},
        step("paid", "write", ["kept"]) | {"undo": {"capability": "launch"}},
        step("slow", "read", ["paid"], gate=task_id),
        step("risky", "launch"),
        {"id": "nap", "sleep": 3600},
        step("own", "paint"),
        parallel=True,
        tools=[{"name": "paint", "read_only": True}],
    )
    async with traced.client("local") as client:

        async def asked():
            return [approval.step for approval in (await client.get(task_id)).approvals]

        async def asks_for_the_undo():
            return await asked() == ["paid.undo"]

        await client.submit(task, task_id=task_id)
        await until_step(traced, task_id, "slow")
        await eventually(asked)
        assert [call.step for call in (await client.get(task_id)).tool_calls] == ["own"]
        await client.cancel(task_id)
        await eventually(asks_for_the_undo)
        trace_id = (await client.get(task_id)).trace_id
        await eventually(lambda: any(s.error and s.name == "invoke_agent probe" for s in collector.trace(trace_id)))
        await client.approve(task_id, "paid.undo")
        result = await client.wait(task_id)

    spans = await whole_trace(collector, result.trace_id, {"planner", "probe"})
    assert outline(spans) == [
        ("kept", "invoke_agent probe", None, None, "step kept: write"),
        ("kept", "step kept: write", "succeeded", None, TASK),
        ("kept.undo", "invoke_agent probe", None, "no_data", "undo kept: flaky"),
        ("kept.undo", "undo kept: flaky", "failed", "no_data", TASK),
        ("nap", "sleep nap", "stopped", None, TASK),
        ("own", "invoke_agent the caller", None, "skipped", "step own: paint"),
        ("own", "step own: paint", "stopped", "skipped", TASK),
        ("paid", "invoke_agent probe", None, None, "step paid: write"),
        ("paid", "step paid: write", "succeeded", None, TASK),
        ("paid.undo", "approval launch", "approved", None, "undo paid: launch"),
        ("paid.undo", "invoke_agent probe", None, None, "undo paid: launch"),
        ("paid.undo", "undo paid: launch", "succeeded", None, TASK),
        ("risky", "approval launch", "stopped", None, "step risky: launch"),
        ("risky", "step risky: launch", "failed", "skipped", TASK),
        ("slow", "invoke_agent probe", None, "skipped", "step slow: read"),
        ("slow", "step slow: read", "failed", "skipped", TASK),
    ]
    assert [span.attributes["taskyard.by"] for span in spans if span.name == "stop"] == ["local"]
    assert f"Task {task_id!r} of local could not undo: kept" in traced.services["planner"].log()


async def until_doing(collector, trace_id, *names):
    """Wait until a trace is one tree, whose open spans are these. Gives it."""

    def shown():
        spans = joined(collector.trace(trace_id))
        found = sorted(span.name for span in spans if span.attributes.get("taskyard.started"))
        return found == sorted(f"{name} (started)" for name in names) and not orphans(spans, CALLER_SPAN) and spans

    return await eventually(shown)


async def test_a_trace_shows_what_its_task_is_doing_and_tools_keep_the_caller_s_context(traced, collector):
    task_id, trace_id = new_id(), new_id()
    task = plan(
        step("each", "read", gate="${item}") | {"for_each": ["", task_id]},
        step("risky", "launch"),
        {"id": "sub", "task": plan({"id": "parcel", "wait": {"signal": "shipped"}}, step("deep", "traced"))},
        step("last", "traced"),
        task_id=task_id,
    )
    headers = {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-01", "tracestate": "vendor=1", "baggage": "tenant=acme"}
    looping = (TASK, "for_each each: read", "step each[1]: read", "invoke_agent probe")
    async with traced.client("local") as client, await traced.connect() as plain:

        async def is_recorded():
            with contextlib.suppress(nats.js.errors.NotFoundError):
                mark = await plain.jetstream().get_last_msg("KV_taskyard_claims", f"$KV.taskyard_claims.{key}")
                return json.loads(mark.data)["until"] >= dispatched

        await plain.request("taskyard.submit.local", json.dumps(task).encode(), 20, headers=headers)
        await until_doing(collector, trace_id, *looping)
        async for event in client.events(task_id):
            if event["type"] == "taskyard.dispatch" and event["data"]["step"] == "each[1]":
                key = f"planner.{event['id'].partition('-')[0]}-spans"
                dispatched = datetime.fromisoformat(event["time"]).timestamp()
                break
        await eventually(is_recorded)
        traced.services["planner"].kill()
        traced.serve("planner")
        await eventually(lambda: any(span.name == "take_over" for span in collector.trace(trace_id)))
        open_gate(traced, task_id)
        await until_doing(collector, trace_id, TASK, "step risky: launch", "approval launch")
        await eventually(lambda: any(span.name == "park for approval" for span in collector.trace(trace_id)))
        await client.approve(task_id, "risky")
        waiting = (TASK, "step sub: task", "invoke_agent planner", TASK, "wait parcel: shipped")
        await until_doing(collector, trace_id, *waiting)
        await client.signal(task_id, "shipped")
        result = await client.wait(task_id)

    spans = await whole_trace(collector, trace_id, {"planner", "router", "scoper", "auditor", "probe"})
    found = {"trace_id": trace_id, "state": "vendor=1", "tenant": "acme"}
    assert result.results["last"].output == result.results["sub"].output["results"]["deep"]["output"] == found
    sent = collector.trace(trace_id)
    assert len({span.id for span in sent}) == len(sent)
    assert {span.state for span in sent} == {"vendor=1"}
    (root,) = (span for span in spans if span.parent == CALLER_SPAN)
    assert (root.name, root.attributes["taskyard.status"]) == (TASK, "completed")


async def test_a_workflow_s_trace_has_its_calls_its_replays_and_its_wait_for_code(traced, collector):
    file, task_id, trace_id = ROOT / "tests" / "agents" / "traced_workflow.py", new_id(), new_id()
    headers = {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-01", "baggage": "tenant=acme"}
    agent, workflow = traced.serve(file), "workflow order: ship"

    async def until_parked(reason):
        await eventually(lambda: any(span.name == f"park for {reason}" for span in collector.trace(trace_id)))

    async with traced.client("local") as client, await traced.connect() as plain:
        task = plan(step("order", "ship"), task_id=task_id)
        await plain.request("taskyard.submit.local", json.dumps(task).encode(), 20, headers=headers)
        await until_parked("signal")
        await until_doing(collector, trace_id, TASK, workflow, "wait shipped")
        agent.terminate()
        agent = traced.serve(file, env={"CHANGED": "1"})
        await client.signal(task_id, "shipped")
        await until_parked("code")
        parked = await until_doing(collector, trace_id, TASK, workflow, "wait for code")
        agent.terminate()
        traced.serve(file)
        result = await client.wait(task_id)

    assert result.results["order"].output == {"tenant": "acme"}
    assert ["o-17" in span.attributes["taskyard.reason"] for span in parked if "for code (" in span.name] == [True]
    await eventually(lambda: any(span.name == "query" for span in collector.trace(trace_id)))
    spans = await whole_trace(collector, trace_id, {"planner", "orders", "probe"})
    by_id, by_name = {span.id: span for span in spans}, {span.name: span for span in spans}
    below = [span for span in spans if span.parent == by_name[workflow].id]
    endings = {span.attributes.get("taskyard.suspension") for span in below if span.name == "invoke_agent orders"}
    assert endings >= {"wait", "code", None}
    assert {span.name for span in below} >= {"invoke_agent orders", "replay", "wait for code"}
    calls = [span.name for span in below if span.attributes["taskyard.step"] != "order" or span.name == "progress"]
    assert sorted(calls) == ["local break", "local look", "progress", "step read[o-17]: read", "wait shipped"]
    tool = by_id[by_name["query"].parent]
    assert (tool.name, by_id[tool.parent].name) == ("execute_tool look", "local look")
    assert "in break_down" in by_name["execute_tool break"].attributes["exception.stacktrace"]
    assert "Private" not in repr(spans)


async def test_a_caller_that_does_not_sample_gets_no_span_from_anyone(traced, collector):
    trace_id = new_id()
    async with traced.client() as client:
        unsampled = await client.ask(plan(step("a", "traced")), traceparent=f"00-{trace_id}-{CALLER_SPAN}-00")
        sampled = await client.ask(plan(step("a", "traced")))

    await whole_trace(collector, sampled.trace_id, {"planner", "probe"})
    await eventually(lambda: any(span.name == "query" for span in collector.trace(sampled.trace_id)))
    assert unsampled.results["a"].output["trace_id"] == trace_id
    assert collector.trace(trace_id) == []


async def test_a_failure_shows_where_it_was_raised_and_a_retry_what_it_reused(traced, collector):
    task = plan(step("fine", "read"), step("bug", "flaky", code="raise", until=2), step("stuck", "hang"), parallel=True)
    async with traced.client() as client:
        result = await client.ask(task)
        retried = await client.ask({"retry_of": result.task_id})

    def stacks():
        failed = [span for span in collector.trace(result.trace_id) if span.events]
        return len(failed) == 3 and {span.name: span.events["exception"] for span in failed}

    found = await eventually(stacks)
    assert found["execute_tool flaky"]["exception.type"] == "RuntimeError"
    assert found["execute_tool flaky"]["exception.stacktrace"].endswith("RuntimeError: the pipe burst\n")
    assert "in work" in found["execute_tool hang"]["exception.stacktrace"]
    by_name = {span.name: span for span in await whole_trace(collector, retried.trace_id, {"planner"})}
    assert by_name[TASK].attributes["taskyard.retry_of"] == result.task_id
    assert by_name.keys() >= {"reuse fine: read", "reuse bug: flaky", "step stuck: hang"}


async def test_a_collector_that_never_answers_holds_up_no_task_and_no_exit(bare_mesh):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = QUICK | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        services = bare_mesh.serve("planner", "router", "scoper", "utility-agent", env=env)
        async with bare_mesh.client() as client:
            results = [await client.ask(plan(step("a", "echo", value=n))) for n in range(20)]

        assert {result.status for result in results} == {"completed"}
        assert services.terminate() == 0
