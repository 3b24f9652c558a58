"""A backup of a running mesh, and what a mesh that is restored from it does."""

import asyncio
import json
import os
import stat
import subprocess
import time
import zipfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pyrage
import pytest

from taskyard.bus import streams
from taskyard.config.settings import load_settings
from taskyard.journal.store import Journal
from taskyard_cli.admin.backups import saving
from taskyard_cli.admin.backups.archive import messages, writing
from taskyard_cli.local.process_group import taskyard_command
from taskyard_cli.main import main
from tests.mesh import Mesh, eventually
from tests.postgres import running_postgres
from tests.probing import (
    PROBE,
    QUICK,
    codes,
    ledger,
    open_gate,
    plan,
    step,
    steps_that,
    until_parked,
    until_step,
)

EVERYTHING = ("planner", "router", "scoper", "auditor", PROBE)
TICKETS = streams.bucket_stream(streams.LIMITS)
LARGE = "x" * 100_000
YEAR = 365 * 24 * 3600
SHIPPED = {"id": "shipped", "wait": {"signal": "shipped", "timeout": YEAR}}


def undoable(name, **undo_input):
    return step(name, "write") | {"undo": {"capability": "write", "input": undo_input}}


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """Of a secure mesh on SQLite that is then lost. Some tasks move between the queues' copy and the journal's."""
    with Mesh(tmp_path_factory.mktemp("lost"), QUICK, secure=True) as mesh:
        mesh.admit("agent", "probe")
        mesh.serve(*EVERYTHING)
        taken = SimpleNamespace(file=mesh.folder / "backup.zip")
        asyncio.run(_work_and_back_up(mesh, taken))
    return taken


async def _work_and_back_up(mesh, taken):
    async with mesh.client("local") as client:
        taken.finished = await client.ask(plan(step("w", "write", value=LARGE)), task_id="finished")
        await client.ask(plan(step("w", "write")), task_id="expiring")
        for name in ("parked", "approved-late"):
            launch = step("l", "launch", value="${w.value}"), step("r", "read", gate="open")
            assert (await client.ask(plan(step("w", "write", value=name), *launch), task_id=name)).status == "waiting"
        halfway = plan(step("w", "write"), step("r", "read", gate="open"))
        await client._bus.nats.publish("taskyard.submit.local", json.dumps(halfway).encode())
        taken.unnamed = (await until_step(mesh, None, "r"))[0]["task"]
        await client.submit(plan(step("w", "write", gate="open")), task_id="cut-off")
        await client.submit(plan(step("w", "write", gate="claimed")), task_id="claimed")
        await asyncio.gather(until_step(mesh, "cut-off", "w"), until_step(mesh, "claimed", "w"))
        stuck = step("broken", "flaky", code="invalid_input")
        await client.submit(plan(undoable("a"), undoable("b", gate="claimed"), undoable("c"), stuck), task_id="undoing")
        await until_step(mesh, "undoing", "b.undo")
        last_events, taken.subtasks = {}, {}
        for name in ("waiting", "cancelled-late"):
            await client.submit(plan(undoable("w"), {"id": "sub", "task": plan(SHIPPED)}), task_id=name)
            await until_parked(client, name, "subtask_paused")
            taken.subtasks[name] = child = (await client.get(name)).pauses[0].task_id
            last_events[child] = len(await until_parked(client, child))
        await client.signal("waiting", "early", 1)
        await client.pause("measure")
        await client.submit(plan(step("m", "measure", text="early")), task_id="queued")
        await until_parked(client, "queued", "queued")
        await client.list()
        copy, copy_journal, read = saving._copy, saving._copy_journal, saving._between

        async def copy_while_tasks_move(bus, stream, *rest):
            await copy(bus, stream, *rest)
            if stream == streams.WAKE:
                await client.submit(halfway, task_id="late")
                await client.ask(plan(step("l", "launch")), task_id="parked-late")
                await client.approve("approved-late", "l")
                await asyncio.gather(until_step(mesh, "late", "r"), until_step(mesh, "approved-late", "r"))
                # It parks, and is woken before its timer, which it will count on when it parks again.
                go, held = (
                    {"id": "go", "wait": {"signal": "go", "timeout": YEAR + 60}},
                    step("r", "read", ["go"], gate="open"),
                )
                await client.submit(plan(SHIPPED, go, held, parallel=True), task_id="woken-late")
                await until_parked(client, "woken-late")
                await client.signal("woken-late", "go")
                await until_step(mesh, "woken-late", "r")
                # The journal's copy ends when the parent has stopped, and its cancel has yet to reach the sub-task.
                await client.cancel("cancelled-late")
                last_events["cancelled-late"] = len(await until_parked(client, "cancelled-late", "stop"))
                await client.wait("cancelled-late")
            elif stream == TICKETS:
                await client.submit(plan(step("m", "measure", text="late")), task_id="queued-late")
                await until_parked(client, "queued-late", "queued")

        async def copy_journal_while_tasks_move(*arguments):
            await copy_journal(*arguments)
            await client.resume("measure")  # Their tickets go, though they still wait in the journal's copy.
            await asyncio.gather(client.wait("queued"), client.wait("queued-late"))
            open_gate(mesh, "claimed")
            await asyncio.gather(client.wait("claimed"), client.wait("undoing"))

        def is_after_the_copy(message):
            first = saving.events_in(message)[0]
            return first.seq > last_events.get(first.subject, first.seq)

        async def read_while_a_task_expires(bus, stream, *sequences):
            async for message in read(bus, stream, *sequences):
                if message and stream == streams.JOURNAL and is_after_the_copy(message):
                    continue
                if not message or stream != streams.JOURNAL or not message.subject.endswith(".expiring"):
                    yield message
                elif b"taskyard.start" in message.body:
                    yield message
                    await Journal(bus, "local", "expiring").erase(saving.events_in(message)[0].run)

        with pytest.MonkeyPatch.context() as patch, writing(str(taken.file)) as archive:
            patch.setattr(saving, "_copy", copy_while_tasks_move)
            patch.setattr(saving, "_copy_journal", copy_journal_while_tasks_move)
            patch.setattr(saving, "_between", read_while_a_task_expires)
            await saving.save(archive, load_settings(mesh.env), audit=True)
        taken.audit = (await client._connection.request("audit", task_id="finished"))["lines"]


@pytest.fixture
def taskyard(capsys, monkeypatch):
    """The command, without the cost of a process."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(mesh, *arguments, env=None):
        monkeypatch.chdir(mesh.folder)
        with mock.patch.dict(os.environ, mesh.env | (env or {}), clear=True), ThreadPoolExecutor() as beside:
            code = beside.submit(main, list(map(str, arguments))).result()
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return run


def altered(file, path, name, change):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return path


async def audit_equals_journal(taskyard, mesh, client):
    """But for the task that expired during the backup, which only the audit has."""
    tasks = [task for task in (await client.list()).tasks if task.task_id != "expiring"]
    journal = [event["id"] for task in tasks for event in await _events(client, task.task_id)]
    audited = [json.loads(line) for line in taskyard(mesh, "audit", "export").stdout.splitlines()]
    assert sorted(event["id"] for event in audited if event["subject"] != "expiring") == sorted(journal)
    assert taskyard(mesh, "audit", "verify", "--data", mesh.data).returncode == 0
    return {task.task_id for task in tasks}


async def timers_by_task(streams_api):
    timers = defaultdict(list)
    for sequence in range((await streams_api.stream_info(streams.WAKE)).state.messages):
        wake = json.loads((await streams_api.get_msg(streams.WAKE, sequence + 1)).data)
        timers[wake["task_id"]] += [wake["at"]] if wake["kind"] == "timer" else []
    return timers


async def waits_and_undos_go_on(mesh, client):
    for name in ("waiting", "woken-late"):
        await client.signal(name, "shipped", name)
    results = {
        name: await client.wait(name, timeout=60) for name in ("waiting", "woken-late", "undoing", "cancelled-late")
    }
    assert results["waiting"].results["sub"].output["results"]["shipped"]["output"]["data"] == "waiting"
    assert results["waiting"].warnings == ["These signals came, and no step took them: early."]
    assert [result.status for result in results.values()] == ["completed", "completed", "failed", "cancelled"]
    undone = [name for result in results.values() for name, undo in result.undone.items() if undo.success]
    assert undone == ["c", "b", "a", "w"]
    assert [line for line in ledger(mesh) if line["step"].endswith(".undo")] == []
    return {*results}


async def _events(client, task_id):
    return (await client._connection.request("get", task_id=task_id, events=True))["events"]


async def test_every_task_goes_on_from_where_it_stood_and_so_does_the_audit(backup, taskyard, tmp_path):
    assert stat.S_IMODE(backup.file.stat().st_mode) == 0o600
    with Mesh(tmp_path, QUICK, secure=True) as mesh:  # With keys and credentials of its own.
        mesh.admit("agent", "probe")
        restored = taskyard(mesh, "restore", backup.file, "--json")
        assert restored.returncode == 0, restored.stderr
        planner = await mesh.connect("planner", "")
        assert (await planner.jsm().consumer_info(streams.STEPS, "probe")).num_pending == 0
        timers = await timers_by_task(planner.jsm())
        journal = await planner.jsm().stream_info(streams.JOURNAL, "taskyard.journal.local.*")
        await planner.close()
        assert "taskyard.journal.local.expiring" not in journal.state.subjects
        assert [len(timers[name]) for name in ("parked", "parked-late", "late", "finished")] == [1, 1, 1, 0]
        assert max(timers["woken-late"]) > time.time() + YEAR / 2
        open_gate(mesh, "open")
        mesh.serve(*EVERYTHING)
        async with mesh.client("local") as client:
            assert await client.ask(plan(step("w", "write", value=LARGE)), task_id="finished") == backup.finished
            for name in ("parked", "parked-late"):
                assert (await client.get(name)).status == "waiting"
                await client.approve(name, "l")
            assert [each.tool for each in await client.paused()] == ["measure"]
            await client.resume("measure")
            names = ["parked", "parked-late", "approved-late", "late", "claimed", backup.unnamed]
            names += ["queued", "queued-late"]
            results = {name: await client.wait(name, timeout=60) for name in names}
            assert {result.status for result in results.values()} == {"completed"}
            assert results["parked"].results["l"].output["value"] == "parked"
            assert codes(await client.wait("cut-off", timeout=60)) == {"w": "outcome_unknown"}
            assert [line for line in ledger(mesh) if line["step"] == "w"] == []
            assert steps_that(mesh, "approved-late", "began") == ["r"]
            names += [*await waits_and_undos_go_on(mesh, client), *backup.subtasks.values()]
            assert await audit_equals_journal(taskyard, mesh, client) == {*names, "finished", "cut-off"}
        assert (
            taskyard(mesh, "audit", "export", "--data", mesh.data, "--task", "finished").stdout.splitlines()
            == backup.audit
        )

        again = taskyard(mesh, "restore", backup.file)
        assert (again.returncode, "holds data" in again.stderr) == (2, True)
        caller = {"NATS_CREDS": str(mesh.registry.path("caller-local"))}
        assert "the planner's credentials" in taskyard(mesh, "backup", "other.zip", env=caller).stderr
        assert "--no-audit" in taskyard(mesh, "backup", "other.zip", "--data", "elsewhere").stderr
        assert "names no file" in taskyard(mesh, "backup", "other.zip/").stderr
        assert "No such file" in taskyard(mesh, "backup", "~no-such-user/other.zip").stderr
        assert "replaces nothing" in taskyard(mesh, "backup", backup.file).stderr
        assert list(mesh.folder.glob("*other.zip*")) == []


async def test_an_audit_moves_to_postgresql_and_back_through_a_pipe_on_open_meshes(backup, taskyard, tmp_path):
    def verified(mesh):
        return json.loads(taskyard(mesh, "audit", "verify", "--data", mesh.data, "--json").stdout)

    with running_postgres() as postgres, Mesh(tmp_path / "first", QUICK) as first, Mesh(tmp_path / "next") as second:
        first.env["TASKYARD_AUDIT_DATABASE"] = postgres.new_database()
        assert taskyard(first, "restore", backup.file).returncode == 0
        first.serve("auditor")
        with zipfile.ZipFile(backup.file) as archive:
            bodies = [message.body for message in messages(archive, streams.JOURNAL)]
            sealed = {json.loads(row)[1] for row in archive.read("audit/events.jsonl").splitlines()}
        journal = {event["id"] for body in bodies for event in json.loads(body)}
        # It adds what was not yet sealed, and takeovers: of seven running tasks, two queued ones,
        # two parents and their sub-tasks.
        await eventually(lambda: verified(first)["events"] == len(sealed | journal) + 13)

        (identity := tmp_path / "backup.key").write_text(str(key := pyrage.x25519.Identity.generate()))
        encrypted = taskyard_command("backup", "-", "--encrypt-to", str(key.to_public()))
        saved = subprocess.run(encrypted, env=first.env, capture_output=True, check=True)  # noqa: ASYNC221
        kept = taskyard(
            second, "restore", backup.file, env={"TASKYARD_AUDIT_DATABASE": first.env["TASKYARD_AUDIT_DATABASE"]}
        )
        assert (kept.returncode, "holds an audit" in kept.stderr) == (2, True)
        assert saved.stdout.startswith(b"age-encryption.org/v1")
        decrypting = taskyard_command("restore", "-", "--identity", str(identity))
        subprocess.run(decrypting, env=second.env, input=saved.stdout, check=True)  # noqa: ASYNC221
        assert verified(second) == verified(first)


def test_a_backup_that_is_redirected_to_a_file_is_private(bare_mesh, tmp_path):
    bare_mesh.serve("planner")
    (path := tmp_path / "redirected.zip").touch()
    path.chmod(0o644)

    with path.open("wb") as file:
        subprocess.run(taskyard_command("backup", "-", "--no-audit"), env=bare_mesh.env, stdout=file, check=True)

    assert zipfile.is_zipfile(path)
    assert path.stat().st_mode & 0o777 == 0o600


async def test_a_restore_that_is_refused_or_fails_leaves_the_mesh_ready_for_another(
    backup, taskyard, bare_mesh, tmp_path
):
    whole = backup.file.read_bytes()
    (tmp_path / "short.zip").write_bytes(whole[: len(whole) // 2])
    journal = f"streams/{streams.JOURNAL}.jsonl"
    stored = altered(backup.file, tmp_path / "flipped.zip", "", bytes)
    stored.write_bytes(stored.read_bytes().replace(b"taskyard.journal.local", b"taskyard.journal.lokal", 1))
    altered(backup.file, tmp_path / "newer.zip", "backup.json", lambda _: b'{"format": 2}')
    altered(
        backup.file, tmp_path / "fails.zip", journal, lambda text: text + b'{"id":"J:0:0","subject":"no","body":""}\n'
    )
    for name, cause in {
        "": "names no file",
        "~no-such-user/mesh.zip": "No such file",
        "short.zip": "cut short",
        "flipped.zip": "does not match its checksum",
        "newer.zip": "backup format 2",
        "fails.zip": "Nothing is listening",
    }.items():
        refused = taskyard(bare_mesh, "restore", name)
        assert (refused.returncode > 0, cause in refused.stderr) == (True, True), refused.stderr

    auditor = bare_mesh.serve("auditor")
    plain = await bare_mesh.connect()

    async def pulls():
        return (await plain.jsm().consumer_info(streams.JOURNAL, "auditor")).num_waiting

    await eventually(pulls)
    assert "The auditor is running" in taskyard(bare_mesh, "restore", backup.file).stderr
    auditor.terminate()
    await plain.close()
    assert taskyard(bare_mesh, "restore", backup.file, "--data", "restored").returncode == 0
    assert json.loads(taskyard(bare_mesh, "audit", "verify", "--data", "restored", "--json").stdout)["events"] > 0
