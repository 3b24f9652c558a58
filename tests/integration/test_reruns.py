"""Reruns, with `from` and `set`, on the real services in one process."""

import asyncio
import json
import random
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import Field, SecretStr

from taskyard import Agent, Context, Flow, ToolError, testing
from taskyard_cli.client.rerun_fields import rerun_fields


@pytest.fixture
async def shop():
    agent, seen = Agent("shop"), SimpleNamespace(calls=[], keys=[], broken=set())

    def note(name, value):
        if name in seen.broken:
            raise ToolError("invalid_input", "It is broken.")
        seen.calls.append((name, value))
        return {"n": value}

    @agent.tool(scope="shop:read", risk="low", idempotent=True, examples=["Look a number up: 12"])
    async def look(n: Annotated[int, Field(ge=0)], password: SecretStr | None = None) -> dict[str, int]:
        """Look a number up."""
        return note("look", n)

    @agent.tool(scope="shop:write", risk="medium")
    async def pay(n: int) -> dict[str, int]:
        """Pay an amount."""
        return note("pay", n)

    @agent.tool(scope="shop:write", risk="medium", idempotent=True)
    async def book(n: int, ctx: Context) -> dict[str, int]:
        """Book a seat."""
        seen.keys.append(ctx.idempotency_key)
        return note("book", n)

    @agent.tool(scope="shop:write", risk="high")
    async def wire(n: int) -> dict[str, int]:
        """Wire an amount."""
        return note("wire", n)

    @agent.tool(scope="shop:read", risk="low", idempotent=True)
    async def delegate(ctx: Context) -> dict[str, str]:
        """Have a sub-task pay."""
        return {"status": (await ctx.run({"steps": [step("p", "pay", 1)]})).status}

    @agent.workflow(scope="shop:write")
    async def settle(n: int, flow: Flow) -> dict[str, int]:
        """Pay, and then look."""
        await flow.call("pay", {"n": n})
        return await flow.call("look", {"n": n})

    async with testing.mesh(agent) as mesh:
        seen.mesh, seen.client, seen.retry = mesh, mesh.client, mesh.client.retry

        async def run(*steps, **more):
            result = await mesh.client.ask({"steps": list(steps), **more}, task_id="t")
            seen.calls.clear()
            return result

        seen.run = run
        yield seen


def step(id, capability, n, **more):
    return {"id": id, "capability": capability, "input": {"n": n}, **more}


def refusal(result):
    assert result.status == "rejected", result
    return result.error.message


async def test_what_follows_from_a_changed_step_runs_again_and_the_rest_is_reused(shop):
    await shop.run(
        step("a", "look", 1),
        step("refers", "look", "${a.n}"),
        step("needs", "look", 30, needs=["refers"]),
        step("small", "look", 40, **{"if": "a.n < 5"}),
        step("large", "look", 50, **{"if": "a.n >= 5"}),
        step("loop", "look", "${item}", for_each=["${a.n}", 60]),
        step("apart", "pay", 70),
        parallel=True,
    )

    result = await shop.retry("t", set={"a": {"n": 7}})

    assert sorted(n for _, n in shop.calls) == [7, 7, 7, 30, 50, 60]
    assert (result.status, result.results["small"].outcome) == ("completed", "not_taken")
    assert (result.retry_of, result.rerun.inputs, result.output("apart")) == ("t", {"a": ["n"]}, {"n": 70})
    start = (await shop.client.history(result.task_id))["events"][0]
    assert (start["format"], start["data"]["rerun"]) == (4, {"from": None, "set": {"a": ["n"]}})
    assert (await shop.client.get("t")).output("a") == {"n": 1}


async def test_in_order_every_later_step_follows_and_an_effect_needs_force(shop):
    await shop.run(step("first", "pay", 1), step("a", "look", 2), step("p", "pay", 3), step("b", "book", 4))

    assert "p (in task 't'), b (in task 't')." in refusal(await shop.retry("t", from_step="a"))
    assert shop.calls == []

    assert (await shop.retry("t", from_step="a", force=True, new_id="one")).status == "completed"
    assert shop.calls == [("look", 2), ("pay", 3), ("book", 4)]
    await shop.retry("t", set={"b": {"n": 5}}, force=True)
    await shop.retry("one", set={"b": {"n": 6}}, force=True)
    assert len(set(shop.keys)) == 4


async def test_several_reruns_at_once_each_start_from_the_task_that_they_name(shop):
    await shop.run(step("a", "look", 1), step("b", "look", 2), parallel=True)

    results = await asyncio.gather(*(shop.retry("t", set={name: {"n": 9}}) for name in "aba"))

    assert [(each.output("a")["n"], each.output("b")["n"]) for each in results] == [(9, 2), (1, 9), (9, 2)]


async def test_no_sibling_or_chain_repeats_what_another_did(shop):
    shop.broken = {"look"}
    await shop.run(step("a", "look", 1), step("p", "pay", "${a.n}"))
    assert (await shop.retry("t", from_step="a", new_id="early")).status == "failed"
    shop.broken = set()

    both = await asyncio.gather(*(shop.retry("t", set={"a": {"n": 2}}, new_id=name) for name in "xy"))

    assert sorted(each.status for each in both) == ["completed", "rejected"]
    for task_id in ("t", "early"):
        assert "p (in task" in refusal(await shop.retry(task_id))
    shop.broken = {"look"}
    assert (await shop.retry("t", from_step="a", force=True, new_id="late")).status == "failed"
    shop.broken = set()
    assert "p (in task" in refusal(await shop.retry("late"))
    assert [name for name, _ in shop.calls].count("pay") == 1


@pytest.mark.parametrize("seed", range(4))
async def test_without_force_no_order_of_retries_and_reruns_pays_twice(shop, seed):
    chance = random.Random(seed)
    paying = [
        step("p", "pay", 1, needs=["a"]),
        step("loop", "pay", "${item}", for_each=[2, 3], needs=["b"]),
        {"id": "sub", "task": {"steps": [step("in", "pay", 4), step("on", "look", 0)]}},
        step("w", "settle", 5),
    ]
    steps = [step("a", "look", 0), step("b", "book", 0), *chance.sample(paying, 4)]
    shop.broken = {"look", "book"}
    await shop.client.ask({"steps": steps, "parallel": seed % 2 == 0}, task_id="t")
    ran = ["t"]

    for _ in range(10):
        shop.broken = {name for name in ("look", "book", "pay") if chance.random() < 0.4}
        starts = [chance.choice([None, "a", chance.choice(steps)["id"]]) for _ in range(2)]
        results = await asyncio.gather(*(shop.retry(chance.choice(ran), from_step=each) for each in starts))
        ran += [each.task_id for each in results if each.status != "rejected"]

    paid = [n for name, n in shop.calls if name == "pay"]
    assert len(paid) == len(set(paid))
    assert len(ran) > 1


async def test_a_plain_retry_may_follow_a_rerun_but_only_once(shop):
    shop.broken = {"look"}
    await shop.run(step("a", "look", 1))
    await shop.retry("t", from_step="a")

    assert (await shop.retry("t", new_id="plain")).status == "failed"
    assert "retried already, as 'plain'" in refusal(await shop.retry("t"))


async def test_what_cannot_be_changed_is_refused_with_its_cause(shop):
    inner = {"steps": [step("in", "look", 1)]}
    await shop.run(
        step("alpha", "look", 1),
        step("loop", "look", "${item}", for_each=[1]),
        {"id": "nap", "sleep": 0},
        {"id": "sub", "task": inner},
    )
    for asked, cause in [
        ({"from": "alpah"}, "Did you mean 'alpha'"),
        ({"from": "loop[0]"}, "part of the step 'loop'"),
        ({"from": "sub.in"}, "part of the step 'sub'"),
        ({"from": ""}, "from"),
        ({"set": {"nope": {"n": 1}}}, "no step 'nope'"),
        ({"set": {"alpha": {}}}, "has no inputs"),
        ({"set": {"alpha": 1}}, "Expected object"),
        ({"set": {"alpha": {"m": 1}}}, "m: unknown field"),
        ({"set": {"alpha": {"n": -1}}}, "greater than or equal to 0"),
        ({"set": {"alpha": {"n": "${gone.n}"}}}, "no step 'gone'"),
        ({"set": {"alpha": {"n": "${loop.items.0.n}"}}}, "comes later"),
        ({"set": {"alpha.n": {"x": 1}}}, "a field inside an input"),
        ({"set": {"nap": {"n": 1}}}, "calls no tool"),
        ({"set": {"sub": {"n": 1}}}, "sub.STEP"),
        ({"set": {"sub.out": {"n": 1}}}, "no step 'out'"),
        ({"set": {"sub.in": {"n": "many"}}}, "valid integer"),
    ]:
        assert cause in refusal(await shop.client.ask({"retry_of": "t"} | asked)), asked
    assert "go with retry_of" in refusal(await shop.client.ask(inner | {"from": "in"}))
    child = (await shop.client.get("t")).output("sub")["task_id"]
    assert "Rerun its parent" in refusal(await shop.retry(child, from_step="in"))
    assert shop.calls == []


async def test_a_dry_run_shows_the_change_and_its_retry_does_not_lose_it(shop):
    await shop.run(step("a", "look", 1))

    dry = await shop.client.ask({"retry_of": "t", "set": {"a": {"n": 2}}, "dry_run": True})

    assert (dry.status, dry.plan[0].input) == ("planned", {"n": 2})
    assert "a rerun that ran nothing" in refusal(await shop.retry(dry.task_id))


async def test_a_new_input_that_is_not_used_is_warned_of(shop):
    never = {"if": "false"}
    inner = {"steps": [step("in", "look", 1, **never), step("on", "look", 1)]}
    await shop.run(step("a", "look", 1, **never), step("none", "look", 1, for_each=[]), {"id": "sub", "task": inner})

    result = await shop.retry("t", set={name: {"n": 2} for name in ("a", "none", "sub.in", "sub.on")})

    assert [each.split()[2] for each in result.warnings if "new input" in each] == ["a", "none", "sub.in"]


async def test_a_secret_in_set_is_in_no_event(shop):
    await shop.run(step("a", "look", 1), {"id": "sub", "task": {"steps": [step("in", "look", 1)]}})

    result = await shop.retry("t", set={"a": {"password": "hunter-22"}, "sub.in": {"password": "hunter-33"}})

    assert result.plan[0].input == {"n": 1, "password": "[secret]"}
    histories = [await shop.client.history(each) for each in (result.task_id, result.output("sub")["task_id"])]
    assert "hunter" not in json.dumps(histories)
    assert histories[0]["events"][0]["data"]["salted"]


async def test_the_plan_of_a_text_or_a_template_is_changed_like_any_other(shop):
    listed = [step("a", "look", 1), step("b", "look", "${a.n}", **{"if": "params.go"})]
    await shop.client.register_template({"name": "two", "parameters": {"go": {"type": "boolean"}}, "steps": listed})
    await shop.client.run_template("two", {"go": True}, task_id="template")
    text = await shop.client.ask("Look a number up: 5")

    assert (await shop.retry("template", set={"a": {"n": 2}})).output("b") == {"n": 2}
    assert (await shop.retry(text.task_id, set={text.plan[0].id: {"n": 6}})).output(text.plan[0].id) == {"n": 6}


async def test_a_sub_task_needs_force_only_if_it_changed_something(shop):
    def sub(id, capability):
        return {"id": id, "task": {"steps": [{"id": "deep", "task": {"steps": [step("in", capability, 1)]}}]}}

    hidden = {"id": "spawns", "capability": "delegate"}
    await shop.run(sub("reads", "look") | {"for_each": [1, 2]}, sub("pays", "pay"), hidden, parallel=True)
    await shop.retry("t", new_id="reused")

    for task_id in ("reused", "t"):
        assert (await shop.retry(task_id, set={"reads.deep.in": {"n": 5}})).status == "completed"
        for name in ("pays", "spawns"):
            assert f"{name} (in task" in refusal(await shop.retry(task_id, from_step=name))
    assert shop.calls == [("look", 5)] * 4
    await shop.retry("t", from_step="pays", force=True)
    assert shop.calls[4:] == [("pay", 1)]


async def test_a_workflow_starts_with_no_history(shop):
    shop.broken = {"look"}
    await shop.run(step("w", "settle", 1))
    shop.broken = set()

    assert "w (in task 't')" in refusal(await shop.retry("t", set={"w": {"n": 2}}))
    assert (await shop.retry("t", set={"w": {"n": 2}}, force=True)).output("w") == {"n": 2}
    assert shop.calls == [("pay", 2), ("look", 2)]


async def test_approvals_and_the_questions_that_guard_an_effect_are_asked_again(shop):
    ask = {"id": "ask", "wait": {"signal": "go", "question": "Go on?"}}
    guarded = {"if": "ask.data"}

    async def answer_and_approve(result):
        assert [each.step for each in result.questions] == ["ask"]
        await shop.client.signal(result.task_id, "go", True)
        await shop.mesh.advance()
        assert [each.step for each in (await shop.client.get(result.task_id)).approvals] == ["w"]
        await shop.client.approve(result.task_id, "w")
        assert (await shop.client.wait(result.task_id)).status == "completed"

    await answer_and_approve(await shop.run(ask, step("p", "pay", 1, **guarded), step("w", "wire", 2, **guarded)))
    rerun = await shop.retry("t", set={"w": {"n": 9}}, force=True)
    assert "has not ended" in refusal(await shop.retry("t", from_step="w", force=True))
    await answer_and_approve(rerun)

    assert shop.calls == [("pay", 1), ("wire", 2), ("wire", 9)]


async def test_an_undone_step_runs_again_unforced_with_a_new_key_and_a_matching_undo(shop):
    shop.broken = {"look"}
    await shop.run(step("b", "book", 1, undo={"capability": "pay", "input": {"n": -1}}), step("a", "look", 1))

    assert "under 'b.undo'" in refusal(await shop.retry("t", set={"b": {"n": 2}}))
    await shop.retry("t", set={"b": {"n": 2}, "b.undo": {"n": -2}})
    await shop.retry("t", from_step="a")
    await shop.retry("t", from_step="a")

    assert shop.calls == [("book", 2), ("pay", -2), *[("book", 1), ("pay", -1)] * 2]
    assert len(set(shop.keys)) == 4


async def test_a_rerun_that_fails_leaves_the_completed_tasks_effects(shop):
    await shop.run(step("b", "book", 1, undo={"capability": "pay", "input": {"n": -1}}), step("a", "look", 1))
    shop.broken = {"look"}

    result = await shop.retry("t", from_step="a")

    assert (shop.calls, result.undone) == ([], {})
    assert "These steps ran in an earlier task and were not undone, so their effects stand: b." in result.warnings


@pytest.mark.parametrize(
    ("text", "value"),
    [("20", 20), ("10.10", "10.10"), ("007", "007"), ("a=b", "a=b"), ("", ""), ('"5"', "5"), ("[1, true]", [1, True])],
)
def test_the_command_reads_a_value_as_json_or_else_as_text(text, value):
    assert rerun_fields("a", [f"sub.b.n={text}"]) == {"from": "a", "set": {"sub.b": {"n": value}}}
