"""JetStream's store is full, or has lost a consumer's files."""

import asyncio
import contextlib
import json
import shutil

import nats
import pytest

from taskyard import TaskyardError
from taskyard.bus import blobs, jetstream
from taskyard_cli.runner.nats_server import READY_LINE
from tests.mesh import Mesh, nats_server
from tests.probing import PROBE, QUICK, all_events, ledger, open_gate, plan, step, steps_that, until_step

CORE = ("planner", "router", "scoper", "auditor", PROBE)
ENV = QUICK | {"TASKYARD_CLAIM_SECONDS": "5"}


@pytest.fixture
def mesh(tmp_path):
    with Mesh(tmp_path, ENV, nats=False) as mesh:
        (tmp_path / "nats.conf").write_text("jetstream { max_file_store: 4MB }")
        command = [*nats_server().command(mesh.port, tmp_path / "nats"), "--config", str(tmp_path / "nats.conf")]
        mesh._start("nats-server", command, None, lambda log: READY_LINE in log).wait_ready()
        mesh.serve(*CORE)
        yield mesh


async def fill(client):
    """With large pieces, so that the store ends well over its limit, and acknowledgements free too little."""
    with contextlib.suppress(jetstream.FullError):
        for n in range(100):
            await jetstream.store(client._bus, f"{blobs.prefix('filler', '0')}{n}", bytes(900_000))
        pytest.fail("The store never filled.")


async def make_room(client):
    await blobs.erase(client._bus, "filler", "0")


async def test_new_tasks_are_refused_and_accepted_ones_finish_once_there_is_room(mesh):
    async with mesh.client() as client, await nats.connect(mesh.url) as plain:
        accepted = await client.submit(plan(step("one", "write", gate="open"), step("two", "write")))
        await until_step(mesh, accepted, "one")
        await fill(client)
        open_gate(mesh, "open")
        await until_step(mesh, accepted, "one", "ended")

        asked = await client.ask(plan(step("w", "write")), task_id="late", timeout=20)
        with pytest.raises(TaskyardError) as submitted:
            await client.submit(plan(step("w", "write")))
        writes = await plain.subscribe("$KV.>")
        await asyncio.sleep(2)  # The subject here is what happens in a stretch of time.

        assert (asked.status, asked.error.code, submitted.value.code) == ("rejected", "overloaded", "overloaded")
        assert 0 < writes.pending_msgs < 30, "the agent should try again, and with pauses"
        assert (await client.get(accepted)).status == "running"
        await make_room(client)
        assert (await client.wait(accepted)).status == "completed"
        assert steps_that(mesh, accepted, "began") == ["one", "two"]
        assert (await client.ask(plan(step("r", "read")), task_id="late")).status == "completed"
        assert "Traceback" not in mesh.services["planner"].log()


async def test_when_a_start_cannot_be_stored_an_ask_is_refused_and_a_submitted_task_waits(mesh):
    async with mesh.client() as client, await nats.connect(mesh.url) as plain:
        done = await client.ask(plan(step("r", "read")), task_id="done")
        mesh.services["planner"].terminate()
        submitted = await client.submit(plan(step("w", "write")))
        replies = await plain.subscribe(plain.new_inbox())
        asks = {
            "small": plan(step("w", "write")),
            "large": plan(step("w", "write", value="x" * 70_000)),
            "done": plan(step("r", "read")),
        }
        for task_id, task in asks.items():  # As a planner queues them.
            headers = {"Taskyard-Ask": task_id, "Reply-To": replies.subject}
            await jetstream.store(client._bus, "taskyard.submit.tester", json.dumps(task).encode(), headers)
        await fill(client)
        mesh.serve("planner")

        results = [json.loads((await replies.next_msg(20)).data) for _ in asks]

        codes = {result["task_id"]: result["error"] and result["error"]["code"] for result in results}
        assert codes == {"small": "overloaded", "large": "overloaded", "done": None}
        await make_room(client)
        await asyncio.to_thread(mesh.serve, *CORE[1:])
        assert (await all_events(client, submitted))[-1]["data"]["status"] == "completed"
        assert {line["task"] for line in ledger(mesh)} == {done.task_id, submitted}


async def test_a_planner_starts_though_the_server_has_removed_its_consumer_s_files(bare_mesh):
    bare_mesh.serve("planner").terminate()
    (files,) = (bare_mesh.folder / "nats").glob("jetstream/*/streams/TASKYARD_TASKS/obs/planner")
    shutil.rmtree(files)
    async with bare_mesh.client() as client:
        task_id = await client.submit(plan(step("w", "write")))

        bare_mesh.serve("planner", "router", "scoper", PROBE, env=ENV)

        assert (await client.wait(task_id)).status == "completed"
