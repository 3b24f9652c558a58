"""The auditor as a process on a real NATS. The tests stand in for the planner."""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import AsyncIterator

import nats
import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.runtime import host
from taskyard.telemetry import otlp
from taskyard_auditor.service import service
from tests.mesh import Mesh, eventually
from tests.unit.auditor.journal import NOON, TRACEPARENT, Run

SHORT_LEASE = {"TASKYARD_LEASE_SECONDS": "1"}


@pytest.fixture
async def bus(bare_mesh: Mesh) -> AsyncIterator[Bus]:
    bus = Bus(bare_mesh.url, "_INBOX.planner")
    await bus.attach(await nats.connect(**bus.options()))
    await streams.create_streams(bus, Settings())
    yield bus
    await bus.nats.close()


def in_process(mesh: Mesh, lease_seconds: float = 1):
    return host.running(service, Settings(nats_url=mesh.url, data=mesh.data, lease_seconds=lease_seconds))


async def append(bus: Bus, task_id: str, body: bytes | None = None) -> None:
    headers = {subjects.TRACEPARENT: TRACEPARENT, subjects.CORRELATION_ID: "c-1"}
    body = body or encode(Run(task_id).whole())
    await retry(lambda: jetstream.store(bus, subjects.journal("alice", task_id), body, headers))


async def ask(bus: Bus, subject: str, **request):
    return json.loads((await bus.request(subject, encode(request), timeout=10)).data)


def stored(mesh: Mesh) -> int:
    with contextlib.closing(sqlite3.connect(mesh.data / "audit.db")) as connection:
        return connection.execute("SELECT count(*) FROM events").fetchone()[0]


async def test_list_shows_a_task_whose_finish_was_only_just_stored(bare_mesh, bus):
    async with in_process(bare_mesh):
        for task_id in "abc":
            await append(bus, task_id)
            page = await ask(bus, subjects.AUDIT_LIST, owner="alice", status="completed")
            assert task_id in [task["task_id"] for task in page["tasks"]]
        expired = await ask(bus, subjects.AUDIT_EXPIRED, before=NOON.timestamp() + 1)
        assert len(expired["tasks"]) == 3
        assert await ask(bus, subjects.AUDIT_EXPIRED, before=NOON.timestamp() + 1, deleted=expired["tasks"]) == {}
        assert await ask(bus, subjects.AUDIT_LIST) == {"tasks": [], "cursor": None, "is_behind": False}
        assert len((await ask(bus, subjects.AUDIT_QUERY))["lines"]) == 21


async def test_a_bad_request_gets_an_error(bare_mesh, bus):
    async with in_process(bare_mesh):
        assert "status is 'done'" in (await ask(bus, subjects.AUDIT_LIST, status="done"))["error"]["message"]
        assert "`tol`" in (await ask(bus, subjects.AUDIT_QUERY, tol="echo"))["error"]["message"]
        assert (await ask(bus, subjects.AUDIT_QUERY, cursor="x"))["error"]["code"] == "invalid_input"


async def test_the_audit_catches_up_past_a_message_that_cannot_be_read(bare_mesh, bus):
    await append(bus, "bad id.", b"{oops")
    await append(bus, "a")
    async with in_process(bare_mesh):
        await eventually(lambda: stored(bare_mesh) == 8)
        [line] = (await ask(bus, subjects.AUDIT_QUERY, task_id="bad id."))["lines"]
    assert json.loads(line)["type"] == "taskyard.audit.unreadable"


async def test_a_deleted_consumer_comes_back_and_nothing_is_stored_twice(bare_mesh, bus):
    async with in_process(bare_mesh):
        await append(bus, "a")
        await eventually(lambda: stored(bare_mesh) == 7)
        first = await jetstream.call(bus, f"CONSUMER.INFO.{streams.JOURNAL}.auditor")
        with contextlib.suppress(jetstream.RefusedError):  # NATS may delete it, and yet fail to remove its folder.
            await jetstream.call(bus, f"CONSUMER.DELETE.{streams.JOURNAL}.auditor")
        await append(bus, "b")
        await eventually(lambda: stored(bare_mesh) >= 14)
        assert (await jetstream.call(bus, f"CONSUMER.INFO.{streams.JOURNAL}.auditor"))["created"] != first["created"]
    assert stored(bare_mesh) == 14


async def test_a_new_database_gets_all_that_the_journal_still_holds(bare_mesh, bus):
    async with in_process(bare_mesh):
        await append(bus, "a")
    assert stored(bare_mesh) == 7
    for path in bare_mesh.data.glob("audit.*"):
        path.unlink()
    async with in_process(bare_mesh):
        await eventually(lambda: stored(bare_mesh) == 7)


async def test_nothing_is_acknowledged_until_it_can_be_sealed(bare_mesh, bus):
    async with in_process(bare_mesh) as node:
        obstacle = bare_mesh.data / "audit.head"
        obstacle.unlink()
        obstacle.mkdir()
        await append(bus, "a")
        assert "cannot seal" in await eventually(lambda: node.notes.get("warning"))
        info = await jetstream.call(bus, f"CONSUMER.INFO.{streams.JOURNAL}.auditor")
        assert info["ack_floor"]["stream_seq"] == 0
        obstacle.rmdir()
        await eventually(lambda: node.notes == {"events": 7})


async def test_each_journal_message_has_a_span_under_its_task(bare_mesh, bus, monkeypatch):
    spans = InMemorySpanExporter()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", bare_mesh.closed_url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    monkeypatch.setattr(otlp, "_span_exporter", lambda _: spans)
    monkeypatch.setattr(otlp.otel, "set_tracer_provider", lambda _: None)  # It would outlive the test.
    async with in_process(bare_mesh):
        await append(bus, "a b")
        [span] = await eventually(spans.get_finished_spans)
    assert (span.name, span.kind) == ("process taskyard.journal", SpanKind.CONSUMER)
    assert f"00-{span.context.trace_id:032x}-{span.parent.span_id:016x}-01" == TRACEPARENT
    assert [span.attributes[f"taskyard.{name}"] for name in ("task.id", "caller", "correlation_id")] == [
        "a b",
        "alice",
        "c-1",
    ]


async def test_every_event_is_there_once_after_kills_under_load(bare_mesh, bus):
    auditor = bare_mesh.serve("auditor", env=SHORT_LEASE)
    sent = 0

    async def load() -> None:
        nonlocal sent
        while not done.is_set():
            await append(bus, f"t{sent}")
            sent += 1
            await asyncio.sleep(0.002)

    done = asyncio.Event()
    loading = asyncio.create_task(load())
    for _ in range(2):
        before = stored(bare_mesh)
        await eventually(lambda before=before: stored(bare_mesh) > before + 200)
        auditor.kill()
        auditor = await asyncio.to_thread(bare_mesh.serve, "auditor", env=SHORT_LEASE)
    busy = await asyncio.to_thread(bare_mesh.command, "audit", "verify", "--data", bare_mesh.data)
    assert busy.returncode == 0, busy.stdout
    done.set()
    await loading
    await eventually(lambda: stored(bare_mesh) >= 7 * sent)
    assert auditor.terminate() == 0
    verified = bare_mesh.command("audit", "verify", "--data", bare_mesh.data, "--json")
    assert json.loads(verified.stdout)["events"] == 7 * sent


async def test_a_second_auditor_refuses_to_start_unless_the_first_is_leaving(bare_mesh):
    async with in_process(bare_mesh):
        second = bare_mesh.serve("auditor", env={"TASKYARD_LEASE_SECONDS": "0.2"}, wait=False)
        replacement = bare_mesh.serve("auditor", env={"TASKYARD_LEASE_SECONDS": "60"}, wait=False)
        assert await asyncio.to_thread(second.wait) == 2
        assert "a SQLite audit has one writer" in second.log()
        assert "PostgreSQL" in second.log()
        assert "Traceback" not in second.log()
        await asyncio.to_thread(replacement.wait_for_log, "Waiting up to")
    replacement.wait_ready()


async def test_an_auditor_on_another_folder_takes_no_events_from_this_one(bare_mesh, bus, tmp_path):
    elsewhere = SHORT_LEASE | {"TASKYARD_DATA": str(tmp_path / "elsewhere")}
    async with in_process(bare_mesh):
        await append(bus, "a")
        beside = bare_mesh.serve("auditor", env=elsewhere, wait=False)
        assert await asyncio.to_thread(beside.wait) == 2
        assert "with another database" in beside.log()

    meanwhile = await asyncio.to_thread(bare_mesh.serve, "auditor", env=elsewhere)
    await append(bus, "b")
    assert len((await ask(bus, subjects.AUDIT_QUERY))["lines"]) == 14
    await asyncio.to_thread(meanwhile.terminate)

    async with in_process(bare_mesh):
        await eventually(lambda: stored(bare_mesh) == 14)


async def test_the_command_exports_and_verifies_through_the_mesh(bare_mesh, bus):
    async def forward(request) -> None:
        await request.respond((await bus.request(subjects.AUDIT_QUERY, request.data)).data)

    async def audit(*arguments):
        return await asyncio.to_thread(bare_mesh.command, "audit", *arguments, env={"TASKYARD_DATA": "elsewhere"})

    await bus.nats.subscribe(subjects.control("local", "audit"), cb=forward)
    async with in_process(bare_mesh):
        await append(bus, "large", encode(Run("large").start("é" * 400_000)))
        await append(bus, "a")
        remote, direct = await audit("export"), await audit("export", "--data", bare_mesh.data)
        assert remote.stdout == direct.stdout
        assert len(remote.stdout.splitlines()) == 9
        assert "Verified 9 events" in (await audit("verify", "--key", bare_mesh.data / "keys" / "audit.pub")).stdout
        with contextlib.closing(sqlite3.connect(bare_mesh.data / "audit.db")) as connection, connection:
            connection.execute("UPDATE events SET caller = 'eve' WHERE position = 5")
        verified = await audit("verify")
    assert verified.returncode == 2
    assert "Event 5" in verified.stdout
