"""The audit of tasks that a whole mesh ran."""

import json

from tests.mesh import Mesh

TASK = {"steps": [{"id": "sum", "capability": "calculator", "input": {"expression": "6 * 7"}}]}


async def test_the_audit_holds_a_tasks_events_and_verifies(mesh: Mesh):
    async with mesh.client("audited") as client:
        result = await client.ask(TASK, task_id="audit me", timeout=30)
        [listed] = (await client.list()).tasks
        events = [event async for event in client.events("audit me")]
    assert (listed.task_id, listed.status, listed.trace_id) == ("audit me", "completed", result.trace_id)

    export = mesh.command("audit", "export")
    assert export.returncode == 0, export.stderr
    own = [event for event in map(json.loads, export.stdout.split("\n")[:-1]) if event["caller"] == "audited"]
    own.sort(key=lambda event: event["seq"])
    assert [(event["id"], event["data"]) for event in own] == [(event["id"], event["data"]) for event in events]
    data = {event["type"]: event["data"] for event in own}
    assert data["taskyard.grant"]["scope"] == "calc:eval"
    assert data["taskyard.dispatch"]["input"] == {"expression": "6 * 7"}

    verified = mesh.command("audit", "verify", "-", "--key", mesh.data / "keys" / "audit.pub", input=export.stdout)
    assert verified.returncode == 0, verified.stdout
