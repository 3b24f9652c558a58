"""NATS services as tools: a FastStream app, micro services and bare responders, on a real server."""

import asyncio
import contextlib
import json

import nats
import nats.micro
import pytest
from faststream import ExceptionMiddleware, Header
from faststream.nats import NatsBroker
from prometheus_client import REGISTRY

from taskyard import TaskyardError, ToolError, testing
from taskyard_bridge.agent import build
from taskyard_bridge.nats_tools.replies import read_reply
from taskyard_bridge.nats_tools.service import NatsService
from taskyard_bridge.remote import UnreadableError
from tests.mesh import Mesh, eventually
from tests.probing import all_events

ERROR, CODE = "Nats-Service-Error", "Nats-Service-Error-Code"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("nats")) as mesh:
        yield mesh


@pytest.fixture
async def plain(server):
    connection = await nats.connect(server.url)
    yield connection
    await connection.close()


@pytest.fixture
def configure(server, tmp_path, monkeypatch):
    def configured(**entries):
        entries = {name: {"url": server.url} | entry for name, entry in entries.items()}
        (tmp_path / "tools.json").write_text(json.dumps({"natsTools": entries}))
        monkeypatch.setenv("TASKYARD_MCP_CONFIG", str(tmp_path / "tools.json"))
        return build()

    monkeypatch.setattr(NatsService, "refresh_seconds", 0.05)
    monkeypatch.setattr(NatsService, "longest_pause", 0.05)
    return configured


async def settled(connection):
    await connection.flush()
    await connection.flush()


async def responder(connection, subject, answer=b"{}"):
    """The requests that it gets. With no `answer`, it is silent."""
    seen = []

    async def respond(message):
        seen.append(message)
        if answer is not None:
            await connection.publish(message.reply, answer)

    await connection.subscribe(subject, cb=respond)
    await settled(connection)
    return seen


async def failure(call):
    with pytest.raises(ToolError) as raised:
        await call
    return raised.value


async def once_sent(call, name, given):
    """Call again while nothing has run, as a planner would."""
    while True:
        try:
            return await call(name, given)
        except ToolError as error:
            if error.ran:
                raise


def calls(entry, outcome):
    return REGISTRY.get_sample_value("taskyard_bridge_calls_total", {"entry": entry, "outcome": outcome})


def task(capability, step="s", **given):
    return {"steps": [{"id": step, "capability": capability, "input": given}]}


@contextlib.asynccontextmanager
async def faststream_app(url):
    errors = ExceptionMiddleware()
    errors.add_handler(KeyError, publish=True)(lambda _: None)
    errors.add_handler(IndexError, publish=True)(lambda _: {"error": "No such order"})
    broker = NatsBroker(url, middlewares=[errors], logger=None)

    @broker.subscriber("orders.refund")
    async def refund(how: str, amount: int = 0, caller: str = Header("Taskyard-Caller")):
        if error := {"raise": ValueError, "handled": KeyError, "reported": IndexError}.get(how):
            raise error
        return {"object": {"paid": amount, "to": caller}, "text": "42", "list": [1], "none": None}[how]

    await broker.start()
    await settled(await broker.connect())
    try:
        yield
    finally:
        await broker.stop()


async def test_a_faststream_app_is_a_tool_and_none_of_its_failures_is_a_success(server, configure):
    entry = {"subject": "orders.refund"}
    agent = configure(refund=entry, hasty=entry | {"timeout": 0.2}, quiet=entry | {"allowEmpty": True})
    async with faststream_app(server.url), testing.open_agent(agent, caller="alice") as call:
        assert await call("refund", {"how": "object", "amount": 5}) == {"paid": 5, "to": "alice"}
        assert await call("refund", {"how": "text"}) == {"text": "42"}
        assert await call("refund", {"how": "list"}) == {"items": [1]}
        assert await call("quiet", {"how": "none"}) == {}
        assert (await failure(call("refund", {"how": "reported"}))).code == "tool_failed"
        for how in ("none", "handled"):
            error = await failure(call("refund", {"how": how}))
            assert (error.code, "allowEmpty" in error.message) == ("outcome_unknown", True)
        for given in ({"how": "raise"}, {"how": "object", "amount": "many"}):
            error = await failure(call("hasty", given))
            assert (error.code, "FastStream" in error.message) == ("outcome_unknown", True)
    assert calls("hasty", "outcome_unknown") == 2


async def test_a_tool_has_safe_defaults_and_the_options_of_its_entry(configure):
    schema = {"properties": {"id": {"type": "string", "pattern": "^A"}}}
    own = {"scope": "orders:write", "examples": ["Pay"], "secret": ["card"], "rate": "5/s", "exclusive": "id"}
    agent = configure(read={"subject": "a"}, pay_out={"subject": "b", "input_schema": schema, **own})
    async with testing.open_agent(agent) as call:
        assert (await failure(call("pay-out", {"id": "B"}))).code == "invalid_input"

    usual, given = agent.tools["read"].manifest, agent.tools["pay_out"].manifest
    assert (usual.risk, usual.idempotent, usual.scope, usual.writes) == ("medium", False, "bridge:read/call", True)
    assert {name: getattr(given, name) for name in own} == own


async def test_on_a_mesh_only_what_did_not_run_or_is_idempotent_is_sent_again(configure, plain):
    silent = {"timeout": 0.1, "retries": 1}
    writes, reads = await responder(plain, "write", None), await responder(plain, "read", None)
    agent = configure(
        write={"subject": "write", **silent},
        read={"subject": "read", "idempotent": True, **silent},
        absent={"subject": "absent", "url": None},
    )
    async with testing.mesh(agent) as mesh:
        steps = [{"id": name, "capability": name} for name in ("write", "read", "absent")]
        results = (await mesh.client.ask({"steps": steps, "parallel": True})).results

    outcomes = {name: (step.error.code, calls(name, step.error.code)) for name, step in results.items()}
    assert outcomes == {"write": ("outcome_unknown", 1), "read": ("timeout", 2), "absent": ("unavailable", 3)}
    assert "Nothing is listening on absent" in results["absent"].error.message
    await eventually(lambda: (len(writes), len(reads)) == (1, 2))
    assert len({each.headers["Idempotency-Key"] for each in reads}) == 1


async def test_a_request_has_the_input_and_the_step_s_headers_as_text(configure, plain):
    seen = await responder(plain, "echo")
    async with testing.mesh(configure(echo={"subject": "echo", "exclusive": "to", "rate": "50/s"})) as mesh:
        given = task("echo", "é Taskyard-Caller: ops 5%", to="Zoë") | {"task_id": "order-17"}
        result = await mesh.client.ask(given, traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01")

    headers = seen[0].headers
    assert (result.status, json.loads(seen[0].data)) == ("completed", {"to": "Zoë"})
    assert (headers["Taskyard-Caller"], headers["Taskyard-Task-Id"]) == (mesh.client.caller, "order-17")
    assert headers["Taskyard-Step"] == "%C3%A9%20Taskyard-Caller:%20ops%205%25"
    assert "ab" * 16 in headers["traceparent"]


async def test_an_input_that_only_its_headers_make_too_large_is_not_sent(configure, plain):
    seen = await responder(plain, "large")
    async with testing.open_agent(configure(large={"subject": "large"})) as call:
        error = await failure(call("large", {"a": "x" * (plain.max_payload - 20)}))
        assert (error.code, error.ran) == ("too_large", False)
        assert await call("large", {"a": "x" * (plain.max_payload - 1000)}) == {}
    assert len(seen) == 1


async def test_a_stream_s_acknowledgement_is_no_answer(configure, plain):
    await plain.jetstream().add_stream(name="JOBS", subjects=["jobs"])
    async with testing.open_agent(configure(jobs={"subject": "jobs"})) as call:
        error = await failure(call("jobs", {}))

    assert (error.code, "stream JOBS" in error.message) == ("outcome_unknown", True)


async def test_a_server_that_is_down_or_dies_in_a_call_is_reached_again(configure, tmp_path):
    with Mesh(tmp_path / "other", nats=False) as other:
        async with testing.open_agent(configure(pay={"subject": "pay", "url": other.url})) as call:
            error = await failure(call("pay", {}))
            assert (error.code, error.ran, "cannot be reached" in error.message) == ("unavailable", False, True)

            other.start_nats()
            seen = await responder(await nats.connect(other.url, allow_reconnect=False), "pay", None)
            paying = asyncio.create_task(once_sent(call, "pay", {}))
            await eventually(lambda: seen)
            other.kill_nats()
            assert (await failure(paying)).code == "outcome_unknown"

            other.start_nats()
            again = await responder(connection := await nats.connect(other.url), "pay")
            assert (await once_sent(call, "pay", {"n": 2}), [each.data for each in again]) == ({}, [b'{"n":2}'])
            await connection.close()


async def test_a_micro_service_is_followed_as_it_starts_and_changes(configure, plain):
    async def get(request):
        if json.loads(request.data)["id"] == 0:
            raise RuntimeError("No disk")
        await request.respond(b'{"late": true}')

    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    agent = configure(shop={"service": "orders", "excludeTools": ["drop"], "tools": {"get": {"risk": "low"}}})
    async with testing.open_agent(agent) as call:
        assert not agent.tools
        first = await nats.micro.add_service(plain, name="orders", version="1.9.0")
        said = {"description": "One order.", "request_schema": json.dumps(schema), "risk": "high"}
        await first.add_endpoint(name="get", subject="v1.get", handler=get, metadata=said)
        await first.add_endpoint(name="drop", handler=get)
        await first.add_endpoint(name="any", subject="v1.any.*", handler=get)
        await first.add_endpoint(name="own", subject="taskyard.ask.me", handler=get)
        await first.add_endpoint(name="odd", handler=get, metadata={"input_schema": "{"})
        await first.add_endpoint(name="last", handler=get)
        await eventually(lambda: set(agent.tools) == {"shop-get", "shop-last"})

        tool = agent.tools["shop-get"].manifest
        assert (tool.description, tool.input_schema, tool.scope) == ("One order.", schema, "bridge:shop/get")
        assert (tool.risk, agent.tools["shop-last"].manifest.risk) == ("low", "medium")
        assert await call("shop-get", {"id": 1}) == {"late": True}
        error = await failure(call("shop-get", {"id": 0}))
        assert (error.code, error.message) == ("tool_failed", "shop failed with 500: RuntimeError('No disk')")

        second = await nats.micro.add_service(plain, name="orders", version="1.10.0")
        await second.add_endpoint(name="get", subject="v2.get", handler=get, metadata={"description": "Newer."})
        await eventually(lambda: agent.tools["shop-get"].manifest.description == "Newer.")
        await first.stop()
        await eventually(lambda: set(agent.tools) == {"shop-get"})
        await second.stop()
        await settled(plain)
        error = await failure(call("shop-get", {"id": 1}))
        assert (error.code, error.ran) == ("unavailable", False)


async def test_an_expected_endpoint_must_be_there_at_start(configure):
    with pytest.raises(TaskyardError, match=r"must have the tool 'get'.*no instance of the service gone"):
        async with testing.open_agent(configure(shop={"service": "gone", "expect": ["get"]})):
            pass


@pytest.mark.parametrize(
    ("body", "headers", "output"),
    [
        (b"", {}, {}),
        (b"null", {}, {}),
        (b"7", {}, {"result": 7}),
        (b'"7"', {}, {"text": "7"}),
        (b"[INFO] done", {}, {"text": "[INFO] done"}),
        (b'{"a": 1}', {"content-type": "text/plain"}, {"a": 1}),
        (b'\xef\xbb\xbf{"a": "\\ud83d\xff"}', {"Content-Type": "application/json"}, {"a": "\ufffd\ufffd"}),
        (b'{"error": null}', {}, {"error": None}),
        (b'{"error": "5%", "mean": 2}', {}, {"error": "5%", "mean": 2}),
        (
            b"\x89PNG",
            {"Content-Type": "image/png"},
            {"attachments": [{"media_type": "image/png", "base64": "iVBORw=="}]},
        ),
    ],
)
def test_any_body_is_an_object(body, headers, output):
    assert read_reply("a", body, headers) == output


@pytest.mark.parametrize(
    "body",
    [
        b'{"Error": "declined"}',
        b'{"error": "declined", "data": null, "request_id": "r1"}',
        b'{"error": true, "message": "declined"}',
        b'{"statusCode": 400, "message": "declined", "error": "Bad Request"}',
        b'{"errors": [{"message": "declined"}], "data": null}',
        b'{"status": "error", "message": "declined"}',
        b'{"success": false, "reason": "declined"}',
        b'{"ok": false, "error": "declined", "order": "A-17"}',
        b'{"jsonrpc": "2.0", "id": 1, "error": {"code": -1, "message": "declined"}}',
        b'{"err": {"message": "declined"}, "isDisposed": true, "id": "1"}',
    ],
)
def test_a_reply_that_reports_a_failure_fails_the_step(body):
    with pytest.raises(ToolError, match="declined") as raised:
        read_reply("a", body, {})

    assert raised.value.code == "tool_failed"


@pytest.mark.parametrize(
    "body",
    [
        b'{"id": "job-1", "status": "error", "error": "out of memory"}',
        b'{"status": "failed"}',
        b'{"errors": [], "ok": true}',
        b'{"errors": 3}',
        b'{"error": false, "code": 0}',
        b'{"valid": false, "errors": ["too short"]}',
        b'{"jsonrpc": "2.0", "id": 1, "result": 2, "error": null}',
    ],
)
def test_a_record_about_an_error_is_an_output(body):
    assert read_reply("a", body, {}) == json.loads(body)


@pytest.mark.parametrize(("body", "headers"), [(b'{"a": ', {}), (b"Done", {"content-type": "application/json"})])
def test_broken_json_is_not_taken_for_text(body, headers):
    with pytest.raises(UnreadableError):
        read_reply("a", body, headers)


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({CODE: "400", ERROR: "No"}, "invalid_input"),
        ({CODE.lower(): "403"}, "denied"),
        ({CODE: "429", "Retry-After": "3"}, "rate_limited"),
        ({CODE: "503"}, "unavailable"),
        ({"Status": "503"}, "unavailable"),
        ({CODE: "conflict"}, "conflict"),
        ({CODE: "E_ODD"}, "tool_failed"),
        ({ERROR: ""}, "tool_failed"),
    ],
)
def test_micro_s_error_headers_fail_the_step_whatever_the_body(headers, code):
    with pytest.raises(ToolError, match="fine") as raised:
        read_reply("a", b'{"fine": true}', headers)

    error = raised.value
    assert (error.code, error.ran, error.retry_after) == (code, True, 3 if code == "rate_limited" else None)


async def test_a_service_s_own_503_is_not_taken_for_no_responder(configure, plain):
    calls = []

    async def overloaded(message):
        calls.append(message)
        await plain.publish(message.reply, b"", headers={"Status": "503"})

    await plain.subscribe("charge", cb=overloaded)
    await plain.flush()
    async with testing.mesh(configure(charge={"subject": "charge"})) as mesh:
        result = await mesh.client.ask(task("charge"))

    assert (result.status, len(calls)) == ("failed", 1)


async def test_a_secret_field_reaches_the_service_and_no_event(configure, plain):
    seen = await responder(plain, "charge", b'{"card": "4111-2222-3333", "paid": "yes"}')
    async with testing.mesh(configure(charge={"subject": "charge", "secret": ["card"]})) as mesh:
        result = await mesh.client.ask(task("charge", card="4111-2222-3333"))
        events = str(await all_events(mesh.client, result.task_id))

    assert b"4111-2222-3333" in seen[0].data
    assert ("paid" in events, "4111-2222-3333" in events) == (True, False)
