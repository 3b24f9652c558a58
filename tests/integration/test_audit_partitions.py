"""The audit of a mesh that has grown, and the one acknowledgement that stands for a block."""

import asyncio
import contextlib
import json
import sqlite3

import pytest

from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.partitions import Layout
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.result import Erased
from taskyard.journal.store import Journal
from taskyard_auditor.intake.reader import Reader
from taskyard_auditor.storage.store import Store
from taskyard_cli.admin import partitioning
from tests.integration.test_auditor import append, ask, bus, in_process, stored  # noqa: F401
from tests.mesh import Mesh, eventually
from tests.probing import QUICK, plan, step
from tests.unit.auditor.journal import NOON, Run

ECHO = plan(step("e", "echo", value="hello"))


def names_in(partition, layout, count):
    """Task ids that go to this partition."""
    names = (f"t{layout.size}-{number}" for number in range(1000))
    return [name for name in names if layout.places(subjects.journal("alice", name))[0] == partition][:count]


async def append_to_each(bus, count=1, skip=0):  # noqa: F811
    layout = await partitions.read(bus)
    for partition in Layout((layout.size,)).partitions:
        for name in names_in(partition, layout, skip + count)[skip:]:
            address = layout.address(partition, subjects.journal("alice", name))
            await jetstream.store(bus, address, encode(Run(name).whole()))


async def consumer(bus, stream=streams.JOURNAL):  # noqa: F811
    return await jetstream.call(bus, f"CONSUMER.INFO.{stream}.auditor")


async def verdict(bus):  # noqa: F811
    return await ask(bus, subjects.AUDIT_QUERY, verify=True)


async def until(check, read, *arguments):
    async def holds():
        with contextlib.suppress(jetstream.RefusedError):  # The auditor has yet to make its consumer.
            return check(await read(*arguments))

    await eventually(holds)


def verified_events(mesh):
    verified = mesh.command("audit", "verify", "--data", mesh.data, "--json")
    assert verified.returncode == 0, verified.stdout + verified.stderr
    return json.loads(verified.stdout)["events"]


async def listed(client):
    page = await client.list(status="completed")
    return not page.is_behind and {task.task_id for task in page.tasks}


async def test_a_secure_mesh_that_grows_under_its_auditor_is_sealed_erased_and_restored(tmp_path):
    names = {"early", *(f"new-{number}" for number in range(12))}
    with Mesh(tmp_path / "old", QUICK, secure=True) as mesh:
        planner, *_ = mesh.serve_each("planner", "router", "scoper", "auditor", "utility-agent")
        async with mesh.client("local") as client:
            await client.ask(ECHO, task_id="early")
            planner.terminate()
            assert mesh.command("partitions", "3").returncode == 0
            mesh.serve("planner")
            await asyncio.gather(*(client.ask(ECHO, task_id=name) for name in names))
            await until(lambda found: found == names, listed, client)
            erased = mesh.command("erase", "new-0", "--yes")
            assert erased.returncode == 0, erased.stderr
            assert (await client.get("new-0")).erased
        async with await mesh.connect("auditor", "") as auditor:
            config = {"durable_name": "auditor", "ack_policy": "all", "filter_subject": subjects.JOURNALS}
            request = {"stream_name": streams.BLOBS, "config": config | {"filter_subject": "taskyard.blob.>"}}
            address = f"$JS.API.CONSUMER.CREATE.{streams.BLOBS}.auditor.{subjects.JOURNALS}"
            assert "error" in json.loads((await auditor.request(address, encode(request), timeout=10)).data)
        events = verified_events(mesh)
        assert mesh.command("backup", "--data", mesh.data, tmp_path / "mesh.zip").returncode == 0

    with Mesh(tmp_path / "restored", QUICK | {"TASKYARD_RETENTION_SECONDS": "1"}) as mesh:
        restored = mesh.command("restore", "--data", mesh.data, tmp_path / "mesh.zip")
        assert restored.returncode == 0, restored.stderr
        mesh.serve("auditor", "planner")
        async with mesh.client("local") as client:

            async def held():
                journals = [each.journal for each in (await partitions.read(client._bus)).partitions]
                infos = [await jetstream.call(client._bus, f"STREAM.INFO.{name}") for name in journals]
                return [info["state"]["messages"] for info in infos]

            await until(lambda counts: counts == [0] * 4, held)  # A task expires only once it is sealed.
        assert verified_events(mesh) == events


async def test_a_new_database_gets_every_partition_and_verify_misses_none(bare_mesh, bus):  # noqa: F811
    async with in_process(bare_mesh):
        await append(bus, "early")
        for size in (2, 3):
            await partitioning.grow(bus, Settings(), size)
            await append_to_each(bus)
        await eventually(lambda: stored(bare_mesh) == 6 * 7)
    for path in bare_mesh.data.glob("audit.*"):
        path.unlink()
    async with in_process(bare_mesh):
        await eventually(lambda: stored(bare_mesh) == 6 * 7)
        await append_to_each(bus, skip=1)
        await eventually(lambda: stored(bare_mesh) == 9 * 7)
    layout = await partitions.read(bus)
    removals = {
        "removed or moved|cut off": ("task_id IN (?, ?)", names_in(layout.partitions[-2], layout, 2)),
        "cut off": ("position > ?", [8 * 7]),
    }
    whole = (path := bare_mesh.data / "audit.db").read_bytes()
    for words, (condition, values) in removals.items():
        path.write_bytes(whole)
        with contextlib.closing(sqlite3.connect(path)) as connection, connection:
            assert connection.execute(f"DELETE FROM events WHERE {condition}", values).rowcount
        found = await asyncio.to_thread(bare_mesh.command, "audit", "verify", "--data", bare_mesh.data)
        assert found.returncode == 2
        assert any(each in found.stdout for each in words.split("|")), found.stdout


async def test_the_verdict_names_a_partition_that_is_not_being_read(bare_mesh, bus):  # noqa: F811
    layout = await partitioning.grow(bus, Settings(), 2)
    last = layout.partitions[-1]
    async with in_process(bare_mesh):
        await until(lambda found: found["verified"], verdict, bus)
        await jetstream.call(bus, f"STREAM.DELETE.{last.journal}")

        found = await verdict(bus)

        assert found["verified"] is False
        assert f"No auditor is reading {last.journal}" in found["problem"]
        assert (await ask(bus, subjects.AUDIT_LIST))["is_behind"]
        await streams.create_each(bus, [streams.journal_configuration(layout, last)], 1, update=False)
        await until(lambda found: found["verified"], verdict, bus)


async def test_a_block_has_one_acknowledgement(bare_mesh, bus):  # noqa: F811
    for number in range(50):
        await append(bus, f"t{number}")
    acknowledgements = []
    await bus.subscribe(f"$JS.ACK.{streams.JOURNAL}.>", acknowledgements.append)
    async with in_process(bare_mesh) as node:
        await eventually(lambda: node.handled >= 50 * 7)
        await until(lambda info: info["ack_floor"]["stream_seq"] == 50, consumer, bus)
    with contextlib.closing(sqlite3.connect(bare_mesh.data / "audit.db")) as connection:
        [[blocks]] = connection.execute("SELECT count(*) FROM blocks")
    assert 0 < len(acknowledgements) <= blocks


async def test_no_acknowledgement_covers_a_delivery_that_was_lost(bare_mesh, bus, monkeypatch):  # noqa: F811
    receive, lost = Reader._receive, []

    def lose_one(reader, raw):
        if raw.subject.endswith(".b") and not lost:
            return lost.append(raw)
        return receive(reader, raw)

    monkeypatch.setattr(Reader, "_receive", lose_one)
    for name in "abcd":
        await append(bus, name)
    async with in_process(bare_mesh):
        await until(lambda info: info["ack_floor"]["stream_seq"] == 4, consumer, bus)
        assert lost
        assert stored(bare_mesh) == 4 * 7


async def pull_one(bus, stream=streams.JOURNAL, **request):  # noqa: F811
    inbox = await bus.nats.subscribe(bus.new_inbox(), max_msgs=1)
    address = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.auditor"
    await bus.publish(address, encode({"batch": 1, **request}), reply=inbox.subject)
    return await inbox.next_msg(20)


async def take_over(bus):  # noqa: F811
    """Stand in for a replica that claims the consumer, is given a message, and dies."""
    config = (await consumer(bus))["config"]
    config["metadata"]["taskyard.claim"] = "another"
    request = {"stream_name": streams.JOURNAL, "config": config}
    await jetstream.call(bus, f"CONSUMER.DURABLE.CREATE.{streams.JOURNAL}.auditor", request)
    await jetstream.call(bus, f"CONSUMER.RESET.{streams.JOURNAL}.auditor")
    assert (await pull_one(bus, group="blocks")).reply


async def test_nor_one_that_went_to_another_replica_even_if_the_numbers_show_no_gap(bare_mesh, bus, monkeypatch):  # noqa: F811
    pull, thawed, frozen = Reader._pull, asyncio.Event(), asyncio.Event()

    async def freeze_after_the_first_message(reader, inbox):
        if reader._expected > 1 and not thawed.is_set():
            frozen.set()
            await thawed.wait()
        await pull(reader, inbox)

    monkeypatch.setattr(Reader, "_pull", freeze_after_the_first_message)
    await append(bus, "a")
    async with in_process(bare_mesh, lease_seconds=4):
        await frozen.wait()
        await until(lambda info: info["ack_floor"]["stream_seq"] == 1, consumer, bus)
        for name in "bc":
            await append(bus, name)
        await take_over(bus)
        thawed.set()
        await until(lambda info: info["ack_floor"]["stream_seq"] == 3, consumer, bus)
        assert stored(bare_mesh) == 3 * 7


@pytest.mark.parametrize("size", [1, 2])
async def test_nor_does_the_erasure_or_the_expiry_of_another_task(bare_mesh, bus, size):  # noqa: F811
    layout = await partitioning.grow(bus, Settings(), size)
    partition = layout.partitions[-1]
    erased, expired, held, waiting = names_in(partition, layout, 4)

    async def add(name, events):
        await jetstream.store(bus, layout.address(partition, subjects.journal("alice", name)), encode(events))

    async with in_process(bare_mesh):
        for run in (Run(erased), Run(expired)):
            for events in (run.start(), run.step(), run.finish()):
                await add(run.task_id, events)
        await until(lambda info: info["ack_floor"]["stream_seq"] == 6, consumer, bus, partition.journal)
    for name in (held, waiting):
        await add(name, Run(name).whole())
    assert (await pull_one(bus, partition.journal, group="blocks")).subject.endswith(held)

    await Journal(bus, "alice", erased).replace_with_tombstone(Run(erased).run, Erased("ops", NOON.isoformat()))
    await Journal(bus, "alice", expired).erase(Run(expired).run)

    async with in_process(bare_mesh):
        await until(lambda info: info["ack_floor"]["stream_seq"] == 9, consumer, bus, partition.journal)
        assert stored(bare_mesh) == 4 * 7


async def test_nor_does_the_expiry_of_a_tombstone_that_a_dead_replica_holds(bare_mesh, bus, monkeypatch):  # noqa: F811
    call, asked = jetstream.call, asyncio.Event()

    async def note(bus, endpoint, request=None):
        answer = await call(bus, endpoint, request)
        if endpoint.startswith(("CONSUMER.INFO", "STREAM.MSG.DELETE")):
            asked.set()
        return answer

    async with in_process(bare_mesh):
        await append(bus, "old")
        await until(lambda info: info["ack_floor"]["stream_seq"] == 1, consumer, bus)
    await append(bus, "new")
    run, erased = Run("old").run, Erased(by="ops", at=NOON.isoformat())
    await Journal(bus, "alice", "old").replace_with_tombstone(run, erased)
    assert [(await pull_one(bus, group="blocks")).subject[-3:] for _ in range(2)] == ["new", "old"]
    monkeypatch.setattr(jetstream, "call", note)

    expiring = asyncio.create_task(Journal(bus, "alice", "old").erase(run))
    await asked.wait()

    async with in_process(bare_mesh):
        await eventually(lambda: stored(bare_mesh) == 2 * 7)
        await expiring
    assert await Journal(bus, "alice", "old").last_event() is None


async def test_nothing_expires_while_some_delivery_is_not_sealed(bare_mesh, bus, monkeypatch):  # noqa: F811
    async def expired():
        return (await ask(bus, subjects.AUDIT_EXPIRED, before=NOON.timestamp() + 1)).get("tasks", [])

    async with in_process(bare_mesh):
        await append(bus, "a")
        await until(lambda tasks: len(tasks) == 1, expired)
        with monkeypatch.context() as patch:
            patch.setattr(Store, "seal", lambda *_: 1 / 0)
            await append(bus, "b")
            assert await expired() == []
        await until(lambda tasks: len(tasks) == 2, expired)


@pytest.mark.parametrize("may_reset", [True, False])
async def test_the_last_releases_consumer_is_replaced_where_it_stood(bare_mesh, bus, monkeypatch, may_reset):  # noqa: F811
    """Its accounts do not allow a reset either."""
    seal, call, receive, seen, lost = Store.seal, jetstream.call, Reader._receive, set(), []

    def note(store, messages):
        seen.update(message.task_id for message in messages)
        return seal(store, messages)

    async def refuse_resets(bus, endpoint, request=None):
        if ".RESET." in endpoint and not may_reset:
            await bus.request("nobody.listens")
        return await call(bus, endpoint, request)

    def lose_the_first(reader, raw):
        return lost.append(raw) if raw.reply and not lost else receive(reader, raw)

    async with in_process(bare_mesh):
        await append(bus, "a")
        await eventually(lambda: stored(bare_mesh) == 7)
    with contextlib.suppress(jetstream.RefusedError):  # NATS may delete it, and yet fail to remove its folder.
        await jetstream.call(bus, f"CONSUMER.DELETE.{streams.JOURNAL}.auditor")
    await streams.create_consumer(bus, Settings(), streams.JOURNAL, "auditor")
    for name in "bc":
        await append(bus, name)
    first, _unsealed = await pull_one(bus), await pull_one(bus)
    await bus.request(first.reply)
    monkeypatch.setattr(Store, "seal", note)
    monkeypatch.setattr(jetstream, "call", refuse_resets)
    monkeypatch.setattr(Reader, "_receive", lose_the_first)

    async with in_process(bare_mesh):
        await eventually(lambda: stored(bare_mesh) == 3 * 7)
        assert (await consumer(bus))["config"]["ack_policy"] == "all"
        assert (await pull_one(bus)).headers["Status"] == "400"
    assert seen == {"b", "c"}
