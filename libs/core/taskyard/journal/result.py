"""The Result that a state stands for."""

from typing import Any

import msgspec

from taskyard.contract.result import Result, StepResult
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase


def result_of(state: State, *, secrets: bool = False, exact: bool = False) -> Result:
    """With `secrets`, outputs are as the tools gave them. That is for the task's own caller alone.

    With `exact`, an approval shows secrets that references copied into its input. That is for whoever decides.
    """
    outputs = state.outputs if secrets else state.shown_outputs
    work = state.work
    result = Result(
        task_id=state.task_id,
        status="waiting" if state.is_waiting else "running",
        plan=[step.shown for step in work],
        results={
            step.id: StepResult(step.success, step.ran_on, outputs.get(step.id), step.error)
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
        result.approvals = [
            msgspec.structs.replace(approval, input=step.exact_input)
            if step.exact_input and (exact or secrets)
            else approval
            for step in state.asking.values()
            for approval in step.approvals
        ]
        result.approvals += [approval for approvals in state.spawned_approvals.values() for approval in approvals]
        result.waiting_for = _waiting_for(state)
        result.warnings = state.warnings
    return result


def is_sample(output: Any) -> bool:
    return isinstance(output, dict) and output.get("sample") is True


def _waiting_for(state: State) -> str | None:
    if state.plan is None:
        return "router"
    for step in state.steps.values():
        # A step that is ready after a failure is waiting out its pause, for the same agent.
        if step.phase is Phase.SENT or (step.phase is Phase.READY and step.tries):
            return step.tool.agent if step.tool else "planner"
    return "scoper" if state.phases[Phase.READY] else None
