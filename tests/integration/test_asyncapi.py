"""docs/asyncapi.yaml is fresh and valid, and a real mesh's messages fit it."""

import json
import re

import pytest
import yaml
from faststream.specification.asyncapi.v3_0_0.schema import ApplicationSchema
from jsonschema import Draft7Validator

from taskyard.contract import subjects
from taskyard.journal.facts import EVENT_TYPES
from tests.mesh import ROOT, SERVICES, Mesh
from tests.probing import PROBE, new_id, plan, step
from tools import asyncapi

DOCUMENT = yaml.safe_load(asyncapi.TARGET.read_text(encoding="utf-8"))
INTERNAL_VERBS = {
    "explain",
    "forget",
    "status",
    "role",
    "chunk",
    "dead-letters",
    "workflows",
    "workflow-history",
    "outline",
}
INTERNAL_VERBS |= {"catalog"}
POLICY = """
callers:
  me: {scopes: ["probe:*", "desk:*", "calc:*", "weather:*", "wiki:*", "github:*", "finance:*"], budget: {usd: 1}}
operators: [me]
"""


def follow(node):
    reference, node = node["$ref"], DOCUMENT
    for key in reference.split("/")[1:]:
        node = node[key]
    return node


def fits(schema, value):
    return Draft7Validator(schema | {"components": DOCUMENT["components"]}).is_valid(value)


def check(messages, value, headers=None):
    """The name of the one message that it is."""
    names = [each["$ref"].rpartition("/")[2] for each in messages if fits(follow(each)["payload"], value)]
    assert len(names) == 1, f"{names} fit {json.dumps(value)[:2000]}"
    message = next(follow(each) for each in messages if each["$ref"].endswith(f"/{names[0]}"))
    assert set(headers or ()) <= set(message.get("headers", {}).get("properties", ()))
    if isinstance(value, dict):
        assert set(value) <= set(follow(message["payload"])["properties"])
    return names[0]


def address(operation, **parameters):
    return follow(DOCUMENT["operations"][operation]["channel"])["address"].format(caller="me", **parameters)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asyncapi")
    (folder / "policy.yaml").write_text(POLICY)
    with Mesh(folder, {"TASKYARD_EMBEDDINGS": "off", "TASKYARD_POLICY": str(folder / "policy.yaml")}) as running:
        running.serve(*SERVICES, PROBE, ROOT / "tests/agents/errands.py")
        yield running


@pytest.fixture
async def connection(mesh):
    async with await mesh.connect() as opened:
        yield opened


@pytest.fixture
def send(connection):
    """Sends on the document's own address, holds both directions to it, and gives the reply's name and body."""

    async def request(name, body, headers=None):
        operation = DOCUMENT["operations"][name]
        check(operation["messages"], body, headers)
        data = body if isinstance(body, str) else json.dumps(body)
        reply = await connection.request(address(name), data.encode(), timeout=30, headers=headers)
        return check(operation["reply"]["messages"], value := json.loads(reply.data), reply.headers), value

    return request


def test_the_committed_document_is_the_generated_one():
    assert asyncapi.TARGET.read_text(encoding="utf-8") == asyncapi.render(), "Run `make asyncapi`."


def test_the_document_is_valid():
    ApplicationSchema.model_validate(DOCUMENT)
    for reference in re.findall(r'"\$ref": "(.*?)"', json.dumps(DOCUMENT)):
        assert follow({"$ref": reference})
    for schema in DOCUMENT["components"]["schemas"].values():
        Draft7Validator.check_schema(schema)
    for channel in DOCUMENT["channels"].values():
        assert re.findall(r"{(.*?)}", channel["address"] or "") == list(channel.get("parameters", ()))
    for operation in DOCUMENT["operations"].values():
        for side in (operation, operation.get("reply", operation)):
            assert all(each["$ref"].startswith(f"{side['channel']['$ref']}/messages/") for each in side["messages"])


@pytest.mark.parametrize(
    "task",
    [
        {},
        {"text": "a", "steps": []},
        {"txet": "a"},
        {"text": "a", "planner": "b"},
        {"text": "a", "outer": {}},
        plan({"id": "a"}),
        plan({"capability": "a", "sleep": 1}),
        plan({"wait": {"timeout": 1}}),
    ],
)
def test_a_wrong_task_does_not_fit(task):
    assert not fits({"$ref": "#/components/schemas/Task"}, task)


async def test_tasks_and_their_results_fit(send):
    in_manual = re.search(r"```json\n(.*?)```", (ROOT / "docs" / "contract.md").read_text(), re.DOTALL)[1]
    headers = {subjects.CORRELATION_ID: "c", subjects.TRACEPARENT: f"00-{'1' * 32}-{'2' * 16}-01"}
    outcomes = [
        await send("ask", "What is 6 * 7?", headers),
        await send("ask", json.loads(in_manual)),
        await send("ask", json.loads((ROOT / "examples" / "demo-task.json").read_text())),
        await send("ask", json.loads((ROOT / "examples" / "coding" / "task.json").read_text())),
        await send("ask", plan(step("a", "price-history", symbol="AAPL"))),
        await send("ask", plan(step("a", "read", needs=["a"]))),
        await send("ask", plan(step("a", "make-text", size=2_000_000))),
    ]

    assert [(name, result["status"]) for name, result in outcomes] == [
        *[("Result", "completed")] * 3,
        ("Result", "failed"),
        ("Result", "completed"),
        ("Result", "rejected"),
        ("LargeReply", "completed"),
    ]
    assert outcomes[4][1]["artifacts"]


async def test_a_submitted_task_s_events_and_result_fit(send, connection):
    task_id, inbox = f"a.b {new_id()}", connection.new_inbox()
    events = await connection.subscribe(address("events", task_id=subjects.encode_id(task_id)))
    results = await connection.subscribe(inbox)
    task = plan(
        step("judged", "calculator", expression="1") | {"criteria": ["result", {"field": "result", "min": 1}]},
        step("large", "make-text", size=100_000),
        step("secret", "login", user="me", password="open sesame"),
        step("retried", "flaky", until=2),
        step("denied", "echo", value=1),
        step("started", "delegate", task="What is 6 * 7?"),
        {"id": "inner", "task": plan(step("a", "read"))},
        step("reader", "measure", text="${large.text}"),
        step("replayed", "delegate", task=plan(step("a", "flaky"))),
        step("each", "write", value="${item}") | {"for_each": [1, 2], "if": "item > 1", "undo": {"capability": "read"}},
        step("never", "read") | {"if": "false"},
        {"id": "nap", "sleep": 0},
        step("workflow", "laps", left=1),
        {"id": "below", "task": plan({"wait": {"signal": "go", "question": "Go?", "schema": {"type": "boolean"}}})},
        step("asks", "launch"),
        on_failure="continue",
        labels={"customer": "C-4"},
        task_id=task_id,
    )

    await send("pause", {"name": "calculator"})
    assert (await send("submit", task, {subjects.REPLY_TO: inbox}))[0] == "Acknowledgement"
    seen = set()
    while "taskyard.finish" not in seen:
        message = await events.next_msg(30)
        ours = [name for name in message.headers if not name.startswith("Nats-") and name != "Content-Type"]
        check(DOCUMENT["operations"]["events"]["messages"], batch := json.loads(message.data), ours)
        seen |= (kinds := {event["type"] for event in batch})
        if "taskyard.queued" in kinds:
            await send("resume", {"name": "calculator"})
        elif "taskyard.park" in kinds:
            _, result = await send("get", {"task_id": task_id})
            if result["questions"] and "taskyard.signal" not in seen:
                answer = {"task_id": task_id, "name": "go", "data": True, "signal_id": "1"}
                assert (await send("signal", answer))[0] == "SignalReceipt"
            elif result["approvals"]:
                assert (await send("approve", {"task_id": task_id, "step": "asks", "approved": True}))[0] == "Result"
    final = await results.next_msg(30)

    assert seen == set(EVENT_TYPES.values())
    assert check(DOCUMENT["operations"]["result"]["messages"], json.loads(final.data), final.headers) == "Result"
    assert list(json.loads(final.data)["undone"]) == ["each[1]"]
    assert not fits({"$ref": "#/components/schemas/Event"}, batch[-1] | {"data": {"status": "over"}})


async def test_every_verb_fits(send, connection):
    about, named = {"task_id": new_id()}, {"name": "position", "parameters": {"symbol": "AAPL"}}
    template = yaml.safe_load((ROOT / "examples" / "templates" / "position.yaml").read_text())
    await send("ask", plan(step("a", "calculator", expression="6 * 7"), **about))
    exchanges = [
        ("get", about | {"events": True, "after": 1}, "Result"),
        ("list", {"owner": "*", "limit": 5}, "TaskPage"),
        ("queued", {"owner": "*", "since": "1h"}, "QueuedPage"),
        ("cancel", about, "Result"),
        ("approve", about | {"step": "a", "approved": False, "approval": "1", "reason": "No"}, "Failure"),
        ("signal", about | {"name": "late"}, "Failure"),
        ("pause", {"name": "weather", "reason": "A test"}, "PausedList"),
        ("paused", {}, "PausedList"),
        ("resume", {"name": "weather"}, "PausedList"),
        ("tools", {}, "Tools"),
        ("capabilities", {}, "Capabilities"),
        ("audit", about, "Page"),
        ("audit", {"verify": True}, "Verdict"),
        ("template-register", template | {"name": "position"}, "Template"),
        ("template-save", about | {"name": "sum", "parameters": {"expression": "a.expression"}}, "Template"),
        ("template-list", {}, "Templates"),
        ("template-fill", named, "Filled"),
        ("template-run", named, "Result"),
        ("template-remove", {"name": "sum"}, "Removed"),
        ("erase", about | {"dry_run": True}, "Erasure"),
        ("schedule-set", {"name": "daily", "cron": "0 0 29 2 *", "zone": "Asia/Tokyo", "task": "6 * 7"}, "Schedule"),
        ("schedule-pause", {"name": "daily"}, "Schedule"),
        ("schedule-run", {"name": "daily", "request_id": "1"}, "Result"),
        ("schedule-resume", {"name": "daily"}, "Schedule"),
        ("schedule-list", {}, "Schedules"),
        ("schedule-remove", {"name": "daily"}, "Removed"),
    ]

    for verb, request, expected in exchanges:
        assert (verb, (await send(verb, request))[0]) == (verb, expected)
    refusal = json.loads((await connection.request(subjects.control("me", "unknown"), timeout=30)).data)
    served = set(refusal["error"]["message"].rpartition(": ")[2].rstrip(".").split(", "))
    assert {verb for verb, *_ in exchanges} == set(asyncapi.VERBS) == served - INTERNAL_VERBS
