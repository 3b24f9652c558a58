"""Spans and the auditor's `list` are made from facts. For any journal, they agree with the fold."""

import asyncio
from collections import Counter
from contextvars import ContextVar
from random import Random
from types import SimpleNamespace

import pytest

from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import fold
from taskyard.journal.step_state import ToolStep
from taskyard.telemetry import tracing
from taskyard_auditor.chain.records import read_message
from taskyard_auditor.storage.summary import Summary
from taskyard_planner.adapters.telemetry import spans
from tests.unit.auditor.journal import Run, message
from tests.unit.planner.flow_scenarios import flow_scenario
from tests.unit.planner.flow_simulation import FlowSimulation
from tests.unit.planner.test_simulation import SCALE

NODE = SimpleNamespace(replica="planner", settings=SimpleNamespace(trace_content=True))


class Exported(list):
    def __bool__(self):
        return True

    def record(self, name, attributes, *, own=None, **details):
        self.append(SimpleNamespace(name=name, attributes=attributes, own=own, **details))

    def samples(self, trace_id, parent=None):
        return True

    def flush_soon(self):
        pass


def exported(state, entries):
    reset = tracing.exporter.set(found := Exported())
    try:
        spans.record(NODE, state, entries)
    finally:
        tracing.exporter.reset(reset)
    return found


def states_of(task_id, journal):
    """The state after each fact."""
    yield (state := fold("me", task_id, journal[:1]))
    for entry in journal[1:]:
        state.apply(*entry)
        yield state


def check_spans(task_id, journal):
    final = fold("me", task_id, journal)
    found = exported(final, journal)
    in_step = zip(states_of(task_id, journal), journal, strict=True)
    assert found == [span for state, entry in in_step for span in exported(state, [entry])]
    *inner, whole = found
    by_id = {span.own: span for span in found if span.own}
    assert len(by_id) == sum(span.own is not None for span in found)
    assert whole.own == spans.task_trace(final)
    for span in inner:
        assert by_id[span.parent].start <= span.start <= span.end
        assert span.end <= by_id[span.parent].end or span.name.startswith("backoff")
    kinds = Counter((span.attributes.get("taskyard.step"), span.name.split()[0]) for span in found)
    for name, step in final.steps.items():
        assert kinds[name, "invoke_agent"] == len(step.attempts)
        assert kinds[name, "approval"] == (len(step.approval_requests) if isinstance(step, ToolStep) else 0)
        if step.not_taken or step.undoes or (step.began_at and not (step.loop and step.error)):
            assert (step.undoes or name) in by_id[spans.step_trace(final, step, "whole")].name


def check_list(task_id, journal, random):
    run = Run(task_id)
    records = read_message(message([event for _, fact in journal for event in run.add(fact)]))
    statuses = [result_of(state).status for state in states_of(task_id, journal)]
    for length in (len(records), *random.choices(range(1, len(records) + 1), k=3)):
        is_shuffled, summary = length < len(records), Summary(run.run, "me", task_id)
        for index, record in enumerate(random.sample(records[:length], length) if is_shuffled else records):
            summary.add(record)
            summary = Summary.from_row(summary.to_row())
            if not is_shuffled or index == length - 1:
                assert summary.status == statuses[index]


@pytest.mark.parametrize("seed", range(max(1, round(20 * SCALE))))
def test_each_span_is_sent_once_under_its_parent_and_list_gives_the_status_of_the_result(seed):
    for task_id, journal in FlowSimulation(flow_scenario(seed)).run().journals.items():
        check_spans(task_id, journal)
        check_list(task_id, journal, Random(seed))


@pytest.mark.parametrize("seed", range(max(1, round(20 * SCALE))))
def test_spans_in_two_parts_make_one_tree_whenever_a_task_parks_and_at_its_end(seed, monkeypatch):
    class Watched(FlowSimulation):
        def _at_rest(self, until):
            if not self._handlers:
                check_tree()
            super()._at_rest(until)

        async def _run_tasks(self):
            await super()._run_tasks()
            await asyncio.sleep(30)  # In virtual time. The last append is stored, and its planner is yet to hear so.

    def check_tree():
        ids = Counter(span.own for span in found if span.own)
        assert [span.name for span in found if span.parent and span.parent not in ids] == []
        assert [span.name for span in found if ids[span.own] > 1] == []

    scenario = flow_scenario(seed)
    scenario.crashes = 0  # A planner that dies between an append and its spans loses them.
    found = Exported()
    monkeypatch.setattr(tracing, "exporter", ContextVar("exporter", default=found))
    simulation = Watched(scenario).run()

    check_tree()
    ended = {span.attributes["taskyard.task.id"] for span in found if "taskyard.status" in span.attributes}
    assert ended == {*simulation.journals, *simulation.rejections}
    has_parked = any(isinstance(fact, facts.Park) for journal in simulation.journals.values() for _, fact in journal)
    assert not has_parked or any(span.name.endswith("(started)") for span in found)
