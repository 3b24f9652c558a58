"""Orka's `orka.harness.v1`."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import httpx
import pytest

from tests.gateway import RunningGateway
from tests.probing import all_events, new_id, open_gate, plan, step, until_step

VERSION = "orka.harness.v1"
IDS = ("version", "runtimeSessionID", "turnID", "correlationID")
TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def orka(probe):
    with RunningGateway(probe, env={"TASKYARD_ORKA": "on"}) as running:
        yield running


@pytest.fixture
async def http(orka):
    async with httpx.AsyncClient(base_url=orka.url, headers=orka.headers("alice"), timeout=60) as client:
        yield client


def turn(prompt, **fields):
    return {
        "version": VERSION,
        **{name: new_id() for name in IDS[1:]},
        "namespace": "team",
        "taskName": "task",
        "sessionName": "session",
        "authIdentity": {"subject": "alice"},
        "deadline": (datetime.now(UTC) + timedelta(seconds=120)).isoformat(),
        "input": {"prompt": prompt if isinstance(prompt, str) else json.dumps(prompt)},
        "toolExecutionMode": "observed",
    } | fields


def ids(body):
    return {name: body[name] for name in IDS}


def path(asked, verb):
    return f"/v1/turns/{quote(asked['turnID'], safe='')}/{verb}"


async def frames(http, asked, after=0, until=None):
    found = []
    async with http.stream("GET", path(asked, "events"), params={"afterSeq": after}) as stream:
        assert stream.status_code == 200
        async for line in stream.aiter_lines():
            if line.startswith("data: "):
                found.append(json.loads(line.removeprefix("data: ")))
                if found[-1]["type"] == until:
                    break
    return found


async def run(http, asked, **options):
    started = await http.post("/v1/turns", json=asked)
    assert started.status_code == 202, started.text
    return await frames(http, asked, **options)


def test_it_is_off_by_default_and_only_two_routes_are_open(gateway, orka):
    health, capabilities = (httpx.get(f"{orka.url}/v1/{name}").json() for name in ("health", "capabilities"))

    assert (health["version"], health["status"], health["ready"]) == (VERSION, "ok", True)
    assert (capabilities["protocolVersion"], capabilities["toolExecutionModes"]) == (VERSION, ["observed", "brokered"])
    assert httpx.post(f"{orka.url}/v1/turns", json=turn("Hi")).status_code == 401
    assert httpx.get(f"{orka.url}/v1/turns/a/events").status_code == 401
    assert httpx.get(f"{gateway.url}/v1/health").status_code == 404
    assert httpx.post(f"{gateway.url}/v1/turns", json=turn("Hi"), headers=gateway.headers("alice")).status_code == 404


async def test_a_turn_runs_once_and_resumes_after_any_frame(probe, http):
    asked = turn("What is 6 * 7?", turnID=f"a b?{'x' * 200}{new_id()}", correlationID="é 100%41\r\nA: b")
    started = await http.post("/v1/turns", json=asked, headers={"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"})
    again = await http.post("/v1/turns", json=asked)
    found = await frames(http, asked)
    told = {frame["type"]: frame for frame in found if frame["type"] != "RuntimeLog"}

    assert started.json() == ids(asked) | {"accepted": True, "eventStreamPath": path(asked, "events")}
    assert (started.status_code, again.status_code, again.json()["error"]) == (202, 409, "turn already exists")
    assert list(told) == ["TurnStarted", "ToolCallRequested", "ToolResultReceived", "RuntimeOutput", "TurnCompleted"]
    assert [(frame["seq"], ids(frame)) for frame in found] == [(n + 1, ids(asked)) for n in range(len(found))]
    assert told["ToolCallRequested"]["toolCallID"] == told["ToolResultReceived"]["toolCallID"]
    assert told["ToolResultReceived"]["content"]["result"] == 42
    assert told["RuntimeOutput"]["content"]["trace_id"] == TRACE
    assert found[-1]["completed"] == {"result": told["RuntimeOutput"]["contentText"], "finalEventSeq": len(found)}
    async with probe.client("alice") as client:
        start, *_ = await all_events(client, told["TurnStarted"]["content"]["task_id"])
    assert 0 < start["data"]["budget"]["seconds"] < 120
    for after in range(len(found) + 2):
        assert await frames(http, asked, after) == found[after:]


async def test_turns_end_as_their_tasks_do(http):
    session = new_id()
    _, failed, asking = await asyncio.gather(
        run(http, turn("What is the stock price of AAPL?", runtimeSessionID=session)),
        run(http, turn("What is 1 / 0?")),
        run(http, turn("What is the stock price?")),
    )
    followed, late = await asyncio.gather(
        run(http, turn("And MSFT?", runtimeSessionID=session)),
        run(http, turn(plan(step("a", "read", gate=new_id()), budget={"seconds": 0.3}))),
    )

    assert "MSFT" in followed[-1]["completed"]["result"]
    assert (asking[-1]["type"], asking[-1]["summary"]) == ("TurnCompleted", "needs_input")
    assert (failed[-1]["type"], late[-1]["type"]) == ("TurnFailed", "TurnFailed")
    assert late[-1]["failed"]["reason"] == "timeout"


async def test_a_task_that_is_partly_done_is_a_failed_turn(http):
    *_, last = await run(http, turn(plan(step("a", "read"), step("b", "calculator", expression="1 / 0"))))

    assert (last["type"], last["summary"]) == ("TurnFailed", "partial")


async def test_a_turn_outlives_its_stream_and_only_its_caller_cancels_it(orka, probe, http):
    left, waiting = turn(plan(step("a", "read", gate=(gate := new_id())))), turn(plan(step("a", "launch")))
    before, asked = await asyncio.gather(
        run(http, left, until="ToolCallRequested"), run(http, waiting, until="ApprovalRequested")
    )
    await until_step(probe, f"orka-{left['turnID']}", "a")
    refused = await asyncio.gather(
        http.get(path(left, "events"), headers=orka.headers("bob")),
        http.post(path(left, "cancel"), json=ids(left), headers=orka.headers("bob")),
        http.post(path(left, "cancel"), json=ids(waiting)),
    )
    cancelled = await http.post(path(waiting, "cancel"), json=ids(waiting) | {"reason": "No longer needed."})
    open_gate(probe, gate)

    assert [answer.status_code for answer in refused] == [404, 404, 400]
    assert asked[-1]["content"]["approvals"][0]["tool"] == "launch"
    assert (cancelled.status_code, cancelled.json()) == (202, ids(waiting) | {"accepted": True})
    assert (await frames(http, waiting))[-1]["type"] == "TurnCancelled"
    assert (await frames(http, left, before[-1]["seq"]))[-1]["type"] == "TurnCompleted"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"toolExecutionMode": "brokered", "input": {"prompt": "Hi", "tools": [{"name": "a b"}]}}, "tools[0].name"),
        ({"version": "orka.harness.v2"}, "version"),
        ({"turnID": "a/b"}, "turnID"),
        ({"runtimeSessionID": ""}, "runtimeSessionID"),
        ({"deadline": "2020-01-01T00:00:00.123456789Z"}, "deadline has passed"),
        ({"input": {}}, "prompt"),
        ({"input": {"prompt": '{"stepz": []}'}}, "stepz"),
    ],
)
async def test_a_bad_turn_is_refused(http, fields, cause):
    refused = await http.post("/v1/turns", json=turn("What is 6 * 7?", **fields))

    assert (refused.status_code, refused.json()["version"]) == (400, VERSION)
    assert cause in refused.json()["error"]


def brokered(task):
    tools = [{"name": "lookup_ticket", "brokeredClass": "read"}, {"name": "close_ticket", "brokeredClass": "write"}]
    return turn("", toolExecutionMode="brokered", input={"prompt": json.dumps(task), "tools": tools})


async def continued(http, asked, *results, **options):
    body = ids(asked) | {"toolResults": [ids(asked) | {"approved": True} | each for each in results]}
    return await http.post(path(asked, "continue"), json=body, **options)


async def test_in_brokered_mode_orka_is_asked_to_run_its_own_tools_and_no_others(http):
    lookup, close = step("b", "lookup_ticket", text="${a.text}"), step("c", "close_ticket", ticket="${b.id}")
    asked = brokered(plan(step("a", "make-text", size=100_000), lookup, close))

    seen = await run(http, asked, until="ToolCallRequested")
    found = {"toolCallID": seen[-1]["toolCallID"], "output": {"id": 7}}
    accepted = [await continued(http, asked, found) for _ in range(2)]
    seen += await frames(http, asked, seen[-1]["seq"], until="ToolCallRequested")
    await continued(
        http, asked, {"toolCallID": seen[-1]["toolCallID"], "error": {"code": "declined", "message": "No."}}
    )
    seen += await frames(http, asked, seen[-1]["seq"])

    assert [(each.status_code, each.json()) for each in accepted] == [(202, ids(asked) | {"accepted": True})] * 2
    calls = [(each["type"], each["toolName"], each["content"]) for each in seen if each["type"].startswith("Tool")]
    assert len(calls[0][2].pop("text")) == 100_000
    assert calls == [
        ("ToolCallRequested", "lookup_ticket", {}),
        ("ToolResultReceived", "lookup_ticket", {"id": 7}),
        ("ToolCallRequested", "close_ticket", {"ticket": 7}),
        ("ToolResultReceived", "close_ticket", None),
    ]
    assert seen[-1]["failed"] == {"reason": "tool_failed", "message": "declined: No."}
    assert [each["seq"] for each in seen] == list(range(1, len(seen) + 1))


async def test_a_result_that_fits_no_open_call_is_refused(orka, http):
    asked = brokered(plan(step("a", "close_ticket")))
    done = {"toolCallID": (await run(http, asked, until="ToolCallRequested"))[-1]["toolCallID"], "output": None}

    refused = [
        await continued(http, asked),
        await continued(http, asked, done, done),
        await continued(http, asked, {"toolCallID": done["toolCallID"]}),
        await continued(http, asked, done | {"turnID": "other"}),
        await continued(http, asked | {"correlationID": "other"}, done),
        await continued(http, asked, done | {"toolCallID": "b:1"}),
        await continued(http, asked, done, headers=orka.headers("bob")),
    ]
    await continued(http, asked, done)

    assert [each.status_code for each in refused] == [400] * 5 + [404] * 2
    assert (await continued(http, asked, done | {"output": 2})).status_code == 409
    assert (await frames(http, asked))[-1]["type"] == "TurnCompleted"


async def test_a_question_is_logged_with_what_it_takes_to_answer_it(alice, http):
    asks = {"id": "q", "wait": {"signal": "ok", "question": "Go on?"}}
    asked = turn(plan(asks, step("no", "read") | {"if": "!q.data"}))

    await http.post("/v1/turns", json=asked)
    await alice.signal(f"orka-{asked['turnID']}", "ok", True)
    seen = {each["summary"]: each for each in await frames(http, asked)}

    assert (seen["wait q"]["contentText"], seen["wait q"]["content"]["signal"]) == ("Go on?", "ok")
    assert (seen["not_taken no"]["severity"], seen["completed"]["type"]) == ("info", "TurnCompleted")


async def test_what_a_turn_lacks_is_refused(http):
    assert (await http.get("/v1/turns/a/output?ref=b")).status_code == 404
    assert (await http.get("/v1/turns/a/events?afterSeq=-1")).status_code == 400


async def test_a_child_s_approval_names_the_task_at_which_to_decide_it(probe, http):
    asked = turn(plan(step("inner", "delegate", task=plan(step("a", "launch")))))

    (approval,) = (await run(http, asked, until="ApprovalRequested"))[-1]["content"]["approvals"]
    async with probe.client("local") as operator:
        await operator.approve(approval["task_id"], approval["step"], approved=True, owner="alice")

    assert approval["task_id"] != f"orka-{asked['turnID']}"
    assert (await frames(http, asked))[-1]["summary"] == "completed"
