"""Signals, questions, sleeps, loops and undos, over REST, A2A and MCP."""

import asyncio
import contextlib
import json
import time

import httpx
import httpx2
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_data_parts, get_text_parts
from a2a.utils import errors
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from taskyard.contract.limits import FIRST_CHECK_SECONDS
from taskyard.contract.result import Pause, Result
from taskyard_cli.admin.identity.api_keys import add_key, revoke_key
from taskyard_cli.local.process_group import taskyard_command
from taskyard_gateway.protocols.pauses import is_long_pause
from tests.gateway import RunningGateway
from tests.integration.test_gateway import refusal
from tests.integration.test_gateway_a2a import Peer, state
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, new_id, open_gate, plan, step, until_step

POLICY = """
callers:
  alice: {scopes: ["probe:*"]}
  bob: {scopes: ["*"]}
  local: {scopes: ["probe:*"]}
  warehouse: {scopes: ["signal:shipped", "signal:größe"]}
operators: [local]
"""
DAY = 86_400
PARCEL = {"type": "object", "properties": {"parcel": {"type": "string"}}, "required": ["parcel"]}
COUNT = {"type": "integer", "minimum": 1}
YES_OR_NO = {"type": "boolean"}


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flows")
    (folder / "policy.yaml").write_text(POLICY, encoding="utf-8")
    with Mesh(folder, {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_EMBEDDINGS": "off"}) as running:
        running.serve("planner", "router", "scoper", PROBE, wait=False)
        yield running


@pytest.fixture(scope="module")
def gateway(mesh):
    running = RunningGateway(mesh)
    mesh.services["planner"].wait_ready()
    return running


@pytest.fixture
async def http(gateway):
    async with httpx.AsyncClient(base_url=gateway.url, headers=gateway.headers("alice"), timeout=60) as client:
        yield client


def wait(id, signal="shipped", **fields):
    return {"id": id, "wait": {"signal": signal, **fields}}


def question(id, schema=None, **fields):
    return wait(id, "reply", question=f"What of {id}?", schema=schema, **fields)


def undone_by(capability):
    return step("a", "write") | {"undo": {"capability": capability, "input": {}}}


async def start(http, *steps, **options):
    return (await http.post("/job", json=plan(*steps, **options))).headers["location"]


async def until(http, job, condition):
    async def holds():
        return condition(result := (await http.get(job)).json()) and result

    return await eventually(holds)


async def ended(http, job):
    return await until(http, job, lambda result: result["status"] not in ("running", "waiting"))


def answers(result):
    return {name: each["output"]["data"] for name, each in result["results"].items() if "data" in each["output"]}


# REST


async def test_a_webhook_needs_only_an_address_and_a_repeat_is_harmless(gateway, http):
    key, _ = add_key(gateway.key_file, "warehouse", ["shipped"], "alice")
    job = await start(http, wait("first", schema=PARCEL), wait("second"), task_id=f"a/b {new_id()}", labels={"a": "b"})
    paused = await until(http, job, lambda result: result["pauses"])

    async with httpx.AsyncClient(base_url=gateway.url, params={"key": key}, timeout=60) as sender:
        hook = f"{job}/signal/shipped"
        misfit = await sender.post(hook, json={"parcel": 7})
        repeats = [
            await sender.post(hook, json={"parcel": "P-1"}, headers={"webhook-id": "1"}),
            await sender.post(hook, json={"parcel": "P-1"}, headers={"Idempotency-Key": '"1"'}),
            await sender.post(hook, json={"parcel": "P-1"}, params={"signal_id": "1"}),
        ]
        empty = await sender.post(hook)
        result = await ended(http, job)
        repeats.append(await sender.post(hook, headers={"webhook-id": "1"}))
        late = await sender.post(hook)

    assert (paused["status"], paused["waiting_for"], paused["labels"]) == ("running", "signal:shipped", {"a": "b"})
    assert (refusal(misfit), "data.parcel" in misfit.text) == ((400, "invalid_input"), True)
    receipt = {"task_id": result["task_id"], "name": "shipped", "signal_id": "1"}
    assert [(each.status_code, each.json()) for each in repeats] == [(200, receipt)] * 4
    assert (empty.status_code, refusal(late)) == (200, (409, "conflict"))
    assert answers(result) == {"first": {"parcel": "P-1"}, "second": None}
    assert result["results"]["first"]["output"]["by"] == "warehouse"


async def test_a_signal_key_does_nothing_else(gateway, http):
    job = await start(http, wait("a"))
    key, entry = add_key(gateway.key_file, "alice", ["shipped"])
    bound, _ = add_key(gateway.key_file, "local", ["shipped"], "bob")
    paths = (await http.get("/openapi.json")).json()["paths"]
    others = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    others += [("post", path) for path in ("/", "/mcp", "/agui", "/responses", "/a2a/tasks/send", "/job/a/signal/b/c")]

    async with httpx.AsyncClient(base_url=gateway.url, headers={"X-API-Key": key}, timeout=60) as sender:
        for method, path in others:
            address = path.replace("/job/{id}", job).format(id="a", name="paid")
            assert refusal(await sender.request(method, address)) == (403, "denied"), path
        hook = f"{job}/signal/shipped"
        assert refusal(await sender.post(hook, params={"key": bound, "owner": "alice"})) == (403, "denied")
        assert refusal(await sender.post(hook, params={"key": gateway.key("alice")})) == (401, "denied")
        assert (await sender.post(hook)).status_code == 200
        revoke_key(gateway.key_file, entry.id)
        assert refusal(await sender.post(hook, params={"key": key})) == (401, "denied")


async def test_another_caller_needs_the_signal_s_scope_and_sees_nothing(gateway, http):
    job = await start(http, wait("a", "größe"), wait("b", "größe"), parallel=True)
    warehouse, bob = ({"headers": gateway.headers(name)} for name in ("warehouse", "bob"))

    for who, path in ((bob, f"{job}/signal/größe"), (bob, "/job/none/signal/größe"), (warehouse, f"{job}/signal/paid")):
        assert refusal(await http.post(f"{path}?owner=alice", **who)) == (403, "denied")
    assert refusal(await http.get(f"{job}?owner=alice", **warehouse)) == (404, "not_found")
    assert refusal(await http.post(f"{job}/signal/größe?owner=alice&step=c", **warehouse)) == (404, "not_found")
    assert (await http.post(f"{job}/signal/größe?owner=alice&step=b", content="false", **warehouse)).is_success
    assert answers((await http.get(job)).json()) == {"b": False}


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"parcel=7", {"Content-Type": "application/x-www-form-urlencoded"}, 415),
        (b"<parcel/>", {"Content-Type": "text/xml"}, 415),
        (b"{}", {"Content-Encoding": "gzip"}, 415),
        (b'{"parcel": ', {"Content-Type": "application/x-www-form-urlencoded"}, 400),
        (b"\xff", {"Content-Type": "application/json"}, 400),
        (b"[" * 100_000, {}, 400),
        (b"[" * 200 + b"]" * 200, {}, 413),
        (b'"%s"' % (b"x" * (2**20 - 2)), {}, 413),
        (b"{}", {"webhook-id": "x" * 129}, 400),
    ],
    ids=range(9),
)
async def test_a_body_that_is_no_signal_is_refused(http, body, headers, status):
    assert refusal(await http.post("/job/any/signal/shipped", content=body, headers=headers))[0] == status


async def test_a_wait_ends_at_a_question_and_a_repeat_leaves_nothing_in_the_queue(mesh, http):
    task, keyed = plan(question("a", COUNT), wait("b")), {"Idempotency-Key": new_id()}
    asked = await http.post("/job?wait=50", json=task, headers=keyed)
    job, (shown,) = asked.headers["location"], asked.json()["questions"]
    await http.post(f"/job/{shown['task_id']}/signal/{shown['signal']}?step={shown['step']}", json=3)
    still = await http.post("/job?wait=0.05", json=task, headers=keyed)

    async def is_queue_empty():
        return not (await nats.jetstream().stream_info("TASKYARD_TASKS")).state.messages

    async with await mesh.connect() as nats:
        await eventually(is_queue_empty)
    done, _ = await asyncio.gather(
        http.post("/job?wait=50", json=task, headers=keyed), http.post(f"{job}/signal/shipped")
    )

    assert [(each.status_code, each.json()["status"]) for each in (asked, still, done)] == [
        (202, "waiting"),
        (202, "running"),
        (200, "completed"),
    ]


async def test_a_cancel_is_accepted_while_its_undos_go_on(gateway, http):
    quick, slow = [await start(http, undone_by(tool), {"id": "b", "sleep": DAY}) for tool in ("write", "launch")]
    for job in (quick, slow):
        await until(http, job, lambda result: result["waiting_for"] == "timer")

    done, accepted = await http.delete(quick), await http.delete(slow)
    decision = {"step": "a.undo", "approved": True}
    await http.post(f"{slow}/approve?owner=alice", json=decision, headers=gateway.headers("local"))

    assert [(each.status_code, each.json()["status"]) for each in (done, accepted)] == [
        (200, "cancelled"),
        (202, "waiting"),
    ]
    assert [each["undone"]["a"]["success"] for each in (done.json(), await ended(http, slow))] == [True, True]


async def test_a_slow_request_that_is_sent_again_is_carried_out_once(mesh, http):
    task_id, gate = new_id(), new_id()
    write = step("a", "write") | {"undo": {"capability": "write", "input": {"gate": gate}}}
    await until(http, await start(http, write, wait("b"), task_id=task_id), lambda result: result["pauses"])

    async with await mesh.connect() as nats:
        replies = await nats.subscribe(inbox := nats.new_inbox())
        cancel = ("taskyard.control.alice.cancel", json.dumps({"task_id": task_id}).encode(), inbox)
        await nats.publish(*cancel)
        await until_step(mesh, task_id, "a.undo")
        await asyncio.sleep(0.6)  # Only a copy that comes this much later counts as a resend.
        await nats.publish(*cancel)
        await nats.request("taskyard.control.alice.role", b"", timeout=20)
        open_gate(mesh, gate)
        first = await replies.next_msg(20)
        await nats.publish("taskyard.control.alice.role", b"", inbox)
        second = await replies.next_msg(20)

    assert (json.loads(first.data)["status"], "operator" in json.loads(second.data)) == ("cancelled", True)


async def test_a_template_with_conditions_runs_with_labels_and_a_bad_condition_is_a_400(http):
    steps = [step("a", "read") | {"if": "params.go"}]
    await http.post("/template", json={"name": "maybe", "parameters": {"go": {"type": "boolean"}}, "steps": steps})
    ran = await http.post("/template/maybe/run?wait=50", json={"parameters": {"go": False}, "labels": {"a": "b"}})
    bad = await http.post("/job?wait=50", json=plan(step("a", "read") | {"if": "1 +"}))
    schemas = (await http.get("/openapi.json")).json()["components"]["schemas"]

    assert (ran.json()["status"], ran.json()["labels"]) == ("completed", {"a": "b"})
    assert (ran.json()["results"]["a"]["outcome"], refusal(bad)) == ("not_taken", (400, "invalid_task"))
    assert {"if", "for_each", "sleep", "wait", "undo"} <= schemas["Step"]["properties"].keys()
    assert {"questions", "pauses", "undone", "labels"} <= schemas["Result"]["properties"].keys()


# A2A


@pytest.fixture
def version():
    return "1.0"


@pytest.fixture
async def peer(http, version):
    card = parse_agent_card((await http.get("/.well-known/agent-card.json")).json())
    (interface,) = [each for each in card.supported_interfaces if each.protocol_version == version]
    card.supported_interfaces.remove(next(each for each in card.supported_interfaces if each != interface))
    return Peer(card, http)


def words(task):
    return "".join(get_text_parts(task.status.message.parts))


def listed(task, kind="questions"):
    return {each.get("name", each["step"]): each for each in get_data_parts(task.status.message.parts)[0][kind]}


def outputs(task):
    steps = (each for each in task.artifacts if each.artifact_id.startswith("step-"))
    return {each.name: get_data_parts(each.parts)[0] for each in steps}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a2a_s_next_message_answers_the_question_once(peer):
    consent = {"type": "object", "properties": {"approved": YES_OR_NO}}
    asked = await peer.send(plan(question("count", COUNT), question("note"), question("go", consent)))
    refused = [await peer.send(text, task_id=asked.id) for text in ("0", "1,000", "answer note: early")]
    again = {"task_id": asked.id, "message_id": new_id()}
    second = [await peer.send("3", **again) for _ in range(2)]
    await peer.send("12", task_id=asked.id)
    done = await peer.send({"approved": False}, task_id=asked.id)

    assert (state(asked), "What of count?" in words(asked)) == ("input_required", True)
    assert listed(asked)["count"]["schema"] == COUNT
    for task, cause in zip(refused, ("minimum of 1", "not of type 'integer'", "'note' is unknown"), strict=True):
        assert (state(task), cause in words(task), list(listed(task))) == ("input_required", True, ["count"])
    assert [list(listed(each)) for each in second] == [["note"], ["note"]]
    assert answers({"results": outputs(done)}) == {"count": 3, "note": "12", "go": {"approved": False}}
    assert state(await peer.send("3", **again)) == "completed"
    with pytest.raises(errors.A2AError, match="has ended"):
        await peer.send("4", task_id=asked.id)


async def test_a2a_needs_a_name_among_several_questions(peer, http):
    inner = {"id": "inner", "task": plan(question("a", YES_OR_NO), question("b", YES_OR_NO))}
    asked = await peer.send(plan(question("a", YES_OR_NO), inner, parallel=True))
    await until(http, f"/job/{asked.id}", lambda result: len(result["questions"]) == 2)

    unclear = await peer.send("yes", task_id=asked.id)
    await peer.send({"question": "a", "answer": False}, task_id=asked.id)
    again = {"task_id": asked.id, "message_id": new_id()}
    await peer.send("Yes", **again)
    await until(http, f"/job/{asked.id}", lambda result: [each["step"] for each in result["questions"]] == ["b"])
    (last,) = listed(await peer.send("Yes", **again))
    done = outputs(await peer.send(f"answer {last}: no", task_id=asked.id))

    assert ("Name the question" in words(unclear), len(listed(unclear))) == (True, 2)
    assert (answers({"results": done}), answers(done["inner"]["output"])) == ({"a": False}, {"a": True, "b": False})


async def test_a2a_keeps_a_late_reply_from_what_is_asked_next(peer, http, gateway):
    http.headers.update(gateway.headers("local"))
    steps = [question("a", YES_OR_NO), question("b", YES_OR_NO), step("c", "launch"), question("d", YES_OR_NO)]
    about = {"task_id": (await peer.send(plan(*steps))).id}
    await http.post(f"/job/{about['task_id']}/signal/reply", json=True)

    for_the_question_before = await peer.send("yes", **about)
    await peer.send("answer b: no", **about)
    with pytest.raises(errors.A2AError, match="Nothing was decided"):
        await peer.send("yes", **about)
    await peer.send("approve c", **about)
    for_the_approval_before = await peer.send("yes", **about)

    assert [list(listed(each)) for each in (for_the_question_before, for_the_approval_before)] == [["b"], ["d"]]
    assert state(await peer.send("approve c", **about)) == "input_required"
    assert state(await peer.send("answer d: yes", **about)) == "completed"


async def test_a2a_s_early_client_does_not_answer_with_its_own_request(http):
    def send(text):
        return http.post("/a2a/tasks/send", json={"id": task_id, "message": {"parts": [{"text": text}]}})

    task_id, task = new_id(), json.dumps(plan(question("a")))
    states = [(await send(text)).json()["status"]["state"] for text in (task, task, "Blue")]

    assert states == ["input-required", "input-required", "completed"]
    assert answers((await http.get(f"/job/{task_id}")).json()) == {"a": "Blue"}


async def test_a2a_shows_a_pause_as_working_and_streams_what_follows(peer, http):
    loop = step("each", "read", value="${item}") | {"for_each": [1, 2, 3]}
    paused = await peer.send(plan({"id": "nap", "sleep": 0.05}, wait("w"), loop, step("no", "read") | {"if": "false"}))
    stream = peer.subscribe(paused.id)
    await anext(stream)
    await http.post(f"/job/{paused.id}/signal/shipped")
    updates = [each async for each in stream]

    assert (state(paused), list(listed(paused, "pauses"))) == ("working", ["w"])
    assert "waits for the signal 'shipped'" in words(paused)
    names = {each.artifact_update.artifact.name for each in updates if each.HasField("artifact_update")}
    assert (names - {"answer"} >= {"w", "each", "no"}, any("[" in name for name in names)) == (True, False)
    assert state(updates[-1].status_update) == "completed"
    assert outputs(await peer.get(paused.id))["no"]["outcome"] == "not_taken"


async def test_a2a_s_cancel_returns_while_an_undo_waits(peer, http, gateway):
    http.headers.update(gateway.headers("local"))
    asked = await peer.send(plan(undone_by("launch"), question("b")))

    undoing = await peer.cancel(asked.id)
    done = await peer.send("approve", task_id=asked.id)

    assert (state(undoing), "being undone" in words(undoing), state(done)) == ("input_required", True, "canceled")
    (undone,) = [get_data_parts(each.parts)[0] for each in done.artifacts if each.name == "undone"]
    assert undone["a"]["success"]


# MCP


class User:
    """Gives these replies to elicitations, in order. None declines."""

    def __init__(self, *replies):
        self.replies, self.forms = list(replies), []

    async def __call__(self, _, form):
        self.forms.append(form)
        content = self.replies.pop(0)
        return types.ElicitResult(action="decline" if content is None else "accept", content=content)


@contextlib.asynccontextmanager
async def connect(gateway, user=None, way="auto"):
    async with contextlib.AsyncExitStack() as stack:
        if way == "stdio":
            program, *arguments = taskyard_command("mcp")
            env = gateway.mesh.env | {"TASKYARD_CALLER": "alice"}
            target = StdioServerParameters(command=program, args=arguments, env=env, cwd=gateway.mesh.folder)
        else:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=gateway.headers("alice"), timeout=60))
            target = streamable_http_client(f"{gateway.url}/mcp", http_client=http)
        mode = "legacy" if way == "stdio" else way
        yield await stack.enter_async_context(Client(target, mode=mode, elicitation_callback=user))


@pytest.mark.parametrize("way", ["auto", "stdio"])
async def test_mcp_elicits_each_answer_within_one_call(gateway, way):
    order = {"type": "object", "properties": {"rush": YES_OR_NO, "lines": {"type": "array", "items": COUNT}}}
    task = plan(step("first", "write"), question("count", COUNT), question("order", order))
    user = User({"answer": 0}, {"answer": 2}, {"rush": True, "lines": "[1, 2]"})

    async with connect(gateway, user, way) as client:
        result = await client.call_tool("delegate", {"task": task})

    given = json.loads(result.content[1].text)["outputs"]
    assert (given["count"]["data"], given["order"]["data"]) == (2, {"rush": True, "lines": [1, 2]})
    assert (user.forms[0].message, user.forms[0].requested_schema["properties"]) == (
        "What of count?",
        {"answer": COUNT},
    )
    assert ("minimum of 1" in user.forms[1].message, len(result.content)) == (True, 2)


@pytest.mark.parametrize(("way", "replies"), [("auto", None), ("auto", [None]), ("legacy", [])])
async def test_mcp_can_answer_later_with_no_elicitation(gateway, http, way, replies):
    task_id = (await http.post("/job", json=plan(question("go", YES_OR_NO)))).json()["task_id"]
    about = {"task_id": task_id, "question": "go"}

    async with connect(gateway, None if replies is None else User(*replies), way) as client:
        asked = await client.call_tool("get-task", {"task_id": task_id, "wait": 60})
        refused, done, late = [
            await client.call_tool("answer-question", about | {"answer": answer}) for answer in ("maybe", "no", True)
        ]

    assert (asked.is_error, asked.structured_content["status"]) == (False, "waiting")
    assert all(part in asked.content[0].text for part in ("What of go?", "answer-question", task_id, "boolean"))
    assert ("gave no answer" in asked.content[-1].text) == bool(replies)
    assert [each.structured_content["error"]["code"] for each in (refused, late)] == ["invalid_input", "conflict"]
    assert answers(done.structured_content) == {"go": False}


async def test_mcp_stops_asking_before_the_client_gives_up(gateway, http):
    task_id = (await http.post("/job", json=plan(question("count", COUNT)))).json()["task_id"]

    async with connect(gateway, User(*[{"answer": 0}] * 20)) as client:
        result = await client.call_tool("get-task", {"task_id": task_id, "wait": 60})

    assert (result.structured_content["status"], "minimum of 1" in result.content[-1].text) == ("waiting", True)


async def test_a_call_to_a_paused_tool_returns_with_its_task_s_id(gateway, http):
    operator, card = gateway.headers("local"), (await http.get("/.well-known/agent-card.json")).json()
    await http.post("/pause", json={"name": "read"}, headers=operator)
    try:
        sent = await Peer(parse_agent_card(card), http).send(plan(step("a", "read")))
        async with connect(gateway) as client:
            called = await client.call_tool("read", {})
    finally:
        await http.post("/resume", json={"name": "read"}, headers=operator)

    assert (state(sent), "read, which is paused" in words(sent)) == ("working", True)
    assert all(part in called.content[0].text for part in ("read, which is paused", "get-task"))


@pytest.mark.parametrize(("waited", "is_long"), [(1, False), (45, True)])
def test_a_wait_for_a_turn_is_long_once_it_has_lasted(waited, is_long):
    pause = Pause(task_id="t", step="a", expires_at=time.time() - waited + FIRST_CHECK_SECONDS, queue="rate")

    assert is_long_pause(Result(task_id="t", status="running", waiting_for="queue", pauses=[pause])) is is_long


async def test_mcp_tells_of_each_kind_of_step_and_returns_at_a_long_sleep(gateway, http):
    loop = step("each", "read") | {"for_each": [1, 2], "max_parallel": 1}
    steps = [question("q"), loop, step("no", "read") | {"if": "false"}, {"id": "nap", "sleep": 0.05}]
    task_id = (await http.post("/job?wait=50", json=plan(*steps, {"id": "long", "sleep": DAY}))).json()["task_id"]
    notes = []

    async def note(progress, total, message):
        notes.append(message)

    async with connect(gateway) as client:
        answer = {"task_id": task_id, "question": "q", "answer": "Go"}
        result = await client.call_tool("answer-question", answer, progress_callback=note)

    assert (result.is_error, result.structured_content["waiting_for"]) == (False, "timer")
    assert all(part in result.content[0].text for part in ("'long' sleeps until", "get-task", task_id))
    expected = {"q waits for an answer.", "each: 1 of 2 items have ended.", "read is not taken.", "nap is done."}
    assert (expected <= set(notes), notes.count("read is running."), "failed" in str(notes)) == (True, 1, False)
