"""What a ready step must pass to be sent, in order: the policy, its queue, the circuit breaker, and the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from taskyard.contract.errors import Error
from taskyard.contract.limits import QueueReason
from taskyard.contract.manifest import Manifest, ToolRef
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.result import Spent
from taskyard.journal.state import State
from taskyard_planner.engine import budget
from taskyard_planner.engine.commands import Authorize
from taskyard_planner.engine.inputs import Authorization, Refusal


@dataclass(slots=True)
class Candidate:
    """A step on which the policy has decided. The runtime adds what the circuit breaker says."""

    command: Authorize
    decision: PolicyDecision
    refusal: Refusal | None = None
    reserved: Spent | None = field(default=None, init=False)
    queue: QueueReason | None = field(default=None, init=False)

    @property
    def tool(self) -> ToolRef:
        """The first that the policy did not deny."""
        return self.command.tools[len(self.decision.denials)]

    @property
    def may_run(self) -> bool:
        return bool(self.command.tools) and self.decision.token is not None and self.refusal is None and not self.queue

    @property
    def needs_manifest(self) -> bool:
        """Whether it needs an approval or has had one, since an approval is for the tool as the catalog has it now."""
        return bool(self.decision.needs_approval or (self.decision.token and self.command.approved))

    def check_limits(self, *, is_paused: bool) -> None:
        tool, has_turn = self.tool, self.command.has_turn and not self.decision.denials
        if is_paused:
            self.queue = "paused"
        elif not has_turn:
            self.queue = "exclusive" if tool.exclusive else "rate" if tool.rate else None

    def charge(self, state: State) -> budget.Charge:
        command, tool = self.command, self.tool
        charge = budget.reservation(state, command.step, command.attempt, tool, self.decision.ceiling)
        return budget.metered(charge, tool.meter, command.input) if tool.meter else charge

    def take_grant(self, granted: Spent | Error) -> None:
        if isinstance(granted, Error):
            self.refusal = Refusal(granted)
        elif self.tool.meter:
            self.reserved = granted

    def answer(self, manifest: Manifest | None) -> Authorization:
        return Authorization(
            self.command.step, self.command.version, self.decision, self.refusal, self.reserved, manifest, self.queue
        )


def charges_for(state: State, candidates: Sequence[Candidate]) -> list[budget.Charge]:
    """What the ledger must grant each of them, or nothing if they are all free and the budget cannot be overspent."""
    charges = [candidate.charge(state) for candidate in candidates]
    return charges if not all(charge.is_free for charge in charges) or budget.may_be_overspent(state) else []
