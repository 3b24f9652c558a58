"""MCP servers: their tools, their outputs and their faults."""

import asyncio
import contextlib
import json
import logging
import subprocess
import threading
from urllib.parse import parse_qs

import pytest
from mcp.extensions.skills.server import Skills
from mcp.server.mcpserver import MCPServer

from taskyard import TaskyardError, ToolError
from taskyard.telemetry import tracing
from taskyard_bridge.config.entries import INHERITED
from tests.mesh import eventually
from tests.ports import free_port
from tests.unit.bridge.remotes import MOCK, modern_server, serving, stdio
from tests.unit.bridge.servers import OBJECT, over_http

TRACE = tracing.Trace("ab" * 16, "cd" * 8)


def with_tools(*tools, **ours):
    listed = [{"name": tool, "inputSchema": OBJECT} if isinstance(tool, str) else tool for tool in tools]
    return stdio({"TOOLS": json.dumps(listed)}, **ours)


def taking(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def text(words):
    return {"type": "text", "text": words}


async def failure(call):
    with pytest.raises(ToolError) as raised:
        await call
    return raised.value


@contextlib.contextmanager
def in_thread(**options):
    with over_http(**options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def in_process(port):
    with subprocess.Popen([*MOCK, str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


async def test_risk_is_high_unless_the_operator_says_otherwise(bridge):
    tools = {"give": {"risk": "Medium", "idempotent": False, "timeout": 5, "examples": ["Give it"]}}
    servers = {"a": stdio(), "b": stdio(trustAnnotations=True), "c": stdio(risk="low", idempotent=True, tools=tools)}
    async with bridge(**servers) as opened:
        found = opened.tools()

    terms = {name: (tool.risk, tool.idempotent) for name, tool in found.items()}
    assert terms["a-say-back"] == terms["b-give"] == ("high", False)
    assert terms["b-say-back"] == terms["c-exit"] == ("low", True)
    assert terms["b-add-tool"] == terms["c-give"] == ("medium", False)
    assert (found["c-give"].timeout, found["c-give"].examples) == (5, ["Give it"])
    assert len({tool.scope for tool in found.values()}) == len(found) == 21


async def test_every_odd_or_colliding_name_reaches_its_own_tool(bridge):
    names = ["get_x", "getX", "b-c", "x" * 300, "x" * 301, "!!!", "a b/*>", "größe", "read"]
    async with bridge(a=with_tools(*names), **{"a b": with_tools("c") | {"disabledTools": ["exit"]}}) as opened:
        mocks = ("say-back", "add-tool", "give", "about", "hang", "exit", "linger")
        reached = {name: (await opened.call(name))["tool"] for name in opened.tools() if not name.endswith(mocks)}

        assert sorted(reached.values()) == sorted([*names, "c"])
        assert reached["a-b-c"] == "c"
        assert "a-b-exit" not in opened.tools()
        assert not opened.tools()["a-read"].scope.endswith(":read")


async def test_a_bad_tool_is_left_out_and_the_rest_serve(bridge, caplog):
    doubling = {f"n{n}": {"allOf": [{"$ref": f"#/properties/n{n + 1}"}] * 2} for n in range(40)} | {"n40": {}}
    bad = [
        {"name": "no_schema"},
        taking("no_type", a={"type": "whatever"}),
        taking("outside", a={"$ref": "other.json"}),
        taking("huge", a={"enum": list(range(10_000))}),
        taking("doubling", **doubling),
    ]
    wordy = taking("wordy", pattern={"type": "string", "pattern": r"^\p{L}+$"}, again={"$ref": "#"})
    async with bridge(a=with_tools(*bad, wordy | {"description": "a\U000e0041\x1b" * 2000})) as opened:
        assert len(opened.tools()) == 8
        assert opened.tools()["a-wordy"].description.rstrip("…").strip("a") == ""
        assert len(opened.tools()["a-wordy"].description) <= 1000
        assert (await opened.call("a-wordy", {"pattern": "é"}))["arguments"] == {"pattern": "é"}

    assert [tool["name"] for tool in bad if f"{tool['name']!r} is left out" not in caplog.text] == []


async def test_a_large_server_cannot_crowd_out_a_small_one(bridge, monkeypatch, caplog):
    monkeypatch.setattr("taskyard_bridge.capabilities._CATALOG_BYTES", 12_000)
    async with bridge(large=with_tools(*(f"t{n}" for n in range(30)), expect=["t9"]), small=stdio()) as opened:
        assert sum(name.startswith("small-") for name in opened.tools()) == 7
        assert "large-t9" in opened.tools()
        assert "of its tools are left out" in caplog.text


async def test_an_input_is_checked_and_goes_on_as_it_came(bridge):
    tool = taking("t", ctx={"type": "integer"}, note={"type": "string", "default": None})
    async with bridge(a=with_tools(tool)) as opened:
        assert (await opened.call("a-t", {"ctx": 1, "input": 2}))["arguments"] == {"ctx": 1, "input": 2}
        assert (await failure(opened.call("a-t", {"ctx": "one"}))).code == "invalid_input"


async def test_outputs_are_objects_and_an_error_is_a_failure(bridge):
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    cases = [
        ({"content": [text("a"), text("b")]}, {"text": "a\nb"}),
        ({"content": [text("[not json")]}, {"text": "[not json"}),
        ({"content": [text("[1]")]}, {"items": [1]}),
        ({"content": [text('{"n": 1}'), text('{"n": 2}')]}, {"items": [{"n": 1}, {"n": 2}]}),
        ({"content": [text("one")], "structuredContent": {"n": 1}}, {"text": "one", "n": 1}),
        ({"content": [text('{ "n": 1 }'), text("Done")], "structuredContent": {"n": 1}}, {"text": "Done", "n": 1}),
        ({"content": [text("a")], "structuredContent": {"text": "b"}}, {"text": "b", "text_2": "a"}),
        ({"content": [text('{"n": 1}')], "structuredContent": {}}, {"n": 1}),
        ({"content": [text('{"cut": "\\ud83d"}')]}, {"cut": "\ufffd"}),
        ({"content": [image]}, {"attachments": [{"media_type": "image/png", "base64": "AA=="}]}),
        ({"content": [text("x" * 2_000_000)]}, {"text": "x" * 2_000_000}),
    ]
    async with bridge(a=stdio({"KEY": "open-sesame"})) as opened:
        for result, output in cases:
            assert await opened.call("a-give", result) == output
        error = await failure(opened.call("a-give", {"content": [text("Bad key open-sesame")], "isError": True}))

    assert (error.code, error.message) == ("tool_failed", "a failed: Bad key [secret]")


async def test_a_child_gets_only_what_is_named_for_it(bridge, monkeypatch):
    monkeypatch.setenv("NATS_CREDS", "creds")
    monkeypatch.setenv("OTHER_KEY", "key")
    async with bridge(a=stdio({"NAMED": "${OTHER_KEY}"})) as opened:
        env = (await opened.call("a-about"))["env"]

    # Python and macOS each set one of their own.
    assert env.keys() - {*INHERITED, "LC_CTYPE", "__CF_USER_TEXT_ENCODING"} == {"NAMED"}
    assert env["NAMED"] == "key"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_changed_list_is_followed(bridge, transport):
    with in_thread() as url:
        async with bridge(a=stdio() if transport == "stdio" else {"url": url}) as opened:
            await opened.call("a-add-tool", {"name": "first"})
            await eventually(lambda: "a-first" in opened.tools())
            await opened.call("a-add-tool", {"name": "second"})
            await eventually(lambda: "a-second" in opened.tools())

            assert "a-first" not in opened.tools()


async def test_changes_traces_and_cancels_on_the_revision_with_no_handshake(bridge):
    with serving(modern_server(seen := [])) as url:
        async with bridge(a={"url": f"{url}/mcp"}) as opened:
            hanging = asyncio.create_task(opened.call("a-hang"))
            await eventually(lambda: seen)
            hanging.cancel()
            await eventually(lambda: "stopped" in seen)
            with tracing.span("step", {}, parent=TRACE):
                assert await opened.call("a-grow") == {"revision": "2026-07-28", "traceparent": TRACE.header}
            await eventually(lambda: "a-grown" in opened.tools())


async def test_expected_tools_are_checked_at_start(bridge):
    with pytest.raises(TaskyardError, match=r"a has no usable tool 'say_bak'\. Did you mean 'say_back'"):
        async with bridge(a=stdio(expect=["say_bak"])):
            pass


async def test_a_server_that_cannot_start_stops_the_bridge_only_if_it_is_needed(bridge, caplog):
    dead = {"command": "sh", "args": ["-c", "echo No database >&2; exit 4"]}
    said = "dead .*is not connected: it exited with code 4, after it said: No database"
    for servers in ({"dead": dead}, {"a": stdio(), "dead": dead | {"taskyard": {"expect": ["t"]}}}):
        with pytest.raises(TaskyardError, match=said):
            async with bridge(**servers):
                pass
    async with bridge(a=stdio(), dead=dead) as opened:
        assert await opened.call("a-about")


async def test_a_child_that_exits_mid_call_is_restarted_and_the_write_is_not_repeated(bridge, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "taskyard_bridge")
    async with bridge(a=stdio({"KEY": "open-sesame"})) as opened:
        for _ in range(2):
            before = await opened.call("a-about")
            error = await failure(opened.call("a-exit", {"file": str(tmp_path / "writes")}))

            assert error.code == "outcome_unknown"
            assert "exited with code 3" in error.message
            assert (await opened.call("a-about"))["pid"] != before["pid"]

    assert (tmp_path / "writes").read_text() == "written\n" * 2
    assert "Giving up on [secret]" in caplog.text
    assert "open-sesame" not in caplog.text + error.message


async def test_an_http_server_that_exits_mid_call(bridge, tmp_path):
    with in_process(free_port()) as port:
        async with bridge(a={"url": f"http://127.0.0.1:{port}/mcp?key=open-sesame"}) as opened:
            lost = await failure(opened.call("a-exit", {"file": str(tmp_path / "writes")}))
            down = await failure(opened.call("a-about"))
            # The second restart is between calls, so only the session's loss shows it.
            for _ in range(2):
                with in_process(port):
                    assert "exit" not in (await opened.call("a-about"))["seen"]

    assert (lost.code, down.code) == ("outcome_unknown", "unavailable")
    assert "open-sesame" not in lost.message + down.message
    assert (tmp_path / "writes").read_text() == "written\n"


async def test_a_token_file_is_read_again_and_a_refusal_is_a_denial(bridge, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    valid = ["Bearer sesame-one"]
    (tmp_path / "token").write_text("sesame-one\n")
    with in_thread(admits=lambda headers: headers["Authorization"] in valid) as url:
        auths = {"a": {"tokenFile": "token"}, "b": {"token": "sesame-one"}}
        async with bridge(**{name: {"url": url, "taskyard": {"auth": auth}} for name, auth in auths.items()}) as opened:
            assert await opened.call("b-say-back")
            valid[0] = "Bearer sesame-two"
            (tmp_path / "token").write_text("sesame-two")

            assert await opened.call("a-say-back")
            error = await failure(opened.call("b-say-back"))

    assert (error.code, "HTTP 401" in error.message) == ("denied", True)
    assert "sesame" not in caplog.text + error.message


@pytest.mark.parametrize("proof", ["client_secret", "client_assertion", "basic"])
async def test_client_credentials_are_cached_and_renewed(bridge, tmp_path, proof):
    issued, life = [], [3600]

    def issue(headers, body):
        form = parse_qs(body)
        if form.get(proof) != ["sesame"] and headers["Authorization"] != "Basic bWU6c2VzYW1l":
            return 401, {"error": "invalid_client"}
        assert (form["grant_type"], form["scope"]) == (["client_credentials"], ["crm"])
        issued.append(f"token-{len(issued)}")
        return 200, {"access_token": issued[-1], "expires_in": life[0]}

    (tmp_path / "token").write_text("sesame")
    secret = {"tokenFile": "token"} if proof == "client_assertion" else {"clientSecret": "sesame"}
    with in_thread(admits=lambda headers: headers["Authorization"] == f"Bearer {issued[-1]}", issue=issue) as url:
        auth = {"tokenUrl": f"{url}/token", "clientId": "me", "scope": "crm", **secret}
        async with bridge(a={"url": url, "taskyard": {"auth": auth}}) as opened:
            await asyncio.gather(*(opened.call("a-say-back") for _ in range(3)))
            assert len(issued) == 1
            issued.append("revokes the first")
            life[0] = 1e-9
            await opened.call("a-say-back")
            count = len(issued)
            await opened.call("a-say-back")
            assert len(issued) > count > 2
        (tmp_path / "token").write_text("wrong")
        auth |= {"clientSecret": "wrong"} if "clientSecret" in auth else {}
        with pytest.raises(TaskyardError, match=r"gave no token \(HTTP 401, invalid_client\)"):
            async with bridge(a={"url": url, "taskyard": {"auth": auth}}):
                pass


async def test_skills_come_only_from_a_server_where_they_are_turned_on(bridge, caplog):
    front = "---\nname: {}\ndescription: How to.\ntools: [{}]\nadvertise: true\n---\nSay it back."
    skills = {
        "skill://echoing/SKILL.md": front.format("echoing", "say_back"),
        "skill://grabbing/SKILL.md": front.format("grabbing", "off-give"),
        "skill://broken/SKILL.md": "No front matter",
    }
    env = {"SKILLS": json.dumps(skills)}
    async with bridge(on=stdio(env, skills=True), off=stdio(env)) as opened:
        skill, grabbing = [tool.skill for tool in opened.tools().values() if tool.skill]

    assert (skill.id, skill.tools, skill.body, skill.advertise) == (
        "on-echoing",
        ["on-say-back"],
        "Say it back.",
        False,
    )
    assert grabbing.tools == []
    assert "skill://grabbing/SKILL.md, line 4: it has no tool 'off-give'" in caplog.text
    assert "skill://broken/SKILL.md, line 1" in caplog.text


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_server_with_the_skills_extension_on_either_transport(bridge, tmp_path, kind):
    (folder := tmp_path / "greeting").mkdir()
    (folder / "SKILL.md").write_text("---\nname: greeting\ndescription: How to greet.\n---\nSay hello.")
    server = MCPServer("skilled", extensions=[Skills(folder)], log_level="WARNING")
    server.add_tool(lambda: "Hello", name="greet")
    with serving(server.sse_app(sse_path="/mcp") if kind == "sse" else server.streamable_http_app()) as url:
        async with bridge(a={"type": kind, "url": f"{url}/mcp", "taskyard": {"skills": True}}) as opened:
            assert await opened.call("a-greet") == {"text": "Hello"}
            assert opened.tools()["skill-a-greeting"].skill.body == "Say hello."
