"""What an operator is asked to allow, and how long the answer holds."""

from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest, schema_digest
from taskyard.contract.result import Approval
from taskyard.journal import facts, step_input
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep
from taskyard.journal.waits import Reason
from taskyard.telemetry.masking import conceal
from taskyard_planner import schemas
from taskyard_planner.engine import filling
from taskyard_planner.engine.inputs import Authorization, Limits, OperatorDecided


def is_asking(step: ToolStep) -> bool:
    return step.wait is not None and step.wait.reason is Reason.APPROVAL


def asking(state: State) -> list[ToolStep]:
    return [state.tool_steps[name] for (name, _), wait in state.waits.items() if wait.reason is Reason.APPROVAL]


def waiting_steps(state: State) -> str:
    return ", ".join(dict.fromkeys(step for (step, _), wait in state.waits.items() if wait.approvals)) or "none"


def step_to_decide(state: State, name: str) -> ToolStep:
    """The step that an operator named, if it is one whose approvals are decided in this task."""
    step = state.tool_steps.get(name)
    below = [each for (of, _), wait in state.waits.items() if of == name for each in wait.approvals]
    if below and not (step and is_asking(step)):
        inner = ", ".join(f"{approval.task_id} {approval.step}" for approval in below)
        raise TaskyardError("conflict", f"That step waits for its sub-task. Decide there: {inner}.")
    if step is None:
        raise TaskyardError("conflict", f"The step {name!r} is not waiting for that approval.")
    return step


def decided(step: ToolStep, given: OperatorDecided, now: float) -> facts.ApprovalDecided:
    """The operator's decision, unless it came after the approval had expired."""
    if step.approval and now >= step.approval.expires_at:
        return facts.ApprovalDecided(step=step.id, approved=False)
    return facts.ApprovalDecided(step=step.id, approved=given.approved, by=given.by, reason=given.reason)


def is_outdated(step: ToolStep, manifest: Manifest | None) -> bool:
    """Whether the tool's arguments have changed since an operator approved the step."""
    known = step.approved_by is not None and step.approved_schema
    return bool(known and manifest and schema_digest(manifest) != step.approved_schema)


def request(state: State, step: ToolStep, given: Authorization, now: float, limits: Limits) -> facts.ApprovalRequired:
    """Ask an operator. It raises for an input that the tool would refuse, so that nobody is asked in vain."""
    tool, manifest = step.tool, given.manifest
    assert tool is not None
    if step.large_input:
        filling.check_copies(state.large_inputs_size, limits.max_outputs_bytes, "TASKYARD_MAX_OUTPUTS_BYTES")
    real = step_input.filled_input(state, step, limits.max_value_bytes)
    if manifest and (problem := schemas.misfit(real, manifest, has_references=False)):
        raise TaskyardError("invalid_input", problem)
    schema = manifest.input_schema if manifest else {}
    # The operator sees all that the tool will get, but for its own secret fields. The audit masks copied secrets too.
    exact, shown = (
        conceal(schemas.with_defaults(each, schema), step.secret_fields, ())
        for each in (real, filling.shown_input(state, step, limits.max_value_bytes))
    )
    risk = given.decision.needs_approval or (step.approval.risk if step.approval else tool.risk)
    expires_at, number = now + limits.approval_seconds, str(len(step.decisions) + 1)
    return facts.ApprovalRequired(
        step=step.id,
        approvals=[
            Approval(state.task_id, step.id, tool.name, tool.agent, tool.scope, risk, shown, expires_at, number)
        ],
        schema=schema_digest(manifest) if manifest else "",
        secrets=None if exact == shown else exact,
    )
