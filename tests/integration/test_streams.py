"""Creating the mesh's streams."""

import asyncio
import contextlib
import re
import shutil

import pytest

from taskyard import TaskyardError
from taskyard.bus import blobs, jetstream, streams
from taskyard.config.settings import Settings
from taskyard.journal.state import fold
from taskyard.journal.store import Journal
from taskyard_planner.adapters.callers import NatsCallers
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, plan, step
from tests.unit.planner.planner import first_entry


async def test_services_that_start_together_create_each_stream_once(bare_mesh):
    async with contextlib.AsyncExitStack() as stack:
        buses = [(await stack.enter_async_context(bare_mesh.client()))._bus for _ in range(8)]
        for _ in range(3):
            await asyncio.gather(*(streams.create_streams(bus, Settings(), update=True) for bus in buses))

            names = (await jetstream.call(buses[0], "STREAM.NAMES"))["streams"]
            assert {streams.TASKS, streams.JOURNAL, streams.STEPS} <= set(names)
            assert await jetstream.store(buses[0], "taskyard.submit.me", b"hello") == 1
            for name in names:
                await jetstream.call(buses[0], f"STREAM.DELETE.{name}")


async def storage_of(bus, stream):
    return (await jetstream.call(bus, f"STREAM.INFO.{stream}"))["config"]["storage"]


async def test_only_the_step_queue_is_in_memory(bare_mesh):
    async with bare_mesh.client() as client:
        await streams.create_streams(client._bus, Settings())
        names = (await jetstream.call(client._bus, "STREAM.NAMES"))["streams"]

        assert [name for name in names if await storage_of(client._bus, name) == "memory"] == [streams.STEPS]


async def test_a_step_queue_that_is_on_disk_stays_there_with_its_steps(bare_mesh):
    async with bare_mesh.client() as client:
        on_disk = {"name": streams.STEPS, "subjects": ["taskyard.step.>"], "retention": "workqueue", "storage": "file"}
        await jetstream.call(client._bus, f"STREAM.CREATE.{streams.STEPS}", on_disk)
        await jetstream.store(client._bus, "taskyard.step.a.b.c", b"step")

        await streams.create_streams(client._bus, Settings(), update=True)

        assert await storage_of(client._bus, streams.STEPS) == "file"
        assert (await jetstream.get_last(client._bus, streams.STEPS, "taskyard.step.a.b.c")).body == b"step"


async def test_a_server_that_allows_no_memory_store_keeps_steps_on_disk(tmp_path):
    mesh = Mesh(tmp_path, secure=True)
    configuration = mesh.data / "nats.conf"
    configuration.write_text(configuration.read_text().replace('{"store_dir"', '{"max_memory_store": 0, "store_dir"'))
    with mesh:
        mesh.serve("planner", "router", "scoper", "utility-agent", env={"TASKYARD_EMBEDDINGS": "off"})
        async with mesh.client() as client, await mesh.connect("planner", kind="") as inside:
            assert (await client.ask(plan(step("a", "echo", value=1)))).status == "completed"
            assert (await inside.jetstream().stream_info(streams.STEPS)).config.storage == "file"


async def test_someone_else_s_stream_on_the_same_subjects_is_an_error(bare_mesh):
    async with bare_mesh.client() as client:
        await jetstream.call(client._bus, "STREAM.CREATE.THEIRS", {"name": "THEIRS", "subjects": ["taskyard.>"]})

        with pytest.raises(TaskyardError, match="overlap"):
            await streams.create_streams(client._bus, Settings())


async def blob_runs(bus):
    info = await jetstream.call(bus, f"STREAM.INFO.{streams.BLOBS}", {"subjects_filter": ">"})
    return {subject.split(".")[3] for subject in info["state"].get("subjects", ())}


async def test_a_large_reply_expires_with_no_planner_and_a_task_s_values_stay(bare_mesh, monkeypatch):
    monkeypatch.setattr(blobs, "REPLY_SECONDS", 3)
    async with bare_mesh.client() as client:
        bus = client._bus
        await streams.create_streams(bus, Settings())
        stored, gone = first_entry(run="a1b2"), first_entry(run="c3d4")
        await Journal(bus, "tester", "stored").append(stored.fact, [stored])
        # A task that has expired since it was read leaves nothing behind either.
        for about in (fold("tester", "stored", [stored]), fold("tester", "gone", [gone]), None):
            await NatsCallers(bus).reply("tester", "_INBOX.tester.1", None, {"text": "x" * 2_000_000}, about)
        assert await blob_runs(bus) == {"a1b2", "reply"}

        async def expired():
            return await blob_runs(bus) == {"a1b2"}

        await eventually(expired)


async def test_a_planner_erases_the_replies_of_a_store_in_which_they_did_not_expire(bare_mesh):
    async with bare_mesh.client() as client:
        bus = client._bus
        earlier = {"name": streams.BLOBS, "subjects": ["taskyard.blob.>"], "max_msgs_per_subject": 1}
        await jetstream.call(bus, f"STREAM.CREATE.{streams.BLOBS}", earlier)
        for run in ("hour400000", "hour490000", "a1b2"):
            await blobs.write(bus, blobs.of_caller("tester"), run, bytes(600_000))

        await asyncio.to_thread(bare_mesh.serve, "planner")

        await blobs.write(bus, blobs.of_caller("tester"), blobs.REPLY, b"{}")
        assert await blob_runs(bus) == {"a1b2", "reply"}


@contextlib.asynccontextmanager
async def posing_as(mesh, version):
    """The address of the mesh's server, behind a relay that gives it the version which `version()` returns."""
    links = []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(
                    re.sub(rb'(?<="version":")[^"]+', version().encode(), data) if data[:4] == b"INFO" else data
                )

    async def relay(reader, writer):
        links.append(writer)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", mesh.port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}", links


@pytest.mark.parametrize(
    ("target", "version"), [("planner", "2.9.10"), (PROBE, "2.12.7-RC.1")], ids=["planner", "agent"]
)
async def test_a_service_on_an_old_server_says_so_and_stops(bare_mesh, target, version):
    async with posing_as(bare_mesh, lambda: version) as (url, _), bare_mesh.client() as client:
        ended = await asyncio.to_thread(bare_mesh.command, "serve", target, env={"NATS_URL": url})

        assert ended.returncode == 2
        assert f"is version {version}, and Taskyard needs 2.14 or later" in ended.stderr
        assert not (await jetstream.call(client._bus, "STREAM.NAMES"))["streams"]


async def test_a_service_that_reconnects_to_an_old_server_stops(bare_mesh):
    version = "2.14.0"
    async with posing_as(bare_mesh, lambda: version) as (url, links):
        planner = await asyncio.to_thread(bare_mesh.serve, "planner", env={"NATS_URL": url})

        version = "2.10.29"
        links[-1].close()

        assert await asyncio.to_thread(planner.wait) == 2
        assert "is version 2.10.29" in planner.log()


async def test_a_stream_whose_files_the_server_fails_once_to_make_is_created(bare_mesh):
    # The server refuses the stream while a file is in its folder's place, and removes that file as it cleans up.
    (store,) = bare_mesh.folder.rglob("jetstream")
    (store / "$G" / "streams").mkdir(parents=True, exist_ok=True)
    (store / "$G" / "streams" / streams.JOURNAL).touch()

    async with bare_mesh.client() as client:
        await streams.create_streams(client._bus, Settings())

        assert await storage_of(client._bus, streams.JOURNAL) == "file"
    assert "Stream create failed" in bare_mesh.nats.log()


async def test_a_stream_whose_files_can_never_be_made_is_named(bare_mesh):
    (store,) = bare_mesh.folder.rglob("jetstream")
    shutil.rmtree(store)
    store.touch()

    async with bare_mesh.client() as client:
        with pytest.raises(TaskyardError, match="cannot create the files of the stream TASKYARD_JOURNAL"):
            await streams.create_streams(client._bus, Settings())
