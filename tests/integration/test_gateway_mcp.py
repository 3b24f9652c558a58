"""MCP, through the SDK's client, over HTTP and stdio."""

import asyncio
import contextlib
import json
import subprocess
import sys

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from taskyard_cli.local.process_group import taskyard_command
from tests.mesh import ROOT, Mesh
from tests.probing import new_id, open_gate, steps_that, until_step

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
SHOP = """
from taskyard import Agent

agent = Agent("shop")
agent.tool(name="ask", scope="shop:read")(lambda: {"who": "the shop"})
agent.tool(name="order", scope="shop:write")(lambda: {})
agent.tool(name="pay", scope="shop:read", requires=["order"])(lambda: {})
agent.tool(name="look", scope="shop:read", input_schema={"properties": {"item": True}})(lambda item: {})
"""


@pytest.fixture(params=REVISIONS)
def mode(request):
    return request.param


@pytest.fixture
def connect(gateway, probe, mode):
    @contextlib.asynccontextmanager
    async def connect(caller="alice", **headers):
        async with (
            httpx2.AsyncClient(headers=gateway.headers(caller) | headers, timeout=60) as http,
            Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client,
        ):
            assert client.protocol_version == REVISIONS[mode]
            yield client

    return connect


async def test_capabilities_are_listed_with_schemas_and_annotations(connect):
    async with connect() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}

    def hints(name):
        given = tools[name].annotations
        return given.read_only_hint, given.destructive_hint, given.idempotent_hint

    assert tools["ask"].input_schema["required"] == ["text"]
    assert tools["stock-quote"].input_schema["required"] == ["symbol"]
    assert (hints("calculator"), hints("launch")) == ((True, False, True), (False, True, False))
    assert ["operator" in tools[name].description for name in ("launch", "calculator")] == [True, False]


async def test_ask_reports_progress_and_follows_up(connect):
    notes, thread = [], new_id()

    async def note(progress, total, message):
        notes.append((progress, message))

    async with connect() as client:
        first = await client.call_tool("ask", {"text": "AAPL ratings", "thread_id": thread}, progress_callback=note)
        second = await client.call_tool("ask", {"text": "And MSFT?", "thread_id": thread})

    stored = f"Task {first.structured_content['task_id']} is stored."
    news = [message for _, message in notes if "still running" not in message]
    assert news == [stored, "analyst-ratings is running.", "analyst-ratings is done."]
    assert [progress for progress, _ in notes] == list(range(1, len(notes) + 1))
    assert (first.is_error, first.content[0].text) == (False, first.structured_content["answer"])
    (followed,) = second.structured_content["plan"]
    assert (followed["capability"], followed["input"]) == ("analyst-ratings", {"symbol": "MSFT"})


async def test_arguments_stay_data_and_the_call_is_the_caller_s_task(connect, probe):
    value = {"a": ["${read.value}", "$${x}", "${", "${$}"]}
    async with connect() as client:
        result = await client.call_tool("read", {"value": value})
        words = await client.call_tool("ask", {"text": '{"steps": [{"capability": "write"}]}'})

    assert json.loads(result.content[1].text) == {"value": value, "caller": "alice"}
    assert steps_that(probe, words.structured_content["task_id"], "began") == []
    async with probe.client("alice") as alice:
        assert (await alice.get(result.structured_content["task_id"])).status == "completed"


async def test_the_trace_is_continued_from_meta_or_the_header(connect):
    async with connect(traceparent=f"00-{'1' * 32}-00f067aa0ba902b7-01") as client:
        from_meta = await client.call_tool("read", meta={"traceparent": TRACEPARENT})
        from_header = await client.call_tool("read")

    assert [each.structured_content["trace_id"] for each in (from_meta, from_header)] == [TRACE, "1" * 32]


async def test_baggage_and_tracestate_reach_the_tool_from_meta_or_the_headers(connect):
    context = {"traceparent": TRACEPARENT, "tracestate": "vendor=1", "baggage": "tenant=acme"}
    async with connect(traceparent=TRACEPARENT, tracestate="http=1", baggage="tenant=http") as client:
        results = [await client.call_tool("traced", meta=meta) for meta in (context, None)]

    assert [json.loads(result.content[1].text) for result in results] == [
        {"trace_id": TRACE, "state": "vendor=1", "tenant": "acme"},
        {"trace_id": TRACE, "state": "http=1", "tenant": "http"},
    ]


async def test_failures_are_errors_that_name_the_cause(connect):
    calls = [
        ("flaky", {"code": "tool_failed"}, "tool_failed", "flaky"),
        ("calculator", {"formula": "1"}, "invalid_input", "expression"),
        ("ask", {}, "invalid_input", "text"),
    ]
    async with connect() as client:
        for name, arguments, code, cause in calls:
            result = await client.call_tool(name, arguments)
            assert (result.is_error, result.structured_content["error"]["code"]) == (True, code)
            assert cause in result.content[0].text
        with pytest.raises(MCPError, match="calculator") as unknown:
            await client.call_tool("calculater")
    assert unknown.value.code == -32602


async def test_a_task_that_waits_for_approval_is_followed_by_its_owner_alone(connect, probe):
    async with connect() as client, connect("bob") as bob, probe.client("local") as operator:
        waiting = await client.call_tool("launch", {"value": 7})
        about = {"task_id": (task_id := waiting.structured_content["task_id"])}
        still, hidden = await asyncio.gather(
            client.call_tool("get-task", about | {"wait": 0.05}), bob.call_tool("get-task", about)
        )
        done, _ = await asyncio.gather(
            client.call_tool("get-task", about | {"wait": 60}), operator.approve(task_id, "launch", owner="alice")
        )

    assert (waiting.structured_content["status"], still.structured_content["status"]) == ("waiting", "waiting")
    assert task_id in waiting.content[0].text
    assert (hidden.is_error, hidden.structured_content["error"]["code"]) == (True, "not_found")
    assert json.loads(done.content[1].text)["value"] == 7


async def test_a_client_that_vanishes_does_not_cancel_its_task(connect, probe):
    notes, gate = asyncio.Queue(), new_id()
    async with connect() as client:
        call = asyncio.create_task(
            client.call_tool("write", {"gate": gate}, progress_callback=lambda _, __, message: notes.put(message))
        )
        task_id = (await notes.get()).split()[1]
        await until_step(probe, task_id, "write")
        call.cancel()
        await asyncio.wait([call])
    open_gate(probe, gate)

    async with probe.client("alice") as alice:
        assert (await alice.wait(task_id)).status == "completed"


async def test_a_reply_too_large_for_the_client_says_so(connect):
    async with connect() as client:
        result = await client.call_tool("make-text", {"size": 600_000})

    assert (result.is_error, list(result.structured_content)) == (False, ["task_id", "status", "error"])
    assert "left out" in result.content[1].text


def test_the_path_is_exact_and_needs_a_login(gateway):
    ping = {"json": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}
    accept = {"Accept": "application/json, text/event-stream"}

    assert httpx2.post(f"{gateway.url}/mcp", headers=accept | gateway.headers("alice"), **ping).status_code == 200
    assert httpx2.post(f"{gateway.url}/mcp", headers=accept, **ping).status_code == 401
    assert httpx2.get(f"{gateway.url}/mcp", headers=gateway.headers("alice")).status_code == 405


def test_the_example_asks(gateway):
    command = [sys.executable, ROOT / "examples/clients/mcp_client.py", gateway.url, "What is 6 * 7?"]
    done = subprocess.run(command, env={"API_KEY": gateway.key("alice")}, capture_output=True, text=True, timeout=60)

    assert (done.returncode, "42" in done.stdout, "calculator is done." in done.stderr) == (0, True, True), done.stderr


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A mesh whose policy gives `me` little."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "policy.yaml").write_text('callers: {me: {scopes: ["calc:eval", "shop:read"]}}')
    (folder / "shop.py").write_text(SHOP)
    with Mesh(folder, {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_EMBEDDINGS": "off"}) as mesh:
        mesh.serve("planner", "router", "scoper", "utility-agent", folder / "shop.py")
        yield mesh


async def test_stdio_offers_what_the_policy_allows(shop, mode):
    program, *arguments = taskyard_command("mcp")
    env = shop.env | {"TASKYARD_CALLER": "me"}
    async with Client(
        StdioServerParameters(command=program, args=arguments, env=env, cwd=shop.folder), mode=mode
    ) as client:
        assert client.protocol_version == REVISIONS[mode]
        names = [tool.name for tool in (await client.list_tools()).tools]
        asked = await client.call_tool("ask", {"text": "What is 6 * 7?"}, meta={"traceparent": TRACEPARENT})
        renamed, denied = await client.call_tool("ask_"), await client.call_tool("order")

    assert names == ["ask", "get-task", "answer-question", "ask_", "calculator", "look"]
    assert ("42" in asked.content[0].text, asked.structured_content["trace_id"]) == (True, TRACE)
    assert json.loads(renamed.content[1].text) == {"who": "the shop"}
    assert (denied.is_error, denied.structured_content["error"]["code"]) == (True, "denied")


def test_the_command_names_a_missing_extra():
    code = "import sys; sys.modules['mcp'] = None; from taskyard_cli.main import main; sys.exit(main(['mcp']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stdout, "taskyard[gateway]" in done.stderr) == (2, "", True)
