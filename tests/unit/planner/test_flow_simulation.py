"""Plans with every kind of step keep their promises under any faults. SIMULATION_SCALE=50 runs 50 times as many."""

import itertools
from dataclasses import replace
from random import Random

import pytest

from taskyard.contract.messages.attempts import step_key
from taskyard.journal import facts
from taskyard.journal.mailbox import Mailbox
from taskyard.journal.state import State
from taskyard_planner.engine import filling, undos, waits
from taskyard_planner.engine.planning import inheritance
from taskyard_planner.engine.steps import signals
from tests.unit.planner.flow_scenarios import flow_scenario
from tests.unit.planner.flow_simulation import FlowSimulation
from tests.unit.planner.test_simulation import SCALE

RICH = 1628
"""A seed at which the search for a rich run ends at once."""


def calm(seed):
    return replace(flow_scenario(seed), failures=0.0, crashes=0.0, losses=0.0, cancels=0.0, budget=None)


@pytest.mark.parametrize("seed", range(max(1, round(40 * SCALE))))
def test_any_plan_keeps_its_promises_whatever_is_lost_and_whoever_crashes(seed):
    FlowSimulation(flow_scenario(seed)).run()


@pytest.mark.parametrize("seed", range(max(1, round(12 * SCALE))))
def test_so_does_one_whose_steps_queue_for_rates_and_keys(seed):
    scenario, random = flow_scenario(seed), Random(seed)
    for tool in scenario.tools_by_name.values():
        tool.rate, tool.exclusive = random.choice([None, "20/s", "1/3s"]), random.choice([None, "key"])

    for journal in FlowSimulation(scenario).run().journals.values():
        turns = set()
        for _, fact in journal:
            if isinstance(fact, facts.Dequeued):
                turns.add((fact.step, fact.tool))
            elif isinstance(fact, facts.Dispatch) and (tool := scenario.tools_by_name.get(fact.tool)):
                assert ((fact.step, fact.tool) in turns) == bool(tool.rate or tool.exclusive)
                turns.discard((fact.step, fact.tool))


def is_rich(run):
    """Whether a sub-task took a signal and was undone, in a run that is short."""
    kinds = {type(fact) for journal in run.journals.values() for _, fact in journal}
    return run.world.undos and {facts.SignalPassed, facts.UndosAdopted} <= kinds and events_in(run) < 60


def events_in(run):
    return sum(map(len, run.journals.values()))


@pytest.mark.parametrize("start", range(max(1, round(SCALE))))
def test_a_crash_after_any_one_event_loses_no_undo_and_no_signal(start):
    scenarios = (replace(calm(seed), splits_appends=True, retries=0) for seed in itertools.count(RICH + 1000 * start))
    run = next(filter(is_rich, (FlowSimulation(each).run() for each in scenarios if len(each.runs) <= 6)))

    for stored in range(1, events_in(run)):
        FlowSimulation(run.scenario, crash_after=stored).run()


def test_the_same_seed_gives_the_same_run():
    first, second = (FlowSimulation(flow_scenario(1)).run() for _ in range(2))

    assert first.journals == second.journals


def _add_twice(mailbox, signal, add=Mailbox.add):
    add(mailbox, signal)
    add(mailbox, type(signal)(name=signal.name, signal_id="copy", by=signal.by, data=signal.data))


def _same_key(caller, task_id, run, step, changes):
    return step_key(caller, task_id, run, step.removesuffix(".1"), changes)


_owed, _next_items = undos.owed, State._next_items
BREAKS = {
    "undos ran oldest first": (11, undos, "owed", lambda *given: _owed(*given)[::-1]),
    "an undo that was owed was never tried": (3, undos, "owed", lambda *given: _owed(*given)[1:]),
    "an effect is neither undone nor named": (0, undos, "warnings", lambda _: []),
    "under its old key": (39, filling, "step_key", _same_key),
    "an effect was repeated": (116, inheritance, "_unsure", lambda *_, **__: []),
    "too many items": (39, State, "_next_items", lambda state, loop, most: _next_items(state, loop, most + 1)),
    "a signal was taken twice": (56, Mailbox, "add", _add_twice),
    "a wait timed out, though": (0, signals, "open_waits", lambda *_: []),
    "the task is stuck": (11, waits, "park", lambda _: None),
}
"""For each check: a seed that soon shows it, and a way to break the engine."""


@pytest.mark.parametrize("promise", BREAKS)
def test_the_simulation_fails_if_the_engine_is_broken(monkeypatch, promise):
    first, *patched = BREAKS[promise]
    monkeypatch.setattr(*patched)

    with pytest.raises(AssertionError, match=promise):  # noqa: PT012
        for seed in range(first, first + 200):
            FlowSimulation(calm(seed)).run()
