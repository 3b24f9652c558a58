"""Random workflows give the result and the effects of their code, whatever crashes. SIMULATION_SCALE=50 runs more."""

import itertools
from dataclasses import replace

import pytest

from taskyard.agent.attempts.handler import AttemptHandler
from taskyard.agent.workflows.execution import Execution
from taskyard.journal import facts
from taskyard_planner.engine import undos
from taskyard_planner.engine.planning.histories import Histories
from taskyard_planner.engine.steps.workflow import LocalRules
from tests.unit.planner import workflow_promises
from tests.unit.planner.test_simulation import SCALE
from tests.unit.planner.workflow_programs import DAY, Node, has_effect
from tests.unit.planner.workflow_simulation import (
    WorkflowScenario,
    WorkflowSimulation,
    retry_scenario,
    workflow_scenario,
)


def seeds(count):
    return range(max(1, round(count * SCALE)))


def is_rich(scenario):
    """Whether it has a race, a replay after a long wait, and both kinds of effect."""
    nodes = scenario.nodes.values()
    kinds, effects = {node.kind for node in nodes}, {node.kind for node in nodes if has_effect(node)}
    return "race" in kinds and kinds & {"wait", "ask"} and effects == {"write", "local"}


@pytest.mark.parametrize("start", seeds(1))
@pytest.mark.parametrize(("number", "fault"), list(enumerate(["worker", "planner", "drain"])))
def test_a_crash_after_any_one_event_changes_no_result_and_no_effect(start, number, fault):
    scenarios = (workflow_scenario(seed, size=7) for seed in itertools.count(1000 * (3 * start + number)))
    runs = (WorkflowSimulation(replace(each, splits_appends=True)).run() for each in filter(is_rich, scenarios))
    run = next(each for each in runs if len(each.journals["task"]) <= 50)
    scenario, journal = run.scenario, run.journals["task"]

    for stored in range(1, len(journal)):
        WorkflowSimulation(scenario, fault=fault, after=stored).run()
        if fault != "planner" and isinstance(journal[stored - 1].fact, facts.Dispatch):  # And while the step runs.
            WorkflowSimulation(scenario, fault=fault, after=stored, late=True).run()


@pytest.mark.parametrize("seed", seeds(10))
def test_a_workflow_does_what_its_code_says_whatever_is_lost_and_whoever_crashes(seed):
    faults = {"crashes": 0.01, "losses": seed % 2 / 100, "splits_appends": seed % 3 > 0}
    run = WorkflowSimulation(replace(workflow_scenario(seed, size=12), **faults)).run()

    workflow_promises.check_prefixes(run.journals["task"])


@pytest.mark.parametrize("seed", seeds(10))
def test_a_retry_repeats_no_effect_and_ends_as_a_clean_run_or_is_refused(seed):
    run = WorkflowSimulation(replace(retry_scenario(seed), cancels=0.05 * (seed % 4 == 0))).run()

    workflow_promises.check_prefixes(run.journals[run.roots[-1]])


_names = (f"n{number}" for number in itertools.count())


def node(kind, *parts, name=None, **details):
    """A node with a key. In `parts`, a text stands for a leaf of that kind."""
    bodies = [[node(each) if isinstance(each, str) else each for each in body] for body in parts]
    return Node(kind, name or next(_names), bodies, keyed=True, **details)


LONG_SLEEP = node("sleep", number=DAY)


@pytest.mark.parametrize("seed", range(3))
def test_a_replay_cancels_no_task_of_a_group_before_it_has_made_its_calls_again(seed):
    group = node("task-group", ["idle", "write", "idle", "write"], ["read", "read", "read", "fail"])

    WorkflowSimulation(WorkflowScenario(seed, node("workflow", [node("try", [group]), LONG_SLEEP, "write"]))).run()


def test_a_second_retry_still_keeps_a_failure_that_the_workflow_went_on_from():
    went_on = [node("try", [node("write", name="caught")]), "write"]
    root = node("workflow", [node("gather", went_on, [node("write", name="last")])])
    broken = [dict.fromkeys(labels, "invalid_input") for labels in (["caught", "last"], ["last"])]

    run = WorkflowSimulation(WorkflowScenario(0, root, broken=broken, retries=2)).run()

    assert run.state("retry-2").finish.status == "completed"


@pytest.mark.parametrize("seed", range(4))
def test_a_race_is_replayed_though_its_loser_was_cancelled_in_a_cleanup(seed):
    loser = node("finally", ["idle", "idle"], [node("sleep", number=9 * DAY)])
    race = node("race", [loser], [node("sleep", number=3), "idle" if seed % 2 else "read"])

    WorkflowSimulation(WorkflowScenario(seed, node("workflow", [race, LONG_SLEEP, "write"]))).run()


@pytest.mark.parametrize("rest", [[], ["read"]])
def test_a_workflow_cannot_catch_the_refusal_of_a_call_in_a_task_that_is_to_be_undone(rest):
    caught = [node("sleep", number=1), "read", node("try", [node("write", flag=True)])]
    root = node("workflow", [node("write", name="first"), node("try", [node("workflow", [*caught, *rest])])])
    scenario = WorkflowScenario(0, root, ["-a", "-b"], [{"first-a": "invalid_input"}], retries=1)

    assert WorkflowSimulation(scenario).run().state("retry-1").finish.status == "completed"


@pytest.mark.parametrize("force", [False, True])
def test_a_losers_cleanup_after_a_failure_that_won_the_race_is_retried_only_by_force(force):
    race = node("race", [node("finally", [LONG_SLEEP], ["write"])], [node("write", name="won")])
    scenario = WorkflowScenario(0, node("workflow", [race]), broken=[{"won": "invalid_input"}], retries=1, force=force)

    assert bool(WorkflowSimulation(scenario).run().rejections) != force


def _cut_short(handler):
    handler._node.kill()


_owed = undos.owed
_LOCAL = node("workflow", [node("local"), node("write", flag=True), node("write", name="last")])
_NO_UNDO = node("workflow", ["write", node("write", name="last")])
_RACE = node("workflow", [node("race", ["idle"], ["idle", "progress"]), "write", LONG_SLEEP])
_BROKEN = {"broken": [{"last": "invalid_input"}]}
BREAKS = [
    ("an effect was repeated", _LOCAL, {}, "worker", (LocalRules, "lose_worker", lambda *_: None)),
    ("an outcome is unknown", _LOCAL, {}, "drain", (AttemptHandler, "begin_drain", _cut_short)),
    ("found to differ", _RACE, {}, None, (Execution, "note", lambda *_: None)),
    ("an undo was lost", _LOCAL, _BROKEN, None, (undos, "owed", lambda *given: _owed(*given)[1:])),
    ("an effect was repeated", _NO_UNDO, _BROKEN | {"retries": 1}, None, (Histories, "_plan", lambda *_: None)),
]
"""What the simulation must say, a workflow, its scenario and its fault, and a way to break the engine."""


@pytest.mark.parametrize(("complaint", "root", "details", "fault", "patched"), BREAKS)
def test_the_simulation_fails_if_the_engine_is_broken(monkeypatch, complaint, root, details, fault, patched):
    monkeypatch.setattr(*patched)

    with pytest.raises(AssertionError, match=complaint):  # noqa: PT012
        for seed in range(50):
            WorkflowSimulation(WorkflowScenario(seed, root, **details), fault=fault, after=fault and 8, late=True).run()
