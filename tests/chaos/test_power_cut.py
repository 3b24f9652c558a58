"""The power is cut under `taskyard up`: every process is frozen, and a mesh starts on a copy of the disk's image."""

import asyncio
import contextlib
import json
from collections import Counter

import psutil
import pytest

from taskyard import Client, TaskyardError
from tests.chaos.disk import Disk, why_no_disk
from tests.chaos.fleet import HERE, SETTINGS
from tests.mesh import Mesh, eventually_sync, ready_url
from tests.probing import plan, step

pytestmark = pytest.mark.timeout(300)

ENDED = [f"ended-{n}" for n in range(12)]
ACCEPTED = [f"accepted-{n}" for n in range(12)]
_UNUSED = [word for name in ("finance", "websearch", "utility") for word in ("--scale", f"{name}-agent=0")]


@pytest.fixture(autouse=True)
def _needs_a_disk():
    if reason := why_no_disk():
        pytest.skip(reason)


def task(task_id):
    return plan(*(step(name, "pay", mark=f"{task_id}/{name}", seconds=0.05) for name in "ab"))


@contextlib.contextmanager
def mesh_on(disk, options):
    """Its logs and the agent's ledger are on another disk, which keeps its power."""
    outside = disk.image.parent
    settings = {"DEMO_MODE": None, "TASKYARD_DATA": str(disk.folder / "data"), "TILL_FOLDER": str(outside)}
    with Mesh(outside / f"logs-{disk.folder.name}", SETTINGS | settings, nats=False) as mesh:
        mesh.up = mesh.start_command("up", "--port", "0", *_UNUSED, *options)
        mesh.url = mesh.env["NATS_URL"] = ready_url(mesh.up)
        mesh.agent = mesh.serve(HERE / "agent.py")
        family = [psutil.Process(mesh.up.pid), psutil.Process(mesh.agent.pid)]
        try:
            yield mesh
        finally:
            # What `up` started is in a process group of its own, and while frozen cannot notice that `up` has gone.
            family += family[0].children(recursive=True)
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def freeze(mesh):
    up = psutil.Process(mesh.up.pid)
    everything = [psutil.Process(mesh.agent.pid), up, *up.children(recursive=True)]
    for process in everything:
        process.suspend()
    eventually_sync(lambda: all(process.status() == psutil.STATUS_STOPPED for process in everything))


async def status_of(client, task_id):
    try:
        await client.get(task_id)
    except TaskyardError as error:
        return error.code
    return (await client.wait(task_id, timeout=120)).status


async def cut_the_power(folder, *options):
    """How each acknowledged task ends afterwards, and each effect's count once every task has been sent again."""
    with Disk.new(folder / "before.img", 512) as disk, mesh_on(disk, options) as mesh:
        async with Client(mesh.url, caller="tester") as client:
            assert (await client.ask(plan(step("a", "look", seconds=0)))).status == "completed"
            if options:
                disk.sync()  # The streams themselves are kept, so that what is lost is tasks.
            ended = await asyncio.gather(*(client.ask(task(name), task_id=name) for name in ENDED))
            assert {result.status for result in ended} == {"completed"}
            for name in ACCEPTED:
                await client.submit(task(name), task_id=name)
            freeze(mesh)
            copy = disk.after_power_cut(folder / "after.img")
    with copy, mesh_on(copy, options) as mesh:
        async with Client(mesh.url, caller="tester") as client:
            names = ENDED + ACCEPTED
            statuses = await asyncio.gather(*(status_of(client, name) for name in names))
            again = await asyncio.gather(*(client.ask(task(name), task_id=name) for name in names))
        verify = mesh.command("audit", "verify", "--data", copy.folder / "data")
    lines = map(json.loads, (folder / "ledger.jsonl").read_text().splitlines())
    effects = Counter(line["mark"] for line in lines if line["what"] == "effect")
    return dict(zip(names, statuses, strict=True)), again, effects, verify


async def test_by_default_no_acknowledged_task_is_lost_and_none_pays_again(tmp_path):
    statuses, again, effects, verify = await cut_the_power(tmp_path)

    assert {statuses[name] for name in ENDED} == {"completed"}
    assert [result.status for result in again] == list(statuses.values())
    # A payment that was under way at the cut is in doubt. Nothing else may fail.
    assert {result.error.code for result in again if result.error} <= {"outcome_unknown"}
    assert set(effects.values()) == {1}
    assert verify.returncode == 0, verify.stdout + verify.stderr


async def test_with_no_fsync_acknowledged_tasks_are_lost_and_pay_again(tmp_path):
    statuses, _, effects, _ = await cut_the_power(tmp_path, "--no-fsync")

    assert "not_found" in {statuses[name] for name in ENDED}
    assert max(effects.values()) == 2
