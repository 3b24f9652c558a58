"""Spans and the auditor's `list` are made from facts. For any journal, they agree with the fold."""

from random import Random
from types import SimpleNamespace

import pytest

from taskyard.journal.result import result_of
from taskyard.journal.state import fold
from taskyard.journal.step_state import EachStep, PauseStep, ToolStep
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
    def record(self, name, attributes, *, own=None, **details):
        self.append(SimpleNamespace(name=name, attributes=attributes, own=own, **details))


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


def spans_owed(step):
    approvals = step.approval_requests if isinstance(step, ToolStep) else ()
    has_paused = isinstance(step, PauseStep) and step.pause is not None
    has_looped = isinstance(step, EachStep) and step.items is not None
    return len(step.attempts) + len(approvals) + has_paused + has_looped + bool(step.undoes) + bool(step.not_taken)


def check_spans(task_id, journal):
    final = fold("me", task_id, journal)
    found = exported(final, journal)
    in_step = zip(states_of(task_id, journal), journal, strict=True)
    assert found == [span for state, entry in in_step for span in exported(state, [entry])]
    queued, *inner, whole = found
    by_id = {span.own: span for span in found if span.own}
    assert len(by_id) == len(found) - 1, "only the time in the queue has no id of its own"
    assert queued.parent == whole.own == spans.task_trace(final)
    for span in inner:
        assert by_id[span.parent].start <= span.start <= span.end <= by_id[span.parent].end
    of_steps = [span.attributes.get("taskyard.step") for span in found if span.name != "step"]
    assert {name: of_steps.count(name) for name in final.steps} == {
        name: spans_owed(step) for name, step in final.steps.items()
    }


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
