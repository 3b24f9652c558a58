"""Retries, their pauses, and fallbacks."""

import pytest

from taskyard.journal import facts
from taskyard_planner.engine import inputs, waits
from tests.unit.planner.planner import Planner, tool

STEP = [{"id": "a", "capability": "do"}]


def planner_for(*tools, **start):
    return Planner(STEP, {"do": list(tools)}, **start)


def pause_after_failure(planner, **details):
    assert planner.fail("a", **details) == []
    failed_at, alarm = planner.now, waits.next_alarm(planner.state)
    planner.now = round(alarm - 0.001, 6)
    assert planner.react(inputs.Tick(failed_at)) == []
    planner.now = round(alarm + 0.000001, 6)
    (again,) = planner.react(inputs.Tick(failed_at))
    assert (again.step, again.attempt) == ("a", planner.state.steps["a"].attempt + 1)
    assert planner.react(inputs.Tick(planner.now)) == []
    return alarm - failed_at


def test_pauses_double_up_to_a_ceiling_until_the_retries_are_spent():
    planner = planner_for(tool(idempotent=True, retries=9))

    for most in (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 10):
        assert most / 2 <= pause_after_failure(planner) <= most

    assert planner.fail("a") == []
    assert planner.state.finish.error.code == "unavailable"


def test_jitter_spreads_tasks_apart_and_is_the_same_for_one_task():
    pauses = [pause_after_failure(planner_for(tool(idempotent=True), run=f"run{n % 20}")) for n in range(40)]

    assert pauses[:20] == pauses[20:]
    assert len(set(pauses)) == 20
    assert max(pauses) - min(pauses) > 0.05


def test_retry_after_is_honoured_until_the_waits_add_up_to_the_limit():
    planner = planner_for(tool(idempotent=True))

    assert 20 < pause_after_failure(planner, retry_after=20) <= 20.2
    assert planner.fail("a", "rate_limited", retry_after=20) == []
    assert planner.state.finish.error.message == "It broke. It can be tried again in 20 s."


@pytest.mark.parametrize(("wait", "action"), [(1, "retry"), (5, "fallback")])
def test_a_fallback_is_better_than_a_long_wait(wait, action):
    planner = planner_for(tool(idempotent=True), tool("spare"))

    planner.fail("a", retry_after=wait)

    assert [fact.action for fact in planner.facts(facts.Revise)] == [action]


def test_no_retry_is_set_for_after_the_deadline():
    planner = planner_for(tool(idempotent=True), seconds=5)

    assert planner.fail("a", "rate_limited", retry_after=10) == []
    assert planner.state.finish.error.code == "rate_limited"


@pytest.mark.parametrize(
    ("idempotent", "code", "ran", "goes_on"),
    [
        (False, "unavailable", True, False),
        (False, "unavailable", False, True),
        (True, "invalid_input", True, False),
        (True, "too_large", False, False),
    ],
)
def test_only_what_is_safe_and_could_work_is_tried_again(idempotent, code, ran, goes_on):
    planner = planner_for(tool(idempotent=idempotent), tool("spare"))

    planner.fail("a", code, ran=ran)

    assert bool(planner.facts(facts.Revise)) == goes_on == (planner.state.finish is None)


@pytest.mark.parametrize("ran", [True, False])
def test_a_step_is_in_doubt_only_if_its_tool_ran(ran):
    planner = planner_for(tool())

    planner.fail("a", "too_large", ran=ran)

    assert planner.state.steps["a"].unsure == ran
