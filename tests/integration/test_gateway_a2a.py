"""A2A through real gateways, with the official Python client on both versions of the protocol."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_data_parts, get_text_parts, new_data_part
from a2a.utils import errors

from taskyard.testing import ScriptedModel
from tests.gateway import RunningGateway
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import PROBE, ledger, new_id, open_gate, plan, step, steps_that, until_step

POLICY = """
callers:
  alice: {scopes: ["probe:*", "calc:*", "weather:*", "finance:*"]}
  carol: {scopes: ["probe:*", "weather:*"]}
  dana: {scopes: ["caller:*"]}
  bob: {scopes: ["calc:*"]}
  writer: {scopes: ["model:*"]}
  local: {scopes: ["probe:*"]}
operators: [local]
"""
PUBLIC = "https://agents.example.org/yard"
both = pytest.mark.parametrize("version", ["1.0", "0.3"])


@pytest.fixture(scope="module")
def replies():
    return []


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, replies):
    """Its own, since the tests need a model, skills, and callers who are not operators."""
    folder = tmp_path_factory.mktemp("a2a")
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "skills").mkdir()
    (folder / "skills/shown.md").write_text("---\ndescription: Briefs.\ntags: [brief]\nadvertise: true\n---\nHush.\n")
    (folder / "skills/hidden.md").write_text("---\ndescription: House style.\n---\nHush.\n")
    with ScriptedModel(otherwise=lambda _: replies.pop(0)()) as model:
        env = {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_SKILLS": str(folder / "skills")}
        with Mesh(folder, env | model.env | {"TASKYARD_EMBEDDINGS": "off"}, secure=True) as running:
            for name in ("probe", "model-agent"):
                running.admit("agent", name)
            agents = ("utility-agent", "finance-agent", "model-agent", PROBE)
            running.serve("planner", "router", "scoper", "auditor", *agents)
            yield running


@pytest.fixture(scope="module")
def gateway(mesh):
    return RunningGateway(mesh)


@pytest.fixture(scope="module")
def replica(mesh, gateway):
    return RunningGateway(mesh, env={"TASKYARD_PUBLIC_URL": f"{PUBLIC}/"}, like=gateway)


@pytest.fixture
def version():
    return "1.0"


@pytest.fixture
async def http(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("alice"), timeout=60) as client:
        yield client


@pytest.fixture
async def peer(gateway, http, version):
    card = parse_agent_card((await http.get("/.well-known/agent-card.json")).json())
    (interface,) = [each for each in card.supported_interfaces if each.protocol_version == version]
    made = []

    def connect(caller="alice", at=gateway):
        del card.supported_interfaces[:]
        card.supported_interfaces.add(url=at.url, protocol_binding=interface.protocol_binding, protocol_version=version)
        made.append(httpx.AsyncClient(headers=at.headers(caller), timeout=60))
        return Peer(card, made[-1])

    yield connect
    for client in made:
        await client.aclose()


class Peer:
    def __init__(self, card, http):
        self.plain, self.streaming = (
            ClientFactory(ClientConfig(httpx_client=http, streaming=streaming)).create(card)
            for streaming in (False, True)
        )

    async def send(self, *parts, wait=True, **fields):
        (reply,) = [each async for each in self.plain.send_message(request(parts, wait, **fields))]
        return reply.task

    def stream(self, *parts, **fields):
        return self.streaming.send_message(request(parts, True, **fields))

    def subscribe(self, task_id):
        return self.streaming.subscribe(types.SubscribeToTaskRequest(id=task_id))

    async def get(self, task_id, **fields):
        return await self.plain.get_task(types.GetTaskRequest(id=task_id, **fields))

    async def list(self, **fields):
        return await self.plain.list_tasks(types.ListTasksRequest(**fields))

    async def cancel(self, task_id):
        return await self.plain.cancel_task(types.CancelTaskRequest(id=task_id))


def request(parts, wait, **fields):
    make = {str: lambda text: types.Part(text=text), dict: new_data_part, types.Part: lambda part: part}
    parts = [make[type(part)](part) for part in parts]
    message = types.Message(role=types.Role.ROLE_USER, parts=parts, **{"message_id": new_id()} | fields)
    return types.SendMessageRequest(message=message, configuration={"return_immediately": not wait})


def state(task):
    return types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def said(task):
    return " ".join(get_text_parts(task.status.message.parts))


def parts(task):
    return {artifact.artifact_id: artifact.parts[0] for artifact in task.artifacts}


def output(task, name):
    return get_data_parts([parts(task)[f"step-{name}"]])[0]["output"]


def approvals(task):
    return [each["name"] for each in get_data_parts(task.status.message.parts)[0]["approvals"]]


def artifact_ids(events):
    return [event.artifact_update.artifact.artifact_id for event in events if event.HasField("artifact_update")]


async def test_the_card_says_where_and_how_to_log_in_and_little_else(replica):
    async with httpx.AsyncClient(base_url=replica.url) as anyone:
        new, old = [await anyone.get(f"/.well-known/{name}.json") for name in ("agent-card", "agent")]
        assert (await anyone.post("/", json={})).status_code == 401
        assert (await anyone.get("/a2a/tasks/x")).status_code == 401

    card = new.json()
    assert card == old.json()
    assert {card["url"], *(each["url"] for each in card["supportedInterfaces"])} == {f"{PUBLIC}/"}
    assert card["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert {"bearer": []} in card["security"]
    skills = {skill["id"]: skill for skill in card["skills"]}
    assert skills["stock-quote"]["examples"]
    assert skills["skill-shown"]["tags"] == ["brief"]
    assert not skills.keys() & {"echo", "launch", "model-plan", "skill-hidden"}
    assert [word for word in ("Hush", "finance:read", "finance-agent") if word in new.text] == []


@both
async def test_text_is_answered_and_a_context_is_a_thread(peer, replica):
    first = await peer().send("what's the weather in Paris")
    second = await peer(at=replica).send("and in Tokyo?", context_id=first.context_id)

    assert (state(first), state(second)) == ("completed", "completed")
    assert "Tokyo" in parts(second)["answer"].text
    assert second.context_id == first.context_id
    assert second.id != first.id
    assert await peer(at=replica).get(first.id) == first


@both
async def test_a_repeated_message_runs_nothing_twice(mesh, peer, replica):
    task, ids = plan(step("w", "write", value=7)), {"message_id": f"é {new_id()}\n"}

    one, two = await asyncio.gather(peer().send("Please.", task, **ids), peer(at=replica).send(task, **ids))

    assert one == two == await peer().send(task, **ids)
    assert output(one, "w") == {"value": 7, "caller": "alice"}
    with pytest.raises(errors.InvalidParamsError, match="used for another message"):
        await peer().send(plan(step("w", "write", value=8)), **ids)
    assert steps_that(mesh, one.id, "began") == ["w"]


async def test_numbers_stay_whole_and_are_never_rounded(mesh, peer):
    task = await peer().send(plan(step("r", "read", value=[7, 0.5])))
    async with mesh.client("alice") as client:
        assert repr((await client.get(task.id)).results["r"].output["value"]) == "[7, 0.5]"

    large = plan(step("r", "read", value=2**60 + 1))
    with pytest.raises(errors.InvalidParamsError, match="rounded"):
        await peer().send(large)
    assert json.loads(parts(await peer().send(json.dumps(large)))["step-r"].text)["output"]["value"] == 2**60 + 1


@pytest.mark.parametrize("version", ["0.3"])  # The example does this on 1.0.
async def test_a_question_is_answered_on_the_same_task_from_any_replica(peer, replica):
    asked = await peer().send("what's the weather")
    again = await peer(at=replica).send("I don't know", task_id=asked.id)
    reply = {"task_id": asked.id, "context_id": asked.context_id, "message_id": new_id()}
    done = await peer().send("Paris", **reply)

    assert [state(each) for each in (asked, again, done)] == ["input_required", "input_required", "completed"]
    assert said(asked) == said(again)
    assert (done.id, "Paris" in parts(done)["answer"].text) == (asked.id, True)
    spoken = ["what's the weather", said(asked), "I don't know", said(asked), "Paris"]
    assert [each.parts[0].text for each in done.history] == spoken
    assert done == await peer(at=replica).get(asked.id) == await peer().send("Paris", **reply)
    assert [each.message_id for each in (await peer().get(done.id, history_length=1)).history] == [reply["message_id"]]
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await peer().send("Tokyo", task_id=asked.id)


async def test_a_question_can_be_cancelled(peer, replica):
    asked = await peer().send("what's the weather")

    assert state(await peer().cancel(asked.id)) == state(await peer(at=replica).get(asked.id)) == "canceled"
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await peer().send("Paris", task_id=asked.id)


@both
async def test_an_approval_is_shown_by_another_gateway_and_takes_only_a_clear_reply(mesh, peer, replica):
    last = [event async for event in peer("local").stream(plan(step("go", "launch", value="rocket")))][-1].status_update
    operator, ids = peer("local", replica), {"task_id": last.task_id}
    (seen,) = [event.task async for event in operator.subscribe(last.task_id)]
    assert (state(last), approvals(last), "rocket" in said(last)) == ("input_required", ["go"], True)
    assert seen.status.message.parts == last.status.message.parts

    unclear = ["yes, but only half", "yes please don't", "do not approve", "approve?", "approve other", "ok", ""]
    unclear += [{"approved": "false"}, {"approved": 1}, {"approved": True, "unless": "late"}, {"approve": True}]
    for reply in [*([each] for each in unclear), ["no", {"approved": True}], ["approve", {"approved": None}]]:
        with pytest.raises(errors.InvalidParamsError, match="othing was decided"):
            await operator.send(*reply, **ids)
    assert ledger(mesh, last.task_id) == []

    done = await operator.send(" Approve. ", **ids)
    assert (state(done), done) == ("completed", await operator.send("approve", **ids))
    assert steps_that(mesh, last.task_id, "began") == ["go"]


async def test_only_an_operator_decides(mesh, peer):
    task = await peer().send(plan(step("go", "launch")))
    theirs = {"approved": True, "owner": "alice"}

    with pytest.raises(errors.InvalidRequestError, match="Only an operator"):
        await peer().send("approve", task_id=task.id)
    with pytest.raises(errors.TaskNotFoundError):
        await peer("bob").send(theirs, task_id=task.id)
    assert ledger(mesh, task.id) == []
    assert state(await peer("local").send(theirs, task_id=task.id)) == "completed"
    assert output(await peer().get(task.id), "go")["caller"] == "alice"


async def test_each_of_three_decisions_reaches_only_its_own_step(mesh, peer):
    operator = peer("local")
    ids = {"task_id": (await operator.send(plan(*(step(name, "launch") for name in "abc"), parallel=True))).id}

    async def all_ask():
        return sorted(approvals(await operator.get(ids["task_id"]))) == ["a", "b", "c"]

    await eventually(all_ask)
    await operator.send({"approved": True, "step": "c"}, **ids)
    assert approvals(await operator.send("deny a", **ids)) == ["b"]
    with pytest.raises(errors.InvalidParamsError, match="with one of: b"):
        await operator.send("approve", **ids)
    done = await operator.send("approve b", **ids)

    assert sorted(steps_that(mesh, done.id, "ended")) == ["b", "c"]
    assert (state(done), done.metadata["taskyard"]["status"]) == ("failed", "partial")
    assert "Only some steps succeeded" in said(done)
    assert parts(done).keys() == {"answer", "step-a", "step-b", "step-c"}


async def test_a_repeated_decision_never_reaches_the_next_approval(mesh, peer):
    operator = peer("local")
    first = await operator.send(plan(step("w", "wipe", target="tmp")))

    second = await operator.send("approve w", task_id=first.id)
    assert "everything" in said(second)
    assert await operator.send("approve w", task_id=first.id) == await operator.get(first.id)
    with pytest.raises(errors.InvalidParamsError):
        await operator.send("yes", task_id=first.id)
    assert [line["what"] for line in ledger(mesh, first.id)] == ["tmp"]
    assert state(await operator.send(f"deny {approvals(second)[0]}", task_id=first.id)) == "failed"


async def test_a_sub_task_s_approval_is_decided_on_its_parent(peer):
    task = await peer("local").send(plan({"id": "child", "task": plan(step("go", "launch"))}))

    assert state(await peer("local").send("yes", task_id=task.id)) == "completed"


@both
async def test_a_dropped_stream_resumes_on_another_replica_with_no_gap_or_repeat(mesh, peer, replica):
    first, last = new_id(), new_id()
    stream = peer().stream(plan(step("a", "write", gate=first), step("b", "write"), step("c", "write", gate=last)))
    task = (await anext(stream)).task
    await stream.aclose()
    open_gate(mesh, first)
    await until_step(mesh, task.id, "c")

    resumed = peer(at=replica).subscribe(task.id)
    snapshot = (await anext(resumed)).task
    open_gate(mesh, last)
    rest = [event async for event in resumed]

    assert (state(snapshot), list(parts(snapshot))) == ("working", ["step-a", "step-b"])
    assert sorted(artifact_ids(rest)) == ["answer", "step-c"]
    assert state(rest[-1].status_update) == "completed"


async def test_clients_that_leave_hold_nothing_and_cancel_nothing(mesh, peer, http):
    gate = new_id()
    task = plan(step("a", "read", gate=gate))
    waiting = asyncio.create_task(peer().send(task, message_id=gate))
    running = await peer().send(task, message_id=gate, wait=False)
    for _ in range(25):
        async with http.stream("GET", f"/a2a/tasks/{running.id}/resubscribe") as early:
            await anext(early.aiter_lines())
        await anext(stream := peer().subscribe(running.id))
        await stream.aclose()
    waiting.cancel()

    async def only_this_request_is_open():
        return "taskyard_http_open_requests 1.0" in (await http.get("/metrics")).text

    await eventually(only_this_request_is_open)
    open_gate(mesh, gate)
    assert state(await peer().send(task, message_id=gate)) == "completed"


@both
async def test_a_task_is_cancelled_by_its_caller_and_unknown_to_others(mesh, peer, replica):
    task = await peer().send(plan(step("a", "read", gate="never")), wait=False)
    await until_step(mesh, task.id, "a")
    bob = peer("bob")

    tries = bob.get(task.id), bob.cancel(task.id), bob.send("yes", task_id=task.id), anext(bob.subscribe(task.id))
    assert {type(each) for each in await asyncio.gather(*tries, return_exceptions=True)} == {errors.TaskNotFoundError}
    assert state(await peer(at=replica).cancel(task.id)) == "canceled"
    await until_step(mesh, task.id, "a", "stopped")
    with pytest.raises(errors.TaskNotCancelableError):
        await peer().cancel((await peer().send("2 + 2")).id)


@both
async def test_charts_and_files_are_artifacts(peer):
    history = await peer().send(plan(step("h", "price-history", symbol="AAPL")))
    export = await peer().send("export that", context_id=history.context_id)

    (chart,) = get_data_parts([part for name, part in parts(history).items() if name.startswith("chart")])
    (file,) = [part for part in parts(export).values() if part.raw]
    assert (chart["sample"], history.metadata["taskyard"]["demo"]) == (True, True)
    assert (file.media_type, file.filename[-4:]) == ("text/csv", ".csv")
    assert chart["rows"][-1][0] in file.raw.decode()


async def test_a_model_s_answer_streams_as_one_artifact(peer, replies):
    words, following = " ".join(f"wörd{number}" for number in range(50)), threading.Event()
    replies.extend([lambda: following.wait(60) and {"steps": [], "last": True}, lambda: words])
    stream = peer("writer").stream("Say something.", {"planner": "model"})
    await anext(stream)
    following.set()

    *pieces, whole = [event.artifact_update async for event in stream if event.HasField("artifact_update")]

    assert (whole.artifact.parts[0].text, whole.append, whole.last_chunk) == (words, False, True)
    assert [piece.append for piece in pieces] == [False] + [True] * (len(pieces) - 1)
    assert words.startswith("".join(piece.artifact.parts[0].text for piece in pieces))


async def test_warnings_and_failures_are_in_the_status(peer):
    near, wrong, broken = await asyncio.gather(
        peer().send(plan(step("c", "calculate", expression="1 + 1"), semantic=True)),
        peer().send({"stepz": []}),
        peer().send(plan(step("f", "flaky", code="tool_failed"))),
    )

    assert f"Warning: {near.metadata['taskyard']['warnings'][0]}" in said(near)
    assert (state(wrong), "Did you mean 'steps'" in said(wrong)) == ("rejected", True)
    assert (state(broken), "failed on purpose" in said(broken)) == ("failed", True)
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await peer().send("Read this.", types.Part(raw=b"1,2", media_type="text/csv"))


async def test_a_trace_is_continued(http):
    trace = new_id()
    message = {"role": "user", "messageId": new_id(), "parts": [{"kind": "text", "text": "2 + 2"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}

    reply = await http.post("/", json=call, headers={"traceparent": f"00-{trace}-{'1' * 16}-01"})

    assert reply.json()["result"]["metadata"]["taskyard"]["trace_id"] == trace


async def test_early_clients_send_answer_get_and_resubscribe(gateway, http):
    task_id, session = f"old/{new_id()}", new_id()

    def body(text, key="type"):
        return {
            "id": task_id,
            "sessionId": session,
            "message": {"role": "user", "parts": [{key: "text", "text": text}]},
        }

    asked = (await http.post("/a2a/tasks/send", json=body("what's the weather"))).json()
    call = {"jsonrpc": "2.0", "id": 5, "method": "tasks/send", "params": body("Paris", "kind")}
    done = (await http.post("/a2a/tasks/send", json=call)).json()["result"]
    path = f"/a2a/tasks/{task_id}"

    assert (asked["id"], asked["sessionId"], asked["status"]["state"]) == (task_id, session, "input-required")
    assert (done["status"]["state"], done["artifacts"][0]["parts"][0]["type"]) == ("completed", "text")
    assert (await http.get(path)).json() == done
    assert (await http.post("/a2a/tasks/send", json=body("what's the weather"))).json() == done
    assert json.loads((await http.post(f"{path}/resubscribe")).text.removeprefix("data:")) == done | {"final": True}
    theirs = [http.get(path + end, headers=gateway.headers("bob")) for end in ("", "/resubscribe")]
    assert [each.status_code for each in await asyncio.gather(*theirs)] == [404, 404]
    assert (await http.post("/a2a/tasks/send", json=body("2 + 2"))).status_code == 409


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        "{}",
        '{"message": {"parts": [{"type": "file", "file": {}}]}}',
        "[" * 9999,
        json.dumps({"message": {"parts": [{"data": {"n": 10**400}}]}}),
    ],
    ids=len,
)
async def test_an_early_request_that_cannot_be_read_is_a_400(http, body):
    assert (await http.post("/a2a/tasks/send", content=body)).status_code == 400


def test_the_example_answers_a_question(gateway):
    command = [sys.executable, ROOT / "examples/clients/a2a_client.py", gateway.url, "what's the weather"]
    env = os.environ | {"API_KEY": gateway.key("alice")}

    ran = subprocess.run(command, input="Paris\n", env=env, capture_output=True, text=True, timeout=90)

    assert (ran.returncode, "Paris" in ran.stdout) == (0, True), ran.stderr


async def test_list_tasks_filters_pages_and_shows_a_caller_only_its_own(peer, replica):
    def ids(page):
        return [task.id for task in page.tasks]

    carol, context = peer("carol"), new_id()
    parent = await carol.send(plan({"id": "inner", "task": plan(step("a", "read"))}), context_id=context)
    asked = await carol.send("what's the weather", context_id=context)
    parked = await carol.send(plan({"id": "q", "wait": {"signal": "go", "question": "Go?"}}))
    dropped = await carol.cancel((await carol.send("what's the weather")).id)
    await carol.send("Paris", task_id=asked.id)
    newest_first = [asked.id, dropped.id, parked.id, parent.id]

    whole = await carol.list(include_artifacts=True)
    assert (ids(whole), whole.total_size, whole.page_size, whole.next_page_token) == (newest_first, 4, 50, "")
    assert whole.tasks[0] == await carol.get(asked.id)
    first = await carol.list(page_size=3, history_length=1)
    second = await peer("carol", replica).list(page_size=3, page_token=first.next_page_token)
    assert (ids(first) + ids(second), second.total_size, second.next_page_token) == (newest_first, 4, "")
    assert (first.tasks[0].history[:], first.tasks[0].artifacts[:]) == (whole.tasks[0].history[-1:], [])
    assert ids(await carol.list(context_id=context)) == [asked.id, parent.id]
    assert ids(await carol.list(status="TASK_STATE_INPUT_REQUIRED")) == [parked.id]
    assert ids(await carol.list(status="TASK_STATE_CANCELED")) == [dropped.id]
    for count, task in enumerate(whole.tasks, 1):
        assert ids(await carol.list(status_timestamp_after=task.status.timestamp)) == newest_first[:count]
    assert [(await peer(other).list(context_id=context)).total_size for other in ("bob", "local")] == [0, 0]
    for wrong in ({"page_size": 0}, {"page_size": 101}, {"page_token": "é"}, {"history_length": -1}, {"status": 99}):
        with pytest.raises(errors.InvalidParamsError):
            await carol.list(**wrong)


@both
async def test_a_client_sends_the_result_of_its_own_tool(peer):
    dana, task = peer("dana"), plan(step("p", "pick"), step("q", "pick", n="${p.n}"), tools=[{"name": "pick"}])
    waiting = await dana.send(task)
    with pytest.raises(errors.InvalidParamsError, match="waits for you to run pick"):
        await dana.send("Is it done?", task_id=waiting.id)
    second, again = [await dana.send({"step": "p", "output": {"n": 7}}, task_id=waiting.id) for _ in range(2)]
    with pytest.raises(errors.UnsupportedOperationError):
        await dana.send({"step": "p", "output": {"n": 8}}, task_id=waiting.id)
    ended = await dana.send('{"step": "q", "error": {"code": "tool_failed", "message": "Shut."}}', task_id=waiting.id)

    assert [state(each) for each in (waiting, second, again, ended)] == ["input_required"] * 3 + ["failed"]
    assert said(second).startswith('Run pick with {"n":7}. Reply {"step": "q", "output": ')
    assert (output(ended, "p"), "Shut." in said(ended)) == ({"n": 7}, True)
