"""Workflows and notes of progress, through the command and each of the gateway's protocols, on a secure mesh."""

import json
import re
import shlex

import httpx
import httpx2
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_text_parts
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from taskyard import TaskyardError
from taskyard.contract import subjects
from taskyard.contract.result import ProgressNote
from tests.gateway import RunningGateway
from tests.integration.test_gateway_a2a import Peer, state
from tests.integration.test_gateway_agui import Thread, answer
from tests.mesh import ROOT, Mesh, eventually
from tests.monitoring import MONITORED, address_of, scrape

POLICY = 'callers: {"*": {scopes: ["*"]}}\noperators: [local]\n'


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surfaces")
    (folder / "policy.yaml").write_text(POLICY, encoding="utf-8")
    env = {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_EMBEDDINGS": "off"}
    with Mesh(folder, env, secure=True) as running:
        running.admit("agent", "errands-agent")
        running.serve("planner", "router", "scoper", "auditor", ROOT / "tests/agents/errands.py", env=MONITORED)
        yield running


@pytest.fixture(scope="module")
def gateway(mesh):
    return RunningGateway(mesh)


@pytest.fixture
async def http(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("alice"), timeout=60) as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    yield (path := tmp_path / "gate")
    path.touch()


def job(capability, **input):
    return {"steps": [{"id": "w", "capability": capability, "input": input}]}


async def until(client, task_id, condition, **options):
    async def look():
        result = await client.get(task_id, **options)
        return condition(result) and result

    return await eventually(look)


async def until_parked(client, task_id):
    async def is_parked():
        return "taskyard.park" in [event["type"] for event in (await client.history(task_id))["events"][-1:]]

    await eventually(is_parked)


async def wait_for_code(client, folder):
    (shelf := folder / "shelf").write_text("5")
    task_id = await client.submit(job("fickle", shelf_file=str(shelf)))
    await until_parked(client, task_id)
    shelf.write_text("7")
    await client.signal(task_id, "go")
    await until(client, task_id, lambda result: result.waiting_for == "code")
    return task_id


async def test_a_note_is_masked_is_never_stored_and_reaches_only_its_caller_and_operators(mesh, alice, gate):
    listener = await mesh.connect("alice")
    sent = await listener.subscribe(subjects.all_progress("alice"))
    await listener.flush()
    task_id = await alice.submit(job("sift", rows=100_000, gate=str(gate), password="hunter2-hunter2"))
    latest = {"w": ProgressNote("row 100000 [secret]", 0.5)}
    await until(alice, task_id, lambda result: result.progress == latest)
    async with mesh.client("local") as operator, mesh.client("bob") as other:
        assert (await operator.get(task_id, owner="alice")).progress == latest
        with pytest.raises(TaskyardError):
            await other.get(task_id, owner="alice")
    gate.touch()
    result = await alice.wait(task_id)
    notes = []
    while "sifted" not in notes:
        notes.append(json.loads((await sent.next_msg(20)).data)["text"])
    await listener.close()

    assert (result.status, result.progress) == ("completed", {})
    assert len(notes) < 1000
    assert "hunter2" not in str(notes)
    assert "row 1" not in json.dumps((await alice.history(task_id))["events"])


async def test_a_planner_that_starts_later_has_the_note_of_a_plain_tool(mesh, alice, gate):
    task_id = await alice.submit(job("grind", gate=str(gate)))
    await until(alice, task_id, lambda result: result.progress)
    tail = mesh.start_command("tail", task_id, "--caller", "local", "--owner", "alice")
    later = mesh.serve("planner")

    async def both_have_it():
        return all([(await alice.get(task_id)).progress == {"w": ProgressNote("grinding")} for _ in range(30)])

    await eventually(both_have_it)
    tail.wait_for_log("progress  w: grinding")
    gate.touch()
    assert tail.wait() == 0
    later.terminate()
    assert tail.log().count("progress") == 1


async def test_the_command_shows_calls_and_gives_the_command_that_answers(mesh, alice, gate):
    task_id = await alice.submit(job("errand", gate=str(gate)))
    tail = mesh.start_command("tail", task_id, "--caller", "alice")
    tail.wait_for_log("progress  w.weigh: 25% weighing")
    gate.touch()
    await until_parked(alice, task_id)
    shown = mesh.command("status", task_id, "--caller", "alice")
    yes = shlex.split(re.search(r"Yes: +taskyard (.*)", shown.stderr)[1])
    assert mesh.command(*yes, "--caller", "alice").returncode == 0
    assert tail.wait() == 0

    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in shown.stdout.splitlines() if line.startswith("w")}
    assert rows["w"] == "errand errand waiting 50% asking"
    assert rows["w.weigh"] == "(local step) - done"
    assert rows["w.sleep"] == "(sleep) - dropped no longer awaited"
    for line in ("progress  w: 50% asking", "w: records now", "dropped   w.sleep", "w: replays", "finish    completed"):
        assert line in tail.log()


async def test_rest_streams_notes_and_takes_a_bare_answer_and_the_approval_of_a_call(gateway, http, alice, gate):
    where = (await http.post("/job", json=job("errand", gate=str(gate)))).headers["location"]
    notes = []
    async with http.stream("GET", f"{where}/stream") as stream:
        async for line in (lines := stream.aiter_lines()):
            if line == "event: progress":
                notes.append(json.loads((await anext(lines)).removeprefix("data: ")))
                gate.touch()
            elif '"question"' in line and "taskyard.wait" in line:
                signal = json.loads(line.removeprefix("data: "))["data"]["signal"]
                assert (await http.post(f"{where}/signal/{signal}", json=False)).is_success
    assert notes[0] == {"step": "w.weigh", "text": "weighing", "fraction": 0.25}
    assert (await http.get(where)).json()["results"]["w"]["output"] == {"weight": 0}

    (asked,) = (await alice.ask(job("repayments"))).approvals
    decision = {"json": {"step": asked.step, "approved": True}, "headers": gateway.headers("local")}
    assert (await http.post(f"/job/{asked.task_id}/approve?owner=alice", **decision)).is_success
    assert (asked.step, (await alice.wait(asked.task_id)).status) == ("w.map@0.repay[o-1]", "completed")


async def test_mcp_offers_a_workflow_as_a_tool(gateway, alice, tmp_path):
    answers, said = {"Sure?": True, "Name?": "12", "How many?": 3, "Go on?": True}, []

    async def elicit(_, form):
        return types.ElicitResult(action="accept", content={"answer": answers[form.message]})

    async def note(progress, total, message):
        said.append(message)

    async with (
        httpx2.AsyncClient(headers=gateway.headers("alice"), timeout=60) as http,
        Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), elicitation_callback=elicit) as client,
    ):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        surveyed = await client.call_tool("survey", {})
        ran = await client.call_tool("errand", {}, progress_callback=note)
        stuck = await client.call_tool("get-task", {"task_id": (stuck_id := await wait_for_code(alice, tmp_path))})
    await alice.cancel(stuck_id)

    assert list(tools["stocktake"].input_schema["properties"]) == ["shelves"]
    assert json.loads(surveyed.content[1].text) == [True, "12", 3]
    assert (ran.is_error, json.loads(ran.content[1].text)) == (False, {"weight": 5})
    assert {"weigh is running.", "errand: asking (50%)", "errand is done."} <= set(said)
    assert not [message for message in said if "failed" in message]
    assert "whose code matches its history" in stuck.content[0].text
    assert "was 5, and is now 7" in stuck.content[0].text


async def test_a2a_takes_answers_and_approvals_and_shows_notes(gateway, http, gate):
    card = parse_agent_card((await http.get("/.well-known/agent-card.json")).json())
    async with httpx.AsyncClient(headers=gateway.headers("local"), timeout=60) as own:
        peer = Peer(card, own)
        task = await peer.send(json.dumps(job("survey")))
        for reply in ("yes", "answer w.ask:2: 12", "3"):
            task = await peer.send(reply, task_id=task.id)
        repaid = await peer.send(json.dumps(job("repayments")))
        repaid = await peer.send("approve w.map@0.repay[o-1]", task_id=repaid.id)
        async for update in peer.stream(json.dumps(job("grind", gate=str(gate)))):
            status = update.status_update.status if update.HasField("status_update") else update.task.status
            if "w: grinding" in get_text_parts(status.message.parts):
                gate.touch()

    assert (state(task), state(repaid), gate.exists()) == ("completed", "completed", True)
    assert [each.name for each in task.artifacts if each.artifact_id.startswith("step-")] == ["w"]


async def test_agui_shows_a_replayed_workflow_as_one_call(gateway):
    thread = Thread(gateway, "local")
    asking = thread.say(job("errand"))
    task_id = asking.interrupts["w.ask"]["metadata"]["task_id"]
    async with gateway.mesh.client("local") as client:
        await until_parked(client, task_id)
    ended = thread.resume(answer(asking.interrupts["w.ask"], False))
    repaying = (other := Thread(gateway, "local")).say(job("repayments"))
    repaid = other.resume(answer(repaying.interrupts["w.map@0.repay[o-1]"], True))

    assert {"task_id": task_id, "step": "w", "text": "asking", "fraction": 0.5} in asking.all("CUSTOM", "value")
    assert ended.all("TOOL_CALL_START", "toolCallName") == ["errand", "peek", "peek"]
    assert (ended.outputs[-1], ended.last["result"]["status"]) == ({"weight": 0}, "completed")
    assert repaying.all("TOOL_CALL_START", "toolCallName") == ["repayments", "repay"]
    assert repaid.outputs == ["o-1", ["o-1"]]


async def test_a_task_that_waits_for_code_is_counted_and_no_label_names_a_local_step(mesh, alice, tmp_path):
    def waiting():
        return scrape(address_of(mesh.services["auditor"]))["tasks_waiting_for_code"]

    await alice.ask(job("errand"))
    task_id = await wait_for_code(alice, tmp_path)
    await eventually(lambda: waiting() == 1)
    shown = mesh.command("status", task_id, "--caller", "alice")
    await alice.cancel(task_id)
    await eventually(lambda: waiting() == 0)

    assert "running, waiting for other code" in shown.stdout
    assert shown.stderr.count("shelf was 5, and is now 7") == 1
    assert "weigh" not in str(scrape(address_of(mesh.services["auditor"])))


async def test_foundry_runs_a_workflow(http):
    reply = await http.post("/responses", json={"input": json.dumps(job("stocktake", shelves=3)), "stream": True})
    last = json.loads(reply.text.rstrip().rpartition("data: ")[2])

    assert last["type"] == "response.completed"
    assert "303" in last["response"]["output"][0]["content"][0]["text"]
