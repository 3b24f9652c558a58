"""The gateway's REST routes, its logins and its limits, on a secure mesh."""

import asyncio
import json

import httpx
import pytest

from taskyard import TaskyardError, subjects
from taskyard.contract import BlobRef
from taskyard_cli.main import main
from taskyard_gateway.following import follow
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.settings import GatewaySettings
from tests.collector import Collector, orphans
from tests.gateway import RunningGateway, gateway_here, open_stream
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, kinds, ledger, new_id, open_gate, plan, step, until_step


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
    running = RunningGateway(mesh, env=collector.env["http/protobuf"])
    mesh.services["planner"].wait_ready()
    return running


def as_caller(name):
    @pytest.fixture
    async def http(gateway):
        async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers(name), timeout=60) as client:
            yield client

    return http


alice, bob, operator = as_caller("alice"), as_caller("bob"), as_caller("local")


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def events_in(text):
    return [json.loads(frame.partition("data: ")[2]) for frame in text.split("\n\n") if frame.startswith("id: ")]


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


async def test_a_wait_that_runs_out_leaves_a_task_to_cancel_and_retry(mesh, alice):
    response = await alice.post("/job?wait=0.05", json=plan(step("a", "read", gate=(gate := new_id()))))
    job = response.headers["location"]

    assert (response.status_code, response.json()["status"]) == (202, "running")
    await until_step(mesh, response.json()["task_id"], "a")
    assert (await alice.delete(job)).json()["status"] == "cancelled"
    open_gate(mesh, gate)
    assert (await alice.post(f"{job}/retry?wait=50")).json()["status"] == "completed"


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
    assert refusal(await bob.get("/job?owner=*")) == (403, "denied")
    assert await eventually(inbox) == ["alice"]
    async with operator.stream("GET", f"{job}/stream?owner=alice") as stream:
        assert (await operator.post(f"{job}/approve?owner=alice", json=decision)).status_code == 200
        events = events_in((await stream.aread()).decode())
    assert events[-1]["data"]["status"] == "completed"
    assert (await alice.get(f"{job}?events=true")).json()["events"] == events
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


async def test_a_result_larger_than_a_message_comes_whole(alice):
    response = await alice.post("/job?wait=50", json=plan(step("a", "make-text", size=2_000_000)))

    assert len(response.json()["results"]["a"]["output"]["text"]) == 2_000_000


async def test_the_gateway_s_account_speaks_as_callers_and_no_more(mesh, gateway, alice):
    job = (await alice.post("/job?wait=50", json=plan(step("a", "make-text", size=100_000)))).headers["location"]
    events = (await alice.get(f"{job}?events=true")).json()["events"]
    ref = BlobRef(**next(event["data"]["refs"]["output"] for event in events if "refs" in event["data"]))
    refused = []

    async def note(error):
        refused.append(error)

    connection = await mesh.connect("gateway", "", error_cb=note)
    for subject in (f"$JS.API.DIRECT.GET.TASKYARD_BLOBS.{ref.subject}.0", subjects.journal("alice", "a")):
        await connection.publish(subject)
    await connection.subscribe("taskyard.step.>")
    await eventually(lambda: len(refused) == 3)
    await connection.close()
    assert not mesh.registry.path("agent-gateway").exists()
    pool = Gateway(GatewaySettings(nats_url=mesh.url, nats_creds=mesh.registry.folder))
    async with pool.client("alice") as own, pool.client("bob") as other:
        assert len(await own.read(ref)) == ref.size
        with pytest.raises(TaskyardError, match="bob has no stored value"):
            await other.read(ref)
    await pool.close()


async def test_one_trace_runs_from_the_gateway_to_the_tool(alice, collector):
    trace_id, outside = new_id(), "1" * 16
    task = plan(step("a", "read"))

    given = await alice.post("/job?wait=50", json=task, headers={"traceparent": f"00-{trace_id}-{outside}-01"})
    fresh = await alice.post("/job?wait=50", json=task)

    assert given.json()["trace_id"] == trace_id
    for each in (trace_id, fresh.json()["trace_id"]):
        await eventually(lambda each=each: {"gateway", "probe"} <= {span.service for span in collector.trace(each)})
        await eventually(lambda each=each: not orphans(collector.trace(each), outside))
        assert [span.name for span in collector.trace(each) if span.parent in ("", outside)] == ["POST /job"]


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


async def test_a_reader_who_falls_behind_misses_no_event(mesh, gateway):
    steps = [step(f"s{number}", "read", value="x" * 20_000) for number in range(20)]
    async with mesh.client() as client:
        items = follow(client, task_id := new_id(), submit=lambda: client.submit(plan(*steps), task_id=task_id))
        seen = [await anext(items)]
        await client.wait(task_id)
        seen += [item async for item in items]

        assert list(filter(None, seen)) == (await client.history(task_id))["events"]


async def test_api_keys_are_stored_hashed_and_take_effect_at_once(mesh, gateway, tmp_path, capsys):
    def command(*words):
        assert main(["api-key", *words, "--data", str(tmp_path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    async def caller(**headers):
        response = await here.get("/me", headers=headers)
        return response.json().get("caller", response.status_code)

    async with gateway_here(mesh, DATA=str(tmp_path), CALLER="anyone") as here:
        assert await caller() == "anyone"
        issued, kept = command("add", "carol"), command("add", "dave")
        assert issued["key"] not in (tmp_path / "api-keys.json").read_text()
        assert [key["caller"] for key in command("list")["keys"]] == ["carol", "dave"]
        assert (await caller(), await caller(Authorization="Bearer wrong")) == (401, 401)
        assert await caller(Authorization=f"bearer {issued['key']}") == "carol"
        command("revoke", issued["id"])
        assert await caller(Authorization=f"Bearer {issued['key']}") == 401
        assert await caller(**{"X-API-Key": kept["key"]}) == "dave"
        (tmp_path / "api-keys.json").unlink()
        assert (await caller(), await caller(**{"X-API-Key": kept["key"]})) == (401, 401)


async def test_every_route_but_the_open_ones_needs_a_login(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, timeout=60) as http:
        for path in ("/", "/health", "/readiness", "/openapi.json", "/.well-known/agent-card.json"):
            assert (await http.get(path)).status_code == 200
        for method, path in [*(("POST", path) for path in ("/", "/job", "/mcp", "/agui")), ("GET", "/metrics")]:
            response = await http.request(method, path)
            assert (refusal(response), response.headers["www-authenticate"]) == ((401, "denied"), "Bearer")


async def test_with_no_login_it_keeps_to_loopback_and_its_own_pages(mesh, gateway):
    with pytest.raises(TaskyardError, match="only on loopback"):
        await gateway_here(mesh, HTTP_ADDRESS="0.0.0.0:0").__aenter__()

    async with gateway_here(mesh, ALLOWED_HOSTS="Yard.test:443") as here:
        for headers, status in [
            ({"Origin": str(here.base_url)}, 200),
            ({"Host": "yard.test", "Origin": "https://yard.test"}, 200),
            ({"Host": "other.test"}, 403),
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert (await here.get("/me", headers=headers)).status_code == status, headers


async def test_each_caller_has_a_rate_of_its_own(mesh, gateway):
    async with gateway_here(mesh, API_KEYS=str(gateway.key_file), HTTP_RATE="0.001") as here:
        first, second, other = [await here.get("/me", headers=gateway.headers(n)) for n in ("alice", "alice", "bob")]

    assert (first.status_code, refusal(second), other.status_code) == (200, (429, "rate_limited"), 200)
    assert int(second.headers["retry-after"]) > 1


def test_up_starts_a_gateway_on_each_of_its_ports(tmp_path):
    others = ("planner", "router", "scoper", "auditor", "finance-agent", "websearch-agent", "utility-agent")
    with Mesh(tmp_path, nats=False) as machine:
        assert "--http-port" in machine.command("up", "--scale", "gateway=2").stderr
        scales = [f"--scale={name}=0" for name in others]
        up = machine.start_command("up", "--secure", "--port", "0", "--http-port", "0", "--scale=gateway=2", *scales)
        up.wait_for_log(lambda log: log.count("\ngateway http://") == 2)
        urls = {line.split()[1] for line in up.log().splitlines() if line.startswith("gateway http://")}

        assert [httpx.get(f"{url}/health", timeout=60).status_code for url in urls] == [200, 200]
        assert up.terminate() == 0
