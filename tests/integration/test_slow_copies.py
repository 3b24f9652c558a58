"""A slow copy of a retry gives the Result of the copy that ran, and never a rejection."""

import asyncio

from taskyard.config.settings import load_settings
from taskyard.runtime.host import running
from taskyard_planner.runtime.intake import tasks as intake
from taskyard_planner.service import service
from tests.probing import PROBE, QUICK, open_gate, plan, step, until_step


async def test_a_copy_of_a_retry_is_not_refused_for_the_work_of_another_copy(bare_mesh, monkeypatch):
    inherit, stalled, go_on, refused = intake.inherit, asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def stall_the_first_retry(context, arrival, task):
        if task.retry_of is None or stalled.is_set():
            return await inherit(context, arrival, task)
        stalled.set()
        await go_on.wait()
        try:
            return await inherit(context, arrival, task)
        finally:
            refused.set()

    monkeypatch.setattr(intake, "inherit", stall_the_first_retry)
    inner = plan(step("check", "needs-file", name="ready"), step("pay", "write", gate="paid"))
    async with running(service, load_settings(bare_mesh.env | QUICK)), bare_mesh.client() as client:
        await asyncio.to_thread(bare_mesh.serve, "router", "scoper", PROBE, env=QUICK)
        retry = {"task_id": "again", "retry_of": (await client.ask(plan({"id": "sub", "task": inner}))).task_id}
        open_gate(bare_mesh, "ready")
        slow = asyncio.create_task(client.ask(retry))
        await stalled.wait()
        quick = asyncio.create_task(client.ask(retry))
        await until_step(bare_mesh, None, "pay")
        go_on.set()
        await refused.wait()
        open_gate(bare_mesh, "paid")

        assert [(await copy).status for copy in (slow, quick)] == ["completed", "completed"]
