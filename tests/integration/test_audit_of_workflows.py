"""What the auditor says of a workflow's task, beside what the planner does."""

import contextlib

from taskyard import Flow, ToolError, testing
from taskyard.client.admin import AdminClient
from tests.integration.test_workflows import Shop, agent_of, job, until


async def test_list_and_the_open_runs_follow_a_workflow_through_questions_failures_and_a_retry():
    def version(number):
        async def function(flow: Flow) -> None:
            with contextlib.suppress(ToolError):
                await flow.call("fail")
            await flow.race(flow.ask("Never mind?", bool), flow.wait("first"))
            await flow.wait("second")
            await flow.call("write", {"value": "last"})
            await flow.ask("Done?", bool)

        return agent_of(function, version=number)

    async def seen(task_id):
        [row] = [task for task in (await admin.list()).tasks if task.task_id == task_id]
        assert row.status == (await admin.get(task_id)).status
        return row.status, [
            (each.version, each.open, each.waiting_for_code) for each in (await admin.open_runs()).counts
        ]

    shop = Shop()
    shop.broken.add("last")
    async with testing.mesh(shop.agent, first := version(2)) as mesh, AdminClient(mesh.url) as admin:
        task_id = await mesh.client.submit(job())
        await until(mesh, task_id, "signal:")
        assert await seen(task_id) == ("waiting", [("2", 1, 0)])
        await mesh.client.signal(task_id, "first")
        await until(mesh, task_id, "signal:second")
        assert await seen(task_id) == ("running", [("2", 1, 0)])
        await mesh.crash(first, restart_as=(older := version(1)))
        await mesh.client.signal(task_id, "second")
        await until(mesh, task_id, "code")
        assert await seen(task_id) == ("running", [("2", 1, 1)])
        await mesh.crash(older, restart_as=version(3))
        await mesh.client.wait(task_id)
        assert await seen(task_id) == ("failed", [])

        shop.broken.clear()
        retry = await mesh.client.submit({"retry_of": task_id})
        asked = await until(mesh, retry, "signal:answer")
        assert await seen(retry) == ("waiting", [("2", 1, 0)])
        await mesh.client.signal(retry, asked.questions[0].signal, True)
        await mesh.client.wait(retry)
        assert await seen(retry) == ("completed", [])
