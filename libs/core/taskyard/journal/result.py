"""The Result that a state stands for."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, assert_never

import msgspec

from taskyard.contract.result import Approval, Outcome, PendingCall, Question, Result, StepResult
from taskyard.journal.state import State
from taskyard.journal.step_state import (
    EachStep,
    LocalStep,
    PauseStep,
    Phase,
    StepState,
    SubTaskStep,
    ToolStep,
    WorkflowStep,
)
from taskyard.journal.waits import Reason


def result_of(state: State, *, secrets: bool = False, exact: bool = False) -> Result:
    """The task's Result as it stands.

    With `secrets`, outputs are as the tools gave them. That is for the task's own caller alone.
    With `exact`, an approval shows secrets that references copied into its input. That is for whoever decides.
    """
    outputs = state.outputs if secrets else state.shown_outputs
    work = list(shown_steps(state))
    result = Result(
        task_id=state.task_id,
        status="waiting" if state.is_waiting else "running",
        plan=[step.shown for step in work],
        results={
            # A local step's secrets are its agent's own, such as a key from a vault. No scope gives them to the caller.
            step.id: _step_result(step, state.shown_outputs if isinstance(step, LocalStep) else outputs)
            for step in work
            if step.phase is Phase.DONE
        },
        undone=undone(state, outputs),
        labels=state.start.labels,
        parent=state.start.parent.task_id if state.start.parent else None,
        retry_of=state.start.retry_of,
        rerun=state.start.rerun,
        trace_id=state.start.traceparent.split("-")[1],
        demo=state.start.demo or any(map(is_sample, state.shown_outputs.values())),
        spent=state.spent,
    )
    if finish := state.finish:
        result.status, result.answer, result.error = finish.status, finish.answer, finish.error
        result.warnings, result.spent = finish.warnings, finish.spent
        result.artifacts, result.erased = finish.artifacts, finish.erased
        result.demo = result.demo or any(artifact.sample for artifact in finish.artifacts)
    else:
        result.approvals = [_exact(state, each) for each in state.approvals] if exact or secrets else state.approvals
        result.waiting_for = _waiting_for(state)
        result.pauses = state.pauses
        differences = [f"Step {pause.step} waits for other code. {pause.code}" for pause in result.pauses if pause.code]
        result.warnings = state.warnings + differences
        result.progress = {
            step.id: step.progress for step in state.active.values() if isinstance(step, WorkflowStep) and step.progress
        }
        result.questions = [
            msgspec.convert(pause, Question, from_attributes=True) for pause in result.pauses if pause.question
        ]
        result.tool_calls = [
            PendingCall(step=pause.step, tool=pause.tool, input=call.input or {}, expires_at=pause.expires_at)
            for pause in result.pauses
            if pause.tool and (call := state.tool_steps[pause.step].call)
        ]
    return result


def shown_steps(state: State, steps: Iterable[StepState] | None = None) -> Iterator[StepState]:
    """The steps that the Result lists: the task's own, and after a workflow, its calls since it last started afresh."""
    for step in state.work if steps is None else steps:
        yield step
        if isinstance(step, WorkflowStep):
            yield from shown_steps(state, (call.step for call in step.calls.values() if call.step))


def undone(state: State, outputs: Mapping[str, Any]) -> dict[str, StepResult]:
    """The result of each undo that has ended, with those that sub-tasks ran by themselves."""
    found: dict[str, StepResult] = {}
    for step in state.steps.values() if state.has_undo else ():
        if step.undoes and step.phase is Phase.DONE:
            found[step.undoes] = _step_result(step, outputs)
        elif isinstance(step, SubTaskStep) and step.outcome is Outcome.FAILED:
            inner = (outputs.get(step.id) or {}).get("undone", {})
            found |= {f"{step.id}.{name}": msgspec.convert(each, StepResult) for name, each in inner.items()}
    return found


def _step_result(step: StepState, outputs: Mapping[str, Any]) -> StepResult:
    return StepResult(step.succeeded, step.ran_on, outputs.get(step.id), step.error, step.outcome)


def is_sample(output: Any) -> bool:
    return isinstance(output, dict) and output.get("sample") is True


def _exact(state: State, approval: Approval) -> Approval:
    step = state.tool_steps.get(approval.step)
    if step and step.approval is approval and step.exact_input:
        return msgspec.structs.replace(approval, input=step.exact_input)
    return approval


def _waiting_for(state: State) -> str | None:
    """The service whose answer the task needs next, or else the queue, signal or timer that it waits for."""
    if state.plan is None:
        return "router"
    if any(pause.code for pause in state.pauses):
        return "code"
    for step in state.active_in_order:
        match step:
            case WorkflowStep() if step.is_attending:
                pass
            case ToolStep():
                pausing = step.wait is not None and step.wait.reason is Reason.RETRY
                if step.tool and (step.is_running or (step.tries and (pausing or step.phase is Phase.READY))):
                    return step.tool.agent
            case SubTaskStep():
                if step.phase is Phase.RUNNING:
                    return "planner"
            case EachStep() | PauseStep():
                pass
            case _:
                assert_never(step)
    if state.phases[Phase.READY] or any(wait.reason is Reason.RETRY for wait in state.waits.values()):
        return "scoper"
    if any(pause.queue for pause in state.pauses):
        return "queue"
    signals = (f"signal:{pause.signal}" for pause in state.pauses if pause.signal)
    return next(signals, "timer" if state.pauses else None)
