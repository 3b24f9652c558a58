"""JetStream's store or its disk is full, or it has lost a consumer's files."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess

import httpx
import nats
import pytest

from taskyard import Client, TaskyardError
from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.retry import retry
from taskyard.config.settings import Settings
from taskyard_cli.local.server.nats_server import READY_LINE
from tests.mesh import ROOT, Mesh, eventually, exported_url, plain_server_command
from tests.ports import free_port
from tests.probing import PROBE, QUICK, all_events, ledger, open_gate, plan, step, steps_that, until_step

CORE = ("planner", "router", "scoper", "auditor", PROBE)
ENV = QUICK | {"TASKYARD_CLAIM_SECONDS": "5"}


@pytest.fixture
def mesh(tmp_path):
    with Mesh(tmp_path, ENV, nats=False) as mesh:
        (tmp_path / "nats.conf").write_text("jetstream { max_file_store: 4MB }")
        command = [*plain_server_command(mesh.port, tmp_path / "nats"), "--config", str(tmp_path / "nats.conf")]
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


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mounting = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("A tmpfs cannot be mounted here, which takes Linux and root.")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def filled(disk):
    with (disk / "filler").open("wb", buffering=0) as filler:

        def top_up():
            with contextlib.suppress(OSError):
                while filler.write(bytes(65536)):
                    pass

        top_up()
        yield top_up
    (disk / "filler").unlink()


async def is_empty(client, stream):
    return not (await jetstream.call(client._bus, f"STREAM.INFO.{stream}"))["state"]["messages"]


@pytest.mark.timeout(240)
async def test_a_disk_that_fills_refuses_new_tasks_and_the_mesh_recovers_unaided(tmp_path, small_disk):
    # A write that fits in a page which its file already has would succeed.
    large = plan(step("w", "write", value="x" * 10_000))
    with Mesh(tmp_path, ENV, nats=False) as mesh:
        up = mesh.start_command("up", "--port", str(mesh.port), "--data", small_disk / "data")
        url = await asyncio.to_thread(exported_url, up)
        await asyncio.to_thread(mesh.serve, PROBE, env={"NATS_URL": url, "PROBE_CONCURRENCY": "20"})
        async with Client(url, caller="tester") as client:
            task = plan(step("one", "write", gate="open", value="x" * 5000), step("two", "write"))
            accepted = [await client.submit(task) for _ in range(20)]
            await eventually(lambda: len(ledger(mesh, what="began")) == 20)

            with filled(small_disk) as top_up:
                open_gate(mesh, "open")
                await eventually(lambda: top_up() or "is full" in up.log())
                asked = await client.ask(large, task_id="asked", timeout=30)
                with pytest.raises(TaskyardError, match="disk") as submitted:
                    await client.submit(large, task_id="submitted")

            assert (asked.status, asked.error.code, submitted.value.code) == ("rejected", "overloaded", "overloaded")
            for task_id in accepted:
                assert (await client.wait(task_id, timeout=90)).status == "completed"
                assert steps_that(mesh, task_id, "began") == ["one", "two"]
            await eventually(lambda: is_empty(client, streams.TASKS))
            assert {line["task"] for line in ledger(mesh)} == set(accepted)
            assert (await client.ask(large, task_id="asked")).status == "completed"
        assert await asyncio.to_thread(up.terminate) == 0
        verified = mesh.command("audit", "verify", "--data", small_disk / "data")
        assert verified.returncode == 0, verified.stderr
        exported = mesh.command("audit", "export", "--type", "finish", "--data", small_disk / "data").stdout
        assert len(exported.splitlines()) == 21


async def test_compose_s_server_ends_after_a_failed_write_once_there_is_room(tmp_path, small_disk):
    if not shutil.which("wget"):
        pytest.skip("nats.sh needs wget.")
    with Mesh(tmp_path, nats=False) as mesh:
        monitor = free_port()
        script = (ROOT / "deploy/compose/nats.sh").read_text()
        (tmp_path / "nats.sh").write_text(script.replace("cd /data", f"cd {small_disk}").replace("8222", str(monitor)))
        (small_disk / "accounts.conf").touch()
        program, *options = plain_server_command(mesh.port, small_disk)
        (tmp_path / "nats-server").symlink_to(program)
        command = ["sh", str(tmp_path / "nats.sh"), *options, "--http_port", str(monitor)]
        server = mesh._start(
            "nats", command, {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, lambda log: READY_LINE in log
        )
        server.wait_ready()

        def checks():
            answer = httpx.get(f"http://127.0.0.1:{monitor}/varz", trust_env=False)
            return answer.json()["http_req_stats"].get("/healthz", 0)

        async with mesh.client() as client:
            await streams.create_streams(client._bus, Settings())
            await eventually(lambda: checks() >= 2)
            with filled(small_disk):
                with pytest.raises(jetstream.DiskError):
                    await jetstream.store(client._bus, "taskyard.submit.me", bytes(100_000))
                enough = checks() + 4
                await eventually(lambda: checks() >= enough)

            assert await asyncio.to_thread(server.wait) == -signal.SIGKILL


async def test_a_task_that_nats_failed_to_remove_leaves_its_queue_and_no_other_does(bare_mesh, tmp_path):
    mesh = bare_mesh
    mesh.serve("planner", "router", "scoper", PROBE, env=ENV)
    (files,) = (mesh.folder / "nats").glob(f"jetstream/*/streams/{streams.TASKS}/msgs")
    async with mesh.client() as client:

        async def queue_holds(count):
            state = (await retry(lambda: jetstream.call(client._bus, f"STREAM.INFO.{streams.TASKS}")))["state"]
            return state["messages"] == count

        done = await client.submit(plan(step("w", "write", gate="first")))
        running = await client.submit(plan(step("w", "write", gate="second")))
        shutil.copytree(files, tmp_path / "before")
        open_gate(mesh, "first")
        await eventually(lambda: queue_holds(1))
        mesh.nats.terminate()
        shutil.rmtree(files)
        shutil.copytree(tmp_path / "before", files)  # As if the disk had refused the removal.
        mesh.start_nats()

        await eventually(lambda: "Deleting message 1 of" in mesh.services["planner"].log())

        await eventually(lambda: queue_holds(1))
        open_gate(mesh, "second")
        assert (await client.wait(running)).status == "completed"
        assert steps_that(mesh, done, "began") == ["w"]


async def test_a_server_that_is_only_slow_is_not_taken_for_a_full_one(bare_mesh):
    async with bare_mesh.client() as client, await nats.connect(bare_mesh.url) as plain:
        await streams.create_streams(client._bus, Settings())
        copies = await plain.subscribe("taskyard.submit.me")
        await plain.flush()
        sent = client._bus.nats._send_command
        commands = []
        client._bus.nats._send_command = lambda command: commands.append(command) or sent(command)
        bare_mesh.nats.freeze()
        await asyncio.to_thread(os.waitid, os.P_PID, bare_mesh.nats.pid, os.WSTOPPED | os.WNOWAIT)
        storing = asyncio.gather(*(jetstream.store(client._bus, "taskyard.submit.me", b"task") for _ in range(50)))
        await eventually(lambda: len(commands) == 100)

        bare_mesh.nats.thaw()

        assert await storing == list(range(1, 51))
        await eventually(lambda: copies.pending_msgs == 100)
        assert (await plain.jetstream().stream_info(streams.TASKS)).state.messages == 50


async def test_an_ask_that_is_sent_again_to_a_full_store_is_not_reported_as_refused(mesh):
    async with mesh.client() as client, await nats.connect(mesh.url) as plain:
        asking = asyncio.create_task(client.ask(plan(step("w", "write", gate="open")), task_id="once"))
        await until_step(mesh, "once", "w")
        await fill(client)
        copies = await plain.subscribe("taskyard.ask.tester")
        await plain.flush()

        await client._bus.nats._process_op_err(OSError())  # It loses its connection.
        await eventually(lambda: asking.done() or copies.pending_msgs > 1)
        await make_room(client)
        open_gate(mesh, "open")

        assert (await asking).status == "completed"
        assert steps_that(mesh, "once", "began") == ["w"]


async def test_a_planner_starts_though_the_server_has_removed_its_consumer_s_files(bare_mesh):
    bare_mesh.serve("planner").terminate()
    (files,) = (bare_mesh.folder / "nats").glob("jetstream/*/streams/TASKYARD_TASKS/obs/planner")
    shutil.rmtree(files)
    async with bare_mesh.client() as client:
        task_id = await client.submit(plan(step("w", "write")))

        bare_mesh.serve("planner", "router", "scoper", PROBE, env=ENV)

        assert (await client.wait(task_id)).status == "completed"
