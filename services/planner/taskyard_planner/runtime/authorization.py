"""Carries out `Authorize`: asks the scoper, the pauses, the tools' health and the ledger, for the engine's rules."""

from collections.abc import Sequence

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.journal.state import State
from taskyard_planner.engine.authorization import Candidate, charges_for
from taskyard_planner.engine.commands import Authorize
from taskyard_planner.engine.inputs import Authorization
from taskyard_planner.runtime import passing
from taskyard_planner.runtime.context import PlannerContext


async def authorize(context: PlannerContext, state: State, wave: Sequence[Authorize]) -> list[Authorization]:
    asked = [command for command in wave if not command.is_local]
    answers = iter(await context.scoper.authorize(state, asked) if asked else ())
    decisions = [PolicyDecision(token="") if command.is_local else next(answers) for command in wave]
    candidates = [Candidate(*pair) for pair in zip(wave, decisions, strict=True)]
    for candidate in candidates:
        if candidate.may_run and not candidate.command.is_local:
            tool = candidate.tool
            candidate.check_limits(is_paused=(await context.pauses.current()).holds(tool.agent, tool.name))
        # An undo has no later chance, so it tries even a tool that is cooling off.
        if candidate.may_run and not state.is_undoing and not candidate.command.is_local:
            candidate.refusal = await context.health.refusal(state.caller, candidate.tool)
    runnable = [candidate for candidate in candidates if candidate.may_run]
    if charges := charges_for(state, runnable):
        for candidate, granted in zip(runnable, await context.ledgers.reserve(charges), strict=True):
            candidate.take_grant(granted)
    return [each.answer(await _manifest(context, state, each) if each.needs_manifest else None) for each in candidates]


async def _manifest(context: PlannerContext, state: State, candidate: Candidate) -> Manifest | None:
    choice = await passing.choice_for(context, state, state.tool_steps[candidate.command.step], candidate.tool)
    if choice.approved_schema and not choice.fitting():  # The approval will be asked for again.
        choice.approved_schema = ""
    return choice.manifest()
