"""What an operator is asked to allow, and how long the answer holds."""

from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest, schema_digest
from taskyard.contract.result import Approval
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState
from taskyard.telemetry.masking import conceal
from taskyard_planner.engine import filling, schemas
from taskyard_planner.engine.inputs import Authorization, Limits


def is_outdated(step: StepState, manifest: Manifest | None) -> bool:
    """Whether the tool's arguments have changed since an operator approved the step."""
    known = step.approved_by is not None and step.approved_schema
    return bool(known and manifest and schema_digest(manifest) != step.approved_schema)


def request(state: State, step: StepState, ruled: Authorization, now: float, limits: Limits) -> facts.ApprovalRequired:
    """Raises for an input that the tool would refuse, so that nobody is asked in vain."""
    tool, manifest = step.tool, ruled.manifest
    assert tool is not None
    if step.large_input:
        filling.check_copies(state.large_inputs_size, limits.max_outputs_bytes, "TASKYARD_MAX_OUTPUTS_BYTES")
    real = filling.filled_input(state, step, limits.max_value_bytes)
    if manifest and (problem := schemas.misfit(real, manifest, is_template=False)):
        raise TaskyardError("invalid_input", problem)
    schema = manifest.input_schema if manifest else {}
    # The operator sees all that the tool will get, but for its own secret fields. The audit masks copied secrets too.
    exact, shown = (
        conceal(schemas.with_defaults(given, schema), step.secret_fields, ())
        for given in (real, filling.shown_input(state, step, limits.max_value_bytes))
    )
    risk = ruled.decision.needs_approval or (step.approvals[0].risk if step.approvals else tool.risk)
    expires_at, number = now + limits.approval_seconds, str(len(step.decisions) + 1)
    return facts.ApprovalRequired(
        step=step.id,
        approvals=[
            Approval(state.task_id, step.id, tool.name, tool.agent, tool.scope, risk, shown, expires_at, number)
        ],
        schema=schema_digest(manifest) if manifest else "",
        secrets=None if exact == shown else exact,
    )
