"""Reserves before a step and settles after it, in one ledger for a task and all its sub-tasks."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError, persist
from taskyard.contract import Budget, Spent
from taskyard.errors import Error
from taskyard.journal.facts import Account
from taskyard.journal.state import State
from taskyard.manifest import ToolRef
from taskyard.messages import Outcome, encode
from taskyard_planner.core.ledger import Ledger, accounts_of
from taskyard_planner.core.review import cost_of

T = TypeVar("T")

_REMEMBERED = 256


class Charge(NamedTuple):
    accounts: list[Account]
    attempt: str
    amount: Spent


def reservation(state: State, step_id: str, attempt: int, tool: ToolRef, ceiling: Budget | None = None) -> Charge:
    step = state.steps[step_id]
    amount = Spent(usd=tool.cost_usd, steps=int(attempt == 1), tokens=tool.cost_tokens)
    return Charge(accounts_of(state, step, ceiling), f"{state.start.run}.{step.index}.{attempt}", amount)


def needs_ledger(state: State, charge: Charge) -> bool:
    """Most steps are free, and no budget counts them. Those cost no round trip."""
    counted = any(account.budget.steps is not None or account.budget.tokens is not None for account in charge.accounts)
    return bool(counted or charge.amount.usd or charge.amount.tokens or state.spent.usd)


class Spending:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        # Only so that this planner's tasks do not race each other. Compare-and-set is what makes it right.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._written: dict[str, jetstream.Stored] = {}

    async def reserve(self, charges: Sequence[Charge]) -> list[Error | None]:
        """For steps of one task, in order."""
        return await self._change(charges[0], lambda ledger: [ledger.reserve(*charge) for charge in charges])

    async def settle(self, state: State, step_id: str, attempt: int, tool: ToolRef, outcome: Outcome) -> None:
        cost = cost_of(tool, outcome)
        if (cost.usd, cost.tokens) != (tool.cost_usd, tool.cost_tokens):
            reserved = reservation(state, step_id, attempt, tool)
            spent = msgspec.structs.replace(cost, steps=reserved.amount.steps)
            await self._change(reserved, lambda ledger: ledger.settle(reserved.accounts, reserved.attempt, spent))

    async def _change(self, charge: Charge, change: Callable[[Ledger], T]) -> T:
        # Among the topmost task's blobs, so that it lasts as long as that task does.
        subject = blobs.prefix(blobs.MESH, charge.accounts[0].key) + "ledger"
        async with self._locks.setdefault(subject, asyncio.Lock()):
            # What we last wrote is nearly always current, and the write says so if it is not.
            stored = self._written.pop(subject, None)
            while True:
                ledger = msgspec.json.decode(stored.body, type=Ledger) if stored else Ledger()
                outcome, body = change(ledger), encode(ledger)
                try:
                    sequence = await jetstream.store(self._bus, subject, body, after=stored.sequence if stored else 0)
                except jetstream.ConflictError:
                    pass
                except UnavailableError:
                    await asyncio.sleep(0.2)
                else:
                    self._written[subject] = jetstream.Stored(subject, sequence, body)
                    if len(self._written) > _REMEMBERED:
                        del self._written[next(iter(self._written))]
                    return outcome
                stored = await persist(partial(jetstream.get_last, self._bus, streams.BLOBS, subject))
