"""No effect is repeated unless a person asks for it, and none follows a failure unasked."""

import asyncio

import pytest

from tests.probing import codes, ledger, new_id, open_gate, plan, step, steps_that


@pytest.mark.parametrize("code", ["raise", "exit", "unavailable", "no_data", "denied", "tool_failed"])
async def test_a_write_that_failed_once_entered_is_retried_only_by_force(client, probe, code):
    failed = await client.ask(plan(step("pay", "flaky-write", code=code)))

    refused = await client.ask({"retry_of": failed.task_id})

    assert (refused.status, refused.error.code) == ("rejected", "outcome_unknown")
    assert not ledger(probe, refused.task_id)


async def test_a_write_that_refused_its_input_is_retried_unforced(client, probe):
    failed = await client.ask(plan(step("pay", "flaky-write", code="invalid_input")))

    retried = await client.ask({"retry_of": failed.task_id})

    assert steps_that(probe, retried.task_id, "began") == ["pay"]


async def test_a_forced_retry_keeps_the_idempotency_key_of_each_step(client, probe):
    first = await client.ask(plan(step("a", "flaky-write"), step("b", "flaky-write"), parallel=True))
    second = await client.ask({"retry_of": first.task_id, "force": True})
    third = await client.ask({"retry_of": second.task_id, "force": True})
    other = await client.ask(plan(step("a", "flaky-write")))

    keys = [
        {line["step"]: line["key"] for line in ledger(probe, each.task_id)} for each in (first, second, third, other)
    ]
    assert keys[0] == keys[1] == keys[2]
    assert len({*keys[0].values(), *keys[3].values()}) == 3


async def test_a_revised_input_has_a_key_of_its_own(client, probe):
    result = await client.ask(plan(step("s", "search", query="one two three")))

    assert len({line["key"] for line in ledger(probe, result.task_id)}) == 3


async def held_back(client, probe):
    """A failed task whose write has not run, and would run in a retry."""
    failed = await client.ask(plan(step("check", "needs-file", name=(name := new_id())), step(name, "write")))
    open_gate(probe, name)
    return failed.task_id, name


async def test_of_many_retries_of_one_task_one_runs_and_the_rest_name_it(client, probe):
    failed, name = await held_back(client, probe)

    results = await asyncio.gather(*(client.ask({"retry_of": failed}) for _ in range(5)))
    results.append(await client.wait(await client.submit({"retry_of": failed, "force": True}), timeout=30))

    (ran,) = [result for result in results if result.status == "completed"]
    refusals = [result.error for result in results if result is not ran]
    assert all(error.code == "conflict" and ran.task_id in error.message for error in refusals)
    assert steps_that(probe, None, "began").count(name) == 1
    assert await client.ask({"retry_of": failed}, task_id=ran.task_id) == ran


async def test_a_dry_run_neither_uses_up_a_retry_nor_gives_another(client, probe):
    failed, name = await held_back(client, probe)

    dry = await client.ask({"retry_of": failed, "dry_run": True})
    real = await client.ask({"retry_of": failed})
    through_the_dry_run = await client.ask({"retry_of": dry.task_id})

    assert (dry.status, real.status, through_the_dry_run.error.code) == ("planned", "completed", "conflict")
    assert steps_that(probe, None, "began").count(name) == 1


async def test_a_retry_goes_on_from_a_sub_task_that_was_retried_by_itself(client, probe):
    inner = plan(step("check", "needs-file", name=(name := new_id())), step(name, "write"))
    failed = await client.ask(plan({"id": "sub", "task": inner}))
    open_gate(probe, name)

    alone = await client.ask({"retry_of": failed.results["sub"].output["task_id"]})
    whole = await client.ask({"retry_of": failed.task_id})

    assert (alone.status, whole.status) == ("completed", "completed")
    assert steps_that(probe, None, "began").count(name) == 1


async def test_a_doubtful_write_in_a_sub_task_refuses_the_whole_retry(client):
    failed = await client.ask(
        plan({"id": "sub", "task": plan({"id": "deeper", "task": plan(step("pay", "flaky-write"))})})
    )

    refused = await client.ask({"retry_of": failed.task_id})

    assert (refused.status, refused.error.code) == ("rejected", "outcome_unknown")
    assert "pay of sub-task" in refused.error.message


def refund_then_more(name, **options):
    return plan(
        step("refund", "needs-file", name=name),
        step("email", "write"),
        step("risky", "wipe", target="all"),
        {"id": "sub", "task": plan(step("inner", "read"))},
        step("look", "read"),
        **options,
    )


async def test_after_a_failure_a_plan_in_order_goes_on_only_to_read(client, probe):
    result = await client.ask(refund_then_more(new_id()))

    assert codes(result) == {
        "refund": "no_data",
        "email": "skipped",
        "risky": "skipped",
        "sub": "skipped",
        "look": "ok",
    }
    assert (result.status, result.error.code) == ("partial", "no_data")
    assert "on_failure" in result.results["email"].error.message
    assert steps_that(probe, result.task_id, "began") == ["refund", "look"]


async def test_a_retry_runs_the_steps_that_a_failure_held_back(client, probe):
    failed = await client.ask(plan(step("refund", "needs-file", name=(name := new_id())), step("email", "write")))
    open_gate(probe, name)

    retried = await client.ask({"retry_of": failed.task_id})

    assert (codes(failed)["email"], retried.status) == ("skipped", "completed")


@pytest.mark.parametrize("options", [{"on_failure": "continue"}, {"OnFailure": " Continue"}, {"parallel": True}])
async def test_a_task_can_ask_to_go_on_after_a_failure(client, options):
    result = await client.ask(plan(step("refund", "needs-file", name=new_id()), step("email", "write"), **options))

    assert codes(result) == {"refund": "no_data", "email": "ok"}


async def test_a_template_keeps_on_failure(client):
    steps = [step("refund", "needs-file", name=new_id()), step("email", "write")]
    await client.register_template({"name": (name := new_id()), "steps": steps, "on_failure": "continue"})

    result = await client.ask(await client.fill_template(name))

    assert codes(result) == {"refund": "no_data", "email": "ok"}


async def test_an_unknown_value_of_on_failure_is_refused_with_the_right_one(client):
    result = await client.ask(plan(step("a", "read"), on_failure="carry on"))

    assert (result.status, '"continue"' in result.error.message) == ("rejected", True)
