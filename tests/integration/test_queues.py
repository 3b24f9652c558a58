"""Rates, exclusive inputs, priorities and pauses, on the test mesh. `test_queue_faults.py` kills real processes."""

import asyncio
import itertools
import threading
from collections import defaultdict
from datetime import datetime
from decimal import Decimal

import pytest

from taskyard import Agent, Flow, TaskyardError, ToolError, clock, testing
from taskyard.agent.limits import recalls
from taskyard.agent.limits.gate import Gate
from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.contract.limits import Priorities, exclusive_key, priorities_key
from taskyard_planner.adapters.limits import priorities
from tests.mesh import eventually


class Shop:
    """An agent that notes its calls. A call whose `name` is held does not return until it is let go."""

    def __init__(self, concurrency=8):
        self.agent = agent = Agent("shop", concurrency=concurrency)
        self.calls, self.times = [], []
        self.held = defaultdict(asyncio.Event)
        self.failures = set()

        async def call(name):
            self.calls.append(name)
            self.times.append(clock.now())
            if name in self.held:
                await self.held[name].wait()
            if name in self.failures:
                self.failures.remove(name)
                raise ToolError("unavailable", "Try again.")
            return {"name": name}

        @agent.tool(scope="shop:write", rate="1/h")
        async def hourly(name: str) -> dict:
            return await call(name)

        @agent.tool(scope="shop:write", exclusive="order_id", idempotent=True)
        async def change(name: str, order_id: int = 0) -> dict:
            return await call(name)

        @agent.tool(scope="shop:write", exclusive="order_id", risk="high")
        async def refund(name: str, order_id: int) -> dict:
            return await call(name)

        @agent.tool(scope="shop:write")
        async def plain(name: str) -> dict:
            return await call(name)

        @agent.workflow(scope="shop:write")
        async def twice(name: str, flow: Flow) -> dict:
            await flow.call("hourly", {"name": f"{name}-1"})
            return await flow.call("hourly", {"name": f"{name}-2"})

    def hold(self, name):
        return self.held[name].set


def task(capability, name, order_id=None, **fields):
    given = {"name": name} | ({} if order_id is None else {"order_id": order_id})
    return {"task_id": name, "steps": [{"id": "a", "capability": capability, "input": given}], **fields}


async def queue(client, *tasks):
    """Submit each, and wait until it has queued."""
    for each in tasks:
        await client.submit(each)
    for each in tasks:

        async def is_queued(name=each["task_id"]):
            return (await client.get(name)).waiting_for == "queue"

        await eventually(is_queued)


async def completed(client, *names):
    return [(await client.wait(name, timeout=30)).status for name in names] == ["completed"] * len(names)


async def test_a_rate_holds_across_callers_who_take_turns_and_no_budget_runs_out_meanwhile():
    shop = Shop()
    async with testing.mesh(shop.agent) as mesh:
        other = await mesh.client_for("other")
        await mesh.client.ask(task("hourly", "first"))
        await queue(mesh.client, *(task("hourly", name, budget={"seconds": 30}) for name in "abc"))
        await queue(mesh.client, task("hourly", "urgent", priority=5), task("hourly", "gone"))
        await queue(other, task("hourly", "theirs", priority=10), task("hourly", "theirs-too", priority=10))
        (pause,) = (await mesh.client.get("a")).pauses
        await mesh.client.cancel("gone")

        await mesh.advance(seconds=7 * 3600)

        assert (pause.queue, pause.queued_for) == ("rate", "hourly")
        assert await completed(mesh.client, "a", "b", "c", "urgent")
        assert shop.calls == ["first", "urgent", "theirs", "a", "theirs-too", "b", "c"]
        assert min(later - earlier for earlier, later in itertools.pairwise(shop.times)) >= 3600


async def test_sub_tasks_loops_and_workflows_queue_too():
    shop = Shop()
    inner = {"steps": [{"for_each": ["x", "y"], "capability": "hourly", "input": {"name": "${item}"}}]}
    async with testing.mesh(shop.agent) as mesh:
        await mesh.client.submit({"task_id": "parent", "steps": [{"task": inner}], "budget": {"seconds": 30}})
        await eventually(lambda: shop.calls)
        await mesh.client.submit(task("twice", "flow", budget={"seconds": 30}))

        await mesh.advance(seconds=4 * 3600)

        assert await completed(mesh.client, "parent", "flow")
        assert sorted(shop.calls) == ["flow-1", "flow-2", "x", "y"]


async def test_a_key_s_calls_run_in_order_and_hold_neither_a_worker_nor_another_key():
    shop = Shop(concurrency=2)
    let_go = shop.hold("a")
    shop.failures.add("b")
    async with testing.mesh(shop.agent) as mesh:
        await mesh.client.submit(task("change", "a", 0))
        await eventually(lambda: shop.calls)
        # The default, a number and its text are one key.
        await queue(mesh.client, task("change", "b"), task("change", "c", "0"), task("change", "d", 0.0))

        assert (await mesh.client.ask(task("change", "elsewhere", 1))).status == "completed"
        let_go()

        assert await completed(mesh.client, *"abcd")
        assert shop.calls == ["a", "elsewhere", "b", "b", "c", "d"]


@pytest.mark.parametrize(
    ("kind", "one", "same", "other"),
    [
        (Decimal, "1.50", 1.5, "15"),
        (Decimal, "100", "1e2", "-100"),
        (datetime, "2027-01-01T00:00:00Z", "2027-01-01T01:00:00+01:00", "2027-01-01T00:00:00+01:00"),
        (dict, {"a": 1, "b": [2]}, {"b": [2.0], "a": 1.0}, {"a": 2, "b": [1]}),
        (tuple[str, Decimal], ["a", "2.0"], ["a", 2], ["b", 2]),
    ],
)
def test_equal_values_are_one_key_however_they_are_written(kind, one, same, other):
    agent = Agent("shop")

    @agent.tool(scope="shop:write", exclusive="value", rate="1/week")
    def change(value: kind) -> None: ...

    keys = [
        exclusive_key("change", agent.tools["change"].exclusive_value({"value": each})) for each in (one, same, other)
    ]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_that_is_held_up_after_its_turn_does_not_start_together_with_the_next(monkeypatch, idempotent):
    agent, times, pace = Agent("shop"), [], Gate.pace
    is_held, let_go = asyncio.Event(), asyncio.Event()

    @agent.tool(scope="shop:write", rate="1/h", idempotent=idempotent)
    async def hourly(name: str) -> None:
        times.append(clock.now())

    async def stall_once(gate, tool):
        booked = await pace(gate, tool)
        if not is_held.is_set():
            is_held.set()
            await let_go.wait()
        return booked

    monkeypatch.setattr(Gate, "pace", stall_once)
    async with testing.mesh(agent) as mesh:
        await mesh.client.submit(task("hourly", "late"))
        await is_held.wait()
        await queue(mesh.client, task("hourly", "next"))
        await mesh.advance(seconds=4000, patience=0.05)
        await eventually(lambda: times)
        let_go.set()
        await eventually(lambda: _waits_for(mesh.client, "late", "queue"))
        await mesh.advance(seconds=4000)

        assert await completed(mesh.client, "late", "next")
        assert (len(times), times[1] - times[0] >= 3600) == (2, True)


async def test_a_step_that_waits_for_an_operator_holds_no_key_and_a_cancel_frees_one():
    shop = Shop()
    shop.hold("approved")
    async with testing.mesh(shop.agent) as mesh:
        for name in ("undecided", "approved", "next"):
            assert (await mesh.client.ask(task("refund", name, 7))).status == "waiting"
        await mesh.client.approve("approved", "a")
        await eventually(lambda: shop.calls)
        await mesh.client.approve("next", "a")
        await mesh.client.cancel("approved")

        assert await completed(mesh.client, "next")
        assert shop.calls == ["approved", "next"]


async def test_a_key_stays_taken_while_a_cancelled_call_s_thread_runs_on():
    agent, calls, let_go = Agent("shop"), [], threading.Event()

    @agent.tool(scope="shop:write", exclusive="order_id")
    def change(name: str, order_id: int) -> None:
        calls.append(name)
        let_go.wait(60)
        calls.append(f"{name} ended")

    async def was_handed_back():
        events = (await mesh.client.history("b"))["events"]
        return any(event["type"] == "taskyard.queued" and event["data"].get("returned") for event in events)

    async with testing.mesh(agent) as mesh:
        await mesh.client.submit(task("change", "a", 1))
        await eventually(lambda: calls)
        await queue(mesh.client, task("change", "b", 1))
        await mesh.client.cancel("a")
        await eventually(was_handed_back)
        let_go.set()

        assert await completed(mesh.client, "b")
        assert calls == ["a", "a ended", "b", "b ended"]


async def test_a_pause_holds_new_steps_and_those_already_queued_at_the_agent_for_as_long_as_it_lasts():
    shop = Shop(concurrency=1)
    let_go = shop.hold("running")
    async with testing.mesh(shop.agent) as mesh:
        client = mesh.client
        await client.submit(task("plain", "running"))
        await eventually(lambda: shop.calls)
        await client.submit(task("plain", "sent"))
        await eventually(lambda: _waits_for(client, "sent", "shop"))
        (paused,) = await client.pause("plain", reason="An incident")
        await queue(client, task("plain", "new"))
        let_go()
        await eventually(lambda: _waits_for(client, "sent", "queue"))

        assert (paused.name, paused.by, paused.reason) == ("shop/plain", "local", "An incident")
        assert (await client.ask(task("change", "other"))).status == "completed"
        await mesh.advance(seconds=30 * 86400)
        assert shop.calls == ["running", "other"]
        assert await client.resume("shop") == []
        assert await completed(client, "running", "sent", "new")
        assert sorted(shop.calls) == ["new", "other", "running", "sent"]


async def _waits_for(client, name, what):
    return (await client.get(name)).waiting_for == what


async def test_only_an_operator_pauses_and_only_what_the_catalog_has():
    policy = {"callers": {"local": {"scopes": ["*"]}, "bob": {"scopes": ["*"]}}, "operators": ["local"]}
    async with testing.mesh(Shop().agent, policy=policy) as mesh:
        bob = await mesh.client_for("bob")
        await mesh.client.pause("Shop")

        for call, said in [
            (bob.pause("shop"), "Only an operator"),
            (bob.resume("shop"), "Only an operator"),
            (mesh.client.pause("plian"), "plain"),
            (mesh.client.resume("shop/plain"), "All of shop is paused"),
        ]:
            with pytest.raises(TaskyardError, match=said):
                await call
        assert [each.name for each in await bob.paused()] == ["shop/*"]


@pytest.mark.parametrize(("usual", "urgent"), [(None, 3), (-3, None)])
async def test_an_urgent_task_overtakes_its_caller_s_backlog_at_a_busy_agent_and_nobody_else_s(usual, urgent):
    shop = Shop(concurrency=1)
    let_go = shop.hold("running")
    async with testing.mesh(shop.agent) as mesh:
        other = await mesh.client_for("other")
        sent = [(mesh.client, "running", usual), (mesh.client, "a", usual), (other, "theirs", -10)]
        sent += [(mesh.client, "b", usual), (mesh.client, "urgent", urgent)]
        for client, name, priority in sent:
            await client.submit(task("plain", name, priority=priority))
            await eventually(lambda client=client, name=name: _waits_for(client, name, "shop"))
            await eventually(lambda: shop.calls)
        await eventually(lambda: _has_notice(mesh, urgent or 0))
        let_go()

        assert await completed(mesh.client, "a", "b", "urgent")
        assert shop.calls == ["running", "theirs", "urgent", "a", "b"]


@pytest.mark.parametrize("is_capped", [False, True])
async def test_three_priorities_run_in_order_even_if_the_least_urgent_fill_the_agent_s_queue(is_capped, monkeypatch):
    monkeypatch.setattr(priorities, "_USUAL_DELAY_SECONDS", 3600)  # So that only a yield makes priority 0 known.
    shop = Shop(concurrency=1)
    end_running, end_high = shop.hold("running"), shop.hold("high")
    sent = [("running", 0), *((f"low-{number}", -10) for number in range(4)), ("usual", 0), ("high", 10)]
    async with testing.mesh(shop.agent, settings={"max_sent_steps": 3 if is_capped else 64}) as mesh:
        for name, priority in sent:
            await mesh.client.submit(task("plain", name, priority=priority))
            await eventually(lambda name=name: _waits_for(mesh.client, name, "shop"))
            await eventually(lambda: shop.calls)
        await _until_agent_knows(mesh, 10)
        end_running()
        await eventually(lambda: len(shop.calls) > 1)
        if not is_capped:
            await _until_agent_knows(mesh, 0)
        end_high()

        assert await completed(mesh.client, *(name for name, _ in sent))
        assert shop.calls[:3] == ["running", "high", "usual"]


async def _until_agent_knows(mesh, priority):
    await eventually(lambda: _has_notice(mesh, priority))
    await asyncio.sleep(2 * recalls._BACKLOG_SECONDS)  # Until then, a replica goes by what it last read.


async def _has_notice(mesh, priority):
    found = await Bucket(mesh.client._bus, streams.CLAIMS, Priorities).get(priorities_key("shop", "local"))
    return found.value and priority in found.value.last_sent


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rate": "5"}, "is not like"),
        ({"rate": "0/s"}, "is not like"),
        ({"rate": "5/ms"}, "is not like"),
        ({"rate": 5}, "rate"),
        ({"rate": "1/2weeks"}, "at least one call a week"),
        ({"exclusive": "order"}, "order_id"),
        ({"exclusive": "lines"}, "is a list"),
    ],
)
def test_a_limit_that_could_not_hold_is_refused_where_it_is_declared(options, said):
    with pytest.raises(ValueError, match=said):

        @Agent("shop").tool(scope="shop:write", **options)
        def change(order_id: int, lines: list[str] | None = None) -> None: ...
