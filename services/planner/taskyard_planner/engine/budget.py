"""The rules of budgets: what a step costs, which budgets it spends from, and whether they have room for it.

A reservation is settled to nothing if the tool did not run, and to what it passed to `ctx.charge` if it called that.
Once such charges have passed a budget, no step starts under it, in the task or in any sub-task. Steps that are
already out still finish.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.metering import Meter, estimate_tokens
from taskyard.contract.result import BlobRef, Spent
from taskyard.contract.task import Budget
from taskyard.journal.facts import Account, Capped
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState

LEDGER_FORMAT = 1
_NANO = 10**9
_UNDO = "-undo"

Amount = tuple[int, int, int]
"""Billionths of a dollar, steps and tokens. Whole numbers, so that three tenths make 0.3."""
_NOTHING: Amount = (0, 0, 0)


class Charge(NamedTuple):
    """What one attempt asks to reserve, and from which budgets."""

    accounts: list[Account]
    attempt: str
    amount: Spent
    meter: Meter | None = None
    """For a call to a model. `amount` then has only the tokens of its prompt, and the ledger adds the reply."""

    @property
    def is_free(self) -> bool:
        """Whether it takes nothing that a budget counts. Most steps are free, and need no write to the ledger."""
        counted = any(
            account.budget.steps is not None or account.budget.tokens is not None for account in self.accounts
        )
        return not (counted or self.amount.usd or self.amount.tokens)


class Ledger(msgspec.Struct):
    """What a task and all its sub-tasks have spent or reserved."""

    format: int = LEDGER_FORMAT
    totals: dict[str, Amount] = {}
    """By account."""
    entries: dict[str, Amount] = {}
    """By attempt, so that reserving or settling twice counts once."""
    earlier: BlobRef | None = None
    """The ledger as it was when it last grew long. What is missing here is there, or in one before that."""

    def grant(self, charge: Charge) -> Spent | Error:
        """Reserve a charge, and give what was reserved. A model gets the longest reply that all budgets allow."""
        accounts, attempt, wanted, meter = charge
        if meter:
            self.settle(accounts, attempt, Spent())
            prompt = wanted.tokens
            longest = min(meter.longest_reply(prompt, *self._left(account)) for account in accounts)
            reply = max(longest, meter.least_reply)
            wanted = Spent(
                usd=round(meter.rate(prompt).usd(prompt, reply), 9), steps=wanted.steps, tokens=prompt + reply
            )
        return self.reserve(accounts, attempt, wanted) or wanted

    def reserve(self, accounts: Sequence[Account], attempt: str, wanted: Spent) -> Error | None:
        """Take from every account, or from none."""
        self.settle(accounts, attempt, Spent())
        for account in accounts:
            used = self.totals.get(account.key, _NOTHING)
            limits = _limits(account.budget)
            for name, limit, before, more in zip(
                ("usd", "steps", "tokens"), limits, used, _amount(wanted), strict=True
            ):
                if limit is not None and before + more > limit:
                    return _over(account, name, limit, before, more)
        self.settle(accounts, attempt, wanted)
        return None

    def settle(self, accounts: Sequence[Account], attempt: str, spent: Spent) -> None:
        """Put what an attempt really cost in place of what it reserved."""
        old, new = self.entries.get(attempt, _NOTHING), _amount(spent)
        if new != old:
            self.entries[attempt] = new
        for account in accounts if old != new else ():
            total = self.totals.get(account.key, _NOTHING)
            usd, steps, tokens = (so_far - out + into for so_far, out, into in zip(total, old, new, strict=True))
            self.totals[account.key] = usd, steps, tokens

    def _left(self, account: Account) -> tuple[float | None, int | None]:
        """The USD and the tokens that an account can still spend."""
        most_usd, _, most_tokens = _limits(account.budget)
        usd, _, tokens = self.totals.get(account.key, _NOTHING)
        usd_left = None if most_usd is None else (most_usd - usd) / _NANO
        return usd_left, None if most_tokens is None else most_tokens - tokens


def reservation(state: State, step_id: str, attempt: int, tool: ToolRef, ceiling: Budget | None = None) -> Charge:
    step = state.steps[step_id]
    amount = Spent(usd=tool.cost_usd, steps=int(attempt == 1), tokens=tool.cost_tokens)
    return Charge(accounts_of(state, step, ceiling), f"{state.start.run}.{step.index}.{attempt}", amount)


def cost_of(tool: ToolRef, reply: AttemptReply) -> Spent:
    """What an attempt cost: what the tool charged, or else what its manifest says."""
    if reply.usd is not None:
        return Spent(usd=reply.usd, tokens=reply.tokens)
    return Spent(usd=tool.cost_usd, tokens=tool.cost_tokens) if reply.ran else Spent()


def cap(state: State, decision: PolicyDecision) -> Capped | None:
    """The fact that lowers a task's budget to its caller's ceiling, if it is above that."""
    if (ceiling := decision.ceiling) is None:
        return None
    if ceiling.seconds is not None:
        left = max(round(ceiling.seconds - state.seconds_before, 3), 0.001)
        ceiling = msgspec.structs.replace(ceiling, seconds=left)
    budget = lowest(state.budget, ceiling)
    return None if budget == state.budget else Capped(budget=budget, policy=decision.policy)


def metered(charge: Charge, meter: Meter, input: bytes) -> Charge:
    """The charge for a call to a model with this input."""
    # In the prompt, each `<` of the data is escaped.
    prompt = meter.fixed_tokens + estimate_tokens(input.replace(b"<", b"\\u003c"))
    return charge._replace(amount=Spent(steps=charge.amount.steps, tokens=prompt), meter=meter)


def may_be_overspent(state: State) -> bool:
    """Whether even a free step must be checked against the ledger.

    A tool can charge what it never declared, and a task's journal does not show what the rest of its family has spent.
    """
    return bool(state.spent.usd or state.start.parent or state.has_subtasks)


def accounts_of(state: State, step: StepState, ceiling: Budget | None = None) -> list[Account]:
    """All that a step spends from, starting with the topmost task's budget, which the caller's ceiling bounds."""
    run = state.start.run
    above = state.start.parent.accounts if state.start.parent else []
    top, *rest = [*above, Account(run, state.budget)]
    if step.is_part_of_undo:
        # The task may have failed for lack of budget, so its undos get as much again.
        return [Account(top.key, Budget()), Account(top.key + _UNDO, lowest(top.budget, ceiling))]
    while step.workflow:  # A workflow's budget is for its calls.
        step = step.workflow
    own = [Account(f"{run}.{(step.loop or step).index}", step.shown.budget)] if step.shown.budget else []
    serves_undo = any(account.key.endswith(_UNDO) for account in rest)
    return [Account(top.key, lowest(top.budget, None if serves_undo else ceiling)), *rest, *own]


def lowest(budget: Budget, ceiling: Budget | None) -> Budget:
    caps = msgspec.to_builtins(ceiling) if ceiling else {}
    lower = {name: cap for name, cap in caps.items() if getattr(budget, name) is None or cap < getattr(budget, name)}
    return msgspec.structs.replace(budget, **lower)


def _amount(spent: Spent) -> Amount:
    return round(spent.usd * _NANO), spent.steps, spent.tokens


def _limits(budget: Budget) -> tuple[int | None, ...]:
    return None if budget.usd is None else round(budget.usd * _NANO), budget.steps, budget.tokens


def _over(account: Account, name: str, *figures: int) -> Error:
    limit, used, more = (f"{figure / (_NANO if name == 'usd' else 1):,.12g}" for figure in figures)
    whose, way = ("a step", "") if "." in account.key else ("a task", ", or the caller's ceiling in the policy")
    return Error(
        "over_budget",
        f"The budget of {whose} allows {limit} {name.replace('usd', 'USD')}. {used} is spent or reserved, "
        f"and this step needs {more} more. Raise budget.{name}{way}.",
    )
