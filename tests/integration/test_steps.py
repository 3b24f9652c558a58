"""Retries, timeouts, cancels, deadlines, large values, and retrying a whole task."""

from datetime import datetime

import pytest

from tests.mesh import eventually
from tests.probing import all_events, codes, ledger, new_id, open_gate, plan, step, steps_that, until_step

MIB = 1024 * 1024


async def data_of(client, task_id, kind):
    events = await all_events(client, task_id)
    found = (event for event in events if event["type"] == f"taskyard.{kind}")
    return [event["data"] | {"at": datetime.fromisoformat(event["time"]).timestamp()} for event in found]


@pytest.mark.parametrize("code", ["unavailable", "rate_limited", "raise"])
async def test_a_passing_fault_is_retried_under_one_idempotency_key(client, probe, code):
    result = await client.ask(plan(step("a", "flaky", until=3, code=code), step("b", "flaky", until=1)))

    assert result.results["a"].output == {"attempt": 3}
    *attempts, other = ledger(probe, result.task_id)
    assert [line["attempt"] for line in attempts] == [1, 2, 3]
    assert len({line["key"] for line in attempts}) == 1
    assert other["key"] != attempts[0]["key"]


@pytest.mark.parametrize(
    ("code", "runs"), [("unavailable", 3), ("invalid_input", 1), ("no_data", 1), ("tool_failed", 1)]
)
async def test_retries_are_bounded_and_only_for_faults_that_may_pass(client, probe, code, runs):
    result = await client.ask(plan(step("a", "flaky", code=code)))

    assert codes(result) == {"a": code}
    assert len(ledger(probe, result.task_id)) == runs


async def test_a_retry_is_scheduled_no_sooner_than_the_provider_asks(client):
    result = await client.ask(plan(step("a", "flaky", until=2, code="rate_limited", retry_after=0.7)))

    (revised,) = await data_of(client, result.task_id, "revise")
    _, again = await data_of(client, result.task_id, "dispatch")
    assert revised["at"] + 0.7 <= revised["not_before"] <= again["at"] + 0.002


async def test_a_wait_longer_than_the_limit_fails_the_step_and_says_how_long(client):
    result = await client.ask(plan(step("a", "flaky", code="rate_limited", retry_after=3000)))

    assert codes(result) == {"a": "rate_limited"}
    assert "3000 s" in result.error.message


async def test_a_tool_that_is_not_idempotent_is_not_retried_and_has_no_fallback(client, probe):
    result = await client.ask(plan(step("a", "flaky-write", until=2)))

    assert codes(result) == {"a": "unavailable"}
    assert len(ledger(probe, result.task_id)) == 1


async def test_bad_input_does_not_fall_back(client):
    result = await client.ask(plan(step("a", "lookup", code="invalid_input"), step("b", "lookup", colour="red")))

    assert codes(result) == {"a": "invalid_input", "b": "invalid_input"}
    assert len(await data_of(client, result.task_id, "dispatch")) == 2


async def test_a_tool_s_timeout_stops_it(client, probe):
    result = await client.ask(plan(step("a", "hang")))

    assert codes(result) == {"a": "timeout"}
    assert [line["what"] for line in ledger(probe, result.task_id)] == ["began", "stopped"] * 2


async def test_a_cancel_reaches_running_tools_and_no_other_step_starts(client, probe):
    slots = 8
    held = [step("thread", "block"), *(step(f"s{n}", "read", gate="never") for n in range(2 * slots))]
    task_id = await client.submit(
        plan(step("done", "echo", value=1), *held, step("next", "read", ["s0"]), parallel=True)
    )
    await eventually(lambda: len(ledger(probe, task_id, "began")) == slots)

    result = await client.cancel(task_id)

    await eventually(lambda: len(ledger(probe, task_id, "stopped")) == slots)
    assert (await client.ask(plan(step("r", "read")))).status == "completed"
    assert len(ledger(probe, task_id, "began")) == slots
    assert (result.status, codes(result)["s0"], codes(result)["next"]) == ("cancelled", "skipped", "skipped")
    assert await client.cancel(task_id) == await client.get(task_id) == result


@pytest.mark.parametrize("declared", [True, False], ids=["in the plan", "by a tool"])
@pytest.mark.parametrize("how", ["cancel", "deadline"])
async def test_the_end_of_a_task_reaches_its_sub_tasks(client, probe, declared, how):
    name = new_id()
    inner = plan(step(name, "write", gate="never"), step("after", "write"))
    outer = plan({"id": "s", "task": inner} if declared else step("s", "delegate", task=inner))
    task_id = await client.submit(outer | ({"budget": {"seconds": 1.5}} if how == "deadline" else {}))
    (began,) = await until_step(probe, None, name)

    parent = await (client.cancel(task_id) if how == "cancel" else client.wait(task_id))
    child = await client.wait(began["task"])

    await until_step(probe, child.task_id, name, "stopped")
    assert steps_that(probe, child.task_id, "began") == [name]
    if how == "cancel":
        assert (parent.status, child.status) == ("cancelled", "cancelled")
        assert codes(child) == {name: "outcome_unknown", "after": "skipped"}
    else:
        assert (parent.status, parent.error.code) == ("failed", "timeout")


async def test_a_deadline_keeps_what_was_done_and_names_the_budget(client):
    task = plan(step("a", "echo", value=1), step("b", "read", gate="never"), step("c", "echo", value=1))

    result = await client.ask(task | {"budget": {"seconds": 1.5}})

    assert (result.status, codes(result)) == ("partial", {"a": "ok", "b": "timeout", "c": "skipped"})
    assert "budget of 1.5 s" in result.error.message


async def test_values_up_to_the_limit_arrive_whole_and_events_hold_only_references(client):
    size = 16 * MIB - len('{"text":""}')
    result = await client.ask(plan(step("a", "make-text", size=size), step("b", "measure", text="${a.text}")))

    assert result.results["a"].output == {"text": "x" * size}
    assert result.results["b"].output == {"size": size}
    events = await all_events(client, result.task_id)
    assert len(repr(events)) < 64 * 1024
    assert [list(event["data"]["refs"]) for event in events if "refs" in event["data"]] == [["output"], ["input"]]
    assert await client.get(result.task_id) == result


async def test_values_over_the_limit_fail_once_and_name_it(client):
    result = await client.ask(
        plan(
            step("over", "make-text", size=16 * MIB),
            step("part", "make-text", size=MIB),
            step("sum", "measure", text="${part.text}" * 17),
        )
    )

    assert codes(result) == {"over": "too_large", "part": "ok", "sum": "too_large"}
    assert all("16,777,216" in result.results[name].error.message for name in ("over", "sum"))
    assert len(await data_of(client, result.task_id, "dispatch")) == 2


async def test_many_small_outputs_that_add_up_to_megabytes_arrive_whole(client):
    result = await client.ask(plan(*(step(f"s{n}", "make-text", size=50_000) for n in range(100)), parallel=True))

    assert [len(done.output["text"]) for done in result.results.values()] == [50_000] * 100
    assert "60 steps are in `results`" in result.answer


async def test_a_task_of_a_thousand_steps_completes(client):
    result = await client.ask(plan(*(step(f"s{n}", "echo", value=n) for n in range(1000)), parallel=True))

    assert [done.output["value"] for done in result.results.values()] == list(range(1000))


async def test_a_retry_reuses_the_steps_that_succeeded_at_every_depth(client, probe):
    name = new_id()
    inner = plan(step(f"inner-{name}", "write"), step("lacks", "needs-file", name=name))
    task = plan(
        step("paid", "write", value=5),
        step("lacks", "needs-file", name=name),
        step("uses", "echo", value=["${paid.value}", "${lacks.found}"]),
        {"id": "sub", "task": inner},
        on_failure="continue",
    )
    failed = await client.ask(task)
    open_gate(probe, name)

    retried = await client.ask({"retry_of": failed.task_id})

    assert codes(failed) == {"paid": "ok", "lacks": "no_data", "uses": "skipped", "sub": "no_data"}
    assert (retried.status, retried.results["uses"].output) == ("completed", {"value": [5, name]})
    assert steps_that(probe, retried.task_id, "began") == ["lacks"]
    assert steps_that(probe, None, "began").count(f"inner-{name}") == 1
    assert await client.get(failed.task_id) == failed


async def test_a_retry_repeats_a_step_that_may_have_taken_effect_only_by_force(client, probe):
    task_id = await client.submit(plan(step("w", "write", gate=(task_id := new_id()))), task_id=task_id)
    await until_step(probe, task_id, "w")
    too_early = await client.ask({"retry_of": task_id})
    await client.cancel(task_id)
    open_gate(probe, task_id)

    refused = await client.ask({"retry_of": task_id})
    forced = await client.ask({"retry_of": task_id, "force": True})

    assert [(r.status, r.error.code) for r in (too_early, refused)] == [
        ("rejected", "conflict"),
        ("rejected", "outcome_unknown"),
    ]
    assert forced.status == "completed"
    assert (await client.ask({"retry_of": "never-sent"})).error.code == "not_found"


async def test_a_retry_cannot_widen_the_scopes(client):
    denied = await client.ask(plan(step("a", "echo", value=1), scopes=[]))

    assert codes(await client.ask({"retry_of": denied.task_id, "scopes": ["*"]})) == {"a": "denied"}
