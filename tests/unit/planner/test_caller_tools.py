"""A call of the caller's own tool is made once and has one outcome, wherever its planner dies."""

import msgspec
import pytest

from taskyard.contract.caller_tools import manifest_of
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.task import CallerTool
from taskyard.journal import facts
from taskyard.journal.state import Entry
from taskyard_planner.engine import inputs, rules
from taskyard_planner.engine.commands import Authorize, SendAttempt
from tests.unit.planner.planner import EPOCH, LIMITS, Shadowed, first_entry, parse, planned

TOOL = CallerTool(name="pick", timeout=7200)
PLAN = planned(parse({"steps": [{"id": "a", "capability": "pick"}]}), {"pick": [manifest_of(TOOL).ref()]})
RESULT = inputs.Signalled("tool-result", "first", "me", {"output": 7}, "a")


def run(journal, *given, at=EPOCH):
    """The journal after a planner takes it over, and gets these inputs."""
    state, journal = Shadowed(journal), list(journal)

    def keep(reaction):
        journal.extend(reaction.entries)
        for command in reaction.commands:
            assert not isinstance(command, SendAttempt)
            if isinstance(command, Authorize):
                allowed = inputs.Authorization(command.step, command.version, PolicyDecision(token="token"))
                keep(rules.react(state, allowed, at, LIMITS))

    keep(rules.resume(state, at, LIMITS))
    for each in given:
        keep(rules.react(state, each, at, LIMITS))
    return journal


def of_kind(journal, kind):
    return [fact for _, fact in journal if isinstance(fact, kind)]


@pytest.fixture
def start():
    return [Entry(EPOCH, msgspec.structs.replace(first_entry().fact, tools=[TOOL]))]


def test_a_planner_may_die_after_any_fact(start):
    whole = run(start, PLAN, RESULT)

    for cut in range(1, len(whole)):
        journal = run(whole[:cut], PLAN, RESULT)
        assert [len(of_kind(journal, kind)) for kind in (facts.Dispatch, facts.Signal, facts.Observe)] == [1, 1, 1]
        assert (journal[-1].fact.status, journal[-1].fact.warnings) == ("completed", [])


def test_a_result_and_the_timeout_have_one_winner_and_the_wait_is_not_charged(start):
    waiting, late = run(start, PLAN), EPOCH + TOOL.timeout
    stored = run(waiting, RESULT)[: len(waiting) + 1]

    answered, timed_out = run(stored, at=late), run(waiting, RESULT, at=late)

    assert (answered[-1].fact.status, answered[-1].fact.spent.seconds) == ("completed", 0)
    assert (timed_out[-1].fact.error.code, of_kind(timed_out, facts.Signal)) == ("timeout", [])


def test_a_result_that_comes_before_its_call_is_not_kept_for_it(start):
    journal = run(start, RESULT, PLAN)

    assert (of_kind(journal, facts.Signal), Shadowed(journal).is_waiting) == ([], True)
