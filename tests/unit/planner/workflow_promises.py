"""What must hold of any run of a random workflow."""

from collections import Counter

from taskyard.journal import history
from taskyard.journal.result import result_of
from taskyard.journal.state import fold
from taskyard.journal.step_state import Phase, WorkflowStep
from taskyard_planner.engine import rules
from tests.unit.planner.planner import LIMITS
from tests.unit.planner.workflow_programs import FailedError, Model, UndecidedError


def check(run):
    scenario, last = run.scenario, run.state(run.roots[-1])
    for task_id, refusal in run.rejections.items():
        assert task_id != "task"
        if last.plan is None:
            return  # It was cancelled first.
        assert not scenario.force, f"a forced retry was refused: {refusal}"
        assert refusal.error.code in ("conflict", "outcome_unknown"), refusal
    if not scenario.force:
        _check_no_repeat(run.log)
    if not run.has_lost_worker:
        assert "outcome_unknown" not in run.world.choices.values(), "an outcome is unknown, though no worker was lost"
    if (scenario.cancels and last.stop) or last.finish.status == "cancelled":
        _check_undone(run, last)
        return
    _check_against_model(run, last)


def standing(log):
    """By label: the carry of each write that has not been undone."""
    latest = {label: carry for _, label, carry in log}
    return {label: carry for label, carry in latest.items() if carry is not None}


def _check_no_repeat(log):
    stands = set()
    for _, label, carry in log:
        assert carry is None or label not in stands, f"an effect was repeated: {label}"
        assert carry is not None or label in stands, f"an undo had nothing to take back: {label}"
        stands ^= {label}


def _check_against_model(run, last):
    scenario, model, outputs = run.scenario, Model(run.world.choices), []
    for path in scenario.paths:
        try:
            outputs.append(model.workflow(scenario.root, path, 0))
        except (FailedError, UndecidedError) as error:
            outputs.append(type(error))
    shared = (label for label, node in scenario.nodes.items() if node.kind == "shared" and label not in model.optional)
    taken = [run.world.choices[label] for label in shared if label in run.world.choices]
    assert len(run.roots) > 1 or len(taken) == len(set(taken)), "a signal was taken twice"
    if FailedError in outputs:
        assert last.finish.status != "completed", "a failure was lost"
        if len(run.roots) > len(scenario.broken) > 0 and not run.has_lost_worker:
            raise AssertionError(f"a retry failed, though nothing is broken: {last.finish.error}")
        _check_undone(run, last)
        if len(run.roots) > 1 or len(outputs) > 1:
            return
        done = {label: carry for _, label, carry in run.log if carry is not None}
    else:
        assert last.finish.status == "completed", f"the result differs: {last.finish.error}"
        assert last.outputs["w"] == (outputs[0] if len(outputs) == 1 else {"items": outputs}), "the result differs"
        done = standing(run.log)
    assert model.effects.items() <= done.items(), f"an effect is missing: {model.effects.items() - done.items()}"
    if not scenario.force:
        extra = done.keys() - model.effects.keys() - model.optional
        assert not extra, f"an effect is not the code's: {extra}"


def _check_undone(run, last):
    """Each write of the last task that has an undo is undone, or else the Result warns of it."""
    nodes, stands = run.scenario.nodes, standing(run.log)
    left = [label for task_id, label, _ in run.log if task_id == last.task_id and label in stands and nodes[label].flag]
    unsure = [step for step in last.tool_steps.values() if step.unsure and step.id in " ".join(last.finish.warnings)]
    assert set(left) <= {step.written.get("label") for step in unsure}, f"an undo was lost: {left}"


def check_prefixes(journal):
    """After any event, the fold's indexes agree with its steps, and a planner can go on from there."""
    for end in range(1, len(journal) + 1):
        state = fold("me", "task", journal[:end])
        steps = state.steps.values()
        workflows = [step for step in steps if isinstance(step, WorkflowStep)]
        assert +state.phases == Counter(step.phase for step in steps)
        assert state.attending == {step.id for step in workflows if step.is_attending}
        assert {name for name, _ in state.waits} == {step.id for step in steps if step.wait}
        assert {step.id for step in steps if step.phase not in (Phase.BLOCKED, Phase.DONE)} <= state.active.keys()
        for workflow in workflows:
            assert list(workflow.open_calls) == [call.id for call in workflow.called if call.outcome is None]
            _check_history(list(history.records(state, workflow)), workflow)
        result_of(state)
        rules.resume(state, journal[end - 1].at, LIMITS)


def _check_history(records, workflow):
    counts = Counter((record.event, record.key) for record in records if record.event != "started")
    assert set(counts.values()) <= {1}, "a history has an entry twice"
    for key, call in workflow.calls.items():
        assert next(record.event for record in records if record.key == key) == "added"
        assert call.step is None or (("ended", key) in counts) == (call.step.outcome is not None)
