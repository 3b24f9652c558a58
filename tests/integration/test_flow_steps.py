"""Steps that branch, loop, sleep and wait."""

import asyncio
import json
from datetime import datetime

import pytest

from taskyard import TaskyardError
from tests.mesh import eventually
from tests.probing import all_events, codes, kinds, ledger, new_id, open_gate, plan, step, steps_that

ORDERS = [
    {"id": "A", "late": True, "fee": 5},
    {"id": "B", "late": False, "fee": 7},
    {"id": "C", "late": True, "fee": 9},
]
FOUND = step("found", "read", value=ORDERS)


def outcomes(result):
    return {name: each.outcome for name, each in result.results.items()}


def values(output):
    return [each["value"] for each in output["items"]]


def waits(name, signal, **more):
    return {"id": name, "wait": {"signal": signal, **more}}


async def parked(client, task_id):
    async def look():
        history = await client.history(task_id)
        return kinds(history["events"])[-1:] == ["park"] and await client.get(task_id)

    return await eventually(look)


async def test_a_branch_that_is_not_taken_takes_its_readers_with_it_and_a_join_goes_ahead(client):
    result = await client.ask(
        plan(
            step("stock-quote", "read", value=41),
            step("big", "write") | {"if": 'steps["stock-quote"].value / 2.0 > params.limit'},
            step("small", "write") | {"if": 'steps["stock-quote"].value / 2.0 == 20.5'},
            step("reader", "read", value="${big.value}"),
            step("join", "read", needs=["big", "small"]),
            params={"limit": 50},
        )
    )

    assert result.status == "completed"
    assert [name for name, outcome in outcomes(result).items() if outcome == "not_taken"] == ["big", "reader"]
    first = next(each for each in await all_events(client, result.task_id) if each["type"] == "taskyard.not_taken")
    assert first["data"]["values"] == {"stock-quote.value": 41, "params.limit": 50}


@pytest.mark.parametrize(("condition", "cause"), [("a.value / 2 > 1", "2.0"), ("a.value", "true"), ("a.nope", "nope")])
async def test_a_condition_that_cannot_be_worked_out_fails_its_step(client, probe, condition, cause):
    result = await client.ask(plan(step("a", "read", value=5), step("b", "write") | {"if": condition}))

    assert (codes(result), steps_that(probe, result.task_id, "began")) == ({"a": "ok", "b": "invalid_input"}, ["a"])
    assert cause in result.error.message


async def test_a_loop_gives_the_outputs_of_the_items_taken_in_the_order_of_the_list(client):
    loop = step("each", "write", value="${index}:${item.id}") | {"for_each": "${found.value}", "if": "item.late"}
    slow_first = step("timed", "read", value="${item}", seconds="${item}") | {"for_each": [0.2, 0]}
    empty = step("none", "write") | {"for_each": []}

    result = await client.ask(
        plan(FOUND, loop, slow_first, empty, step("after", "read", value="${each.items.1.value}"))
    )

    assert result.status == "completed"
    assert values(result.results["each"].output) == ["0:A", "2:C"]
    assert values(result.results["timed"].output) == [0.2, 0]
    assert (result.results["none"].output, result.results["after"].output["value"]) == ({"items": []}, "2:C")


async def test_no_more_items_run_at_once_than_max_parallel(client, probe):
    result = await client.ask(plan(step("each", "read", seconds=0.01) | {"for_each": [0] * 12, "max_parallel": 2}))

    running = most = 0
    for line in ledger(probe, result.task_id):
        running += 1 if line["what"] == "began" else -1
        most = max(most, running)
    assert (len(result.results["each"].output["items"]), most <= 2) == (12, True)


async def test_a_failed_item_is_named_and_a_retry_runs_only_what_did_not_succeed(client, probe):
    here, missing = new_id(), new_id()
    open_gate(probe, here)
    result = await client.ask(plan(step("each", "needs-file", name="${item}") | {"for_each": [here, missing, here]}))

    output = result.results["each"].output
    assert (result.status, "each[1]" in result.error.message) == ("partial", True)
    assert (output["items"], output["succeeded"], output["failed"][0]["index"]) == ([{"found": here}] * 2, [0, 2], 1)

    open_gate(probe, missing)
    again = await client.ask({"retry_of": result.task_id})
    assert [each["found"] for each in again.results["each"].output["items"]] == [here, missing, here]
    assert steps_that(probe, again.task_id, "began") == ["each[1]"]


async def test_loops_nest_through_sub_tasks_and_conditions_read_what_is_above(client):
    lines = step("line", "read", value="${item}/${index}") | {"for_each": "${item.lines}", "if": "item != skip.value"}
    gift = step("gift", "read", value="${item.id}") | {"if": "item.id == params.gift"}
    orders = [{"id": "A", "lines": ["x", "${skip.value}", "$${y}"]}, {"id": "B", "lines": []}]
    outer = {"id": "orders", "for_each": orders, "task": plan(lines, gift)}

    result = await client.ask(plan(step("skip", "read", value="s"), outer, params={"gift": "B"}, labels={"k": "v"}))

    assert result.status == "completed", result.error
    first, second = result.results["orders"].output["items"]
    assert values(first["results"]["line"]["output"]) == ["x/0", "${y}/2"]
    assert [each["results"]["gift"]["outcome"] for each in (first, second)] == ["not_taken", "succeeded"]
    assert first["labels"] == {"k": "v"}


async def test_a_secret_in_a_list_reaches_its_tool_and_no_event(client):
    users = [{"user": "ann", "password": "hunter-two"}]
    login = step("each", "login", user="${item.user}", password="${item.password}") | {"for_each": users}

    result = await client.ask(plan(login))

    assert result.results["each"].output["items"][0]["token"] == "token-for-owt-retnuh"
    assert "hunter-two" not in json.dumps(await all_events(client, result.task_id))
    assert "owt-retnuh" not in result.answer


async def test_a_sleep_ends_at_its_time_which_a_reference_may_give(client):
    naps = [{"id": "nap", "sleep": "${a.value}"}, {"id": "past", "sleep": "2020-01-01T00:00:00+01:00"}]
    result = await client.ask(plan(step("a", "read", value=0.3), *naps))

    began, ended = [each for each in await all_events(client, result.task_id) if ".wait" in each["type"]][:2]
    assert result.status == "completed"
    assert datetime.fromisoformat(ended["time"]).timestamp() >= began["data"]["expires_at"] - 0.001
    assert began["data"]["expires_at"] == pytest.approx(
        datetime.fromisoformat(began["time"]).timestamp() + 0.3, abs=0.001
    )


async def test_a_waiting_task_and_its_parent_park_and_a_signal_to_the_parent_reaches_the_wait(client):
    schema = {"type": "object", "required": ["parcel"]}
    sub = {"id": "sub", "task": plan(waits("shipped", "shipped", timeout=300 * 86400, schema=schema))}
    task_id = await client.submit(plan(sub, step("mail", "read", value="${sub.results.shipped.output.data.parcel}")))

    result = await parked(client, task_id)
    assert (result.status, result.waiting_for, result.questions) == ("running", "signal:shipped", [])
    with pytest.raises(TaskyardError, match="'parcel' is a required property"):
        await client.signal(task_id, "shipped", {"packet": "P1"})
    await client.signal(task_id, "shipped", {"parcel": "P2"}, signal_id="one")

    assert (await client.wait(task_id)).results["mail"].output["value"] == "P2"
    await client.signal(task_id, "shipped", {"parcel": "P2"}, signal_id="one")
    with pytest.raises(TaskyardError, match="has ended"):
        await client.signal(task_id, "shipped", {"parcel": "P3"})


async def test_early_signals_are_kept_in_order_and_a_repeat_does_nothing(client, probe):
    gate = new_id()
    task_id = await client.submit(plan(step("slow", "read", gate=gate), waits("one", "go"), waits("two", "go")))
    for data, signal_id in (("first", "a"), ("again", "a"), ("second", "b")):
        await client.signal(task_id, "go", data, signal_id=signal_id)
    await client.signal(task_id, "og")
    open_gate(probe, gate)

    result = await client.wait(task_id)
    assert result.results["one"].output == {"received": True, "data": "first", "by": "tester"}
    assert result.results["two"].output["data"] == "second"
    assert result.warnings == ["These signals came, and no step took them: og."]


async def test_a_wait_times_out_unless_it_is_optional_and_a_late_signal_is_refused(client):
    steps = [waits("maybe", "a", timeout=0.01, optional=True), waits("must", "b", timeout=0.5)]
    task_id = await client.submit(plan(waits("hold", "hold"), *steps, parallel=True))
    await eventually(lambda: _has_results(client, task_id, 2))

    with pytest.raises(TaskyardError, match="has timed out"):
        await client.signal(task_id, "a")
    result = await client.cancel(task_id)
    assert result.results["maybe"].output == {"received": False, "data": None, "by": None}
    assert codes(result) == {"hold": "skipped", "maybe": "ok", "must": "timeout"}


async def _has_results(client, task_id, count):
    return len((await client.get(task_id)).results) == count


async def test_a_signal_that_races_its_timeout_has_one_winner(client):
    async def race(seconds):
        task_id = await client.submit(plan(waits("w", "go", timeout=seconds, optional=True)))
        try:
            was_stored = bool(await client.signal(task_id, "go"))
        except TaskyardError as error:
            was_stored = False if error.code == "conflict" else error
        return was_stored == (await client.wait(task_id)).results["w"].output["received"]

    assert all(await asyncio.gather(*(race(0.005 * 1.6**power) for power in range(12))))


async def test_each_question_has_its_own_answer(client):
    asks = plan(waits("ok", "ok", question="Refund ${item}?", schema={"type": "boolean"}))
    result = await client.ask(plan({"id": "each", "for_each": ["A", "B"], "task": asks}))
    assert result.status == "waiting"

    async def both():
        return len(found := (await client.get(result.task_id)).questions) == 2 and found

    questions = await eventually(both)
    with pytest.raises(TaskyardError, match="2 questions wait"):
        await client.signal(result.task_id, "ok", True)
    for asked in questions:
        await client.signal(asked.task_id, asked.signal, asked.question == "Refund B?", step=asked.step)

    items = (await client.wait(result.task_id)).results["each"].output["items"]
    assert [each["results"]["ok"]["output"]["data"] for each in items] == [False, True]


async def test_another_caller_cannot_signal_a_task(client, alice):
    task_id = await client.submit(plan(waits("w", "go")))

    with pytest.raises(TaskyardError, match="the scope signal:go"):
        await alice.signal(task_id, "go", owner="tester")
    assert (await client.cancel(task_id)).status == "cancelled"


async def test_a_refused_item_withdraws_the_approvals_of_those_that_would_be_skipped(client, probe):
    result = await client.ask(plan(step("pay", "launch") | {"for_each": [1, 2]}))
    await parked(client, result.task_id)

    async with probe.client("local") as operator:
        await operator.approve(result.task_id, "pay[0]", approved=False, owner="tester")

    output = (await client.wait(result.task_id)).results["pay"].output
    assert ([each["index"] for each in output["failed"]], output["skipped"]) == ([0], [1])


async def test_a_repeated_answer_does_not_decide_a_question_that_is_not_open_yet(client, probe):
    ask = {"signal": "ok", "question": "Pay?"}
    inner = plan({"id": "first", "wait": ask}, step("slow", "read", gate="never"), {"id": "second", "wait": ask})
    result = await client.ask(plan({"id": "sub", "task": inner}))
    await client.signal(result.task_id, "ok", True, step="first")

    with pytest.raises(TaskyardError, match="has been answered"):
        await client.signal(result.task_id, "ok", True)
    await client.cancel(result.task_id)


async def test_a_signal_s_secrets_reach_their_tool_and_no_event(client):
    schema = {"properties": {"pin": {"type": "string", "writeOnly": True}}}
    login = step("in", "login", user="${w.data.user}", password="${w.data.password}")
    task_id = await client.submit(plan(waits("w", "go", schema=schema), login))

    await client.signal(task_id, "go", {"user": "ann", "password": "hunter-two", "pin": "pin-code"})

    assert (await client.wait(task_id)).results["in"].output["token"] == "token-for-owt-retnuh"
    recorded = json.dumps(await all_events(client, task_id))
    assert ["hunter-two" in recorded, "pin-code" in recorded, '"ann"' in recorded] == [False, False, True]


async def test_a_retry_gets_the_signal_that_came_before_its_task_failed(client, probe):
    gate, name = new_id(), new_id()
    steps = step("slow", "read", gate=gate), step("file", "needs-file", name=name), waits("w", "go")
    task_id = await client.submit(plan(*steps))
    await client.signal(task_id, "go", "early")
    open_gate(probe, gate)
    await client.wait(task_id)
    open_gate(probe, name)

    assert (await client.ask({"retry_of": task_id})).results["w"].output["data"] == "early"


async def test_a_null_does_not_name_a_signal(client):
    result = await client.ask(plan(step("a", "read"), waits("w", "parcel-${a.value}")))

    assert codes(result) == {"a": "ok", "w": "invalid_input"}


async def test_two_senders_may_choose_the_same_signal_id(client, probe):
    task_id = await client.submit(plan(waits("one", "paid"), waits("two", "paid")))

    await client.signal(task_id, "paid", signal_id="1")
    async with probe.client("local") as operator:
        assert (await operator.signal(task_id, "paid", signal_id="1", owner="tester")).signal_id == "1"

    assert [each.output["by"] for each in (await client.wait(task_id)).results.values()] == ["tester", "local"]


async def test_a_second_answer_is_refused(client):
    result = await client.ask(plan(waits("ask", "ok", question="Pay?"), waits("later", "never")))
    await client.signal(result.task_id, "ok", True)

    with pytest.raises(TaskyardError, match="has been answered"):
        await client.signal(result.task_id, "ok", False)
    await client.cancel(result.task_id)


async def test_a_reference_in_a_schema_is_refused(client):
    result = await client.ask(plan(step("a", "read"), waits("w", "go", schema={"const": "${a.value}"})))

    assert "a reference is not filled in" in result.error.message
