"""A task that does not complete takes its effects back."""

import asyncio
import json

from tests.mesh import eventually
from tests.probing import all_events, codes, ledger, new_id, open_gate, plan, step, steps_that, until_step

FAILS = step("fails", "flaky", code="no_data")
WAITS = {"id": "waits", "wait": {"signal": "never"}}


def undoable(name, undo="write", **input):
    return step(name, "write", **{"value": name} | input) | {
        "undo": {"capability": undo, "input": {"value": "back ${output.value}"}}
    }


def taken_back(result):
    return {name: each.output["value"] if each.success else each.error.code for name, each in result.undone.items()}


def undos_run(mesh, task_id):
    return [name for name in steps_that(mesh, task_id, "began") if name.endswith(".undo")]


async def test_a_failure_undoes_the_steps_that_succeeded_newest_first(client, probe):
    loop = undoable("each", value="${item}") | {"for_each": ["x", "y", "z"], "if": "item != 'y'", "max_parallel": 1}

    result = await client.ask(plan(undoable("a"), step("plain", "write"), loop, FAILS, undoable("never"), WAITS))

    assert (result.status, result.error.code) == ("failed", "no_data")
    assert taken_back(result) == {"each[2]": "back z", "each[0]": "back x", "a": "back a"}
    assert undos_run(probe, result.task_id) == ["each[2].undo", "each[0].undo", "a.undo"]
    assert result.warnings == ["These steps have no undo, so their effects stand: plain."]
    assert result.answer.startswith("Undone: ")


async def test_a_task_that_completes_undoes_nothing(client, probe):
    result = await client.ask(plan(undoable("a"), {"id": "sub", "task": plan(undoable("b"))}))

    assert (result.status, result.undone, undos_run(probe, result.task_id)) == ("completed", {}, [])


async def test_a_cancel_lets_a_running_step_end_so_that_it_can_be_undone(client, probe):
    gate = new_id()
    task_id = await client.submit(plan(undoable("a", gate=gate), step("slow", "write", gate="never"), parallel=True))
    await until_step(probe, task_id, "a")
    await until_step(probe, task_id, "slow")

    async with asyncio.TaskGroup() as group:
        group.create_task(client.cancel(task_id))
        async for event in client.events(task_id):
            if event["type"] == "taskyard.stop":
                open_gate(probe, gate)

    result = await client.get(task_id)
    assert (result.status, taken_back(result)) == ("cancelled", {"a": "back a"})
    assert codes(result) == {"a": "ok", "slow": "outcome_unknown"}
    assert result.warnings == ["These steps may have taken effect, and were not undone, so check them: slow."]
    await until_step(probe, task_id, "slow", "stopped")


async def test_undos_run_after_the_deadline_and_with_the_budget_spent(client):
    late = await client.ask(plan(undoable("a"), step("slow", "read", gate="never"), budget={"seconds": 3}))
    spent = await client.ask(plan(undoable("a"), step("b", "write"), budget={"steps": 1}))

    assert (late.status, late.error.code, taken_back(late)) == ("failed", "timeout", {"a": "back a"})
    assert (spent.error.code, taken_back(spent)) == ("over_budget", {"a": "back a"})


async def test_an_undo_that_fails_is_named_and_the_others_still_run(client):
    broken = step("b", "write") | {"undo": {"capability": "flaky", "input": {"code": "no_data"}}}
    unfilled = step("c", "write") | {"undo": {"capability": "write", "input": {"value": "${output.receipt}"}}}

    result = await client.ask(plan(undoable("a"), broken, unfilled, FAILS))

    assert taken_back(result) == {"c": "invalid_input", "b": "no_data", "a": "back a"}
    assert result.warnings[-1] == "The undos of these steps did not succeed, so their effects may stand: b, c."


async def test_a_step_whose_undo_has_no_tool_or_no_scope_does_not_run(client, probe):
    no_tool = await client.ask(plan(undoable("a", undo="unheard-of")))
    no_scope = await client.ask(plan(undoable("a", undo="read"), scopes=["probe:write"]))
    sub = {"id": "a", "task": plan(step("b", "write")), "undo": {"capability": "read"}}
    of_sub_task = await client.ask(plan(sub, scopes=["probe:write"]))

    assert [codes(each) for each in (no_tool, no_scope, of_sub_task)] == [{"a": "no_tool"}, *[{"a": "denied"}] * 2]
    assert ledger(probe, no_tool.task_id) + ledger(probe, no_scope.task_id) == []


async def test_an_undo_waits_for_an_operator_where_the_policy_asks(client, probe):
    result = await client.ask(plan(undoable("a", undo="launch"), FAILS))
    assert (result.status, [each.step for each in result.approvals]) == ("waiting", ["a.undo"])

    assert (await client.cancel(result.task_id)).status == "waiting"
    async with probe.client("local") as operator:
        await operator.approve(result.task_id, "a.undo", owner="tester")

    assert taken_back(await client.wait(result.task_id)) == {"a": "back a"}


async def test_sub_tasks_are_undone_whether_they_had_completed_or_were_waiting(client, probe):
    done = {"id": "done", "task": plan({"id": "deep", "task": plan(undoable("b"))}, step("plain", "write"))}
    own = {"id": "own", "task": plan(undoable("c")), "undo": {"capability": "write", "input": {"value": "all"}}}
    by_tool = step("tool", "delegate", task=json.loads(json.dumps(plan(undoable("e"))).replace("${", "$${")))
    task_id = await client.submit(
        plan(undoable("a"), done, own, by_tool, {"id": "open", "task": plan(undoable("d"), WAITS)})
    )

    async def waiting():
        return (await client.get(task_id)).waiting_for == "signal:never"

    await eventually(waiting)
    await client.cancel(task_id)

    result = await client.wait(task_id)
    spawned = result.results["tool"].output["task_id"]
    assert taken_back(result) == {
        "open.d": "back d",
        f"tool.{spawned}.e": "back e",
        "own": "all",
        "done.deep.b": "back b",
        "a": "back a",
    }
    assert result.warnings == ["These steps have no undo, so their effects stand: done.plain."]


async def test_a_failure_in_one_branch_does_not_wait_for_another_to_time_out(client):
    result = await client.ask(plan(undoable("a"), FAILS | {"needs": ["a"]}, WAITS, parallel=True))

    assert (result.status, taken_back(result), codes(result)["waits"]) == ("failed", {"a": "back a"}, "skipped")


async def test_a_retry_runs_an_undone_step_again_with_a_new_key(client, probe):
    name = new_id()
    first = await client.ask(plan(step("once", "write"), undoable("a"), step("file", "needs-file", name=name)))
    open_gate(probe, name)

    again = await client.ask({"retry_of": first.task_id})

    assert (again.status, steps_that(probe, again.task_id, "began")) == ("completed", ["a", "file"])
    keys = [
        line["key"] for each in (first, again) for line in ledger(probe, each.task_id, "began") if line["step"] == "a"
    ]
    assert len(set(keys)) == 2


async def test_a_retry_is_refused_if_an_effect_that_it_would_repeat_still_stands(client):
    first = await client.ask(plan(undoable("a"), step("mail", "write", value="${a.value}"), FAILS))

    again = await client.ask({"retry_of": first.task_id})

    assert (again.status, again.error.code, "mail" in again.error.message) == ("rejected", "outcome_unknown", True)


async def test_a_secret_output_reaches_the_undo_and_no_event(client):
    login = step("in", "login", user="ann", password="hunter-two")
    login["undo"] = {"capability": "measure", "input": {"text": "${output.token}"}}

    result = await client.ask(plan({"id": "sub", "task": plan(login)}, login, FAILS))

    assert [each.output for each in result.undone.values()] == [{"size": len("token-for-owt-retnuh")}] * 2
    recorded = json.dumps(await all_events(client, result.task_id))
    assert ("hunter-two" in recorded, "owt-retnuh" in recorded) == (False, False)


async def test_a_step_that_ends_just_after_the_deadline_is_undone(client, probe):
    gate = new_id()
    task_id = await client.submit(plan(undoable("a", gate=gate), budget={"seconds": 2}))
    async for event in client.events(task_id):
        if event["type"] == "taskyard.stop":
            open_gate(probe, gate)

    result = await client.get(task_id)
    assert (result.status, result.error.code, taken_back(result)) == ("failed", "timeout", {"a": "back a"})


async def test_a_retry_after_an_undo_asks_and_checks_again_but_repeats_no_other_write(client, probe):
    name, ask = new_id(), {"id": "ask", "wait": {"signal": "keep", "question": "Keep it?"}}
    first = await client.ask(
        plan(undoable("a"), step("check", "read"), step("once", "write"), ask, step("file", "needs-file", name=name))
    )
    await client.signal(first.task_id, "keep", True)
    await client.wait(first.task_id)

    again = await client.ask({"retry_of": first.task_id})

    assert [each.step for each in again.questions] == ["ask"]
    assert steps_that(probe, again.task_id, "began") == ["a", "check"]
    await client.cancel(again.task_id)


async def test_a_sub_task_of_a_plan_with_undos_is_retried_only_through_its_parent(client):
    first = await client.ask(plan(undoable("a"), {"id": "sub", "task": plan(FAILS)}))

    again = await client.ask({"retry_of": first.results["sub"].output["task_id"]})

    assert (again.status, again.error.code, first.task_id in again.error.message) == ("rejected", "conflict", True)
