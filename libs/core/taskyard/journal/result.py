"""The Result that a state stands for."""

from typing import Any, assert_never

import msgspec

from taskyard.contract.result import Approval, Result, StepResult
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase, SubTaskStep, ToolStep
from taskyard.journal.waits import Reason


def result_of(state: State, *, secrets: bool = False, exact: bool = False) -> Result:
    """The task's Result as it stands.

    With `secrets`, outputs are as the tools gave them. That is for the task's own caller alone.
    With `exact`, an approval shows secrets that references copied into its input. That is for whoever decides.
    """
    outputs = state.outputs if secrets else state.shown_outputs
    work = state.work
    result = Result(
        task_id=state.task_id,
        status="waiting" if state.is_waiting else "running",
        plan=[step.shown for step in work],
        results={
            step.id: StepResult(step.succeeded, step.ran_on, outputs.get(step.id), step.error)
            for step in work
            if step.phase is Phase.DONE
        },
        trace_id=state.start.traceparent.split("-")[1],
        demo=state.start.demo or any(map(is_sample, state.shown_outputs.values())),
        spent=state.spent,
    )
    if finish := state.finish:
        result.status, result.answer, result.error = finish.status, finish.answer, finish.error
        result.warnings, result.spent = finish.warnings, finish.spent
        result.artifacts = finish.artifacts
        result.demo = result.demo or any(artifact.sample for artifact in finish.artifacts)
    else:
        result.approvals = [_exact(state, each) for each in state.approvals] if exact or secrets else state.approvals
        result.waiting_for = _waiting_for(state)
        result.warnings = state.warnings
    return result


def is_sample(output: Any) -> bool:
    return isinstance(output, dict) and output.get("sample") is True


def _exact(state: State, approval: Approval) -> Approval:
    step = state.tool_steps.get(approval.step)
    if step and step.approval is approval and step.exact_input:
        return msgspec.structs.replace(approval, input=step.exact_input)
    return approval


def _waiting_for(state: State) -> str | None:
    """The service whose answer the task needs next."""
    if state.plan is None:
        return "router"
    for step in state.steps.values():
        match step:
            case ToolStep():
                pausing = step.wait is not None and step.wait.reason is Reason.RETRY
                if step.tool and (step.is_running or (step.tries and (pausing or step.phase is Phase.READY))):
                    return step.tool.agent
            case SubTaskStep():
                if step.phase is Phase.RUNNING:
                    return "planner"
            case _:
                assert_never(step)
    pauses = any(wait.reason is Reason.RETRY for wait in state.waits.values())
    return "scoper" if pauses or state.phases[Phase.READY] else None
