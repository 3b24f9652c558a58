"""Full queues, a full disk, expiry, and fairness between callers."""

import asyncio
import json

import nats
import pytest

from taskyard import TaskyardError
from tests.mesh import eventually
from tests.probing import PROBE, QUICK, ledger, open_gate, plan, step, until_step

CORE = ("planner", "router", "scoper", PROBE)


async def is_gone(client, task_id):
    try:
        await client.get(task_id)
    except TaskyardError as error:
        return error.code == "not_found"
    return False


async def output_of(client, task_id, name):
    return (result := (await client.get(task_id)).results.get(name)) and result.output


async def test_a_caller_whose_queue_is_full_is_refused_and_others_are_not(bare_mesh):
    bare_mesh.serve(*CORE, env=QUICK | {"TASKYARD_MAX_QUEUED_TASKS": "3"})
    held = plan(step("r", "read", gate="open"))
    async with bare_mesh.client("hog") as hog, bare_mesh.client("other") as other:
        accepted = [await hog.submit(held) for _ in range(3)]

        asked = await hog.ask(held)
        with pytest.raises(TaskyardError) as submitted:
            await hog.submit(held)

        assert (asked.status, asked.error.code, submitted.value.code) == ("rejected", "overloaded", "overloaded")
        assert "TASKYARD_MAX_QUEUED_TASKS" in asked.error.message
        assert (await other.ask(plan(step("r", "read")))).status == "completed"
        open_gate(bare_mesh, "open")
        assert [(await hog.wait(task_id)).status for task_id in accepted] == ["completed"] * 3


async def test_only_tasks_that_are_finished_and_audited_expire(bare_mesh):
    env = QUICK | {"TASKYARD_RETENTION_SECONDS": "0.4"}
    bare_mesh.serve(*CORE, env=env)
    big = plan(step("a", "make-text", size=2_000_000), step("w", "write"), task_id="done")
    async with bare_mesh.client() as client, await nats.connect(bare_mesh.url) as plain:
        await client.ask(big)
        parked = await client.ask(plan(step("l", "launch")))
        running = await client.submit(plan(step("r", "read", gate="open")))
        nested = {"id": "sub", "task": plan({"id": "inner", "task": plan(step("w", "write"))})}
        waiting = await client.submit(plan(nested, {"id": "shipped", "wait": {"signal": "shipped"}}))
        child = (await eventually(lambda: output_of(client, waiting, "sub")))["task_id"]
        grandchild = (await output_of(client, child, "inner"))["task_id"]
        last = (await client.ask(plan(step("r", "read")))).task_id
        await asyncio.sleep(1)  # Well past the retention, with no auditor.
        assert (await client.get("done")).status == "completed"

        bare_mesh.serve("auditor", env=env)
        await eventually(lambda: is_gone(client, "done"))

        assert [(await client.get(name)).status for name in (parked.task_id, running)] == ["waiting", "running"]
        # A finished sub-task is kept for as long as its parent.
        await eventually(lambda: is_gone(client, last))
        assert [(await client.get(name)).status for name in (child, grandchild)] == ["completed", "completed"]
        await client.signal(waiting, "shipped")
        await eventually(lambda: is_gone(client, grandchild))

        async def no_blob_is_left():
            return (await plain.jetstream().stream_info("TASKYARD_BLOBS")).state.messages == 0

        await eventually(no_blob_is_left)  # They are erased just after the journal.
        assert (await client.ask(big)).status == "completed"
        await eventually(lambda: is_gone(client, "done"))
    assert len(ledger(bare_mesh, "done", "began")) == 2
    finishes = bare_mesh.command("audit", "export", "--task", "done", "--type", "finish").stdout.splitlines()
    assert len(finishes) == 2


async def test_one_caller_s_backlog_does_not_go_ahead_of_another_s_task(bare_mesh):
    backlog = 3000
    bare_mesh.serve(*CORE, env=QUICK | {"TASKYARD_LEASE_SECONDS": "10"}).terminate()
    body = json.dumps(plan(step("r", "read"))).encode()
    async with bare_mesh.client("other") as other, await nats.connect(bare_mesh.url) as plain:
        for _ in range(backlog // 100):
            await asyncio.gather(*(plain.jetstream().publish("taskyard.submit.hog", body) for _ in range(100)))
        last_in_line = await other.submit(plan(step("r", "read")))

        bare_mesh.serve(*CORE, env={"TASKYARD_EMBEDDINGS": "off"})
        await until_step(bare_mesh, last_in_line, "r")

    place = [line["task"] for line in ledger(bare_mesh, what="began")].index(last_in_line)
    assert place < backlog / 3


async def test_a_stuck_agent_holds_up_no_other_agent_s_steps(bare_mesh):
    bare_mesh.serve(*CORE, "utility-agent", env=QUICK | {"TASKYARD_MAX_SENT_STEPS": "10"})
    async with bare_mesh.client() as client, await nats.connect(bare_mesh.url) as plain:
        for _ in range(200):
            await client.submit(plan(step("r", "read", gate="never")))

        assert (await client.ask(plan(step("e", "echo", value=1)))).status == "completed"
        info = await plain.jetstream().consumer_info("TASKYARD_STEPS", "probe")
        assert info.num_pending + info.num_ack_pending == 10
