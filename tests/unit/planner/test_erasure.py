"""Erasure on a test mesh, where it can be cut off at any point and a task can expire."""

import pytest

from taskyard import Agent, TaskyardError, testing
from taskyard.bus import claims, jetstream, queue, streams
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard_auditor.query import tasks
from taskyard_auditor.storage import database, erasing
from taskyard_planner.adapters.erasure import orders
from tests.mesh import eventually

agent = Agent("desk")
PAY = {"id": "pay", "capability": "pay", "input": {"to": "Hidden"}}
WAIT = {"id": "go", "wait": {"signal": "go", "question": "Go on?"}}
TASK = {"labels": {"of": "Hidden"}, "steps": [PAY, {"id": "inner", "task": {"steps": [PAY]}}]}


@agent.tool(scope="desk:write", risk="low")
def pay(to: str) -> dict[str, str]:
    """Pay someone."""
    return {"paid": to}


async def audit_of(mesh):
    async with AdminClient(mesh.url) as client:
        return "\n".join((await client.audit(check=True))["lines"])


async def has_expired(mesh, task_id):
    try:
        await mesh.client.get(task_id)
    except TaskyardError as error:
        return error.code == "not_found"
    return False


@pytest.mark.parametrize(
    ("module", "name"),
    [(jetstream, "call"), (claims, "replace_reply"), (erasing, "_reduce"), (database, "compact")],
    ids=["before the journal's purge", "at a claim", "in the audit's transaction", "before the compaction"],
)
async def test_an_erasure_that_is_cut_off_says_so_and_is_finished_later(monkeypatch, module, name):
    real = getattr(module, name)

    def fail(*arguments):
        if name != "call" or arguments[1] == "STREAM.PURGE.TASKYARD_JOURNAL":
            raise UnavailableError("Cut off.")
        return real(*arguments)

    async with testing.mesh(agent, settings={"lease_seconds": 0.4}) as mesh:
        await mesh.client.ask(TASK, task_id="t")
        await mesh.client.list()
        with monkeypatch.context() as patch:
            patch.setattr(orders, "_PAUSES", (0,))
            patch.setattr(module, name, fail)

            erasure = await mesh.client.erase(labels={"of": "Hidden"})

            assert (erasure.status, erasure.reason) == ("pending", "Cut off.")
            assert (await mesh.client.ask(TASK, task_id="t")).status in ("completed", "rejected")

        async def is_erased():
            return "Hidden" not in await audit_of(mesh)

        await eventually(is_erased)
        assert (await mesh.client.erase("t")).status == "erased"
        assert (await mesh.client.history("t"))["events"][-1]["data"]["erased"]["by"] == "local"
        audit = await audit_of(mesh)
    assert (audit.count("taskyard.audit.erasure"), audit.count('"taskyard.observe"')) == (2, 3)


async def test_a_task_that_has_expired_is_erased_by_its_label():
    async with testing.mesh(agent, settings={"retention_seconds": 0.2}) as mesh:
        await mesh.client.ask(TASK, task_id="t")
        await mesh.client.list()
        await eventually(lambda: has_expired(mesh, "t"))

        erasure = await mesh.client.erase(labels={"of": "Hidden"})

        assert (erasure.status, erasure.count) == ("erased", 2)
        assert "Hidden" not in await audit_of(mesh)


async def test_an_erased_task_expires_and_the_retention_then_removes_its_events():
    async with testing.mesh(agent, settings={"retention_seconds": 2, "audit_retention_days": 1e-5}) as mesh:
        await mesh.client.ask(TASK, task_id="t")
        await mesh.client.erase("t")
        assert "taskyard.grant" in await audit_of(mesh)

        await mesh.advance(3600)

        async def is_cut():
            return "taskyard.grant" not in await audit_of(mesh)

        await eventually(is_cut)
        assert "taskyard.audit.retention" in await audit_of(mesh)
        assert await has_expired(mesh, "t")


async def test_a_task_whose_journal_is_lost_does_not_hold_back_the_retention(monkeypatch):
    monkeypatch.setattr(tasks, "_EXPIRED_TASKS", 1)
    settings = {"retention_seconds": 0.2, "audit_retention_days": 1e-5}
    async with testing.mesh(agent, settings=settings) as mesh, AdminClient(mesh.url) as admin:

        async def lose(task_id):
            purge = {"filter": f"taskyard.journal.local.{task_id}"}
            await jetstream.call(admin.connection.bus, f"STREAM.PURGE.{streams.JOURNAL}", purge)

        async def lists(*ids):
            return [row.task_id for row in (await mesh.client.list(order="oldest")).tasks] == list(ids)

        async def is_cut():
            return "taskyard.grant" not in await audit_of(mesh)

        for task_id in ("first", "waits", "last"):
            await mesh.client.ask({"steps": [PAY, WAIT]}, task_id=task_id)
        await mesh.advance(1)
        await eventually(lambda: lists("first", "waits", "last"))
        await lose("first")
        await lose("last")

        await eventually(lambda: lists("waits"))
        await mesh.client.signal("waits", "go")
        assert (await mesh.client.wait("waits")).status == "completed"
        await mesh.advance(3600)
        await eventually(is_cut)


@pytest.mark.parametrize("steps", [[PAY], [PAY, WAIT]], ids=["at its end", "as it parked"])
async def test_a_task_whose_message_was_never_acknowledged_is_erased_and_does_not_run_again(monkeypatch, steps):
    real = queue.Delivery.ack

    async def ack(delivery):
        await (delivery.nak(0.02) if delivery.id.startswith(streams.TASKS) else real(delivery))

    monkeypatch.setattr(orders, "_PAUSES", (0,))
    async with testing.mesh(agent, settings={"lease_seconds": 0.4}) as mesh:
        with monkeypatch.context() as patch:
            patch.setattr(queue.Delivery, "ack", ack)
            if (await mesh.client.ask({"steps": steps}, task_id="t")).questions:
                await parked(mesh, "t")
                await mesh.client.signal("t", "go")
            await mesh.client.wait("t")
            await mesh.client.list()

            erasure = await mesh.client.erase("t")

            assert (erasure.status, erasure.reason) == ("pending", "A planner has yet to close task 't'.")

        async def is_erased():
            return (await mesh.client.erase("t")).status == "erased"

        await eventually(is_erased)
        assert (await mesh.client.ask({"steps": steps}, task_id="t")).error.code == "conflict"
        audit = await audit_of(mesh)
    assert (audit.count('"taskyard.dispatch"'), "Hidden" in audit) == (1, False)


async def parked(mesh, task_id):
    async def has_parked():
        return (await mesh.client.history(task_id))["events"][-1]["type"] == "taskyard.park"

    await eventually(has_parked)


async def test_labels_erase_what_list_shows_and_the_rejected_tasks_too():
    async with testing.mesh(agent) as mesh:
        client, labels = mesh.client, {"of": "Jose\u0301", "n": "7"}
        await client.ask({"steps": [PAY], "labels": {"of": "Jos\u00e9", "n": "7"}}, task_id="ran")
        for task_id, number in (("invalid", 7), ("other", 8)):
            invalid = {"steps": [PAY | {"needs": ["Hidden"]}], "labels": {"of": "Jos\u00e9", "n": number}}
            assert "Hidden" in (await client.wait(await client.submit(invalid, task_id=task_id))).answer
        assert [row.task_id for row in (await client.list(labels=labels)).tasks] == ["ran"]
        planned = await client.erase(labels=labels, dry_run=True)
        await client.ask({"steps": [PAY], "labels": labels}, task_id="unseen")

        erasure = await client.erase(labels=labels, before=planned.before)

        assert [task.task_id for task in erasure.tasks] == ["ran", "invalid"]
        assert (erasure.status, erasure.tasks) == ("erased", planned.tasks)
        rejection = await client.get("invalid")
        assert ("Hidden" in repr(rejection), rejection.labels) == (False, {})
        assert [(await client.get(task_id)).erased for task_id in ("other", "unseen")] == [None, None]


async def test_the_earlier_tasks_of_its_thread_are_named_too():
    async with testing.mesh(agent) as mesh:
        for task_id in ("earlier", "asked", "later"):
            await mesh.client.ask({"steps": [PAY], "thread_id": "chat"}, task_id=task_id)

        erasure = await mesh.client.erase("asked")

    assert [(task.task_id, task.why) for task in erasure.left] == [("earlier", "thread"), ("later", "thread")]
