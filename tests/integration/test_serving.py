"""Serving an agent from a program of one's own, and what an agent can do while it serves."""

import asyncio
import logging
import signal
import sys

import pytest

from taskyard import Agent, Client, Context, Store, TaskyardError, Tool
from taskyard.providers import traceparent
from taskyard.runtime.service import current_node
from tests.integration.test_runner import only
from tests.mesh import Mesh, eventually, ready_url
from tests.probing import codes, new_id, plan, step

PROGRAM = """
import asyncio
from taskyard import Agent, Client

agent = Agent({name!r})
agent.tool(name={name!r}, scope="own:read")(lambda: {{"from": {name!r}}})

async def ask_itself():
    async with agent.serving(), Client() as client:
        result = await client.ask({{"steps": [{{"id": "a", "capability": {name!r}}}]}})
        print(result.results["a"].output)

{last_line}
"""


@pytest.fixture(scope="module")
def names(mesh):
    """The agents that these tests make. Their tools leave the shared catalog afterwards."""
    made = []
    yield made
    assert not any(process.wait() for process in [mesh.start_command("agent", "forget", name) for name in made])


@pytest.fixture
def own(mesh, names, monkeypatch):
    """Makes an agent that this process may serve on the shared mesh."""
    monkeypatch.setenv("NATS_URL", mesh.url)
    monkeypatch.setenv("NATS_CREDS", str(mesh.registry.folder))

    def make():
        names.append(f"own-{new_id()[:8]}")
        mesh.admit("agent", names[-1])
        return Agent(names[-1])

    return make


def process_state():
    root = logging.getLogger()
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, list(root.handlers), root.level, current_node.get()


async def test_serving_is_ready_when_entered_leaves_the_process_alone_and_drains(own, alice):
    agent, began, may_end = own(), asyncio.Event(), asyncio.Event()

    @agent.tool(name=agent.name, scope="own:write")
    async def slow():
        began.set()
        await may_end.wait()
        return {"traced": traceparent() is not None}

    before = process_state()
    async with agent.serving():
        assert process_state() == before
        assert agent.name in await agent.catalog_names()
        asking = asyncio.create_task(alice.ask(plan(step("a", agent.name))))
        await began.wait()
        asyncio.get_running_loop().call_later(0.2, may_end.set)

    assert may_end.is_set()
    assert (await asking).results["a"].output == {"traced": True}
    assert await agent.catalog_names() is None


async def test_the_program_s_own_log_handlers_get_no_secret_from_a_traceback(own, alice, caplog):
    agent, pin = own(), new_id()

    @agent.tool(name=agent.name, scope="own:write", secret=["pin"])
    async def fail(pin: str):
        raise KeyError(pin)

    async with agent.serving():
        assert codes(await alice.ask(plan(step("a", agent.name, pin=pin)))) == {"a": "tool_failed"}

    assert "raise KeyError(pin)" in caplog.text
    assert pin not in caplog.text


async def test_tools_and_the_warning_change_while_it_serves(own, alice, mesh):
    agent = own()
    old, new = f"{agent.name}-old", f"{agent.name}-new"
    agent.tool(name=old, scope="own:read")(lambda: "old")
    schema = {"properties": {"not a name": {"type": "integer"}}, "required": ["not a name"]}
    relay = Tool(lambda given: given, relay=True, name=new, scope="own:read", input_schema=schema)

    async def outcome(name, **input):
        result = await alice.ask(plan(step("a", name, **input)))
        return result.error.code if result.error else result.results["a"].output

    async def is_replaced():
        return await outcome(old) == "no_tool"

    async with agent.serving():
        await agent.set_tools([relay])
        await eventually(is_replaced)
        assert await outcome(new, **{"not a name": 1, "more": 2}) == {"not a name": 1, "more": 2}
        assert await outcome(new) == "invalid_input"
        agent.set_warning("The till is jammed.")
        assert "The till is jammed." in (await asyncio.to_thread(mesh.command, "status", "--json")).stdout


async def test_each_agent_has_its_own_stored_values_which_outlive_it(own, alice):
    visits, first, second = Store(int, 0), own(), own()

    async def visit(ctx: Context):
        before = await visits.update(ctx.caller, lambda count: count + 1)
        with pytest.raises(ValueError, match="cannot keep"):
            await visits.update(ctx.caller, lambda count: count + 0.5)
        return {"before": before, "never written": await visits.get("a.b *")}

    async def visited(agent, times):
        async with agent.serving():
            result = await alice.ask(plan(*(step(f"s{n}", agent.name) for n in range(times)), parallel=True))
        assert {each.output["never written"] for each in result.results.values()} == {0}
        return sorted(each.output["before"] for each in result.results.values())

    for agent in (first, second):
        agent.tool(name=agent.name, scope="own:write")(visit)

    assert [await visited(first, 3), await visited(second, 1), await visited(first, 1)] == [[0, 1, 2], [0], [3]]


async def test_serving_says_when_nothing_is_at_the_address(mesh):
    with pytest.raises(TaskyardError, match=r"Cannot connect to NATS at nats://127\.0\.0\.1.*taskyard up") as raised:
        async with Agent("lonely").serving(mesh.closed_url.replace("http", "nats")):
            pytest.fail("The block must not begin.")

    assert raised.value.code == "unavailable"


async def test_serving_says_when_its_credentials_are_refused(mesh):
    with pytest.raises(TaskyardError, match="wants other credentials"):
        async with Agent("stranger").serving(mesh.url):
            pytest.fail("The block must not begin.")


async def test_programs_find_a_private_mesh_s_token(tmp_path):
    with Mesh(tmp_path, {"NATS_URL": None, "TASKYARD_EMBEDDINGS": "off"}, nats=False) as machine:
        ready_url(machine.start_command("up", "--port", str(machine.port), *only("planner", "router", "scoper")))
        (tmp_path / ".env").write_text(f"NATS_URL={machine.url}\n")
        running, serving = (
            machine.start_program(name, sys.executable, "-c", PROGRAM.format(name=name, last_line=last_line))
            for name, last_line in {"runs": "agent.run()", "serves": "asyncio.run(ask_itself())"}.items()
        )

        assert (serving.wait(), serving.log()) == (0, "{'from': 'serves'}\n")
        running.wait_for_log("serving runs")
        async with Client(machine.url) as client:
            assert (await client.ask(plan(step("a", "runs")))).results["a"].output == {"from": "runs"}
        assert running.terminate() == 0
