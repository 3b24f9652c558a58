"""What the journal keeps of a reply, or of a sub-task's end."""

from typing import Any

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.task import Criterion
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase, StepState, SubTaskStep, ToolStep, WorkflowStep
from taskyard.telemetry.masking import conceal, scrub, secrets_at, secrets_in
from taskyard_planner.engine import filling
from taskyard_planner.engine.budget import cost_of
from taskyard_planner.engine.inputs import Limits, Replied, SubTaskFinished
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import spawning
from taskyard_planner.engine.steps.criteria import unmet


def record(reaction: Reaction, step: StepState, observed: list[facts.StepFact]) -> None:
    for fact in observed:
        reaction.record(fact)
    if step.phase is Phase.FAILING:
        reaction.due.append(step)


def of_reply(state: State, step: ToolStep, replied: Replied, limits: Limits) -> list[facts.StepFact]:
    reply, tool = replied.reply, step.tool
    assert tool is not None
    error = reply.error or _no_room(state, replied.size, limits)
    cost = cost_of(tool, reply)
    known = filling.secrets_sent(state, step) | {
        *secrets_in(replied.output, tool.secret),
        *secrets_at(replied.output, reply.secret_paths),
    }
    hidden = known | state.known_secrets.near(replied.output, error and error.message, reply.instead, reply.warnings)
    observed = facts.Observe(
        step=step.id,
        attempt=step.attempt,
        tool=tool.name,
        success=error is None,
        error=error and Error(error.code, scrub(error.message, hidden)),
        ran=reply.ran,
        transient=reply.transient,
        retry_after=reply.retry_after,
        # A suggestion is journaled as it is, so one that touches a secret is dropped.
        instead=reply.instead if conceal(reply.instead, step.secret_fields, hidden) == reply.instead else None,
        spent=cost if cost.usd or cost.tokens else None,
        replica=reply.replica,
        declared=replied.declared,
        failed_call=reply.failed_call,
    )
    if error is not None:
        return [observed]
    observed.output = conceal(replied.output, tool.secret, hidden)
    observed.size = replied.size
    observed.warnings = [scrub(warning, hidden) for warning in reply.warnings]
    if unclaimed := spawning.unclaimed_effects(state, step, reply.execution):
        names = ", ".join(unclaimed[:10])
        observed.warnings.append(f"Its tool ran before, and did not ask again for {names}, which may have had effects.")
    if unsure := [subtask for subtask, spawned in step.spawned.items() if spawned.unsure]:
        observed.warnings.append(
            f"Its tool went on, though a step of {', '.join(unsure[:10])} failed and may have taken effect."
        )
    if isinstance(step, WorkflowStep):
        observed.warnings += _passed_over(step)
    if observed.output is not replied.output and observed.output != replied.output:
        observed.secrets = {"output": replied.output, "known": sorted(known)}
    return _reviewed(observed, replied.output, step.shown.criteria if step.own_criteria else tool.criteria)


def of_subtask(state: State, step: SubTaskStep, seen: SubTaskFinished, limits: Limits) -> list[facts.StepFact]:
    result = seen.result
    error = no_room = _no_room(state, seen.size, limits)
    if result.status != "completed":
        cause = result.error or Error("invalid_input" if result.status == "needs_input" else "skipped", result.answer)
        error = Error(cause.code, f"The sub-task {result.task_id} ended {result.status}: {cause.message}")
    output = None if no_room else msgspec.to_builtins(result)
    observed = facts.Observe(
        step=step.id, attempt=1, success=not error, output=output, error=error, size=seen.size, spent=result.spent
    )
    if seen.unmasked and not no_room:
        output = msgspec.to_builtins(seen.unmasked)
        observed.secrets = {"output": output, "known": seen.known_secrets}
    return [observed] if error else _reviewed(observed, output, step.shown.criteria)


def _passed_over(workflow: WorkflowStep) -> list[str]:
    """Warnings for a workflow that succeeded, about its failed calls that may have changed something."""
    names = [
        call.id
        for call in workflow.called
        if call.error and (call.unsure or (isinstance(call, WorkflowStep) and any(map(_may_have_written, call.called))))
    ]
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return [f"It went on, though {', '.join(names[:10])}{more} failed and may have taken effect."] if names else []


def _may_have_written(call: StepState) -> bool:
    calls = call.called if isinstance(call, WorkflowStep) else ()
    return isinstance(call, ToolStep) and (call.may_have_written or any(map(_may_have_written, calls)))


def _reviewed(observed: facts.Observe, output: Any, criteria: list[Criterion]) -> list[facts.StepFact]:
    """Judge an output by its criteria. `observed` has the verdict too, so a crash before `Review` accepts nothing."""
    if not criteria:
        return [observed]
    if faults := unmet(criteria, output):
        observed.success = False
        observed.error = Error("no_data", f"The output does not meet the step's criteria: {'; '.join(faults)}.")
    return [observed, facts.Review(step=observed.step, attempt=observed.attempt, accepted=not faults, unmet=faults)]


def _no_room(state: State, size: int, limits: Limits) -> Error | None:
    if state.outputs_size + size <= limits.max_outputs_bytes:
        return None
    message = f"With this step's {size:,} bytes, the task's outputs would pass {limits.max_outputs_bytes:,} bytes"
    return Error("too_large", f"{message} (TASKYARD_MAX_OUTPUTS_BYTES).")
