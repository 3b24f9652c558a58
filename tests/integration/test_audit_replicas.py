"""Two auditors as processes, on a real NATS and a real PostgreSQL. The tests stand in for the planner."""

import asyncio
import json

import pytest

from taskyard.bus import jetstream
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.security.keys import AUDIT_KEY, create_key, write_whole
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import SETTING
from taskyard_cli.admin import partitioning
from tests.integration.test_audit_partitions import append_to_each, until, verdict
from tests.integration.test_auditor import append, ask, bus  # noqa: F401
from tests.mesh import Mesh, Process, eventually
from tests.postgres import PASSWORD, running_postgres, sql


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def url(postgres, bare_mesh) -> str:
    postgres.start()
    url = postgres.new_database()
    bare_mesh.env |= {SETTING: url, "TASKYARD_LEASE_SECONDS": "1"}
    create_key(bare_mesh.data / AUDIT_KEY)
    return url


def replica(mesh: Mesh, name: str) -> Process:
    write_whole(mesh.folder / name / AUDIT_KEY, (mesh.data / AUDIT_KEY).read_bytes())
    return mesh.serve("auditor", env={"TASKYARD_DATA": name}, wait=False)


def stored(url: str) -> int:
    return sql(url, "SELECT count(*) FROM events")[0][0]


async def test_every_event_is_there_once_though_replicas_freeze_and_die_under_load(bare_mesh, bus, url):  # noqa: F811
    first, second = replica(bare_mesh, "first"), replica(bare_mesh, "second")
    for auditor in (first, second):
        await asyncio.to_thread(auditor.wait_ready)
    sent = 0
    done = asyncio.Event()

    async def load() -> None:
        nonlocal sent
        while not done.is_set():
            await append(bus, f"t{sent}")
            sent += 1
            await asyncio.sleep(0.002)

    async def progress() -> None:
        goal = 7 * (sent + 100)
        await eventually(lambda: asyncio.to_thread(lambda: stored(url) >= goal), 40)

    loading = asyncio.create_task(load())
    try:
        for fault in (second.freeze, second.thaw, first.kill):
            await progress()
            fault()
        await progress()
        busy = await asyncio.to_thread(bare_mesh.command, "audit", "verify", "--data", "second")
    finally:
        done.set()
        await loading
    assert busy.returncode == 0, busy.stdout
    await eventually(lambda: stored(url) >= 7 * sent, 40)
    assert dict(sql(url, "SELECT task_id, count(*) FROM events GROUP BY 1")) == {f"t{n}": 7 for n in range(sent)}
    assert second.terminate() == 0
    verified = bare_mesh.command("audit", "verify", "--data", "second", "--json")
    assert json.loads(verified.stdout)["events"] == 7 * sent


async def test_replicas_outlive_the_database(bare_mesh, bus, url, postgres):  # noqa: F811
    running = replica(bare_mesh, "running")
    await asyncio.to_thread(running.wait_ready)
    await append(bus, "a")
    await eventually(lambda: stored(url) == 7)
    postgres.crash()
    await append(bus, "b")
    starting = replica(bare_mesh, "starting")
    await asyncio.to_thread(running.wait_for_log, "cannot seal")
    await asyncio.to_thread(starting.wait_for_log, "Waiting for it")
    assert (await ask(bus, subjects.AUDIT_LIST))["error"]["code"] == "unavailable"
    await asyncio.to_thread(postgres.start)
    await asyncio.to_thread(starting.wait_ready)
    for name in ("running", "starting"):
        await eventually(lambda name=name: AuditFolder(bare_mesh.folder / name).read_head().position == 14)
    assert starting.terminate() == 0
    await append(bus, "c")
    await eventually(lambda: stored(url) == 21)
    assert len((await ask(bus, subjects.AUDIT_LIST))["tasks"]) == 3
    assert len((await ask(bus, subjects.AUDIT_QUERY, check=True))["lines"]) == 21
    for secret_or_surprise in (PASSWORD, "Traceback"):
        assert secret_or_surprise not in running.log() + starting.log()


async def test_a_replica_that_cannot_seal_leaves_its_events_to_the_others(bare_mesh, bus, url):  # noqa: F811
    stuck = replica(bare_mesh, "stuck")
    await asyncio.to_thread(stuck.wait_ready)
    await append(bus, "a")
    folder = AuditFolder(bare_mesh.folder / "stuck")
    await eventually(lambda: folder.read_head().position == 7)
    folder.head.write_text("damaged")
    await asyncio.to_thread(stuck.wait_for_log, "cannot seal")
    await append(bus, "b")
    await asyncio.to_thread(replica(bare_mesh, "sound").wait_ready)
    await eventually(lambda: stored(url) == 14)
    assert stuck.alive


async def test_replicas_divide_the_partitions_and_take_over_from_a_frozen_one(bare_mesh, bus, url):  # noqa: F811
    layout = await partitioning.grow(bus, Settings(), 4)
    first, second = replica(bare_mesh, "first"), replica(bare_mesh, "second")

    async def waiting():
        infos = [await jetstream.call(bus, f"CONSUMER.INFO.{each.journal}.auditor") for each in layout.partitions]
        return [info["num_waiting"] for info in infos]

    for auditor in (first, second):
        await asyncio.to_thread(auditor.wait_ready)
        await asyncio.to_thread(auditor.wait_for_log, "of the journal's 5 partitions, as one of 2 replicas")
    await until(lambda pulls: pulls == [1] * 5, waiting)
    await append_to_each(bus)
    await eventually(lambda: stored(url) == 4 * 7)

    first.freeze()
    await append_to_each(bus, skip=1)
    await eventually(lambda: stored(url) == 8 * 7)
    first.thaw()
    second.kill()
    await append_to_each(bus, skip=2)
    await eventually(lambda: stored(url) == 12 * 7)
    await until(lambda found: found["verified"], verdict, bus)
