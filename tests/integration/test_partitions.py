"""Growing a mesh to more partitions loses no task, and repeats none."""

import asyncio
import json
import os
import re

import pytest

from taskyard import TaskyardError
from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.partitions import Layout, Partition
from taskyard.client import connection
from taskyard.config.settings import Settings, load_settings
from taskyard.contract import subjects
from taskyard.journal.store import Journal, StaleJournalError
from taskyard_cli.admin import partitioning
from taskyard_cli.commands.mesh import checks
from taskyard_cli.local.process_group import taskyard_command
from taskyard_cli.local.server.nats_server import READY_LINE
from tests.mesh import ROOT, Mesh, eventually, plain_server_command
from tests.probing import PROBE, QUICK, all_events, kinds, open_gate, plan, step, steps_that, until_parked, until_step
from tests.unit.planner.planner import first_entry

WRITE = plan(step("w", "write"))
WAITS = plan(step("w", "write"), {"id": "go", "wait": {"signal": "go", "timeout": 3600}}, step("x", "write"))


def messages_by_stream(mesh, *size):
    shown = mesh.command("partitions", *size, "--json")
    assert shown.returncode == 0, shown.stderr
    return {
        stream["name"]: stream["messages"]
        for stream in json.loads(shown.stdout)["streams"]
        if "JOURNAL" in stream["name"]
    }


async def test_tasks_go_on_where_they_began_and_new_ones_are_spread(tmp_path):
    with Mesh(tmp_path / "old", QUICK, secure=True) as mesh:
        mesh.admit("agent", "probe")
        mesh.serve("router", "scoper", PROBE)
        planner = mesh.serve("planner")
        async with mesh.client("local") as client:
            for size in (2, 5):
                finished = await client.ask(WRITE, task_id=f"finished-{size}")
                await client.submit(WAITS, task_id=f"waiting-{size}")
                await until_parked(client, f"waiting-{size}")
                await client.submit(plan(step("w", "write", gate=f"gate-{size}")), task_id=f"running-{size}")
                await until_step(mesh, f"running-{size}", "w")
                planner.kill()
                await client.submit(WRITE, task_id=f"queued-{size}")

                messages_by_stream(mesh, str(size))
                planner = mesh.serve("planner")
                open_gate(mesh, f"gate-{size}")

                assert (await client.ask(WRITE, task_id=f"finished-{size}")).results == finished.results
                for name in ("running", "queued"):
                    assert (await client.wait(f"{name}-{size}")).status == "completed"
            names = [f"new-{number}" for number in range(40)]
            results = await asyncio.gather(*(client.ask(WRITE, task_id=name) for name in names))
            assert {result.status for result in results} == {"completed"}
            assert kinds(await all_events(client, "new-0"))[-1] == "finish"
        assert all(messages_by_stream(mesh).values())
        assert len(messages_by_stream(mesh)) == 1 + 2 + 5
        names += [f"{name}-{size}" for name in ("finished", "running", "queued") for size in (2, 5)]
        assert {name: steps_that(mesh, name, "began") for name in names} == {name: ["w"] for name in names}
        assert mesh.command("backup", "--no-audit", tmp_path / "mesh.zip").returncode == 0
        await finish_waiting_tasks(mesh, began=["w", "x"])

    with Mesh(tmp_path / "restored", QUICK) as mesh:
        restored = mesh.command("restore", tmp_path / "mesh.zip")
        assert restored.returncode == 0, restored.stderr
        mesh.serve("planner", "router", "scoper", PROBE)
        await finish_waiting_tasks(mesh, began=["x"])
        async with mesh.client("local") as client:
            assert {(await client.get(name)).status for name in names} == {"completed"}
        assert [bool(count) for count in messages_by_stream(mesh).values()] == [False] + [True] * 5


async def finish_waiting_tasks(mesh, began):
    async with mesh.client("local") as client:
        for name in ("waiting-2", "waiting-5"):
            await client.signal(name, "go")
            assert (await client.wait(name)).status == "completed"
            assert steps_that(mesh, name, "began") == began


@pytest.fixture
async def bus(bare_mesh):
    async with bare_mesh.client() as client:
        await streams.create_streams(client._bus, Settings())
        yield client._bus


async def begin(bus, task_id):
    entry = first_entry(run=task_id)
    await (journal := Journal(bus, "me", task_id)).append(entry.fact, [entry])
    return journal


async def test_an_id_is_taken_in_every_partition_until_its_task_expires(bare_mesh, bus):
    await begin(bus, "early")
    await partitioning.grow(bus, Settings(), 3)

    async with bare_mesh.client() as client:
        with pytest.raises(StaleJournalError):
            await begin(client._bus, "early")
        await Journal(client._bus, "me", "early").erase("early")
        await begin(client._bus, "early")
    async with bare_mesh.client() as client:
        assert (await partitions.in_use(client._bus)).emptied == {1}
        assert len(await Journal(client._bus, "me", "early").read()) == 1


async def test_appends_that_share_a_batch_are_still_fenced_in_a_partition(bus):
    await partitioning.grow(bus, Settings(), 2)
    names = [f"task-{number}" for number in range(60)]

    await asyncio.gather(*(begin(bus, name) for name in names))
    again = await asyncio.gather(*(begin(bus, name) for name in names), return_exceptions=True)

    assert {type(answer) for answer in again} == {StaleJournalError}
    assert [len(await Journal(bus, "me", name).read()) for name in names] == [1] * 60


async def test_no_stream_hears_a_planner_that_missed_the_growth(bus):
    for size in (2, 4):
        before = await partitions.read(bus)
        await partitioning.grow(bus, Settings(), size)

        for partition in before.partitions:
            with pytest.raises(TaskyardError, match="Nothing is listening"):
                await jetstream.store(bus, before.address(partition, subjects.journal("me", "a")), b"[]")
    with pytest.raises(jetstream.RefusedError):
        await streams.create_each(bus, [streams.journal_configuration(Layout(), Partition(0, 1))], 1, update=True)


async def test_a_growth_that_was_cut_short_holds_planners_back_until_it_is_completed(bare_mesh, bus, monkeypatch):
    create_each = streams.create_each

    async def stop_halfway(bus, configurations, *rest, **options):
        await create_each(bus, configurations[:2], *rest, **options)
        raise KeyError

    with monkeypatch.context() as patch:
        patch.setattr(streams, "create_each", stop_halfway)
        with pytest.raises(KeyError):
            await partitioning.grow(bus, Settings(), 4)
    with pytest.raises(TaskyardError, match="run `taskyard partitions 4` again"):
        await partitions.in_use(bus)
    with pytest.raises(TaskyardError, match="Run `taskyard partitions 4` first"):
        await partitioning.grow(bus, Settings(), 8)
    monkeypatch.setenv("NATS_URL", bare_mesh.url)
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0)  # No planner will answer.
    *_, growth = await checks.check_mesh(load_settings(bare_mesh.env), None)
    assert (growth.level, "run `taskyard partitions 4` again" in growth.message) == ("problem", True)

    assert await partitioning.grow(bus, Settings(), 4) == await partitions.read(bus) == Layout((1, 4))


@pytest.mark.parametrize("unbuffered", ["", "1"])
async def test_the_list_of_partitions_may_be_read_in_part(bare_mesh, bus, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = bare_mesh.env | {"PYTHONUNBUFFERED": unbuffered}

    shown = await asyncio.create_subprocess_exec(
        *taskyard_command("partitions"), stdout=writer, env=env, cwd=bare_mesh.folder
    )

    os.close(writer)
    assert await shown.wait() == 0


async def test_it_refuses_to_shrink_and_to_grow_under_a_planner_even_a_frozen_one(bare_mesh, bus):
    await partitioning.grow(bus, Settings(), 2)
    for size in (1, 0, -3):
        with pytest.raises(TaskyardError, match="can only be added, and this mesh has 2"):
            await partitioning.grow(bus, Settings(), size)
    with pytest.raises(TaskyardError, match="at most 256 partitions"):
        await partitioning.grow(bus, Settings(), 257)
    bare_mesh.serve("planner").freeze()

    refused = bare_mesh.command("partitions", "4")

    assert refused.returncode != 0
    assert "A planner is running" in refused.stderr
    assert await partitions.read(bus) == Layout((1, 2))


async def queued_tasks(bus):
    layout = await partitions.read(bus)
    return [(await jetstream.call(bus, f"STREAM.INFO.{each.tasks}"))["state"]["messages"] for each in layout.partitions]


async def test_one_caller_s_asks_are_spread_found_and_not_refused_under_its_limit(bare_mesh, bus):
    await partitioning.grow(bus, Settings(), 3)
    env = QUICK | {"TASKYARD_MAX_QUEUED_TASKS": "30"}
    services = bare_mesh.serve("planner", "router", "scoper", PROBE, env=env)
    names = [f"task-{number}" for number in range(30)]

    async def all_queued():
        return all([await Journal(bus, "tester", name).last_event() for name in names])

    async with bare_mesh.client() as client:
        asks = [asyncio.create_task(client.ask(plan(step("r", "read", gate="open")), task_id=name)) for name in names]
        await eventually(all_queued)
        assert sum(map(bool, (await queued_tasks(bus))[1:])) > 1
        assert (await client.cancel(names[-1])).status == "cancelled"
        services.kill()
        open_gate(bare_mesh, "open")
        bare_mesh.serve("planner", "router", "scoper", PROBE, env=env)

        assert [result.status for result in await asyncio.gather(*asks)] == ["completed"] * 29 + ["cancelled"]


async def test_a_subject_mapping_spreads_the_tasks_that_callers_submit_and_a_restore_queues(bare_mesh, bus, tmp_path):
    await partitioning.grow(bus, Settings(), 4)
    await jetstream.store(bus, subjects.submit("tester"), b"before the mapping")
    backup = tmp_path / "mesh.zip"
    assert bare_mesh.command("backup", "--no-audit", backup).returncode == 0
    tmp_path /= "mapped"
    (mapping,) = re.findall(r"```text\n(mappings.*?)```", (ROOT / "docs" / "operations.md").read_text(), re.DOTALL)
    with Mesh(tmp_path, nats=False) as mesh:
        (tmp_path / "nats.conf").write_text(mapping)
        command = [*plain_server_command(mesh.port, tmp_path / "nats"), "--config", str(tmp_path / "nats.conf")]
        mesh.start_program("nats-server", *command).wait_for_log(READY_LINE)
        async with mesh.client() as client:
            restored = mesh.command("restore", backup)
            assert restored.returncode == 0, restored.stderr
            for _ in range(99):
                await client.submit(WRITE)

            first, *others = await queued_tasks(client._bus)
            stored = await jetstream.get_at(client._bus, Partition(2, 4).tasks, 1)

    assert (first, sum(others), all(others), stored.subject) == (0, 100, True, "taskyard.submit.tester")


async def test_a_task_is_erased_after_a_restore_though_its_set_of_queues_is_gone(bare_mesh, bus, tmp_path):
    await partitioning.grow(bus, Settings(), 2)
    bare_mesh.serve("router", "scoper", "auditor", PROBE, env=QUICK)
    planner = bare_mesh.serve("planner", env=QUICK)
    async with bare_mesh.client("local") as client:
        await client.ask(WRITE, task_id="private")
        await client.list()
    planner.terminate()
    await partitioning.grow(bus, Settings(), 3)
    assert bare_mesh.command("backup", tmp_path / "mesh.zip").returncode == 0

    with Mesh(tmp_path / "restored", QUICK) as mesh:
        assert mesh.command("restore", tmp_path / "mesh.zip").returncode == 0
        mesh.serve("planner", "scoper", "auditor")
        erased = mesh.command("erase", "private", "--yes")

        assert erased.returncode == 0, erased.stderr
        async with mesh.client("local") as client:
            assert (await client.get("private")).erased
