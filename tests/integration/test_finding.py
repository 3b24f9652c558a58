"""Finding tasks, and cancelling or retrying those that are found: in the Client, the command and REST."""

import json

import httpx
import pytest

from taskyard import Agent, TaskyardError, ToolError, testing
from tests.gateway import RunningGateway
from tests.integration.test_command_flows import Terminal
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, plan, step

WAITS = {"id": "hold", "wait": {"signal": "go"}}


async def parked(client, task_id, steps=(WAITS,), **labels):
    await client.submit({"steps": list(steps), "labels": labels}, task_id=task_id)

    async def is_paused():
        return (await client.get(task_id)).pauses

    await eventually(is_paused)


def ids(tasks):
    return [task["task_id"] if isinstance(task, dict) else task.task_id for task in tasks]


@pytest.fixture
def shop():
    agent = Agent("shop")
    agent.is_open, agent.notified = False, []

    @agent.tool(scope="shop:read", idempotent=True, retries=0)
    async def stock() -> int:
        if not agent.is_open:
            raise ToolError("no_data", "The shop is shut.")
        return 3

    @agent.tool(scope="shop:write")
    async def notify() -> None:
        agent.notified.append(True)

    return agent


async def test_cancel_acts_on_what_was_shown_and_takes_parents_first(shop):
    async with testing.mesh(shop) as mesh:
        client, inner = mesh.client, {"id": "sub", "task": {"steps": [WAITS]}}
        family = {"steps": [inner, {"capability": "notify"}], "on_failure": "continue", "labels": {"batch": "a"}}
        await client.submit(family, task_id="family")
        await mesh.advance()
        for name, batch in (("ends", "a"), ("other", "b")):
            await parked(client, name, batch=batch)

        shown = (await client.preview("cancel", labels={"batch": "a"})).tasks
        await parked(client, "late", batch="a")
        await client.signal("ends", "go")
        await client.wait("ends")
        outcomes = await client.cancel_all(shown[::-1])

        child = shown[1]
        assert (child.parent, (await client.get(child.task_id)).parent) == ("family", "family")
        assert [(each.task_id, each.done, each.status) for each in outcomes] == [
            ("ends", False, "completed"),
            (child.task_id, True, "cancelled"),
            ("family", True, "cancelled"),
        ]
        assert ids((await client.preview("cancel")).tasks) == ["other", "late"]
        assert ids((await client.preview("cancel", limit=1)).tasks) == ["other"]
        assert shop.notified == []


async def test_retry_leaves_out_sub_tasks_and_what_was_retried(shop):
    async with testing.mesh(shop) as mesh:
        client, fails = mesh.client, {"steps": [{"capability": "stock"}]}
        await client.ask(fails, task_id="plain")
        await client.ask({"steps": [{"task": fails}]}, task_id="parent")
        await client.ask({"steps": [{"capability": "notify"}]}, task_id="fine")
        shown = (await client.preview("retry")).tasks
        shop.is_open = True

        outcomes = await client.retry_all(shown, wait=30)

        assert [(each.task_id, each.status) for each in outcomes] == [("plain", "completed"), ("parent", "completed")]
        assert (await client.get(outcomes[0].retry_id)).retry_of == "plain"
        assert (await client.preview("retry")).tasks == []
        assert [(each.done, each.error.code) for each in await client.retry_all(shown)] == [(False, "conflict")] * 2
        for action, filters in (
            ("retry", {"status": "running"}),
            ("cancel", {"status": "failed"}),
            ("cancel", {"label": {}}),
        ):
            with pytest.raises(TaskyardError) as refusal:
                await client.preview(action, **filters)
            assert refusal.value.code == "invalid_input"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("finding"), {"TASKYARD_EMBEDDINGS": "off"}, secure=True) as running:
        running.admit("agent", "probe")
        running.serve("planner", "router", "scoper", "auditor", PROBE)
        yield running


def command(mesh, *arguments, **options):
    return mesh.command(*arguments, env={"TASKYARD_CALLER": "tester"}, **options)


async def test_a_secret_is_never_found_and_nor_is_another_caller_s_task(mesh, alice):
    inner = {"steps": [step("read", "read", value="${in.token}")], "labels": {"token": "${in.token}"}}
    task = plan(step("in", "login", user="ada", password="hunter2x"), {"id": "sub", "task": inner})
    token = (await alice.ask(task, task_id="login")).output("in")["token"]

    assert ids((await alice.list(text="ADA")).tasks) == ["login"]
    for filters in ({"text": "hunter2x"}, {"text": token}, {"text": "secret"}, {"labels": {"token": token}}):
        assert (await alice.list(**filters)).tasks == []
    async with mesh.client("bob") as bob, mesh.client("local") as operator:
        assert (await bob.list(text="ada")).tasks == []
        with pytest.raises(TaskyardError, match="operator"):
            await bob.preview("cancel", owner="*")
        assert ids((await operator.list(text="ada", owner="*")).tasks) == ["login"]


async def test_the_command_labels_lists_and_retries(mesh, tmp_path):
    fails = step("read", "needs-file", name="finding")
    (batch := tmp_path / "batch.jsonl").write_text(json.dumps(plan(fails, Labels={"own": "1"})))
    async with mesh.client() as client:
        await client.register_template({"name": "nightly", "steps": [step("ask", "delegate", task=plan(fails))]})
    command(mesh, "run", "--batch", "b", batch, "--label", "job=a=b")
    command(mesh, "template", "run", "nightly", "--task-id", "night", "--label", "job=a=b")

    child, night, first = json.loads(command(mesh, "list", "--label", "job=a=b", "--json").stdout)["tasks"]
    table = command(mesh, "list", "--capability", "needs-file", "--limit", "1")

    assert (night["title"], first["title"], first["labels"]) == ("nightly", "needs-file", {"own": "1", "job": "a=b"})
    assert table.stdout.split()[:7] == ["TASK", "STATUS", "STARTED", "TITLE", "LABELS", "PARENT", "ERROR"]
    assert f"job=a=b  night   {child['error']['code']}: " in table.stdout
    assert "--cursor=" in table.stderr
    assert "\nParent night\n" in command(mesh, "status", child["task_id"]).stdout
    assert f"ask: {child['task_id']} (needs-file) ended failed." in command(mesh, "tail", "night").stdout

    (mesh.data / "finding").touch()
    retried = command(mesh, "retry", "--label", "job=a=b", "--yes", "--json")

    outcomes = json.loads(retried.stdout)["outcomes"]
    assert (retried.returncode, ids(outcomes)) == (0, [first["task_id"], "night"]), retried.stderr


async def test_the_command_cancels_only_after_a_yes_and_only_what_it_showed(mesh):
    async with mesh.client() as client:
        await parked(client, "shown", stuck="yes")

        unasked = command(mesh, "cancel", "--label", "stuck=yes", input="y\n")

        assert (unasked.returncode, "shown" in unasked.stdout, "add --yes" in unasked.stderr) == (1, True, True)
        for answer, code, status in (("\n", 2, "running"), ("y\n", 0, "cancelled")):
            terminal = Terminal(mesh, "cancel", "--label", "stuck=yes", "--caller", "tester")
            try:
                assert "wait for go" in terminal.read_until("Cancel 1 task")
                if status == "cancelled":
                    await parked(client, "later", stuck="yes")
                terminal.answer("[y/N]", answer)
                assert terminal.process.wait(40) == code
            finally:
                terminal.close()
            assert (await client.get("shown")).status == status
        assert (await client.get("later")).status == "running"


async def test_rest_finds_previews_and_acts_and_refuses_what_it_does_not_read(mesh):
    gateway = RunningGateway(mesh)
    async with (
        mesh.client("carol") as carol,
        httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("carol"), timeout=60) as http,
    ):
        for name, size in (("one", "50%"), ("two", "50%"), ("three", "50")):
            await parked(carol, name, size=size, shop="a")

        page = await http.get("/job", params={"labels": ["size=50%", '{"shop": "a"}'], "order": "oldest"})
        first = await carol.list(labels={"size": "50%"}, limit=1, count=True)
        second = await http.get("/job", params={"labels": "size=50%", "cursor": first.cursor, "count": True})
        assert (first.total, second.json()["total"], len(second.json()["tasks"])) == (2, 2, 1)
        assert "total" not in page.json()
        shown = await http.get("/bulk/cancel", params={"text": "50%"})
        cancelled = await http.post("/bulk/cancel", content=shown.content)
        retried = await http.post("/bulk/retry", json={"tasks": [{"task_id": "one"}, {"task_id": "three"}]})

        assert ids(page.json()["tasks"]) == ids(shown.json()["tasks"]) == ["one", "two"]
        assert [each["status"] for each in cancelled.json()["outcomes"]] == ["cancelled"] * 2
        assert [each["done"] for each in retried.json()["outcomes"]] == [True, False]
        assert ids((await http.get("/bulk/retry?status=cancelled")).json()["tasks"]) == ["two"]
        assert ids((await http.get("/job?text=three&since=2020-03-01T09:30:00+02:00")).json()["tasks"]) == ["three"]
        with pytest.raises(TaskyardError, match="not ids"):
            await carol.cancel_all(["three"])
        for query, advice in (
            ("label=a=b", "'labels'"),
            ("text=a&text=b", "2 times"),
            ("labels=a", "NAME=VALUE"),
            ('labels={"a":"b","a":"c"}', "two values"),
            ("since=", "not a time"),
        ):
            assert advice in (await http.get(f"/job?{query}")).json()["detail"]
        for path, methods in (await http.get("/openapi.json")).json()["paths"].items():
            for method in (name for name, about in methods.items() if about.get("tags") == ["REST"]):
                refusal = await http.request(method, f"{path}?colour=red")
                assert (refusal.status_code, "unknown parameter 'colour'" in refusal.text) == (400, True), path
