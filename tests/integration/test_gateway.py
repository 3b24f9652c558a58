"""The gateway's REST routes, its logins and its limits, on a secure mesh."""

import asyncio
import json

import httpx
import pytest
from fastapi import FastAPI

from taskyard import CapabilityInfo, MeshInfo, TaskyardError
from taskyard.client.replies import ServiceInfo
from taskyard.contract import subjects
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.protocols.foundry import routes as foundry
from taskyard_gateway.protocols.orka import routes as orka
from taskyard_gateway.settings import GatewaySettings
from tests.collector import Collector, orphans
from tests.gateway import RunningGateway, gateway_here, open_stream
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, kinds, ledger, new_id, open_gate, plan, step, steps_that, until_step


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, collector):
    with Mesh(tmp_path_factory.mktemp("gateway"), {"TASKYARD_EMBEDDINGS": "off"}, secure=True) as running:
        running.admit("agent", "probe")
        services = ("planner", "router", "scoper", "auditor", "utility-agent", PROBE)
        running.serve(*services, env=collector.env["http/protobuf"], wait=False)
        yield running


@pytest.fixture(scope="module")
def gateway(mesh, collector):
    running = RunningGateway(mesh, env=collector.env["http/protobuf"] | {"TASKYARD_ORKA": "1"})
    mesh.services["planner"].wait_ready()
    return running


def as_caller(name):
    @pytest.fixture
    async def http(gateway):
        async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers(name), timeout=60) as client:
            yield client

    return http


alice, bob, carol, operator = map(as_caller, ("alice", "bob", "carol", "local"))


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def events_in(text):
    return [json.loads(frame.partition("data: ")[2]) for frame in text.split("\n\n") if frame.startswith("id: ")]


def edges(gate=None, task=None):
    """A request for each way in, as curl sends it: the path, the body and the headers.

    Each runs the step `read`. Or it runs `task`, if its protocol takes a task in JSON.
    """
    given = {"gate": gate} if gate else {}
    text = json.dumps(task or plan(step("read", "read", **given)))
    new = {"message": {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}]}}
    old = {"message": {"messageId": new_id(), "role": "user", "parts": [{"kind": "text", "text": text}]}}
    call = {"jsonrpc": "2.0", "id": 1}
    mcp = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    turn = dict.fromkeys(("runtimeSessionID", "turnID", "correlationID"), new_id()) | {"version": "orka.harness.v1"}
    requests = [
        ("/job?wait=50", json.loads(text), {}),
        ("/", call | {"method": "SendMessage", "params": new}, {"A2A-Version": "1.0"}),
        ("/", call | {"method": "message/stream", "params": old}, {}),
        ("/a2a/tasks/send", {"message": {"parts": [{"text": text}]}}, {}),
        ("/agui", {"threadId": new_id(), "runId": "r", "messages": [{"id": "m", "role": "user", "content": text}]}, {}),
        ("/mcp", call | {"method": "tools/call", "params": {"name": "read", "arguments": given}}, mcp),
        ("/invocations", json.loads(text), {}),
        ("/responses", {"input": text}, {}),
        ("/responses", {"input": text, "stream": True}, {}),
        ("/v1/turns", turn | {"deadline": "2099-01-01T00:00:00Z", "input": {"prompt": text}}, {}),
    ]
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    return [(path, json.dumps(body), form | headers) for path, body, headers in requests]


async def started(http, *steps):
    response = await http.post("/job", json=plan(*steps))
    assert response.status_code == 202
    return response.json()["task_id"]


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        (b"What is 6 * 7?", "application/x-www-form-urlencoded"),
        (b'\xef\xbb\xbf{"Text": "What is 6 * 7?"}\r\n', "application/json"),
        ("What is 6 * 7?".encode("utf-16"), "text/plain"),
    ],
)
async def test_a_task_is_words_or_json(alice, body, media_type):
    response = await alice.post("/job?wait=50", content=body, headers={"Content-Type": media_type})

    assert response.status_code == 200
    assert "42" in response.json()["answer"]
    assert (await alice.get(response.headers["location"])).json() == response.json()


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("POST", "/job", b"", (400, "invalid_task")),
        ("POST", "/job", b'{"txet": "a"}', (400, "invalid_task")),
        ("POST", "/job", b"\xff", (400, "invalid_input")),
        ("POST", "/job", b"a" * 20_000, (413, "too_large")),
        ("POST", "/job", b"a" * 1_100_000, (413, "too_large")),
        ("POST", "/job?wait=nan", b"a", (400, "invalid_input")),
        ("POST", "/job?wait=50", b'{"retry_of": "nothing"}', (404, "not_found")),
        ("POST", "/job/a/approve", b'{"step": "a"}', (400, "invalid_input")),
        ("POST", "/job/a/approve", b'{"task_id": "b", "step": "a", "approved": true}', (400, "invalid_input")),
        ("GET", "/console-api/answer?task_id=a&owner=bob", b"", (404, "not_found")),
        ("GET", "/job/a/stream?owner=a%20b", b"", (400, "invalid_input")),
        ("GET", f"/job/{'a' * 5000}/stream", b"", (400, "invalid_input")),
        ("PUT", "/job", b"", (405, "invalid_input")),
        ("GET", "/nothing", b"", (404, "not_found")),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_a_bad_request_is_a_problem(alice, method, path, body, expected):
    assert refusal(await alice.request(method, path, content=body)) == expected


async def test_a_body_with_no_stated_length_is_limited_too(alice):
    async def pieces():
        for _ in range(17):
            yield b"a" * 65_536

    response = await alice.post("/job", content=pieces())

    assert refusal(response) == (413, "too_large")
    assert "TASKYARD_MAX_BODY_BYTES" in response.text


async def test_an_idempotency_key_runs_a_task_once(mesh, alice, bob):
    key = f"a/stream.b%41 {new_id()}"
    task, other, headers = plan(step("a", "write", value=1)), plan(step("a", "write")), {"Idempotency-Key": key}

    first, second = await asyncio.gather(*(alice.post("/job", json=task, headers=headers) for _ in range(2)))
    third = await alice.post("/job?wait=50", json=task, headers=headers)

    assert [each.status_code for each in (first, second, third)] == [202, 202, 200]
    assert (await alice.get(first.headers["location"])).json()["task_id"] == key
    assert len(ledger(mesh, key, "began")) == 1
    assert refusal(await alice.post("/job", json=other, headers=headers)) == (409, "conflict")
    assert refusal(await alice.post("/job?wait=50", json=other, headers=headers)) == (409, "conflict")
    assert (await bob.post("/job?wait=50", json=other, headers=headers)).status_code == 200


@pytest.mark.parametrize("wait", [0, 50])
async def test_a_task_that_holds_a_null_is_answered_under_its_idempotency_key(alice, wait):
    task, headers = plan(step("a", "read", value=None)), {"Idempotency-Key": new_id()}

    replies = [await alice.post(f"/job?wait={wait}", json=task, headers=headers) for _ in range(2)]

    assert [each.status_code for each in replies] == [200 if wait else 202] * 2


async def test_an_id_of_dots_has_an_address_that_a_browser_keeps(alice):
    response = await alice.post("/job?wait=50", json=plan(step("a", "read"), task_id=".."))

    assert response.headers["location"] == "/job/%FF%2E%2E"
    assert (await alice.get("/job/%FF..")).json() == (await alice.get("/job/%2E%2E")).json() == response.json()


async def test_a_form_with_parts_is_not_run_as_text(alice):
    assert refusal(await alice.post("/job", files={"text": b"What is 6 * 7?"})) == (400, "invalid_input")


async def test_a_wait_that_runs_out_leaves_a_task_to_cancel_and_retry(mesh, alice):
    response = await alice.post("/job?wait=0.05", json=plan(step("a", "read", gate=(gate := new_id()))))
    job = response.headers["location"]

    assert (response.status_code, response.json()["status"]) == (202, "running")
    await until_step(mesh, response.json()["task_id"], "a")
    assert (await alice.delete(job)).json()["status"] == "cancelled"
    open_gate(mesh, gate)
    assert (await alice.post(f"{job}/retry?wait=50")).json()["status"] == "completed"
    rerun = (await alice.post(f"{job}/retry?wait=50", json={"from": "a", "set": {"a": {"value": 7}}})).json()
    assert (rerun["results"]["a"]["output"]["value"], rerun["rerun"]) == (7, {"from": "a", "set": {"a": ["value"]}})


async def test_only_an_operator_approves_or_sees_another_s_task(alice, bob, operator):
    waiting = await alice.post("/job?wait=50", json=plan(step("a", "launch")))
    job, decision = waiting.headers["location"], {"step": "a", "approved": True}
    routes = [("GET", ""), ("GET", "/stream"), ("DELETE", ""), ("POST", "/approve"), ("POST", "/retry")]

    async def inbox():
        page = (await operator.get("/job?owner=*&status=waiting")).json()
        return [task["caller"] for task in page["tasks"] if task["task_id"] == waiting.json()["task_id"]]

    assert (waiting.status_code, waiting.json()["status"]) == (202, "waiting")
    tries = (
        bob.request(method, f"{job}{verb}{owner}", json=decision if verb == "/approve" else None)
        for method, verb in routes
        for owner in ("", "?owner=alice")
    )
    assert set(map(refusal, await asyncio.gather(*tries))) == {(404, "not_found")}
    assert refusal(await alice.post(f"{job}/approve", json=decision)) == (403, "denied")
    as_on_nats = decision | {"task_id": waiting.json()["task_id"], "owner": "alice"}
    assert refusal(await bob.post(f"{job}/approve", json=as_on_nats)) == (404, "not_found")
    assert refusal(await bob.get("/job?owner=*")) == (403, "denied")
    assert await eventually(inbox) == ["alice"]
    async with operator.stream("GET", f"{job}/stream?owner=alice") as stream:
        assert (await operator.post(f"{job}/approve?owner=alice", json=decision)).status_code == 200
        events = events_in((await stream.aread()).decode())
    assert events[-1]["data"]["status"] == "completed"
    assert (await operator.post(f"{job}/approve", json=as_on_nats)).status_code == 200
    assert (await alice.get(f"{job}?events=true")).json()["events"] == events
    assert events_in((await alice.get(f"{job}/stream", headers={"Last-Event-ID": ""})).text) == events
    assert (await alice.get(f"{job}/stream", headers={"Last-Event-ID": str(len(events))})).status_code == 204


async def test_templates_and_the_mesh(alice, operator):
    template = {"name": "say", "parameters": {"n": {"type": "integer"}}}
    template["steps"] = [step("a", "echo", value="${params.n}")]

    assert (await alice.post("/template", json=template)).status_code == 201
    assert [each["name"] for each in (await alice.get("/template")).json()["templates"]] == ["say"]
    ran = await alice.post("/template/say/run?wait=50", json={"parameters": {"n": 7}})
    assert ran.json()["results"]["a"]["output"] == {"value": 7}
    assert refusal(await alice.post("/template/say/run")) == (400, "invalid_input")
    assert refusal(await operator.post("/template/say/run")) == (404, "not_found")
    assert ["echo"] in [tool["capabilities"] for tool in (await alice.get("/tool")).json()["tools"]]
    assert "planner" in {service["name"] for service in (await alice.get("/status")).json()["services"]}
    assert (await alice.get("/me")).json() == {"caller": "alice", "operator": False, "login": True}
    assert (await operator.get("/me")).json()["operator"]
    assert 'route="/template/{id}/run",status="404"' in (await alice.get("/metrics")).text


async def test_on_failure_passes_through_each_edge_and_is_described(mesh, carol):
    task = plan(step("a", "needs-file", name="absent"), step(name := new_id(), "write"), on_failure="continue")
    requests = [edge for edge in edges(task=task) if edge[0] != "/mcp"]

    assert (await carol.post("/template", json=task | {"name": "go-on"})).json()["on_failure"] == "continue"
    await carol.post("/template/go-on/run")
    await asyncio.gather(*(carol.post(path, content=body, headers=more) for path, body, more in requests))

    await eventually(lambda: steps_that(mesh, None, "ended").count(name) == len(requests) + 1)
    schemas = (await carol.get("/openapi.json")).json()["components"]["schemas"]
    assert all("continue" in json.dumps(schemas[each]["properties"]["on_failure"]) for each in ("Task", "Template"))


async def test_a_result_larger_than_a_message_comes_whole(alice):
    response = await alice.post("/job?wait=50", json=plan(step("a", "make-text", size=2_000_000)))

    assert len(response.json()["results"]["a"]["output"]["text"]) == 2_000_000


async def test_the_gateway_s_account_speaks_as_callers_and_no_more(mesh, gateway, alice):
    job = (await alice.post("/job?wait=50", json=plan(step("a", "make-text", size=100_000)))).headers["location"]
    events = (await alice.get(f"{job}?events=true")).json()["events"]
    ref = next(event["data"]["refs"]["output"] for event in events if "refs" in event["data"])
    refused = []

    async def note(error):
        refused.append(error)

    connection = await mesh.connect("gateway", "", error_cb=note)
    for subject in (f"$JS.API.DIRECT.GET.TASKYARD_BLOBS.{ref['subject']}.0", subjects.journal("alice", "a")):
        await connection.publish(subject)
    await connection.subscribe("taskyard.step.>")
    await eventually(lambda: len(refused) == 3)
    await connection.close()
    assert not mesh.registry.path("agent-gateway").exists()
    pool = Gateway(GatewaySettings(nats_url=mesh.url, nats_creds=mesh.registry.folder))
    async with pool.client("alice") as own, pool.client("bob") as other:
        assert len(await own.read(ref)) == ref["size"]
        with pytest.raises(TaskyardError, match="bob has no stored value"):
            await other.read(ref)
    await pool.close()


async def test_one_trace_runs_from_each_edge_to_the_tool(mesh, alice, collector):
    outside = "1" * 16

    async def given(path, body, headers):
        headers["traceparent"] = f"00-{(trace_id := new_id())}-{outside}-01"
        headers |= {"tracestate": "vendor=1", "baggage": "tenant=acme"}
        assert (await alice.post(path, content=body, headers=headers)).is_success, path
        return trace_id, path.partition("?")[0]

    traces = await asyncio.gather(*(given(*edge) for edge in edges()))
    fresh = await alice.post("/job?wait=50", json=plan(step("a", "read")))

    for each, path in [*traces, (fresh.json()["trace_id"], "/job")]:
        await eventually(lambda each=each: {"gateway", "probe"} <= {span.service for span in collector.trace(each)})
        await eventually(lambda each=each: not orphans(collector.trace(each), outside))
        assert [span.name for span in collector.trace(each) if span.parent in ("", outside)] == [f"POST {path}"]
    async with mesh.client("alice") as client:
        for each, _ in traces:
            (tool,) = await eventually(lambda each=each: [s for s in collector.trace(each) if "execute_tool" in s.name])
            start, *_ = [event async for event in client.events(tool.attributes["taskyard.task.id"])]
            assert (tool.state, start["data"]["baggage"]) == ("vendor=1", "tenant=acme")


async def test_on_each_edge_a_client_that_leaves_holds_nothing_and_cancels_nothing(mesh, gateway):
    requests = edges(gate := new_id())
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("leaver"), timeout=60) as http:

        async def all_are(status):
            return len((await http.get("/job", params={"status": status})).json()["tasks"]) == len(requests)

        async def only_this_request_is_open():
            return "taskyard_http_open_requests 1.0" in (await http.get("/metrics")).text

        sent = [asyncio.create_task(http.post(path, content=body, headers=more)) for path, body, more in requests]
        await eventually(lambda: all_are("running"))
        for each in sent:
            each.cancel()
        await eventually(only_this_request_is_open)
        open_gate(mesh, gate)
        await eventually(lambda: all_are("completed"))


async def test_a_stream_resumes_on_another_gateway_after_a_kill(mesh, gateway, alice):
    doomed = RunningGateway(mesh, like=gateway)
    first, last, seen = new_id(), new_id(), ""
    steps = [step("a", "read", gate=first), step("b", "read"), step("c", "read", gate=last)]
    async with httpx.AsyncClient(base_url=doomed.url, headers=doomed.headers("alice"), timeout=60) as http:
        task_id = await started(http, *steps)
        async with http.stream("GET", f"/job/{task_id}/stream") as stream:
            text = stream.aiter_text()
            while "taskyard.dispatch" not in seen or not seen.endswith("\n\n"):
                seen += await anext(text)
            doomed.process.kill()
    open_gate(mesh, first)
    await until_step(mesh, task_id, "c")

    after = {"Last-Event-ID": str(events_in(seen)[-1]["seq"])}
    async with alice.stream("GET", f"/job/{task_id}/stream", headers=after) as stream:
        open_gate(mesh, last)
        events = events_in(seen + (await stream.aread()).decode())

    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (kinds(events).count("observe"), events[-1]["data"]["status"]) == (3, "completed")


async def test_a_gateway_that_stops_ends_its_streams_and_waits(mesh, gateway, alice):
    task_id, gate = new_id(), new_id()
    task = plan(step("a", "read", gate=gate), task_id=task_id)
    async with httpx.AsyncClient(headers=gateway.headers("alice"), timeout=60) as http:
        async with gateway_here(mesh, API_KEYS=str(gateway.key_file)) as here:
            waiting = asyncio.create_task(http.post(here.base_url.join("/job?wait=300"), json=task))
            await until_step(mesh, task_id, "a")
            stream = await http.send(
                http.build_request("GET", here.base_url.join(f"/job/{task_id}/stream")), stream=True
            )

        assert "finish" not in kinds(events_in((await stream.aread()).decode()))
        assert ((await waiting).status_code, (await waiting).json()["status"]) == (202, "running")
    open_gate(mesh, gate)
    assert events_in((await alice.get(f"/job/{task_id}/stream")).text)[-1]["data"]["status"] == "completed"


async def test_a_thousand_clients_that_vanish_leave_nothing_behind(mesh, gateway, alice):
    task_id = await started(alice, step("a", "read", gate=(gate := new_id())))
    await until_step(mesh, task_id, "a")
    async with gateway_here(mesh, API_KEYS=str(gateway.key_file)) as here:

        async def vanish(times):
            for _ in range(times):
                _, writer = await open_stream(str(here.base_url), f"/job/{task_id}/stream", gateway.key("alice"))
                writer.transport.abort()

        await here.get("/me", headers=gateway.headers("alice"))
        baseline = len(asyncio.all_tasks())  # Each subscription has a task too.
        await asyncio.gather(*(vanish(50) for _ in range(20)))
        await eventually(lambda: len(asyncio.all_tasks()) <= baseline)
    open_gate(mesh, gate)
    assert events_in((await alice.get(f"/job/{task_id}/stream")).text)[-1]["data"]["status"] == "completed"


async def test_the_console_gets_the_outline_of_a_large_plan_and_only_of_a_task_that_it_may_see(alice, bob, operator):
    large = [step(name, "read", value="x" * 40_000) for name in "ab"]
    task_id = (await alice.post("/job?wait=60", json=plan(*large))).json()["task_id"]
    about = {"task_id": task_id, "owner": "alice"}

    stream = await operator.get("/console-api/stream", params=about)
    cut, whole = [
        (await operator.get("/console-api/outline", params=about | {"part": "step", "step": "a", "whole": each})).json()
        for each in (False, True)
    ]

    rows = json.loads(stream.text.removeprefix("data:"))["steps"]["rows"]
    assert {row["id"]: row["status"] for row in rows} == {"a": "completed", "b": "completed"}
    assert ("value" in cut["input"], whole["input"]["value"]) == (False, large[0]["input"])
    for route, more in (("outline", {"part": "steps"}), ("stream", {})):
        assert refusal(await bob.get(f"/console-api/{route}", params=about | more)) == (404, "not_found")
    for wrong, expected in (
        ({"part": "step", "step": "c"}, (404, "not_found")),
        ({"part": "event", "offset": 999}, (404, "not_found")),
        ({"part": "steps", "offset": -1}, (400, "invalid_input")),
        ({"part": "all"}, (400, "invalid_input")),
    ):
        assert refusal(await operator.get("/console-api/outline", params=about | wrong)) == expected


async def test_the_client_s_reply_types_name_the_fields_that_arrive(mesh, gateway):
    async with mesh.client("local") as client:
        status, (capability, *_) = await client.status(), await client.capabilities()

    assert status.keys() == MeshInfo.__required_keys__
    assert status["services"][0].keys() == ServiceInfo.__required_keys__
    assert capability.keys() == CapabilityInfo.__required_keys__


async def test_a_reader_who_falls_behind_misses_no_event(mesh, gateway):
    steps = [step(f"s{number}", "read", value="x" * 20_000) for number in range(20)]
    async with mesh.client() as client, client._connection.follow(task_id := new_id()) as items:
        await client.submit(plan(*steps), task_id=task_id)
        seen = [await anext(items)]
        await client.wait(task_id)
        seen += [item async for item in items]

        assert list(filter(None, seen)) == (await client.history(task_id))["events"]


async def test_every_route_but_the_open_ones_needs_a_login(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, timeout=60) as http:
        for path in ("/", "/health", "/readiness", "/openapi.json", "/.well-known/agent-card.json"):
            assert (await http.get(path)).status_code == 200
        for method, path in [*(("POST", path) for path in ("/", "/job", "/mcp", "/agui")), ("GET", "/metrics")]:
            response = await http.request(method, path)
            assert (refusal(response), response.headers["www-authenticate"]) == ((401, "denied"), "Bearer")


@pytest.mark.parametrize("variables", [{}, {"GATEWAY_OPEN": "1"}])
async def test_a_secure_mesh_s_gateway_needs_a_login_before_there_is_any_key(mesh, gateway, variables):
    async with gateway_here(mesh, ORKA="1", **variables) as here:
        for path, body, headers in edges():
            assert refusal(await here.post(path, content=body, headers=headers)) == (401, "denied")


async def test_each_caller_has_a_rate_of_its_own(mesh, gateway):
    async with gateway_here(mesh, API_KEYS=str(gateway.key_file), HTTP_RATE="0.001") as here:
        first, second, other = [await here.get("/me", headers=gateway.headers(n)) for n in ("alice", "alice", "bob")]

    assert (first.status_code, refusal(second), other.status_code) == (200, (429, "rate_limited"), 200)
    assert int(second.headers["retry-after"]) > 1


@pytest.mark.parametrize(
    ("variables", "statuses"),
    [
        ({}, [200, 429, 429, 429, 429]),
        ({"TRUSTED_PROXIES": "127.0.0.2,"}, [200, 429, 429, 429, 429]),
        ({"TRUSTED_PROXIES": "localhost, 10.0.5.0/24"}, [200, 200, 429, 429, 429]),
    ],
)
async def test_only_a_trusted_proxy_gives_a_client_an_address_and_a_rate_of_its_own(mesh, variables, statuses):
    claims_another, through_two = "192.0.2.3, 192.0.2.1", "192.0.2.4, 192.0.2.2:4711, 10.0.5.9"
    ways = ["192.0.2.1", "192.0.2.2", claims_another, through_two, "192.0.2.2, ::ffff:10.0.5.9"]
    async with gateway_here(mesh, HTTP_RATE="0.001", **variables) as here:
        answers = [await here.get("/", headers={"X-Forwarded-For": way}) for way in ways]

    assert [answer.status_code for answer in answers] == statuses


@pytest.mark.parametrize("proxies", ["*", "0.0.0.0/0", "::/0", "10.0.0.256", "http://proxy", "proxy:8080"])
def test_proxies_that_are_misspelt_or_would_be_anyone_are_refused(monkeypatch, proxies):
    monkeypatch.setenv("TASKYARD_TRUSTED_PROXIES", proxies)
    with pytest.raises(TaskyardError, match="TASKYARD_TRUSTED_PROXIES"):
        GatewaySettings.load()


async def test_one_caller_s_open_bodies_are_limited_and_a_get_s_is_not_read(mesh, gateway):
    async def status(caller):
        return (await here.post("/nothing", content=b"a" * 100, headers=gateway.headers(caller))).status_code

    async def is_given(wanted):
        return await status("alice") == wanted

    async def unfinished(request):
        reader, writer = await asyncio.open_connection(here.base_url.host, here.base_url.port)
        head = f"{request} HTTP/1.1\r\nHost: a\r\nX-API-Key: {gateway.key('alice')}\r\nContent-Length: 100\r\n\r\n"
        writer.write(head.encode() + b"a" * 99)
        return reader, writer

    async with gateway_here(mesh, API_KEYS=str(gateway.key_file), MAX_BODY_BYTES="100") as here:
        connections = [await unfinished(request) for request in ("GET /health", *["POST /job"] * 64)]

        assert b" 200 " in await connections[0][0].readline()
        await eventually(lambda: is_given(429))
        assert await status("bob") == 404
        for _, writer in connections:
            writer.transport.abort()
        await eventually(lambda: is_given(404))


@pytest.mark.parametrize(("adapter", "path"), [(foundry, "/readiness"), (orka, "/v1/health")])
async def test_a_gateway_with_no_nats_is_not_ready(adapter, path):
    await adapter.install(app := FastAPI(), Gateway(GatewaySettings(orka=True), lambda: False))

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://gateway") as http:
        assert (await http.get(path)).status_code == 503


def test_up_starts_a_gateway_on_each_of_its_ports(tmp_path):
    others = ("planner", "router", "scoper", "auditor", "finance-agent", "websearch-agent", "utility-agent")
    with Mesh(tmp_path, nats=False) as machine:
        assert "--http-port" in machine.command("up", "--scale", "gateway=2").stderr
        scales = [f"--scale={name}=0" for name in others]
        up = machine.start_command("up", "--secure", "--port", "0", "--http-port", "0", "--scale=gateway=2", *scales)
        up.wait_for_log(lambda log: log.count("\ngateway http://") == 2)
        urls = {line.split()[1] for line in up.log().splitlines() if line.startswith("gateway http://")}

        assert [httpx.get(f"{url}/health", timeout=60).status_code for url in urls] == [200, 200]
        for url in urls:
            decided = httpx.post(f"{url}/job/a/approve", json={"step": "a", "approved": True}, timeout=60)
            assert refusal(decided) == (401, "denied")
        assert up.terminate() == 0


async def test_an_operator_erases_by_id_and_by_label(alice, operator):
    for task_id in ("erase/1", "erase/2"):
        await alice.post("/job?wait=30", json={"text": "What is 6 * 7?", "task_id": task_id, "labels": {"erase": "me"}})

    assert refusal(await alice.post("/job/erase%2F1/erase")) == (403, "denied")
    one = await operator.post("/job/erase%2F1/erase?owner=alice")
    rest = await operator.post("/bulk/erase?owner=*", json={"labels": {"erase": "me"}})

    assert [(each.status_code, each.json()["tasks"][0]["task_id"]) for each in (one, rest)] == [
        (200, "erase/1"),
        (200, "erase/2"),
    ]
    assert (await alice.get("/job/erase%2F2")).json()["erased"]["by"] == "local"
    assert refusal(await alice.post("/job/erase%2F2/retry?wait=30")) == (409, "conflict")
