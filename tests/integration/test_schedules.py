"""Schedules on a secure mesh of real processes: the command, REST, a removed caller, and a restore."""

import asyncio
import json
import time
import uuid

import httpx

from taskyard.config.settings import load_settings
from taskyard_cli.admin.backups.archive import reading, writing
from taskyard_cli.admin.backups.restoring import restore
from taskyard_cli.admin.backups.saving import save
from taskyard_cli.admin.identity.registry import Registry
from tests.mesh import ROOT, Mesh, eventually

NAP = {"steps": [{"sleep": 0}]}


async def totals(client, name, owner=None):
    return (await client.schedules(name, owner=owner))[0].totals


async def test_the_command_sets_the_brief_and_runs_it(mesh):
    def taskyard(*words):
        done = mesh.command(*words, "--caller", "reader")
        assert done.returncode == 0, done.stderr
        return done.stdout

    taskyard("template", "register", ROOT / "examples" / "brief" / "market-brief.yaml")
    when = ("--cron", "0 7 29 2 *", "--zone", "America/New_York")
    assert "07:00:00-05:00" in taskyard("schedule", "set", "brief", *when, "--template", "market-brief", "percent=1.9")
    task_id = taskyard("schedule", "run", "brief").strip()

    async with mesh.client("reader") as client:
        movers = (await client.wait(task_id)).results["movers"].output["items"]
        assert [quote["symbol"] for quote in movers] == ["NVDA", "TSLA"]
        assert [line.split()[-1] for line in taskyard("schedule", "list", "brief").splitlines() if task_id in line] == [
            "completed"
        ]
        await client.remove_schedule("brief")


async def test_rest_has_every_verb(gateway):
    path = f"/schedule/{(name := uuid.uuid4().hex)}"
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("alice"), timeout=30) as http:
        refused = await http.post("/schedule", json={"name": name, "cron": "0 7 * *", "task": NAP})
        assert (refused.status_code, "needs 5 fields" in refused.text) == (400, True)
        made = await http.post("/schedule", json={"name": name, "every": 86400, "task": NAP})
        assert (made.status_code, len(made.json()["next"])) == (201, 5)
        assert (await http.post(f"{path}/pause")).json()["paused"]
        first, again = [await http.post(f"{path}/run", headers={"Idempotency-Key": "once"}) for _ in range(2)]
        assert (first.status_code, first.json()) == (202, again.json())
        assert (await http.get(first.headers["Location"])).status_code == 200
        assert (await http.post(f"{path}/resume")).json()["next"] == made.json()["next"]
        assert name in [each["name"] for each in (await http.get("/schedule")).json()["schedules"]]
        assert (await http.get(path, headers=gateway.headers("bob"))).status_code == 404
        assert (await http.get(f"{path}?owner=alice", headers=gateway.headers("local"))).json()["name"] == name
        assert [(await http.delete(path)).status_code for _ in range(2)] == [204, 404]
        assert "NamedSchedule" in (await http.get("/openapi.json")).json()["components"]["schemas"]


async def test_a_removed_caller_s_schedule_stops(mesh):
    async with mesh.client("leaver") as leaver:
        await leaver.set_schedule("job", NAP, every=1)
    done = await asyncio.to_thread(mesh.command, "caller", "remove", "leaver", "--json")
    assert json.loads(done.stdout) == {"removed": "leaver"}

    async with mesh.client("local") as operator:

        async def has_stopped():
            return "removed" in await totals(operator, "job", "leaver")

        await eventually(has_stopped)
        assert (await operator.schedules("job", owner="leaver"))[0].paused
        await operator.remove_schedule("job", owner="leaver")


def test_a_split_folder_gives_its_planner_the_removed_names(tmp_path):
    registry = Registry(tmp_path)
    registry.split([])
    registry.add_caller("alice")
    mark = registry.own / "planner" / "removed" / "caller-alice.json"

    registry.remove("caller", "alice")
    assert mark.exists()

    (tmp_path / "removed" / "caller-alice.json").unlink()
    registry.add_caller("alice")
    assert not mark.exists()


async def test_a_restore_skips_the_ticks_since_the_backup_and_goes_on(tmp_path):
    file, services = tmp_path / "mesh.zip", ("planner", "router", "scoper")
    with Mesh(tmp_path / "old", {"TASKYARD_EMBEDDINGS": "off"}) as old:
        old.serve(*services)
        async with old.client() as client:
            await client.set_schedule("job", NAP, every=1, overlap="allow")
            with writing(str(file)) as archive:
                await save(archive, load_settings(old.env), audit=False)
            saved_at = time.time()

            async def runs_since_the_backup():
                runs = (await client.schedules())[0].runs
                return [run.at for run in runs if run.at.timestamp() > saved_at and run.status == "completed"]

            ran = await eventually(runs_since_the_backup)

    with Mesh(tmp_path / "new", {"TASKYARD_EMBEDDINGS": "off"}) as new:
        with reading(str(file)) as (archive, contents):
            await restore(archive, contents, load_settings(new.env))
        new.serve(*services)
        async with new.client() as client:
            assert min(await eventually(runs_since_the_backup)) > max(ran)
            skips = [skip for skip in (await client.schedules())[0].skips if skip.reason == "restored"]
            assert any(skip.at <= min(ran) <= max(ran) <= skip.until for skip in skips)
