"""What a workflow can do, on the mesh that runs in one process."""

import asyncio

import pydantic
import pytest

from taskyard import Agent, Flow, ToolError, testing


class Shop:
    """An agent whose tools note each of their effects."""

    def __init__(self):
        self.agent, self.effects, self.broken = Agent("shop"), [], set()

        @self.agent.tool(scope="shop:write")
        async def write(value: str | int, note: str = "") -> dict:
            if value in self.broken:
                raise ToolError("invalid_input", f"{value} is broken.")
            self.effects.append(value)
            return {"value": value, "note": note}

        @self.agent.tool(scope="shop:read", risk="low", idempotent=True)
        async def fail() -> None:
            raise ToolError("no_data", "Nothing there.")

        @self.agent.tool(scope="shop:write", risk="high")
        async def wire(value: str) -> str:
            self.effects.append(value)
            return value


@pytest.fixture
def shop():
    return Shop()


def agent_of(function, **options):
    agent = Agent("flows")
    agent.workflow(scope="flows:run", name="job", **options)(function)
    return agent


def job(**input):
    return {"steps": [{"id": "w", "capability": "job", "input": input}]}


async def until(mesh, task_id, waiting_for, *, parked=True):
    """The Result once the task waits for this. It has then let go of its worker, unless `parked` is false."""
    async with asyncio.timeout(20):
        while True:
            events = (await mesh.client.history(task_id))["events"]
            result = await mesh.client.get(task_id)
            assert not result.finished, result
            is_parked = events and events[-1]["type"] == "taskyard.park"
            if (result.waiting_for or "").startswith(waiting_for) and (is_parked or not parked):
                return result
            await asyncio.sleep(0.005)


async def test_calls_are_steps_and_are_undone_when_a_wait_times_out(shop):
    async def function(flow: Flow) -> None:
        for name in "ab":
            await flow.call("write", {"value": name}, key=name, undo=("write", {"value": "back ${output.value}"}))
        await flow.wait("shipped", timeout=3 * 86400)

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:shipped")
        await mesh.advance(seconds=3 * 86400 + 1)
        result = await mesh.client.wait(task_id)

    assert (result.status, result.error.code) == ("failed", "timeout")
    assert shop.effects == ["a", "b", "back b", "back a"]
    assert list(result.results) == ["w", "w.write[a]", "w.write[b]", "w.shipped"]
    assert list(result.undone) == ["w.write[b]", "w.write[a]"]


async def test_every_kind_of_call_gives_the_same_in_a_replay(shop):
    runs, seen = [], []

    class Parcel(pydantic.BaseModel):
        weight: int

    def weigh(grams: int) -> Parcel:
        runs.append(grams)
        return Parcel(weight=grams)

    async def function(flow: Flow) -> list:
        got = [await flow.step("weigh", weigh, 5), await flow.now(), await flow.uuid(), await flow.random()]
        try:
            await flow.call("fail")
        except ToolError as error:
            got.append((error.code, error.message))
        got.append(await flow.map(lambda n: flow.call("write", {"value": n}), range(5), max_parallel=2))
        got.append(await flow.race(flow.sleep(3600), flow.call("write", {"value": "fast"})))
        seen.append(got)
        await flow.progress("Half way", 0.5)
        return [await flow.ask("Go on?", bool), (await flow.wait("parcel", output=Parcel)).weight]

    async with testing.mesh(shop.agent, agent_of(function)) as mesh:
        task_id = await mesh.client.submit(job())
        asked = await until(mesh, task_id, "signal:answer:")
        await mesh.client.signal(task_id, asked.questions[0].signal, True)
        await until(mesh, task_id, "signal:parcel")
        await mesh.client.signal(task_id, "parcel", {"weight": 7})
        result = await mesh.client.wait(task_id)

    assert (asked.status, asked.progress["w"].text) == ("waiting", "Half way")
    assert (result.status, result.results["w"].output, result.warnings) == ("completed", [True, 7], [])
    assert seen == [seen[0]] * 3
    assert (seen[0][0], seen[0][4]) == (Parcel(weight=5), ("no_data", "Nothing there."))
    assert (runs, shop.effects) == ([5], [0, 1, 2, 3, 4, "fast"])


async def test_code_that_differs_parks_until_matching_code_is_served(shop):
    def version(amount):
        async def function(flow: Flow) -> None:
            await flow.call("write", {"value": amount})
            await flow.wait("go")
            await flow.call("write", {"value": "last"})

        return agent_of(function)

    async with testing.mesh(shop.agent, first := version(5)) as mesh:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:go")
        await mesh.crash(first, restart_as=(second := version(7)))
        await mesh.client.signal(task_id, "go")
        parked = await until(mesh, task_id, "code")
        await mesh.crash(second, restart_as=version(5))
        result = await mesh.client.wait(task_id)

    assert parked.warnings == [
        "Step w waits for other code. "
        "The code gives write another input than the history has: value was 5, and is now 7."
    ]
    assert (result.status, shop.effects) == ("completed", [5, "last"])
