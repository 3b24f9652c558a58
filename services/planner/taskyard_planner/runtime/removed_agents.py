"""Ends a step whose agent has left the catalog, since no replica will come for it."""

import msgspec

from taskyard.agent.claims import Claim
from taskyard.bus.connection import UnavailableError
from taskyard.contract.errors import Error
from taskyard.contract.messages import AttemptReply, encode, step_key
from taskyard.journal.state import State
from taskyard_planner.adapters import mesh_status
from taskyard_planner.engine.commands import SendAttempt
from taskyard_planner.runtime.context import PlannerContext


async def is_forgotten(context: PlannerContext, agent: str) -> bool:
    """Whether an agent has neither tools nor a replica. One that is running may offer nothing for a while."""
    try:
        if agent in await context.catalog.agents() or await mesh_status.find_replica(context, agent):
            return False
        return agent not in await context.catalog.agents()  # It may have joined during the roll call.
    except UnavailableError:
        return False


async def outcome_of(context: PlannerContext, state: State, send: SendAttempt) -> AttemptReply:
    """`no_tool`, unless the step is not idempotent and a replica had begun it."""
    tool = send.tool
    gone = f"{tool.agent} has been taken out of the catalog"
    refusal = AttemptReply(error=Error("no_tool", f"{gone}, so {tool.name} cannot run."), ran=False)
    if tool.idempotent:
        return refusal
    # Closing the claim also keeps a replica that comes back from running the step.
    key = f"{step_key(state.caller, state.task_id, state.start.run, send.step)}-{send.attempt}"
    claim = Claim(context.bus, tool.agent, key, context.settings.claim_seconds)
    if await claim.store(encode(refusal)):
        return refusal
    reason = f"{gone}, and it had begun {tool.name}, which is not idempotent. Check whether it took effect."
    unknown = AttemptReply(error=Error("outcome_unknown", reason))
    try:
        return msgspec.json.decode(await claim.wait(encode(unknown)), type=AttemptReply)
    except (msgspec.DecodeError, RecursionError):
        return unknown
