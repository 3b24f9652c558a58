"""Which steps and which waits a fact ended. Each is ended by exactly one fact, so it is traced and counted once.

The state may be ahead of the fact, since a planner folds facts before it stores them. So this reads only what no
later fact changes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import PauseStep, StepState, ToolStep


class EndedWait(NamedTuple):
    step: StepState
    kind: str
    """`sleep`, `signal`, `question`, `approval`, `queue`, or `tool` for one that the caller runs."""
    outcome: str
    """One that `taskyard.telemetry.metrics` lists for its kind."""
    began_at: float
    number: int = 0
    """Counts a step's approvals from 0."""


def ended_steps(state: State, fact: facts.Fact) -> list[StepState]:
    """The steps that got their outcome by this fact, but for those that a retry took over or a loop left out."""
    match fact:
        case facts.Observe(success=True) | facts.Fail() | facts.NotTaken() | facts.LoopEnded() | facts.WaitEnded():
            return [state.steps[fact.step]]
        case facts.Stop() | facts.Finish():
            return [step for step in state.steps.values() if type(step.cut_short_by) is type(fact)]
    return []


def ended_waits(state: State, at: float, fact: facts.Fact, ended: list[StepState]) -> Iterator[EndedWait]:
    """The task's own waits that are over by this fact, which `ended` these steps. A sub-task reports its own."""
    if isinstance(fact, facts.ApprovalDecided) and not fact.subtask and (asker := state.tool_steps.get(fact.step)):
        same = (number for number, decision in enumerate(asker.decisions) if decision is fact)
        number = next(same, len(asker.decisions) - 1)
        outcome = "approved" if fact.approved else "refused" if fact.by else "timed_out"
        yield EndedWait(asker, "approval", outcome, asker.approval_requests[number][0], number)
    if isinstance(fact, facts.Observe) and (called := state.tool_steps.get(fact.step)) and called.call:
        outcome = "timed_out" if fact.signal_id is None else "received"
        yield EndedWait(called, "tool", outcome, called.attempts[fact.attempt - 1][0])
    if isinstance(fact, facts.Dequeued):
        yield EndedWait(state.steps[fact.step], "queue", "served", at - fact.seconds)
    for step in ended:
        if isinstance(step, ToolStep) and step.place and step.place.is_waiting:
            yield EndedWait(step, "queue", "stopped", step.place.began_at)
        elif isinstance(step, ToolStep) and len(step.approval_requests) > (number := len(step.decisions)):
            yield EndedWait(step, "approval", "stopped", step.approval_requests[number][0], number)
        elif _lacks_callers_result(step):
            yield EndedWait(step, "tool", "stopped", step.attempts[-1][0])
        elif isinstance(step, PauseStep) and step.pause and step.began_at is not None:
            kind = "question" if step.pause.question else "signal" if step.pause.signal else "sleep"
            if step.timed_out:
                outcome = "elapsed" if kind == "sleep" else "timed_out"
            else:
                outcome = "received" if step.succeeded else "stopped"
            yield EndedWait(step, kind, outcome, step.began_at)


def left_an_attempt(step: StepState) -> bool:
    """Whether a step ended while its last attempt was unanswered."""
    return step.abandoned or _lacks_callers_result(step)


def item_outcome(item: StepState) -> str:
    """How a loop's item ended. One that was `skipped` did not run, or was stopped, for another step's failure."""
    if item.error and (item.error.code == "skipped" or (item.cut_short_by and not item.attempts)):
        return "skipped"
    return str(item.outcome)


def _lacks_callers_result(step: StepState) -> bool:
    return isinstance(step, ToolStep) and step.call is not None and step.observed is None
