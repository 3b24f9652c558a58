"""All that stands between a ready step and its dispatch: the policy, then cooling-off, then the budget."""

from collections.abc import Sequence

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import PolicyDecision
from taskyard.contract.result import Spent
from taskyard.journal.state import State
from taskyard_planner.engine.budget import Charge, may_be_overspent, metered, reservation
from taskyard_planner.engine.commands import Authorize
from taskyard_planner.engine.inputs import Authorization, Hold
from taskyard_planner.runtime.context import PlannerContext


async def rule(context: PlannerContext, state: State, wave: Sequence[Authorize]) -> list[Authorization]:
    decisions = await context.scoper.authorize(state, wave)
    holds: dict[str, Hold] = {}
    reserved: dict[str, Spent] = {}
    charges: dict[str, Charge] = {}
    for command, decision in zip(wave, decisions, strict=True):
        if decision.token is None:
            continue
        tool = command.tools[len(decision.denials)]
        if hold := await context.health.hold(state.caller, tool):
            holds[command.step] = hold
        else:
            charge = reservation(state, command.step, command.attempt, tool, decision.ceiling)
            charges[command.step] = metered(charge, tool.meter, command.input) if tool.meter else charge
    is_free = all(charge.is_free for charge in charges.values())
    if charges and (not is_free or may_be_overspent(state)):
        grants = await (context.ledgers.check if is_free else context.ledgers.reserve)(list(charges.values()))
        for (step, charge), granted in zip(charges.items(), grants, strict=True):
            if isinstance(granted, Error):
                holds[step] = Hold(granted)
            elif charge.meter:
                reserved[step] = granted
    return [
        Authorization(
            command.step,
            command.version,
            decision,
            holds.get(command.step),
            reserved.get(command.step),
            await _to_approve(context, command, decision),
        )
        for command, decision in zip(wave, decisions, strict=True)
    ]


async def _to_approve(context: PlannerContext, command: Authorize, decision: PolicyDecision) -> Manifest | None:
    """The tool as the catalog has it now, if the step needs an approval or has had one."""
    if not (decision.needs_approval or (decision.token and command.approved)):
        return None
    tool = command.tools[len(decision.denials)]
    return (await context.catalog.index()).by_name.get((tool.agent, tool.name))
