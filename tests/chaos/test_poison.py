"""Messages that a planner cannot survive, or cannot read."""

import asyncio
import sys

import pytest

from taskyard.bus import jetstream, streams
from tests.chaos.fleet import HERE
from tests.mesh import eventually
from tests.probing import PROBE, QUICK, open_gate, plan, step, steps_that, until_step

pytestmark = pytest.mark.timeout(400)

ENV = QUICK | {"TASKYARD_MAX_CRASHES": "3", "TASKYARD_CLAIM_SECONDS": "15"}


async def dead_letters(client):
    return (await client._connection.request("dead-letters"))["dead_letters"]


@pytest.mark.parametrize(
    ("task_id", "status", "most"), [("die-parsing", "rejected", 5), ("die-planning", "failed", 15)]
)
async def test_a_task_that_crashes_planners_is_given_up_and_blames_no_neighbour(bare_mesh, task_id, status, most):
    """Two crashes are free, and three are counted. On a slow machine, one that comes after a lease is not."""

    def start_planner():
        return bare_mesh._start(
            "planner", [sys.executable, "-P", str(HERE / "fragile.py"), "serve", "planner"], ENV, bool
        )

    planners = [start_planner()]
    bare_mesh.serve("router", "scoper", PROBE, env=ENV)
    async with bare_mesh.client() as client:
        bystander = await client.submit(plan(step("w", "write", gate="open")))
        await until_step(bare_mesh, bystander, "w")
        await client.submit(plan(step("r", "read")), task_id=task_id)

        waiting = asyncio.create_task(client.wait(task_id))
        while not waiting.done():
            await eventually(lambda: waiting.done() or not planners[-1].alive, 60)
            if not planners[-1].alive:
                planners.append(start_planner())
        open_gate(bare_mesh, "open")

        result = await waiting
        assert (result.status, result.error.code) == (status, "tool_failed")
        assert "TASKYARD_MAX_CRASHES" in result.error.message
        assert len(planners) - 1 <= most
        assert (await client.wait(bystander)).status == "completed"
        assert steps_that(bare_mesh, bystander, "began") == ["w"]
        assert [(letter["service"], letter["task_id"]) for letter in await dead_letters(client)] == [
            ("planner", task_id)
        ]


async def test_a_wake_that_cannot_be_read_is_kept_and_leaves_the_queue(bare_mesh):
    bare_mesh.serve("planner", "scoper", env=QUICK)
    async with bare_mesh.client() as client:

        async def is_empty():
            return not (await jetstream.call(client._bus, f"STREAM.INFO.{streams.WAKE}"))["state"]["messages"]

        await jetstream.store(client._bus, "taskyard.wake.tester", b"not a wake")

        await eventually(is_empty)
        assert "cannot read a wake" in (await dead_letters(client))[0]["reason"]
