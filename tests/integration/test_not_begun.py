"""A cancel of many and an erasure by label, while tasks wait behind a full planner of a secure mesh that has grown."""

import asyncio
import json

import pytest

from taskyard import TaskyardError
from taskyard.bus import jetstream, partitions
from taskyard.config.settings import load_settings
from taskyard.contract import subjects
from taskyard_cli.admin.backups.access import as_planner
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, ledger, new_id, open_gate, plan, step, until_step


def write(**labels):
    return plan(step("w", "write"), labels=labels)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    env = {"TASKYARD_EMBEDDINGS": "off", "TASKYARD_MAX_HELD_TASKS": "1"}
    with Mesh(tmp_path_factory.mktemp("not-begun"), env, secure=True) as running:
        running.admit("agent", "probe")
        for caller in ("ann", "bob", "cy", "local"):
            running.admit("caller", caller)
        running.serve("planner").terminate()
        assert running.command("partitions", "2").returncode == 0
        running.serve("planner", "router", "scoper", "auditor", PROBE)
        yield running


@pytest.fixture
async def bus(mesh):
    async with as_planner(load_settings(mesh.env)) as connected:
        yield connected


@pytest.fixture
def gate(mesh):
    yield (name := new_id())
    open_gate(mesh, name)


async def fill(mesh, bus, client, gate, **labels):
    """Take the planner's one place, with a task whose id is also the gate that ends it."""
    waits = step("r", "read", gate=gate)
    await until_step(mesh, await client.submit(plan(waits, labels=labels), task_id=gate), "r")
    for number in range(2):  # The planner may still have a pull open on each other queue.
        await queue_in(bus, number, "filler", plan(waits))


async def queue_in(bus, number, caller, task):
    """Queue a task in one of the new partitions, as an ask or a mapping of submits does."""
    address = partitions.Partition(number, 2).queue_address(subjects.submit(caller))
    await jetstream.store(bus, address, json.dumps(task).encode())


async def drain(mesh, bus, gate):
    async def is_empty():
        names = [each.tasks for each in (await partitions.read(bus)).partitions]
        return not any([(await jetstream.call(bus, f"STREAM.INFO.{name}"))["state"]["messages"] for name in names])

    open_gate(mesh, gate)
    await eventually(is_empty)


async def command(mesh, *arguments):
    return await asyncio.to_thread(mesh.command, *arguments)


def ids(tasks):
    return [task.task_id for task in tasks]


async def test_a_cancel_of_many_stops_the_tasks_that_have_not_begun(mesh, bus, gate):
    async with mesh.client("ann") as ann, mesh.client("bob") as bob:
        await ann.ask(plan(step("f", "needs-file", name="none"), labels={"job": "bad"}), task_id="failed")
        await fill(mesh, bus, ann, gate, job="bad")
        await ann.submit(write(job="bad"), task_id="first")
        await queue_in(bus, 1, "ann", write(job="bad") | {"task_id": "spread"})
        await ann.submit(write(job="bad"), task_id="first")
        await ann.submit({"retry_of": "failed"}, task_id="retry")
        await queue_in(bus, 0, "ann", write(job="bad"))
        await ann.submit(write(job="good"), task_id="good")
        await ann.submit(write(job="bad"), task_id="good")  # The id is taken, so this body never runs.
        await bob.submit(write(job="bad"), task_id="bob's")

        async def shown(**filters):
            return ids((await ann.preview("cancel", **filters)).tasks)

        *named, unnamed = await shown(labels={"job": "bad"})
        assert named == [gate, "first", "spread", "retry"]
        assert await shown(status="running") == [*named, unnamed, "good"]
        assert await shown(limit=3) == [gate, "first", "spread"]
        assert await shown(status="waiting") == await shown(until="1h") == await shown(parent=gate) == []
        assert await shown(capability="Write", since="1h") == ["first", "spread", unnamed, "good"]

        unsure = await command(mesh, "cancel", "--owner", "bob", "--text", "write", "--yes")
        done = await command(mesh, "cancel", "--owner", "*", "--label", "job=bad", "--yes")

        assert (unsure.returncode, "1 queued task may match too" in unsure.stderr) == (2, True), unsure.stderr
        assert (done.returncode, done.stderr) == (0, "Cancelled 6 of 6 tasks.\n")
        await drain(mesh, bus, gate)
        assert [line["task"] for line in ledger(mesh, what="began") if line["step"] == "w"] == ["good"]


async def test_an_erasure_by_label_names_the_tasks_that_have_not_begun(mesh, bus, gate):
    labels = {"customer": "Jose\u0301"}
    erase = ("erase", "--owner", "cy", "--label", "customer=Jos\u00e9", "--yes")
    async with mesh.client("cy") as cy, mesh.client("bob") as bob, mesh.client("local") as operator:
        await cy.ask(write(**labels), task_id="ended")
        await fill(mesh, bus, cy, gate)
        await cy.submit(write(**labels), task_id="ended")
        await cy.submit({"retry_of": "ended", "set": {"w": {"value": "private"}}}, task_id="rerun")
        await queue_in(bus, 1, "cy", write(**labels) | {"task_id": "spread"})
        await cy.submit({"steps": "none", "labels": labels}, task_id="invalid")
        await cy.submit(write(customer="other"), task_id="other")
        await bob.submit(write(**labels), task_id="theirs")

        planned = await operator.erase(labels=labels, owner="cy", dry_run=True)
        partial = await command(mesh, *erase)

        left = dict.fromkeys(("rerun", "spread", "invalid"), "unfinished") | {"theirs": "other_caller"}
        assert (ids(planned.tasks), {task.task_id: task.why for task in planned.left}) == (["ended"], left)
        assert (partial.returncode, "spread of cy: it has not ended" in partial.stdout) == (2, True), partial.stdout
        await drain(mesh, bus, gate)

        # These two were sent before the dry run, and have left the queue since.
        late = await operator.erase(labels=labels, owner="cy", before=planned.before)

        assert (late.status, ids(late.tasks)) == ("partial", ["spread"])
        assert [(task.task_id, task.why) for task in late.left] == [("invalid", "late"), ("theirs", "other_caller")]
        assert (await command(mesh, *erase)).returncode == 0
        assert (await cy.get("invalid")).erased


async def test_an_erasure_by_id_waits_for_a_queued_retry_and_deletes_a_queued_copy(mesh, bus, gate):
    async def queued_bodies():
        bodies, after = [], 0
        while stored := await jetstream.get_next(bus, partitions.FIRST.tasks, subjects.submit("cy"), after):
            bodies, after = [*bodies, stored.body], stored.sequence
        return b"".join(bodies)

    async with mesh.client("cy") as cy, mesh.client("local") as operator:
        await cy.ask(write(customer="C-copied"), task_id="copied")
        await cy.ask(write(), task_id="retried")
        await fill(mesh, bus, cy, gate)
        await cy.submit(write(customer="C-copied"), task_id="copied")
        await cy.submit({"retry_of": "retried", "force": True}, task_id="again")
        await operator.erase("copied", owner="cy", dry_run=True)
        assert b"C-copied" in await queued_bodies()

        with pytest.raises(TaskyardError, match="Its retry 'again' has not ended"):
            await operator.erase("retried", owner="cy")
        erased = await operator.erase("copied", owner="cy")

        assert (erased.status, erased.left, b"C-copied" in await queued_bodies()) == ("erased", [], False)
        await drain(mesh, bus, gate)


async def test_an_operator_who_names_no_owner_is_told_that_others_tasks_are_left(mesh):
    async with mesh.client("bob") as bob:
        await bob.ask(write(customer="C-bob"))

    erased = await command(mesh, "erase", "--label", "customer=C-bob", "--yes")
    cancelled = await command(mesh, "cancel", "--label", "customer=C-bob", "--yes")

    assert (erased.returncode, "Give --owner '*'" in erased.stdout) == (2, True), erased.stdout
    assert "Only your own were searched" in cancelled.stderr


async def test_a_long_queue_is_read_in_pages_and_cancelled_before_what_runs(tmp_path):
    with Mesh(tmp_path, {"TASKYARD_EMBEDDINGS": "off", "TASKYARD_MAX_HELD_TASKS": "1"}) as mesh:
        mesh.serve("planner", "router", "scoper", "auditor", PROBE)
        async with mesh.client() as client:
            await until_step(mesh, await client.submit(plan(step("r", "read", gate="never")), task_id="runs"), "r")
            names = [f"task-{number}" for number in range(40)]
            for name in names:
                await asyncio.gather(*(client.submit(write(), task_id=name) for _ in range(30)))

            shown = (await client.preview("cancel")).tasks
            oldest = (await client.preview("cancel", limit=30)).tasks
            outcomes = await client.cancel_all(shown)

        assert (ids(shown), ids(oldest)) == (["runs", *names], ["runs", *names[:29]])
        assert {outcome.status for outcome in outcomes} == {"cancelled"}
        assert [line["task"] for line in ledger(mesh, what="began")] == ["runs"]
