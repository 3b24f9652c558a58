"""An approval that belongs to a child task, in each protocol. The parent has a step of the same name that waits too."""

import asyncio
import json

import httpx
import pytest

from tests.integration.test_gateway_agui import Thread, answer
from tests.mesh import eventually
from tests.probing import ledger, new_id, plan, step, steps_that

CHILD = plan(step("a", "launch", value="child"))
CHILDREN = {"ctx.run": step("inner", "delegate", task=CHILD), "sub-task": {"id": "inner", "task": CHILD}}


@pytest.fixture(params=CHILDREN)
def child(request, probe):
    return CHILDREN[request.param]


@pytest.fixture
def task(child):
    return plan(step("a", "launch", value="parent"), child, parallel=True)


@pytest.fixture
async def http(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("local"), timeout=60) as client:
        yield client


async def child_of(http, task_id):
    """The child's id, once both approvals are listed."""

    async def listed():
        approvals = (await http.get(f"/job/{task_id}")).json()["approvals"]
        return len(approvals) == 2 and approvals

    (child_id,) = {each["task_id"] for each in await eventually(listed)} - {task_id}
    return child_id


async def until_only_the_child_has_run(mesh, http, task_id, child_id):
    async def is_done():
        return "inner" in (result := (await http.get(f"/job/{task_id}")).json())["results"] and result

    result = await eventually(is_done)
    assert result["results"]["inner"]["success"]
    assert [each["task_id"] for each in result["approvals"]] == [task_id]
    assert (steps_that(mesh, child_id, "began"), ledger(mesh, task_id)) == (["a"], [])


async def a2a(http, text, **fields):
    message = {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}], **fields}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    return (await http.post("/", json=call, headers={"A2A-Version": "1.0"})).json()


async def test_rest_decides_at_the_approval_s_own_address(mesh, http, task):
    task_id = (await http.post("/job?wait=50", json=task)).json()["task_id"]
    child_id = await child_of(http, task_id)
    decision = {"task_id": child_id, "step": "a", "approved": True}

    misplaced = await http.post(f"/job/{task_id}/approve", json=decision)
    holder = await http.post(f"/job/{task_id}/approve", json={"step": "inner", "approved": True})

    assert (misplaced.status_code, "own task_id" in misplaced.text) == (400, True)
    assert (holder.status_code, child_id in holder.text) == (409, True)
    assert (await http.post(f"/job/{child_id}/approve", json=decision)).status_code == 200
    await until_only_the_child_has_run(mesh, http, task_id, child_id)


async def test_a2a_asks_which_approval_a_bare_yes_is_for(mesh, http, task):
    task_id = (await a2a(http, json.dumps(task)))["result"]["task"]["id"]
    child_id = await child_of(http, task_id)

    for word in ("yes", "approve", "no", '{"approved": true}'):
        asked = (await a2a(http, word, taskId=task_id))["error"]["message"]
        assert "Nothing was decided" in asked
    (name,) = set(asked.rpartition("one of: ")[2].removesuffix(".").split(", ")) - {"a"}
    assert "result" in await a2a(http, f"approve {name}", taskId=task_id)
    assert "error" in await a2a(http, "yes", taskId=task_id)  # It may be a late copy of one meant for the child.
    await until_only_the_child_has_run(mesh, http, task_id, child_id)


async def test_a2a_takes_a_yes_for_a_child_s_approval_if_it_is_the_only_one(http, child):
    waiting = (await a2a(http, json.dumps(plan(child))))["result"]["task"]
    done = (await a2a(http, "yes", taskId=waiting["id"]))["result"]["task"]

    assert [each["status"]["state"] for each in (waiting, done)] == [
        "TASK_STATE_INPUT_REQUIRED",
        "TASK_STATE_COMPLETED",
    ]


async def test_agui_gives_each_approval_its_own_interrupt(mesh, gateway, http, task):
    thread = Thread(gateway, "local")
    first = await asyncio.to_thread(thread.say, task)
    interrupts = {each["metadata"]["input"]["value"]: each for each in first.last["outcome"]["interrupts"]}
    task_id, child_id = (interrupts[name]["metadata"]["task_id"] for name in ("parent", "child"))

    unclear = await asyncio.to_thread(thread.resume, *(answer(each, "yes") for each in interrupts.values()))
    resumed = await asyncio.to_thread(thread.resume, answer(interrupts["child"], True))

    assert len(unclear.last["outcome"]["interrupts"]) == 2
    assert [each["id"] for each in resumed.last["outcome"]["interrupts"]] == [interrupts["parent"]["id"]]
    assert "inner" in resumed.all("STEP_FINISHED", "stepName")
    await until_only_the_child_has_run(mesh, http, task_id, child_id)


async def test_mcp_returns_with_the_child_s_approval(http, probe):
    call = {"name": "delegate", "arguments": {"task": CHILD}}
    response = await http.post(
        "/mcp",
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
        headers={"Accept": "application/json, text/event-stream"},
    )
    reply = json.loads(response.text.rpartition("data: ")[2])["result"]
    result = reply["structuredContent"]

    assert (result["status"], [each["tool"] for each in result["approvals"]]) == ("waiting", ["launch"])
    assert result["approvals"][0]["task_id"] != result["task_id"]
    assert "launch has not run" in reply["content"][0]["text"]


async def test_a_yes_in_the_same_thread_of_responses_or_invocations_decides_nothing(mesh, http, task):
    response = (await http.post("/responses", json={"input": json.dumps(task)})).json()
    invoked = await http.post("/invocations", json=task)
    parents = (response["id"], invoked.json()["task_id"])
    children = [await child_of(http, each) for each in parents]

    await http.post("/responses", json={"input": "yes", "previous_response_id": response["id"]})
    await http.post("/invocations", content="yes", params={"agent_session_id": invoked.headers["x-agent-session-id"]})

    assert (response["taskyard"]["status"], invoked.status_code) == ("waiting", 202)
    assert [await child_of(http, each) for each in parents] == children
    assert [line for each in (*parents, *children) for line in ledger(mesh, each)] == []


async def test_agui_comes_back_for_the_second_of_approvals_of_a_child(gateway, probe):
    both = plan(step("x", "launch"), step("y", "launch"), parallel=True)
    thread = Thread(gateway, "local")
    run = await asyncio.to_thread(thread.say, plan(step("inner", "delegate", task=both)))

    for _ in "xy":
        run = await asyncio.to_thread(thread.resume, answer(next(iter(run.interrupts.values())), True))

    assert run.last["result"]["status"] == "completed"
