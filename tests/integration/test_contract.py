"""The fixed contract, as a program with only a NATS client sees it."""

import asyncio
import json
import re

import pytest

from tests.mesh import eventually
from tests.probing import QUICK, kinds, new_id, open_gate, plan, step, steps_that, until_step

ECHO = plan(step("a", "echo", value=1))


def body(task):
    return task if isinstance(task, bytes) else json.dumps(task).encode()


async def request(plain, subject, task=b"", **headers):
    return json.loads(
        (await plain.request(f"taskyard.{subject}", body(task), timeout=20, headers=headers or None)).data
    )


async def test_plain_text_gets_a_whole_result(plain):
    result = await request(plain, "ask.me", b"Summarize analyst recommendations and the latest news for NVDA")

    assert result["status"] == "completed"
    assert [(s["capability"], s["input"], s["needs"]) for s in result["plan"]] == [
        ("analyst-ratings", {"symbol": "NVDA"}, []),
        ("company-news", {"symbol": "NVDA"}, []),
    ]
    assert [set(step) for step in result["results"].values()] == [{"success", "tool", "output", "error", "outcome"}] * 2
    assert (result["error"], result["warnings"], result["demo"]) == (None, [], True)
    assert re.fullmatch("[0-9a-f]{32}", result["trace_id"])
    assert "sample data" in result["answer"]


async def test_the_correlation_id_is_echoed_and_defaults_to_the_task_id(plain):
    given = await plain.request("taskyard.ask.me", body(ECHO), timeout=20, headers={"correlation-id": "order 17"})
    absent = await plain.request("taskyard.ask.me", body(ECHO), timeout=20)

    assert given.headers["Correlation-Id"] == "order 17"
    assert absent.headers["Correlation-Id"] == json.loads(absent.data)["task_id"]
    assert json.loads(given.data)["task_id"] != json.loads(absent.data)["task_id"]


async def test_a_submitted_task_is_stored_and_its_result_goes_to_the_reply_header(plain):
    task_id, inbox = new_id(), await plain.subscribe(plain.new_inbox())

    ack = await plain.jetstream().publish(
        "taskyard.submit.me", body(ECHO | {"task_id": task_id}), headers={"Reply-To": inbox.subject}
    )
    at_once = await request(plain, "control.me.get", {"task_id": task_id})
    result = json.loads((await inbox.next_msg(20)).data)

    assert not ack.duplicate
    assert at_once["status"] in ("running", "completed")
    assert result["results"]["a"]["output"] == {"value": 1}
    assert await request(plain, "control.me.get", {"task_id": task_id}) == result


async def test_live_events_are_the_stored_cloud_events_under_an_encoded_id(plain):
    unique = new_id()
    task_id = f"{unique} a.b/*>~é"
    live = await plain.subscribe(f"taskyard.events.me.{unique}%20a%2Eb%2F%2A%3E%7E%C3%A9")

    await request(plain, "ask.me", ECHO | {"task_id": task_id})
    stored = (await request(plain, "control.me.get", {"task_id": task_id, "events": True}))["events"]
    heard = []
    while len(heard) < len(stored):
        heard += json.loads((await live.next_msg(5)).data)

    assert heard == stored
    assert kinds(stored) == ["start", "plan", "route", "grant", "dispatch", "observe", "finish"]
    assert {(event["specversion"], event["subject"], event["format"]) for event in stored} == {("1.0", task_id, 1)}
    assert len({(event["source"], event["id"]) for event in stored}) == len(stored)


async def test_an_id_runs_once_however_often_it_is_sent(plain, probe):
    task_id = new_id()
    task = plan(step("w", "write", gate=task_id), task_id=task_id)
    asks = [asyncio.create_task(request(plain, "ask.me", task)) for _ in range(5)]
    await until_step(probe, task_id, "w")
    open_gate(probe, task_id)

    results = [*await asyncio.gather(*asks), await request(plain, "ask.me", json.dumps(task, indent=2).encode())]

    assert results[0]["status"] == "completed"
    assert all(result == results[0] for result in results)
    assert steps_that(probe, task_id, "began") == ["w"]


async def test_an_id_with_another_body_is_a_conflict_but_only_for_the_same_caller(plain, client):
    task_id = new_id()
    first = await request(plain, "ask.me", ECHO | {"task_id": task_id})
    other = plan(step("a", "echo", value=2), task_id=task_id)

    conflict = await request(plain, "ask.me", other)

    assert (conflict["status"], conflict["error"]["code"]) == ("rejected", "conflict")
    assert await request(plain, "control.me.get", {"task_id": task_id}) == first
    assert (await client.ask(other)).results["a"].output == {"value": 2}


async def test_a_rejected_task_can_be_fetched_and_uses_up_no_id(plain):
    task_id = new_id()
    await plain.jetstream().publish("taskyard.submit.me", body({"task_id": task_id, "step": []}))

    rejected = await request(plain, "control.me.get", {"task_id": task_id})

    assert rejected["status"] == "rejected"
    assert "Did you mean 'steps'?" in rejected["error"]["message"]
    assert (await request(plain, "ask.me", ECHO | {"task_id": task_id}))["status"] == "completed"


@pytest.mark.parametrize(
    ("task", "code", "says"),
    [
        (b"", "invalid_task", "empty text"),
        (b'{"text": ', "invalid_task", "read as JSON"),
        (b"\xff\xfe", "invalid_task", "not UTF-8"),
        ({"text": "hi", "colour": 1}, "invalid_task", "colour: unknown field"),
        (plan(step("a", "echo"), step("a", "echo")), "invalid_task", "steps[1].id"),
        (plan(step("a", "echo", ["b"]), step("b", "echo", ["a"]), parallel=True), "invalid_task", "cycle"),
        (plan(step("a", "echo", value="${b.x}")), "invalid_task", "steps[0].input.value"),
        (b"x" * 16_001, "too_large", "16,000"),
        (b"x" * (1024 * 1024), "too_large", "524,288"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_is_rejected_with_its_place_and_cause(plain, task, code, says):
    result = await request(plain, "ask.me", task)

    assert (result["status"], result["error"]["code"]) == ("rejected", code)
    assert says in result["error"]["message"]


@pytest.mark.parametrize(
    ("subject", "sent", "code"),
    [
        ("control.me.get", {"task_id": "never-sent"}, "not_found"),
        ("control.me.cancel", {"task_id": "never-sent"}, "not_found"),
        ("control.me.get", {}, "invalid_input"),
        ("control.me.get", b"[", "invalid_input"),
        ("control.me.get", {"task": "x"}, "invalid_input"),
        ("control.me.get", {"task_id": "x", "owner": ">"}, "invalid_input"),
        ("control.me.list", {"status": "sleepy"}, "invalid_input"),
        ("control.me.dance", {}, "not_found"),
    ],
)
async def test_a_failed_control_request_gets_an_error_and_no_status(plain, subject, sent, code):
    reply = await request(plain, subject, sent)

    assert list(reply) == ["error"]
    assert reply["error"]["code"] == code


async def test_an_open_mesh_takes_any_name_answers_any_subject_and_writes_no_reply_into_itself(bare_mesh):
    services = bare_mesh.serve("planner", "router", "scoper", "utility-agent", env=QUICK)
    async with await bare_mesh.connect() as plain:
        assert (await request(plain, "ask.zoë@example", ECHO))["status"] == "completed"
        assert (await request(plain, "ask.first.last", ECHO))["status"] == "rejected"
        assert (await request(plain, "control.me"))["error"]["code"] == "not_found"

        await plain.jetstream().publish("taskyard.submit.me", body(ECHO), headers={"Reply-To": "taskyard.journal.me.x"})

        await eventually(lambda: "which is not an inbox" in services.log())
        assert (await request(plain, "control.me.get", {"task_id": "x"}))["error"]["code"] == "not_found"


async def test_list_shows_a_caller_its_own_tasks(mesh):
    caller = new_id()
    plain = await mesh.connect(caller)
    done = await request(plain, f"ask.{caller}", ECHO)
    failed = await request(plain, f"ask.{caller}", plan(step("a", "no-such-thing")))

    everything = await request(plain, f"control.{caller}.list")
    only_failed = await request(plain, f"control.{caller}.list", {"status": "failed"})

    await plain.close()
    assert [task["task_id"] for task in everything["tasks"]] == [failed["task_id"], done["task_id"]]
    assert [task["task_id"] for task in only_failed["tasks"]] == [failed["task_id"]]
    assert everything["cursor"] is None


async def test_tools_gives_every_built_in_capability_with_its_scope(plain):
    tools = (await request(plain, "control.me.tools", {}))["tools"]

    scopes = {capability: tool["scope"] for tool in tools for capability in tool["capabilities"]}
    assert scopes.items() >= {
        *((name, "finance:read") for name in ("stock-quote", "analyst-ratings", "fundamentals", "price-history")),
        *((name, "finance:read") for name in ("company-news", "exchange-rate")),
        *(("web-search", "web:read"), ("news-search", "web:read"), ("wikipedia", "wiki:read")),
        *(("github-search", "github:read"), ("weather", "weather:read"), ("calculator", "calc:eval")),
        *(("time", "time:read"), ("echo", "echo:run")),
    }


async def test_a_result_too_large_for_a_message_keeps_its_status_and_adds_a_ref(plain):
    result = await request(plain, "ask.me", plan(step("a", "make-text", size=2_000_000)))

    assert set(result) >= {"task_id", "status", "error", "ref"}
    assert (result["status"], "results" in result) == ("completed", False)
