"""Odd replies, from servers and agents that are built with the protocols' own SDKs."""

import asyncio

import pytest
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response

from taskyard import TaskyardError, ToolError
from tests.unit.bridge.remotes import garbling, serving, stdio, travel_agent

STEP = {"taskyard/idempotency_key", "taskyard/caller", "taskyard/task_id", "taskyard/step"}
CHANGES = {
    rb"HALVES": rb"\\ud83d \\ud83d\\ude00 \\ude00 \\\\ud83d " + b"\xff",
    rb"BROKEN": b'"',
    rb'"SHAPE"': b"[7]",
}
HALVES = "\ufffd 😀 \ufffd \\ud83d \ufffd"


def mcp_app(transport):
    server = MCPServer("odd", log_level="CRITICAL")

    @server.tool()
    def say(words: str) -> str:
        return words

    @server.tool()
    def numbers() -> list[int]:
        return [1, 2]

    @server.tool()
    def report(ctx: Context) -> types.CallToolResult:
        meta = {name: value for name, value in ctx.request_context.meta.items() if name in STEP}
        return types.CallToolResult(content=[types.TextContent(text="Sales rose.")], structured_content=meta)

    if transport == "sse":
        return garbling(server.sse_app(sse_path="/mcp"), CHANGES)
    app = garbling(server.streamable_http_app(json_response=transport == "json"), CHANGES)
    return GZipMiddleware(app, minimum_size=1)


async def failure(call):
    with pytest.raises(ToolError) as raised:
        await asyncio.wait_for(call, 60)
    return raised.value


@pytest.mark.parametrize("transport", ["http", "json", "sse"])
async def test_an_mcp_server_over_http(bridge, transport, caplog):
    with serving(mcp_app(transport)) as url:
        async with bridge(a={"url": f"{url}/mcp"}, caller="alice") as opened:
            report = await opened.call("a-report")
            assert (report.pop("text"), report["taskyard/caller"]) == ("Sales rose.", "alice")
            assert report.keys() == STEP
            assert all(report.values())
            for words in ("BROKEN", "SHAPE"):
                error = await failure(opened.call("a-say", {"words": words}))
                assert (error.code, "cannot be read" in error.message) == ("outcome_unknown", True)
            assert await opened.call("a-say", {"words": "HALVES"}) == {"result": HALVES}
            assert await opened.call("a-numbers") == {"result": [1, 2]}

    assert ('HTTP 405, so the older SSE transport is used. Set "type": "sse"' in caplog.text) == (transport == "sse")


@pytest.mark.parametrize(
    ("transport", "entry", "said"),
    [
        ("sse", {"type": "http"}, 'HTTP 405.*set "type": "sse"'),
        ("http", {"type": "sse"}, 'HTTP 400.*set "type": "http"'),
        ("http", {"url": "/other"}, "HTTP 404.*Check the url"),
    ],
)
async def test_the_wrong_transport_is_named_with_its_status(bridge, transport, entry, said):
    with serving(mcp_app(transport)) as url, pytest.raises(TaskyardError, match=said):
        async with bridge(a=entry | {"url": url + entry.get("url", "/mcp")}):
            pass


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_call_that_is_refused_fails_with_the_status(bridge, transport):
    app, refusals = mcp_app(transport), []

    async def proxy(scope, receive, send):
        first = [await receive()] if scope.get("method") == "POST" else []
        while first and first[-1].get("more_body"):
            first.append(await receive())

        async def replay():
            return first.pop(0) if first else await receive()

        is_refused = refusals and b"tools/call" in b"".join(each.get("body", b"") for each in first)
        await (Response("No", refusals.pop()) if is_refused else app)(scope, replay, send)

    with serving(proxy) as url:
        async with bridge(a={"type": transport, "url": f"{url}/mcp"}) as opened:
            for status in (429, 500):
                await opened.call("a-numbers")
                refusals.append(status)
                assert f"HTTP {status}" in (await failure(opened.call("a-numbers"))).message
            assert await opened.call("a-numbers")
            if transport == "http":
                refusals.append(200)
                assert "cannot be read" in (await failure(opened.call("a-numbers"))).message


async def test_lines_on_stdio(bridge, monkeypatch):
    good = '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "a\\ud83d"}]}}'
    logs = ['{"level": 30, "id": ID, "result": "ok"}', "{'jsonrpc': '2.0', 'id': ID, 'result': {}}", "[1, 2"]
    unreadable = [
        good[:60],
        good.replace("a\\ud83d", "two\nlines"),
        '{"result": {"content": [}, "jsonrpc": "2.0", "id": ID}',
        '{"result": {"content": [',
        '{"jsonrpc": "2.0", "id": ID, "result": null}',
        '{"jsonrpc": "2.0", "id": ID, "error": "No"}',
        '{"jsonrpc": "2.0", "id": ID, "result": {"content": "words"}}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
        '{"id": ID, "result": {}}',
        '{"jsonrpc": "2.0", "id": ID, "result": {"a": ' + "[" * 5000 + "]" * 5000 + "}}",
    ]
    async with bridge(a=stdio(tools={"say_back": {"idempotent": True}})) as opened:
        for before in ("", "Loading...", "\ufeff", *(f"{line}\n" for line in logs)):
            assert await opened.call("a-give", {"raw": before + good}) == {"text": "a\ufffd"}
        monkeypatch.setattr("taskyard_bridge.mcp_servers.replies._GRACE_SECONDS", 0)
        for line in unreadable:
            error = await failure(opened.call("a-give", {"raw": line}))
            assert (error.code, "cannot be read" in error.message) == ("outcome_unknown", True), line[:80]
        assert (await failure(opened.call("a-say-back", {"raw": good[:60]}))).code == "tool_failed"


@pytest.mark.parametrize(("version", "binding"), [("1.0", "JSONRPC"), ("0.3", "JSONRPC"), ("1.0", "HTTP+JSON")])
async def test_an_a2a_agent(bridge, version, binding):
    with serving(garbling(travel_agent([], version, binding), CHANGES)) as url:
        async with bridge([{"name": "travel", "url": url}], caller="alice") as opened:
            streamed = await opened.call("travel-book_trip", {"text": "stream"})
            assert streamed.pop("text") == "The total is $1250 for Amsterdam.\nBye"
            assert (streamed.keys(), streamed["taskyard/caller"]) == ({"skillId", *STEP}, "alice")
            assert (await opened.call("travel-book_trip", {"text": "HALVES"}))["text"] == f"Booked {HALVES}"
            for words in ("BROKEN", "SHAPE"):
                assert (await failure(opened.call("travel-book_trip", {"text": words}))).code == "outcome_unknown"


async def test_an_entry_or_one_of_its_tools_may_set_a_rate_and_an_exclusive_input(bridge, caplog):
    limits = {"rate": "5/s", "exclusive": "words", "tools": {"numbers": {"rate": "1/min"}}}
    with serving(mcp_app("json")) as url, serving(travel_agent([])) as agent_url:
        agents = [{"name": "travel", "url": agent_url, "taskyard": {"rate": "2/s", "exclusive": "text"}}]
        misspelt = {"url": f"{url}/mcp", "taskyard": {"exclusive": "word"}}
        async with bridge(agents, a={"url": f"{url}/mcp", "taskyard": limits}, b=misspelt) as opened:
            found = {name: (tool.rate, tool.exclusive) for name, tool in opened.tools().items()}

    assert (found["a-say"], found["a-numbers"]) == (("5/s", "words"), ("1/min", None))
    assert found["travel-book-trip"] == ("2/s", "text")
    assert ("b-say" in found, "has no input 'word'" in caplog.text) == (False, True)
