"""A task's clock, which stops while it waits only for a person."""

from taskyard.contract.messages.attempts import AttemptReply
from taskyard.journal import facts
from taskyard_planner.engine import inputs, waits
from tests.unit.planner.planner import EPOCH, LIMITS, Planner, tool

TOOLS = {"risky": [tool(risk="high")], "safe": [tool()]}
RISKY, SAFE = {"id": "a", "capability": "risky"}, {"id": "b", "capability": "safe"}


def approve(planner):
    return planner.react(inputs.OperatorDecided("a", planner.state.steps["a"].version, True, "ops"))


def test_parked_time_does_not_count_against_the_deadline():
    planner = Planner([RISKY], TOOLS, seconds=10)
    planner.now += 3
    planner.rule("a", token=None)
    assert waits.park(planner.state)

    planner.now += 500
    assert approve(planner)[0].approved
    assert waits.next_alarm(planner.state) == EPOCH + 510
    planner.succeed("a")

    assert (planner.state.finish.status, planner.state.finish.spent.seconds) == ("completed", 3)


def test_the_clock_runs_while_another_step_does():
    planner = Planner([RISKY, SAFE], TOOLS, seconds=10)
    planner.rule("a", token=None)
    planner.rule("b")
    assert not waits.park(planner.state)

    planner.now += 10
    planner.react(inputs.Tick())

    assert [step.error.code for step in planner.state.steps.values()] == ["timeout", "outcome_unknown"]


def test_an_approval_that_comes_after_its_expiry_is_a_refusal():
    planner = Planner([RISKY], TOOLS)
    planner.rule("a", token=None)
    planner.now += LIMITS.approval_seconds

    assert approve(planner) == []
    assert "nobody decided in time" in planner.state.finish.error.message


def test_a_verdict_after_the_deadline_leaves_no_doubt_about_a_step_that_was_never_sent():
    planner = Planner([SAFE], TOOLS, seconds=10)
    planner.now += 11

    assert planner.rule("b") == []
    assert planner.facts(facts.Dispatch) == []
    assert planner.state.steps["b"].error.code == "timeout"


def test_a_task_that_is_out_of_time_does_not_wait_for_a_person():
    planner = Planner([RISKY, SAFE], TOOLS, seconds=10)
    planner.rule("a", token=None)
    planner.rule("b")
    planner.now += 11

    planner.react(inputs.Replied("b", 1, AttemptReply()))

    assert (planner.state.finish.status, planner.state.finish.error.code) == ("partial", "timeout")
