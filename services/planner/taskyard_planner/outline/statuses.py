"""Where a step stands, as the console says it: the fold's status, refined by those of its items, calls and undos."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from taskyard.journal.progress import StepStatus, status_in
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, Phase, StepState, ToolStep, WorkflowStep

Status = StepStatus | Literal["caught"]
"""A call's failure is `caught` if its workflow went on and completed."""


def status_of(state: State, step: StepState) -> Status:
    is_cut_short = step.cut_short_by is not None or (state.finish is not None and step.outcome is None)
    status = status_in(state, step, has_begun=_has_begun(step), is_cut_short=is_cut_short)
    if status == "failed" and step.workflow and step.workflow.succeeded:
        return "caught"
    if status == "skipped" and (step.attempts or any(item.succeeded for item in parts_of(step))):
        return "cancelled"  # It was stopped half way.
    if status == "running" and parts_of(step):
        under_way = step.open_calls if isinstance(step, WorkflowStep) else state.active
        statuses = {status_of(state, each) for each in under_way.values() if (each.loop or each.workflow) is step}
        if "waiting" in statuses and "running" not in statuses:
            return "waiting"
    return status


def parts_of(step: StepState) -> Sequence[StepState]:
    """A loop's items, or a workflow's calls."""
    if isinstance(step, EachStep):
        return step.items or ()
    return step.called if isinstance(step, WorkflowStep) else ()


def tally(state: State, steps: Iterable[StepState]) -> Counter[Status]:
    return Counter(status_of(state, step) for step in steps)


def _has_begun(step: StepState) -> bool:
    if step.attempts or step.phase in (Phase.WAITING, Phase.RUNNING, Phase.LOOPING):
        return True
    if isinstance(step, ToolStep):
        return bool(step.approval_requests or step.place)
    if isinstance(step, PauseStep):
        return step.pause is not None
    return isinstance(step, EachStep) and step.items is not None
