"""How steps run: order, references, failures, fallbacks, scopes and sub-tasks."""

import asyncio

import pytest

from taskyard import Client, SyncClient, TaskyardError
from tests.probing import all_events, codes, kinds, ledger, new_id, open_gate, plan, step, steps_that, until_step


async def test_a_reference_keeps_its_type_when_it_is_the_whole_string(client):
    result = await client.ask(
        plan(
            step("quote", "Stock_Quote", symbol="AAPL"),
            step("total", "calculator", expression="${quote.price} * 25"),
            step("all", "echo", value=["${total.result}", "is ${total.result}", "$${total.result}"]),
        )
    )

    total = result.results["total"].output["result"]
    assert total == pytest.approx(result.results["quote"].output["price"] * 25)
    assert result.results["all"].output["value"] == [total, f"is {total}", "${total.result}"]
    assert [step.needs for step in result.plan] == [[], ["quote"], ["total"]]


async def test_what_a_tool_returns_is_never_expanded(client):
    inner = plan(step("c", "echo", value="got ${a.value}"))
    result = await client.ask(
        plan(step("a", "echo", value="$${c.value}"), step("b", "echo", value="${a.value}"), {"id": "s", "task": inner})
    )

    assert result.results["b"].output == {"value": "${c.value}"}
    assert result.results["s"].output["results"]["c"]["output"] == {"value": "got ${c.value}"}


async def test_steps_run_one_after_another_unless_the_task_is_parallel(client, probe):
    result = await client.ask(plan(step("a", "read", seconds=0.05), step("b", "read"), step("c", "read")))

    order = [f"{line['step']} {line['what']}" for line in ledger(probe, result.task_id)]
    assert order == ["a began", "a ended", "b began", "b ended", "c began", "c ended"]


async def test_a_parallel_step_waits_only_for_what_it_needs(client, probe):
    task_id = new_id()
    steps = [step("last", "read", ["slow"]), step("slow", "read", gate=task_id), step("free", "read")]
    await client.submit(plan(*steps, parallel=True), task_id=task_id)
    await until_step(probe, task_id, "free", "ended")
    await until_step(probe, task_id, "slow")

    so_far = await client.get(task_id)
    assert (so_far.status, so_far.waiting_for) == ("running", "probe")
    assert "last" not in steps_that(probe, task_id, "began")
    open_gate(probe, task_id)
    assert (await client.wait(task_id)).status == "completed"


@pytest.mark.parametrize("parallel", [False, True])
async def test_a_failed_step_skips_only_those_that_need_it(client, parallel):
    result = await client.ask(
        plan(
            step("bad", "calculator", expression="1 / 0"),
            step("refers", "echo", value="${bad.result}"),
            step("needs", "echo", ["refers"], value=1),
            step("free", "echo", value=1),
            parallel=parallel,
        )
    )

    assert codes(result) == {"bad": "invalid_input", "refers": "skipped", "needs": "skipped", "free": "ok"}
    assert (result.status, result.error.code) == ("partial", "invalid_input")
    assert "**bad** failed" in result.answer


async def test_a_reference_to_a_missing_field_names_the_fields_that_exist(client):
    result = await client.ask(plan(step("a", "echo", value=1), step("b", "echo", value="${a.valeu}")))

    assert result.results["b"].error.code == "invalid_input"
    assert "Did you mean 'value'?" in result.results["b"].error.message


async def test_an_unknown_capability_fails_its_step_and_lists_the_nearest(client):
    result = await client.ask(plan(step("a", "stock-qoute", symbol="AAPL")))

    assert (result.status, codes(result)) == ("failed", {"a": "no_tool"})
    assert "stock-quote" in result.error.message


async def test_a_dry_run_plans_and_routes_and_calls_nothing(client, probe):
    result = await client.ask(plan(step("w", "write"), step("x", "no-such-thing"), dry_run=True))

    assert (result.status, result.results) == ("planned", {})
    assert "Step x would fail" in result.warnings[0]
    assert kinds(await all_events(client, result.task_id)) == ["start", "plan", "route", "route", "finish"]
    assert ledger(probe, result.task_id) == []


async def test_the_tool_with_the_highest_priority_is_tried_first(client):
    result = await client.ask(plan(step("a", "lookup")))

    assert (result.results["a"].tool, result.warnings) == ("first-lookup", [])


@pytest.mark.parametrize("code", ["unavailable", "no_data", "raise", "exit"])
async def test_a_failed_tool_falls_back_to_the_next_with_a_warning(client, code):
    result = await client.ask(plan(step("a", "lookup", code=code)))

    assert (result.status, result.results["a"].output) == ("completed", {"from": "second"})
    assert "first-lookup" in result.warnings[0]
    grants = [e["data"]["scope"] for e in await all_events(client, result.task_id) if e["type"] == "taskyard.grant"]
    assert grants == ["probe:read", "probe:spare"]


async def test_a_task_s_scopes_narrow_what_it_may_do(client):
    result = await client.ask(plan(step("a", "lookup"), step("b", "echo", value=1), scopes=["probe:spare"]))

    assert result.results["a"].tool == "second-lookup"
    assert result.results["b"].error.code == "denied"
    assert "echo:run" in result.results["b"].error.message


async def test_a_sub_task_s_result_is_its_step_s_output_whatever_its_status(client):
    good = plan(step("x", "echo", value="${seed.value}"), step("y", "echo", value="${x.value}"))
    bad = plan(step("x", "echo", value=1), step("y", "time"), scopes=["*"])
    result = await client.ask(
        plan(
            step("seed", "echo", value=7),
            {"id": "good", "task": good},
            {"id": "bad", "task": bad},
            {"id": "words", "task": "what is ${seed.value} * 6"},
            step("after", "echo", value="${good.results.y.output.value}"),
            scopes=["echo:run", "calc:eval"],
            on_failure="continue",
        )
    )

    assert codes(result) == {"seed": "ok", "good": "ok", "bad": "denied", "words": "ok", "after": "ok"}
    assert result.results["after"].output == {"value": 7}
    assert "42" in result.results["words"].output["answer"]
    assert result.results["bad"].output["status"] == "partial"
    assert (await client.get(result.results["bad"].output["task_id"])).status == "partial"


async def test_tools_that_wait_for_sub_tasks_do_not_starve_them(client):
    more_than_slots = [step(f"d{n}", "delegate", task=plan(step("r", "read", value=n))) for n in range(20)]

    result = await client.ask(plan(*more_than_slots, parallel=True))

    assert [result.results[f"d{n}"].output["outputs"]["r"]["value"] for n in range(20)] == list(range(20))


async def test_a_tool_that_delegates_for_ever_is_ended_by_the_depth_limit(client):
    result = await client.ask(plan(step("a", "delegate")))

    assert result.status == "failed"
    assert "TASKYARD_MAX_SUBTASK_DEPTH" in result.error.message


async def test_a_timeout_of_the_client_leaves_the_task_running(client, probe):
    task_id = new_id()
    with pytest.raises(TaskyardError) as raised:
        await client.ask(plan(step("a", "read", gate=task_id)), task_id=task_id, timeout=0.2)
    open_gate(probe, task_id)

    assert raised.value.code == "timeout"
    assert (await client.wait(task_id)).status == "completed"


async def test_the_sync_client_does_what_the_async_one_does(probe):
    def use():
        with SyncClient(probe.url, credentials=probe.admit("caller", "blocking")) as client:
            task_id = client.submit("what is 6 * 7")
            return kinds(client.events(task_id)), client.wait(task_id), client.ask({"text": "what is 6 * 7"})

    seen, waited, asked = await asyncio.to_thread(use)

    assert (seen[0], seen[-1]) == ("start", "finish")
    assert "42" in waited.answer
    assert asked.answer == waited.answer


async def test_the_client_says_at_once_that_nats_is_not_there(probe):
    with pytest.raises(TaskyardError, match="Cannot connect to NATS"):
        async with Client(probe.closed_url.replace("http", "nats")):
            pass
