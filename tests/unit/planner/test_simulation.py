"""The core keeps its promises for any plan and any order of events. SIMULATION_SCALE=50 runs 50 times as many."""

import os
from dataclasses import replace

from hypothesis import given, settings

from taskyard import TaskyardError
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard_planner.engine.planning.inheritance import Ending, inherit, subtasks_to_read
from tests.unit.planner.scenarios import output_of, scenarios
from tests.unit.planner.simulation import Simulation

SCALE = float(os.environ.get("SIMULATION_SCALE", "1"))


def examples(count):
    return settings(max_examples=max(1, round(count * SCALE)))


@examples(200)
@given(scenarios())
def test_a_task_keeps_its_promises_whatever_is_lost_and_whoever_crashes(scenario):
    result = result_of(Simulation(scenario).run().state, secrets=True)

    for name, step in result.results.items():
        assert step.success == (step.error is None)
        if step.success and name in scenario.tools:
            assert step.output == output_of(name, scenario.inputs[name])


@examples(12)
@given(scenarios())
def test_a_crash_after_any_one_event_is_survived(scenario):
    scenario = replace(scenario, crashes=0.0)
    calm = Simulation(scenario).run().journal

    for stored in range(1, len(calm)):
        journal = Simulation(scenario, crash_after=stored).run().journal
        assert journal[:stored] == calm[:stored]
        assert isinstance(journal[stored].fact, facts.Takeover)


@examples(80)
@given(scenarios())
def test_a_retry_repeats_nothing_that_succeeded_or_may_have(scenario):
    first = Simulation(scenario).run()
    results = result_of(first.state).results
    succeeded = {name for name, step in results.items() if step.success}
    heard = {fact.step for _, fact in first.journal if isinstance(fact, facts.Observe) and fact.ran and fact.error}
    in_doubt = {
        name
        for name, code in first.world.effects.items()
        if name not in succeeded and (code != "invalid_input" or name not in heard)
    }
    endings = {subtask: Ending(subtask, False, False, []) for subtask in subtasks_to_read(first.state)}
    try:
        task, inherited = inherit(Task(retry_of="task", force=scenario.force), first.state, endings)
    except TaskyardError as error:
        refusal = error.code
    else:
        assert scenario.force or not in_doubt, "a step that may have taken effect was retried unforced"
        second = Simulation(replace(scenario, seconds=3600.0), task=task, inherited=inherited).run()
        assert not succeeded & {fact.step for _, fact in second.journal if isinstance(fact, facts.Dispatch)}
        return
    assert refusal == ("outcome_unknown" if first.state.plan else "invalid_task")
    assert not (scenario.force and first.state.plan)
