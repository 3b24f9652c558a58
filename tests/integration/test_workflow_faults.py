"""Workflows on a secure mesh of real processes, which are killed and replaced in the middle of them."""

import asyncio
import signal
from collections import Counter

import pytest

from tests.mesh import ROOT, Mesh, eventually
from tests.probing import PROBE, QUICK, ledger, new_id, open_gate, plan, step, steps_that, until_step

JOURNEYS = ROOT / "tests" / "agents" / "journeys.py"
HOLDS = {"call": "w.write[call]", "once": "once", "again": "again", "wait": None}
"""Where a journey can be held, and the ledger's name for what is then running."""
CLEAN_OUTPUT = ["call", "once", "again"]
CLEAN_STEPS = Counter(["w.write[first]", "w.write[call]", "once", "again", "w.write[finally]"])
MAX_CRASHES = 3


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    env = QUICK | {"TASKYARD_MAX_CRASHES": str(MAX_CRASHES), "TASKYARD_CLAIM_SECONDS": "60"}
    # No test could wait out this drain, so a handover that is seen was made at once.
    with Mesh(tmp_path_factory.mktemp("journeys"), env | {"TASKYARD_DRAIN_SECONDS": "300"}, secure=True) as running:
        for agent in ("probe", "journeys"):
            running.admit("agent", agent)
        running.serve_each("planner", "router", "scoper", PROBE, JOURNEYS)
        yield running


@pytest.fixture
async def client(mesh):
    async with mesh.client() as connected:
        yield connected


def worker(mesh):
    return mesh.services[str(JOURNEYS)]


async def start_held(mesh, client, *places):
    """A journey for each place, held there. The agent has one slot, which a running local step takes, so it is last."""
    tasks = {}
    for place in places:
        tasks[place] = task_id = await client.submit(plan(step("w", "journey", held_in=place)))
        if HOLDS[place]:
            await until_step(mesh, task_id, HOLDS[place])
        else:
            await until_parked(client, task_id)
    return tasks


async def until_parked(client, task_id):
    async for event in client.events(task_id):
        if event["type"] == "taskyard.park":
            return


async def finish(mesh, client, task_id):
    """Let a journey go on. Gives its output, and how often each of its steps began."""
    if (await client.get(task_id)).waiting_for == "signal:go":
        await client.signal(task_id, "go")
    open_gate(mesh, task_id)
    result = await client.wait(task_id)
    assert result.status == "completed", result.answer
    assert not ledger(mesh, task_id, "caught")
    return result.results["w"].output, Counter(steps_that(mesh, task_id, "began"))


async def until_loaded(mesh, task_id, process):
    await eventually(lambda: any(line["pid"] == process.pid for line in ledger(mesh, task_id, "loaded")))


async def test_a_kill_repeats_only_the_local_step_that_is_idempotent(mesh, client):
    tasks = await start_held(mesh, client, "wait", "call", "again")

    worker(mesh).kill()
    await asyncio.to_thread(mesh.serve, JOURNEYS)

    assert await finish(mesh, client, tasks["again"]) == (CLEAN_OUTPUT, CLEAN_STEPS + Counter(["again"]))
    assert await finish(mesh, client, tasks["call"]) == (CLEAN_OUTPUT, CLEAN_STEPS)
    assert await finish(mesh, client, tasks["wait"]) == (CLEAN_OUTPUT, CLEAN_STEPS)


async def test_a_kill_in_a_local_step_that_is_not_idempotent_gives_outcome_unknown(mesh, client):
    tasks = await start_held(mesh, client, "once")

    worker(mesh).kill()
    await asyncio.to_thread(mesh.serve, JOURNEYS)

    assert await finish(mesh, client, tasks["once"]) == (["call", "outcome_unknown", "again"], CLEAN_STEPS)


async def test_a_deploy_hands_over_at_once_but_lets_a_local_step_finish_and_shows_the_code_nothing(mesh, client):
    tasks, old = await start_held(mesh, client, "wait", "call", "once"), worker(mesh)
    new = await asyncio.to_thread(mesh.serve, JOURNEYS)

    old.signal(signal.SIGTERM)
    await until_loaded(mesh, tasks["call"], new)

    assert old.alive
    assert "w.write[finally]" not in steps_that(mesh, tasks["call"], "began")
    for place in ("once", "call", "wait"):
        assert await finish(mesh, client, tasks[place]) == (CLEAN_OUTPUT, CLEAN_STEPS)
    assert await asyncio.to_thread(old.wait) == 0
    ran_in = {line["step"]: line["pid"] for line in ledger(mesh, tasks["once"], "ended")}
    assert (ran_in["once"], ran_in["again"]) == (old.pid, new.pid)
    assert "Traceback" not in old.log()


async def test_a_deploy_keeps_the_report_of_a_local_step_until_a_planner_takes_it(mesh, client):
    worker(mesh).kill()
    old = await asyncio.to_thread(mesh.serve, JOURNEYS, env={"TASKYARD_DRAIN_SECONDS": "0.01"})
    task_id = (await start_held(mesh, client, "once"))["once"]
    mesh.services["planner"].kill()
    open_gate(mesh, task_id)
    await until_step(mesh, task_id, "once", "ended")

    old.signal(signal.SIGTERM)
    await asyncio.to_thread(old.wait_for_log, "Waiting up to")
    await asyncio.to_thread(mesh.serve_each, "planner", JOURNEYS)

    assert await finish(mesh, client, task_id) == (CLEAN_OUTPUT, CLEAN_STEPS)
    assert await asyncio.to_thread(old.wait) == 0


@pytest.mark.parametrize("victim", ["planner", "nats"])
async def test_the_loss_of_the_planner_or_of_nats_repeats_nothing(mesh, client, victim):
    tasks = await start_held(mesh, client, "wait", "call", "once")

    if victim == "nats":
        mesh.kill_nats()
        await asyncio.to_thread(mesh.start_nats)
    else:
        mesh.services["planner"].kill()
        await asyncio.to_thread(mesh.serve, "planner")

    async with mesh.client() as after:
        for place in ("once", "call", "wait"):
            assert await finish(mesh, after, tasks[place]) == (CLEAN_OUTPUT, CLEAN_STEPS)


async def test_an_agent_with_one_slot_serves_the_calls_of_200_of_its_own_workflows(client):
    tasks = [plan(step("w", "quadruple" if number % 10 else "octuple", number=number)) for number in range(200)]

    results = await asyncio.gather(*map(client.ask, tasks))

    assert [result.results["w"].output for result in results] == [n * (4 if n % 10 else 8) for n in range(200)]


async def test_a_workflow_that_kills_its_worker_is_given_up_and_undone_and_blames_no_neighbour(mesh, client):
    tasks, task_id = await start_held(mesh, client, "wait", "call"), new_id()

    asking = asyncio.create_task(client.ask(plan(step("w", "fatal")), task_id=task_id))
    while not (asking.done() and worker(mesh).alive):
        await eventually(lambda: asking.done() or not worker(mesh).alive, 60)
        if not worker(mesh).alive:
            mesh.serve(JOURNEYS, wait=False)

    result = asking.result()
    assert (result.status, result.error.code) == ("failed", "tool_failed")
    assert "TASKYARD_MAX_CRASHES" in result.error.message
    assert len(ledger(mesh, task_id, "died")) == MAX_CRASHES
    assert steps_that(mesh, task_id, "began") == ["w.write[first]", "w.write[first].undo"]
    for neighbour in tasks.values():
        assert await finish(mesh, client, neighbour) == (CLEAN_OUTPUT, CLEAN_STEPS)
