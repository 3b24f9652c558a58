"""Erasure on a test mesh, where it can be cut off at any point and a task can expire."""

import pytest

from taskyard import Agent, TaskyardError, testing
from taskyard.bus import claims, jetstream
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard_auditor.storage import database, erasing
from taskyard_planner.adapters.erasure import orders
from tests.mesh import eventually

agent = Agent("desk")
PAY = {"id": "pay", "capability": "pay", "input": {"to": "Hidden"}}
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
