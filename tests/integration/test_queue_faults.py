"""Rates, keys and pauses on a secure mesh with two planners and two replicas, while processes are killed."""

import asyncio
import json

import pytest

from tests.mesh import ROOT, Mesh, eventually
from tests.probing import plan, step

BANK = ROOT / "tests" / "agents" / "bank.py"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queues")
    settings = {"TASKYARD_LEASE_SECONDS": "2", "TASKYARD_CLAIM_SECONDS": "2", "TASKYARD_EMBEDDINGS": "off"}
    with Mesh(folder, settings | {"BANK_LOG": str(folder / "calls")}, secure=True) as running:
        running.admit("agent", "bank")
        running.serve("router", "scoper", "auditor")
        running.planners = running.serve_each("planner", "planner")
        running.banks = running.serve_each(BANK, BANK)
        yield running


@pytest.fixture
def calls(mesh):
    (log := mesh.folder / "calls").write_text("")
    return lambda: [json.loads(line) for line in log.read_text().split("\n")[:-1]]


async def statuses(client, ids):
    return [(await client.wait(each, timeout=60)).status for each in ids]


async def test_a_burst_that_was_paused_keeps_to_the_rate_through_the_death_of_every_planner(mesh, calls):
    async with mesh.client("local") as client:
        paused = await asyncio.to_thread(mesh.command, "pause", "send", "--reason", "Audit")
        ids = [await client.submit(plan(step("a", "send", n=n))) for n in range(40)]

        async def last_is_queued():
            return (await client.get(ids[-1])).waiting_for == "queue"

        await eventually(last_is_queued)
        shown = await asyncio.to_thread(mesh.command, "status", ids[-1])
        assert ("Audit" in paused.stdout, "send, which is paused" in shown.stdout + shown.stderr) == (True, True)
        assert calls() == []

        await client.resume("bank")
        await eventually(lambda: len(calls()) >= 5)
        for planner in mesh.planners:
            planner.kill()
        mesh.planners = await asyncio.to_thread(mesh.serve_each, "planner", "planner")

        assert await statuses(client, ids) == ["completed"] * 40
    times = sorted(call["at"] for call in calls())
    assert sorted(call["n"] for call in calls()) == list(range(40))
    assert times[-1] - times[0] >= 39 / 20


async def test_a_dead_holder_s_key_is_freed_and_its_line_goes_on_in_order(mesh, calls):
    async with mesh.client("local") as client:
        stuck = await client.submit(plan(step("a", "post", n=0, account="A-1", seconds=600)))
        (first,) = await eventually(calls)
        ids = [await client.submit(plan(step("a", "post", n=n, account="A-1"))) for n in range(1, 9)]
        next(bank for bank in mesh.banks if bank.pid == first["pid"]).kill()

        assert await statuses(client, ids) == ["completed"] * 8
        assert (await client.wait(stuck)).results["a"].error.code == "outcome_unknown"
    assert [(call["what"], call["n"]) for call in calls()[1:]] == [
        (what, n) for n in range(1, 9) for what in ("began", "ended")
    ]
