"""No effect is repeated unless a person asks for it, and none follows a failure unasked."""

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
