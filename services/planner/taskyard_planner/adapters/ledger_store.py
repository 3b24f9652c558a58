"""Reserves before a step and settles after it, in one ledger for a task and all its sub-tasks."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError, retry
from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import AttemptReply, encode
from taskyard.contract.result import Spent
from taskyard.journal.state import State
from taskyard_planner.engine.budget import Charge, Ledger, reservation
from taskyard_planner.engine.steps.retry_policy import cost_of

T = TypeVar("T")

_REMEMBERED = 256


class LedgerStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        # Only so that this planner's tasks do not race each other. Compare-and-set is what makes it right.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._written: dict[str, jetstream.Stored] = {}

    async def reserve(self, charges: Sequence[Charge]) -> list[Spent | Error]:
        """For steps of one task, in order: what each has reserved, or why it could not."""
        return await self._change(charges[0], lambda ledger: [ledger.grant(charge) for charge in charges])

    async def check(self, charges: Sequence[Charge]) -> list[Spent | Error]:
        """The same for steps that need no reservation, with no write."""
        ledger = _decode(await self._read(_subject(charges[0])))
        return [ledger.grant(charge) for charge in charges]

    async def settle(self, state: State, step_id: str, attempt: int, tool: ToolRef, outcome: AttemptReply) -> None:
        cost = cost_of(tool, outcome)
        if (cost.usd, cost.tokens) != (tool.cost_usd, tool.cost_tokens):
            reserved = reservation(state, step_id, attempt, tool)
            spent = msgspec.structs.replace(cost, steps=reserved.amount.steps)
            await self._change(reserved, lambda ledger: ledger.settle(reserved.accounts, reserved.attempt, spent))

    async def _change(self, charge: Charge, change: Callable[[Ledger], T]) -> T:
        subject = _subject(charge)
        async with self._locks.setdefault(subject, asyncio.Lock()):
            # What we last wrote is nearly always current, and the write says so if it is not.
            stored = self._written.pop(subject, None)
            while True:
                ledger = _decode(stored)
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
                stored = await self._read(subject)

    async def _read(self, subject: str) -> jetstream.Stored | None:
        return await retry(partial(jetstream.get_last, self._bus, streams.BLOBS, subject))


def _subject(charge: Charge) -> str:
    """Among the topmost task's blobs, so that the ledger lasts as long as that task does."""
    return blobs.prefix(blobs.MESH, charge.accounts[0].key) + "ledger"


def _decode(stored: jetstream.Stored | None) -> Ledger:
    return msgspec.json.decode(stored.body, type=Ledger) if stored else Ledger()
