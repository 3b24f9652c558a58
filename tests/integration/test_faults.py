"""Promises 1 and 2, one fault at a time. `make chaos` mixes them."""

import asyncio
import contextlib
import json

import nats
import pytest

from tests.mesh import Mesh, eventually
from tests.probing import (
    PROBE,
    QUICK,
    all_events,
    codes,
    kinds,
    ledger,
    new_id,
    open_gate,
    plan,
    step,
    steps_that,
    until_step,
)

LEASE = float(QUICK["TASKYARD_LEASE_SECONDS"])
CLAIM = float(QUICK["TASKYARD_CLAIM_SECONDS"])


class Yard:
    """A mesh whose parts a test may stop. What it stops is started again for the next."""

    def __init__(self, mesh):
        self.mesh = mesh
        self.parts = {"planner": None, "router": None, "scoper": None, "auditor": None, "probe": None}
        self.extras = []

    def __getitem__(self, name):
        return self.parts[name]

    def _launch(self, name, env=None):
        return self.mesh.serve(PROBE if name == "probe" else name, env=env, wait=False)

    async def start(self, *names):
        for name in names:
            self.parts[name] = self._launch(name)
        for name in names:
            await asyncio.to_thread(self.parts[name].wait_ready)

    async def add(self, name, env=None):
        self.extras.append(process := self._launch(name, env))
        await asyncio.to_thread(process.wait_ready)
        return process

    async def heal(self):
        while self.extras:
            self.extras.pop().kill()
        for process in filter(None, self.parts.values()):
            process.thaw()
        self.mesh.start_nats()
        await self.start(*(name for name, process in self.parts.items() if process is None or not process.alive))


@pytest.fixture(scope="module")
def _yard(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("faults"), QUICK) as mesh:
        yield Yard(mesh)


@pytest.fixture
async def yard(_yard):
    await _yard.heal()
    return _yard


@pytest.fixture
def mesh(yard):
    return yard.mesh


@pytest.fixture
async def client(mesh):
    async with mesh.client() as connected:
        yield connected


@pytest.fixture
async def plain(mesh):
    async with await nats.connect(mesh.url, reconnect_time_wait=0.1) as connection:
        yield connection


def three_steps(task_id, middle):
    return plan(step("one", "write"), step("two", middle, gate=task_id), step("three", "write"), task_id=task_id)


async def has_event(client, task_id, kind, count=1):
    async for event in client.events(task_id):
        count -= event["type"] == f"taskyard.{kind}"
        if not count:
            return
    raise AssertionError(f"The task finished with no {kind} event.")


async def queued_steps(plain):
    return (await plain.jetstream().stream_info("TASKYARD_STEPS")).state.messages


async def no_steps_queued(plain):
    return await queued_steps(plain) == 0


async def outlast(seconds):
    """For the few tests whose subject is that a timer passes and nothing happens."""
    await asyncio.sleep(seconds)


@pytest.mark.parametrize("middle", ["read", "write"])
async def test_a_killed_planner_s_successor_repeats_nothing_and_replies(yard, mesh, client, plain, middle):
    task_id = new_id()
    asking = asyncio.create_task(
        plain.request("taskyard.ask.tester", json.dumps(three_steps(task_id, middle)).encode(), 60)
    )
    await until_step(mesh, task_id, "two")

    yard["planner"].kill()
    await yard.start("planner")
    await has_event(client, task_id, "takeover")
    open_gate(mesh, task_id)

    assert json.loads((await asking).data)["status"] == "completed"
    assert steps_that(mesh, task_id, "began") == ["one", "two", "three"]
    assert kinds(await all_events(client, task_id)).count("finish") == 1


async def test_a_reply_that_came_while_no_planner_was_up_is_not_lost(yard, mesh, client):
    task_id = await client.submit(three_steps(task_id := new_id(), "write"))
    await until_step(mesh, task_id, "two")

    yard["planner"].kill()
    open_gate(mesh, task_id)
    await until_step(mesh, task_id, "two", "ended")
    yard["probe"].terminate()
    await yard.start("planner", "probe")

    assert (await client.wait(task_id)).status == "completed"
    assert steps_that(mesh, task_id, "began") == ["one", "two", "three"]


@pytest.mark.parametrize(("middle", "ends", "runs"), [("read", "ok", 2), ("write", "outcome_unknown", 1)])
async def test_killing_agent_then_planner_repeats_only_what_is_safe(yard, mesh, client, middle, ends, runs):
    task_id = await client.submit(three_steps(task_id := new_id(), middle) | {"on_failure": "continue"})
    await until_step(mesh, task_id, "two")

    yard["probe"].kill()
    yard["planner"].kill()
    open_gate(mesh, task_id)
    await yard.start("planner", "probe")

    assert codes(await client.wait(task_id)) == {"one": "ok", "two": ends, "three": "ok"}
    assert steps_that(mesh, task_id, "began") == ["one", *["two"] * runs, "three"]


async def test_a_frozen_planner_that_wakes_changes_nothing(yard, mesh, client):
    task_id = await client.submit(three_steps(task_id := new_id(), "read"))
    await until_step(mesh, task_id, "two")

    yard["planner"].freeze()
    open_gate(mesh, task_id)  # Its reply now waits in the frozen planner's socket.
    successor = await yard.add("planner")
    result = await client.wait(task_id)
    events = await all_events(client, task_id)
    successor.terminate()
    yard["planner"].thaw()
    await eventually(lambda: "Another planner has taken over" in yard["planner"].log())

    assert result.status == "completed"
    assert await all_events(client, task_id) == events
    assert steps_that(mesh, task_id, "began") == ["one", "two", "three"]


async def test_a_frozen_agent_that_wakes_changes_nothing(yard, mesh, client):
    task_id = await client.submit(plan(step("w", "write", gate=(task_id := new_id()))), task_id=task_id)
    await until_step(mesh, task_id, "w")

    yard["probe"].freeze()
    await yard.add("probe")
    result = await client.wait(task_id)
    yard["probe"].thaw()
    await until_step(mesh, task_id, "w", "stopped")

    assert codes(result) == {"w": "outcome_unknown"}
    assert await client.get(task_id) == result
    assert [line["what"] for line in ledger(mesh, task_id)] == ["began", "stopped"]


async def test_a_step_that_was_sent_to_a_frozen_agent_runs_only_elsewhere(yard, mesh, client, plain):
    yard["probe"].freeze()
    task_id = await client.submit(plan(step("r", "read")))
    other = await yard.add("probe")
    await client.wait(task_id)
    other.terminate()
    yard["probe"].thaw()

    assert (await client.ask(plan(step("r", "read")))).status == "completed"
    assert [line["pid"] for line in ledger(mesh, task_id, "began")] == [other.pid]


async def test_long_steps_run_once_and_a_worker_pulls_only_for_free_slots(yard, mesh, client):
    yard["probe"].terminate()
    await asyncio.gather(*(yard.add("probe", {"PROBE_CONCURRENCY": "2"}) for _ in range(2)))
    task_id = new_id()
    steps = [step(f"s{n}", ("read", "write")[n % 2], gate=task_id) for n in range(10)]
    await client.submit(plan(*steps, parallel=True), task_id=task_id)
    await eventually(lambda: len(ledger(mesh, task_id)) == 4)

    await outlast(3 * LEASE)
    pids = sorted(line["pid"] for line in ledger(mesh, task_id))
    open_gate(mesh, task_id)

    assert pids == sorted(process.pid for process in yard.extras * 2)
    assert (await client.wait(task_id)).status == "completed"
    assert sorted(steps_that(mesh, task_id, "began")) == [f"s{n}" for n in range(10)]


async def test_a_live_worker_keeps_its_claim_through_an_outage_of_nats(yard, mesh, client):
    await yard.add("probe")
    task_id = new_id()
    asking = asyncio.create_task(client.ask(three_steps(task_id, "write")))
    await until_step(mesh, task_id, "two")

    mesh.kill_nats()
    open_gate(mesh, task_id)
    await until_step(mesh, task_id, "two", "ended")
    await outlast(2 * CLAIM)
    mesh.start_nats()

    assert (await asking).status == "completed"
    assert steps_that(mesh, task_id, "began") == ["one", "two", "three"]


async def test_a_crash_of_nats_leaves_nothing_in_a_queue_that_nobody_will_get(yard, mesh, client, plain):
    held = await client.submit(plan(step("r", "read", gate=(held := new_id()))), task_id=held)
    await until_step(mesh, held, "r")
    for _ in range(3):
        asking = asyncio.gather(*(client.ask(plan(step("a", "read"), step("b", "write"))) for _ in range(100)))
        enough = len(ledger(mesh)) + 200
        await eventually(lambda: len(ledger(mesh)) > enough)  # noqa: B023
        mesh.kill_nats()
        mesh.start_nats()
        assert {result.status for result in await asking} == {"completed"}
    open_gate(mesh, held)

    async def empty():
        names = ("TASKYARD_TASKS", "TASKYARD_STEPS")
        return not any([(await plain.jetstream().stream_info(name)).state.messages for name in names])

    assert (await client.wait(held)).status == "completed"
    await eventually(empty)


async def test_steps_that_were_queued_when_nats_died_are_sent_again(yard, mesh, client, plain):
    yard["probe"].terminate()
    task_id = await client.submit(plan(step("a", "read"), step("b", "write"), parallel=True))

    async def both_queued():
        return await queued_steps(plain) == 2

    await eventually(both_queued)
    mesh.kill_nats()
    mesh.start_nats()
    await yard.start("probe")

    assert (await client.wait(task_id)).status == "completed"
    assert sorted(steps_that(mesh, task_id, "began")) == ["a", "b"]


async def sent_again(plain):
    with contextlib.suppress(nats.errors.Error):
        return (await plain.jetstream().consumer_info("TASKYARD_STEPS", "probe")).num_ack_pending


async def test_a_running_step_that_is_sent_again_waits_for_its_first_copy(mesh, client, plain):
    task_id = await client.submit(plan(step("r", "read", gate=(task_id := new_id()))), task_id=task_id)
    await until_step(mesh, task_id, "r")

    mesh.kill_nats()
    mesh.start_nats()
    await eventually(lambda: sent_again(plain))
    open_gate(mesh, task_id)

    assert (await client.wait(task_id)).status == "completed"
    assert steps_that(mesh, task_id, "began") == ["r"]


async def test_a_tool_gets_its_sub_task_s_result_after_nats_and_its_planner_have_died(yard, mesh, client, plain):
    inner = new_id()
    task_id = await client.submit(plan(step("d", "delegate", task=plan(step(inner, "read", gate=inner)))))
    await until_step(mesh, None, inner)

    yard["planner"].kill()
    mesh.kill_nats()
    mesh.start_nats()
    await yard.start("planner")
    await eventually(lambda: sent_again(plain))
    open_gate(mesh, inner)

    assert (await client.wait(task_id, timeout=20)).status == "completed"


async def test_a_known_capability_needs_no_router_until_the_catalog_changes(yard, mesh, client):
    async def asked_with_no_router():
        await yard.heal()
        assert (await client.ask(plan(step("r", "read")))).status == "completed"
        yard["router"].kill()
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(client.ask(plan(step("r", "read"))), 10)

    # A route is kept for one revision of the catalog. After an earlier test's restart of NATS, that may still change.
    assert (await eventually(asked_with_no_router, timeout=60)).status == "completed"

    await yard.add("utility-agent")
    await eventually(lambda: offers(client, "echo"))
    task_id = await client.submit(plan(step("r", "read")))

    async def waiting_for_the_router():
        return (await client.get(task_id)).waiting_for == "router"

    await eventually(waiting_for_the_router)
    await yard.start("router")
    assert (await client.wait(task_id)).status == "completed"


async def offers(client, name):
    return any(tool["name"] == name for tool in await client.tools())


async def test_idle_services_outlive_a_restart_of_nats(yard, mesh, client):
    mesh.kill_nats()
    mesh.start_nats()

    result = await client.ask(plan(step("w", "write")))

    assert result.status == "completed"
    assert (await client.list()).tasks[0].task_id == result.task_id
    assert all(process.alive for process in yard.parts.values())


async def test_a_sleep_and_a_wait_outlive_a_restart_of_everything(yard, mesh, client):
    shipped = {"id": "shipped", "wait": {"signal": "shipped", "timeout": 365 * 24 * 3600}}
    paid = step("pay", "write") | {"undo": {"capability": "write"}}
    waiting = await client.submit(
        plan(paid, {"id": "sub", "task": plan(shipped)}, step("x", "flaky", code="invalid_input"))
    )
    await has_event(client, waiting, "park")
    sleeping = await client.submit(plan({"id": "nap", "sleep": 2}, step("w", "write")))
    await has_event(client, sleeping, "wait")

    for process in yard.parts.values():
        process.kill()
    mesh.kill_nats()
    await yard.heal()

    assert (await client.wait(sleeping, timeout=60)).status == "completed"
    assert (await client.get(waiting)).waiting_for == "signal:shipped"
    await client.signal(waiting, "shipped")
    assert list((await client.wait(waiting, timeout=60)).undone) == ["pay"]
    assert steps_that(mesh, waiting, "began") == ["pay", "x", "pay.undo"]


async def test_services_start_before_nats_and_in_any_order(tmp_path):
    with Mesh(tmp_path, QUICK, nats=False) as mesh:
        agent = mesh.serve(PROBE, wait=False)
        agent.wait_for_log("NATS at")
        mesh.start_nats()
        agent.wait_for_log("No planner has started")
        mesh.serve("scoper", "router", "planner")
        async with mesh.client() as client:
            assert (await client.ask(plan(step("w", "write")))).status == "completed"


@pytest.mark.parametrize(
    ("stream", "consumer"), [("TASKYARD_TASKS", "planner"), ("TASKYARD_WAKE", "planner"), ("TASKYARD_STEPS", "probe")]
)
async def test_a_deleted_consumer_comes_back(mesh, client, plain, stream, consumer):
    running = await client.submit(three_steps(running := new_id(), "write"))
    await until_step(mesh, running, "two")

    await plain.jetstream().delete_consumer(stream, consumer)

    assert (await client.ask(plan({"id": "sub", "task": plan(step("w", "write"))}))).status == "completed"
    open_gate(mesh, running)
    assert (await client.wait(running)).status == "completed"
    assert steps_that(mesh, running, "began") == ["one", "two", "three"]


async def test_a_task_waits_for_each_service_that_is_down_and_the_audit_catches_up(yard, mesh, client):
    for process in yard.parts.values():
        process.kill()
    task_id = await client.submit(plan(step("w", "write")))

    async def waiting_for(name):
        result = await client.get(task_id)
        return (result.status, result.waiting_for) == ("running", name)

    await yard.start("planner")
    for name in ("router", "scoper", "probe"):
        await eventually(lambda: waiting_for(name))  # noqa: B023
        await yard.start(name)
    events = await all_events(client, task_id)
    await yard.start("auditor")

    assert events[-1]["data"]["status"] == "completed"
    assert (await client.list()).tasks[0].task_id == task_id
    audited = mesh.command("audit", "export", "--task", task_id).stdout.splitlines()
    assert [json.loads(line)["id"] for line in audited] == [event["id"] for event in events]


async def test_a_cancel_deletes_queued_steps_even_after_a_takeover(yard, mesh, client, plain):
    yard["probe"].terminate()
    task_id = await client.submit(plan(step("a", "read"), step("b", "write"), parallel=True))
    await eventually(lambda: queued_steps(plain))
    yard["planner"].kill()
    await yard.start("planner")
    await has_event(client, task_id, "takeover")

    assert (await client.cancel(task_id)).status == "cancelled"
    await eventually(lambda: no_steps_queued(plain))
    await yard.start("probe")
    assert (await client.ask(plan(step("r", "read")))).status == "completed"
    assert ledger(mesh, task_id) == []


async def test_a_late_copy_of_a_step_does_not_wait_for_its_sub_task_for_ever(yard, mesh, client, plain):
    inner, last = new_id(), new_id()
    task = plan(step("d", "delegate", task=plan(step(inner, "read", gate=inner))), step("last", "read", gate=last))
    task_id = await client.submit(task)
    await until_step(mesh, None, inner)
    run = (await anext(client.events(task_id)))["data"]["run"]
    copy = await plain.jetstream().get_last_msg("TASKYARD_STEPS", f"taskyard.step.probe.{run}.0-1")
    open_gate(mesh, inner)
    await until_step(mesh, task_id, "last")
    yard["probe"].kill()
    await plain.jetstream().publish(copy.subject, copy.data, headers=copy.headers)
    open_gate(mesh, last)
    await yard.start("probe")

    assert (await client.wait(task_id)).status == "completed"
    await eventually(lambda: no_steps_queued(plain))


async def test_a_rolling_restart_under_load_fails_no_task(yard, mesh, client):
    results, restarting = [], True

    async def load():
        while restarting:
            results.append(await client.ask(plan(step("a", "write", seconds=0.2), step("b", "read"))))

    callers = [asyncio.create_task(load()) for _ in range(16)]
    for name, old in list(yard.parts.items()):
        so_far = len(results)
        stopping = asyncio.create_task(asyncio.to_thread(old.terminate))
        await yard.start(name)
        assert await stopping == 0
        await eventually(lambda: len(results) > so_far + 16)  # noqa: B023
    restarting = False
    await asyncio.gather(*callers)

    assert {result.status for result in results} == {"completed"}
    asked = {result.task_id for result in results}
    writes = [line["task"] for line in ledger(mesh, what="began") if line["step"] == "a" and line["task"] in asked]
    assert sorted(writes) == sorted(asked)


async def test_a_step_that_crashes_its_worker_is_given_up_and_blames_no_neighbour(yard, mesh, client):
    bystander = await client.submit(plan(step("r", "read", seconds=0.5)))
    await until_step(mesh, bystander, "r")
    asking = asyncio.gather(client.ask(plan(step("boom", "crash"))), client.wait(bystander))

    while not asking.done():
        await eventually(lambda: asking.done() or not yard["probe"].alive)
        if not yard["probe"].alive:
            yard.parts["probe"] = mesh.serve(PROBE, wait=False)
    poisoned, innocent = await asking

    assert (codes(poisoned), innocent.status) == ({"boom": "tool_failed"}, "completed")
    assert len(ledger(mesh, poisoned.task_id)) == 4
    letters = (await client._connection.request("dead-letters"))["dead_letters"]
    (letter,) = (letter for letter in letters if letter["task_id"] == poisoned.task_id)
    assert (letter["service"], letter["step"], letter["body"]) == ("probe", "boom", {"tool": "crash", "input": {}})


async def test_a_message_that_is_no_step_is_kept_and_blocks_nobody(client, plain):
    await plain.jetstream().publish("taskyard.step.probe.junk.0-1", b"not a step")

    assert (await client.ask(plan(step("r", "read")))).status == "completed"
    await eventually(lambda: no_steps_queued(plain))
    letters = (await client._connection.request("dead-letters"))["dead_letters"]
    assert "cannot read the step" in letters[-1]["reason"]
