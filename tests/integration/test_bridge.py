"""bridge-agent on a secure mesh, with a mock MCP server, an agent built with a2a-sdk, and a team's own NATS."""

import contextlib
import json
import re
from types import SimpleNamespace

import nats
import psutil
import pytest

from taskyard.telemetry import tracing
from tests.mesh import Mesh, eventually, eventually_sync, nats_server
from tests.probing import all_events
from tests.unit.bridge.remotes import serving, stdio, travel_agent

TRACE_ID = "ab" * 16
TRACEPARENT = f"00-{TRACE_ID}-{'cd' * 8}-01"
POLICY = {
    "callers": {"ops": {"scopes": ["*"]}, "alice": {"scopes": ["bridge:mock/say-back", "bridge:travel/*"]}},
    "operators": ["ops"],
}
SKILLS = {"skill://echoing/SKILL.md": "---\nname: echoing\ndescription: How to echo.\n---\nSay it back."}

TEAM_NATS = """
listen: "127.0.0.1:-1"
authorization { users = [
  {user: team, password: team-password}
  {user: bridge, password: bridge-password, permissions: {publish: "orders.get", subscribe: "replies.>"}}
]}
"""


def task(*steps):
    return {"steps": [{"id": f"s{n}", "capability": name, "input": given} for n, (name, given) in enumerate(steps)]}


def start_team_nats(mesh):
    (mesh.folder / "team.conf").write_text(TEAM_NATS)
    server = mesh.start_program("team-nats", str(nats_server().path), "-c", "team.conf")
    server.wait_for_log("Server is ready")
    return "nats://" + re.search(r"client connections on (\S+)", server.log())[1]


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    folder, seen = tmp_path_factory.mktemp("bridge"), []
    env = {"TASKYARD_MCP_CONFIG": "mcp.json", "TASKYARD_POLICY": "policy.json", "TASKYARD_COOL_SECONDS": "0"}
    with serving(travel_agent(seen)) as url, Mesh(folder, env | {"KEY": "open-sesame"}, secure=True) as mesh:
        mock = stdio({"SKILLS": json.dumps(SKILLS)}, risk="low", skills=True, tools={"exit": {"risk": "high"}})
        agents = [{"name": "travel", "url": url, "taskyard": {"risk": "medium"}}]
        team = start_team_nats(mesh)
        login = {"subject": "orders.get", "url": team, "user": "bridge", "password": "bridge-password"}
        (folder / "team.json").write_text(
            '{"user": "bridge", "password": "bridge-password", "inbox_prefix": "replies"}'
        )
        tools = {
            "order": {"subject": "orders.get", "url": team, "credentials": "team.json"},
            "forbidden": login | {"subject": "orders.drop", "inboxPrefix": "replies"},
            "deaf": login,
            "stranger": login | {"password": "wrong-password"},
            "homeless": {"subject": "orders.get"},
        }
        config = {"mcpServers": {"mock": mock}, "a2aAgents": agents, "natsTools": tools}
        (folder / "mcp.json").write_text(json.dumps(config))
        (folder / "policy.json").write_text(json.dumps(POLICY))
        mesh.admit("agent", "bridge-agent")
        process = mesh.serve("planner", "router", "scoper", "bridge-agent")
        yield SimpleNamespace(mesh=mesh, process=process, seen=seen, team=team)


@pytest.fixture
async def ops(yard):
    async with yard.mesh.client("ops") as client:
        yield client


async def about(client, **options):
    return (await client.ask(task(("mock-about", {})), **options)).results["s0"].output


async def test_tools_and_skills_are_in_the_catalog_once_it_serves(ops):
    names = {tool["name"] for tool in await ops.tools()}

    assert {"mock-say-back", "travel-book-trip", "skill-mock-echoing"} <= names


async def test_each_tool_has_its_own_scope_and_outputs_feed_later_steps(yard):
    steps = [("travel-book_trip", {"text": "Oslo"}), ("mock-say_back", {"n": "${s0.seats}"}), ("mock-about", {})]
    async with yard.mesh.client("alice") as alice:
        result = await alice.ask(task(*steps), traceparent=TRACEPARENT)

    assert result.results["s1"].output["arguments"] == {"n": 2}
    assert result.results["s2"].error.code == "denied"
    assert "Booked Oslo" in result.answer
    assert TRACE_ID in yard.seen[-1][1]["traceparent"]


async def test_a_child_gets_the_trace_and_none_of_the_mesh_s_credentials(ops):
    seen = await about(ops, traceparent=TRACEPARENT)

    assert TRACE_ID in seen["meta"]["traceparent"]
    assert [name for name in seen["env"] if name.startswith(("NATS", "TASKYARD", "KEY"))] == []


async def test_a_server_gets_the_caller_s_tracestate_and_not_its_baggage(yard, ops):
    resets = tracing.current.set(tracing.parse_trace(TRACEPARENT, "vendor=1")), tracing.baggage.set("tenant=acme")
    try:
        result = await ops.ask(task(("mock-about", {}), ("travel-book_trip", {"text": "Oslo"})))
    finally:
        tracing.current.reset(resets[0])
        tracing.baggage.reset(resets[1])

    assert (await all_events(ops, result.task_id))[0]["data"]["baggage"] == "tenant=acme"
    for seen in (result.results["s0"].output["meta"], yard.seen[-1][1]):
        assert (seen["tracestate"], "baggage" in seen) == ("vendor=1", False)


async def test_each_protocol_is_told_the_same_of_its_step(yard, ops):
    team = await nats.connect(yard.team, user="team", password="team-password")

    async def respond(message):
        await team.publish(message.reply, json.dumps(message.headers).encode())

    await team.subscribe("orders.get", cb=respond)
    await team.request("orders.get", timeout=20)
    steps = task(("order", {}), ("mock-about", {}), ("travel-book_trip", {"text": "stream"}))

    async def told(given):
        result = await ops.ask(given)
        headers = result.output("s0")
        return [[headers[name] for name in ("Idempotency-Key", "Taskyard-Caller", "Taskyard-Task-Id")]] + [
            [meta[f"taskyard/{name}"] for name in ("idempotency_key", "caller", "task_id")]
            for meta in (result.output("s1")["meta"], result.output("s2"))
        ]

    first, second = await told(steps | {"task_id": "first"}), await told(steps | {"task_id": "second"})
    await team.close()

    assert [each[1:] for each in first + second] == [["ops", "first"]] * 3 + [["ops", "second"]] * 3
    assert len({each[0] for each in first + second}) == 6


async def test_a_nats_tool_that_cannot_be_reached_says_why_in_its_step_and_in_doctor(yard, ops):
    causes = {
        "homeless": "the mesh is secure",
        "stranger": "refused the login",
        "deaf": "Set inboxPrefix",
        "forbidden": "does not let the entry's login send to orders.drop",
    }
    result = await ops.ask({"steps": [{"id": name, "capability": name} for name in causes], "parallel": True})
    doctor = " ".join(yard.mesh.command("doctor").stdout.split())

    for name, cause in causes.items():
        assert cause in result.results[name].error.message
    assert "homeless is not connected: the mesh is secure" in doctor
    assert "wrong-password" not in doctor + yard.process.log()


async def test_is_error_fails_the_step(ops):
    result = await ops.ask(task(("mock-give", {"content": [{"type": "text", "text": "No disk"}], "isError": True})))

    assert (result.status, result.results["s0"].error.message) == ("failed", "mock failed: No disk")


async def test_a_new_tool_is_routed_to_with_no_restart(ops):
    await ops.ask(task(("mock-add-tool", {"name": "brandNew"})))

    async def reached():
        return (await ops.ask(task(("mock-brandNew", {})))).status == "completed"

    await eventually(reached)


async def test_a_cancel_reaches_the_server_and_the_agent(yard, ops):
    async def server_saw(what):
        return what in (await about(ops))["seen"]

    both = task(("mock-hang", {}), ("travel-book-trip", {"text": "hang"})) | {"parallel": True}
    await ops.submit(both, task_id="hanging")
    await eventually(lambda: server_saw("hang"))
    await eventually(lambda: "hang" in dict(yard.seen))
    await ops.cancel("hanging")

    await eventually(lambda: server_saw("notifications/cancelled"))
    await eventually(lambda: "cancelled" in dict(yard.seen))


async def test_a_write_waits_for_approval_and_is_not_repeated_when_its_server_exits(ops, tmp_path):
    before = await about(ops)
    waiting = await ops.ask(task(("mock-exit", {"file": str(tmp_path / "writes")})))
    assert (waiting.status, (tmp_path / "writes").exists()) == ("waiting", False)

    await ops.approve(waiting.task_id, "s0")
    result = await ops.wait(waiting.task_id)

    assert result.results["s0"].error.code == "outcome_unknown"
    assert (await about(ops))["pid"] != before["pid"]
    assert (tmp_path / "writes").read_text() == "written\n"


def test_a_bad_file_fails_at_start(yard):
    ended = yard.mesh.command("serve", "bridge-agent", env={"TASKYARD_MCP_CONFIG": "policy.json"})

    assert ended.returncode == 1
    assert "policy.json: it has none of mcpServers" in ended.stderr


async def test_a_child_and_its_own_do_not_outlive_a_bridge_that_is_killed(yard, ops):
    """It ends the module's mesh, so it comes last."""
    lingering = [psutil.Process(pid) for pid in (await ops.ask(task(("mock-linger", {})))).results["s0"].output["pids"]]

    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    yard.process.kill()

    eventually_sync(lambda: not any(map(running, lingering)))
    assert "Traceback" not in yard.process.log()
