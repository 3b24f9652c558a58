"""The planner keeps its promises for any plan and any faults. SIMULATION_SCALE=50 runs 50 times as many."""

import gc
import os
import weakref
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings

from taskyard.bus.jetstream import EXPECTED_SEQUENCE
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.testing.memory.jetstream import Stream
from tests.unit.planner.crowd_simulation import CrowdSimulation, crowd_scenario
from tests.unit.planner.planner import tool
from tests.unit.planner.scenarios import Scenario, output_of, scenarios
from tests.unit.planner.simulation import Simulation

SCALE = float(os.environ.get("SIMULATION_SCALE", "1"))

PAYMENT = Scenario(
    task={"steps": [{"id": "pay", "capability": "pay", "input": {}}], "parallel": False},
    tools={"pay": [tool("pay", risk="high", secret=["token"])]},
    needs={},
    inputs={"pay": {}},
    spawns={},
    seconds=3600.0,
    failures=0.0,
    crashes=0.1,
    losses=0.02,
    cancels=0.0,
    splits_appends=False,
    force=False,
    seed=0,
)


def examples(count):
    """A failure is not shrunk, since that would take thousands of runs."""
    return settings(max_examples=max(1, round(count * SCALE)), phases=[Phase.generate])


@examples(200)
@given(scenarios())
def test_a_task_keeps_its_promises_whatever_is_lost_and_whoever_crashes(scenario):
    result = result_of(Simulation(scenario).run().state(), secrets=True)

    for name, step in result.results.items():
        assert step.success == (step.error is None)
        if step.success and name in scenario.tools:
            assert step.output == output_of(name, scenario.inputs[name])


@examples(12)
@given(scenarios())
def test_a_crash_after_any_one_event_is_survived(scenario):
    scenario = replace(scenario, crashes=0.0, losses=0.0, cancels=0.0, splits_appends=True)
    calm = Simulation(scenario).run().journals["task"]

    for stored in range(1, len(calm)):
        journal = Simulation(scenario, crash_after=stored).run().journals["task"]
        assert journal[:stored] == calm[:stored]
        # Any planner appends what follows from a wake. All else needs the task's holder, so a new one.
        kinds = facts.Takeover | facts.Plan | facts.Grant | facts.Observe | facts.Park
        following = next((fact for _, fact in journal[stored:] if isinstance(fact, kinds)), None)
        assert following is None or isinstance(following, facts.Takeover)


@examples(80)
@given(scenarios())
def test_a_retry_repeats_nothing_that_succeeded_or_may_have(scenario):
    run = Simulation(scenario, retry=True).run()
    first, second = (
        [fact for task_id, journal in run.journals.items() if run.root_of(task_id) == root for _, fact in journal]
        for root in ("task", "retry")
    )
    observed = [fact for fact in first if isinstance(fact, facts.Observe)]
    succeeded = {fact.step for fact in observed if fact.success}
    heard = {fact.step for fact in observed if fact.ran and fact.error}
    in_doubt = {
        name
        for (root, name), code in run.world.effects.items()
        if root == "task" and name not in succeeded and (code != "invalid_input" or name not in heard)
    }

    dispatched = {fact.step for fact in second if isinstance(fact, facts.Dispatch)}
    assert not succeeded & dispatched
    if refusal := run.rejections.get("retry"):
        assert refusal.error.code == ("outcome_unknown" if run.state().plan else "invalid_task")
        assert not (scenario.force and run.state().plan)
    elif run.state("retry").plan:
        assert scenario.force or not in_doubt, "a step that may have taken effect was retried unforced"


@pytest.mark.parametrize("crashes", [0.01, 0.05])
def test_parked_ancestors_go_on_as_soon_as_an_approval_below_them_is_decided(crashes):
    task = PAYMENT.task
    for name in ("child", "parent"):
        task = {"steps": [{"id": name, "task": task}], "parallel": False}

    runs = [Simulation(replace(PAYMENT, task=task, crashes=crashes, seed=seed)).run() for seed in range(4)]

    assert any(isinstance(fact, facts.Park) for run in runs for _, fact in run.journals["task"])


def test_a_crowd_keeps_its_promises_when_one_fault_strikes_many_tasks():
    run = CrowdSimulation(replace(crowd_scenario(1), crashes=0.001)).run()

    taken_over = [each for each in run.journals.values() if any(isinstance(fact, facts.Takeover) for _, fact in each)]
    assert len(taken_over) > run.faults > 0


def test_a_mesh_that_has_stopped_is_freed():
    run = weakref.ref(CrowdSimulation(crowd_scenario(5)).run())
    gc.collect()

    assert run() is None


@examples(4)
@given(scenarios())
def test_the_same_seed_gives_the_same_run(scenario):
    assert Simulation(scenario).run().journals == Simulation(scenario).run().journals


def test_the_simulation_fails_if_appends_are_not_fenced(monkeypatch):
    def run_payments():
        for seed in range(10):
            Simulation(replace(PAYMENT, seed=seed)).run()

    def store_unfenced(stream, subject, body, headers, store=Stream.store):
        ignored = EXPECTED_SEQUENCE if subject.startswith("taskyard.journal.") else None
        return store(stream, subject, body, {name: value for name, value in headers.items() if name != ignored})

    run_payments()
    monkeypatch.setattr(Stream, "store", store_unfenced)

    with pytest.raises(AssertionError, match="a planner wrote to a journal that it had not read to the end"):
        run_payments()
