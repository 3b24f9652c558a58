"""Keeps one ledger for a task and all its sub-tasks. A step's cost is reserved before it, and settled after it."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from cachetools import LRUCache

from taskyard.bus import blobs, streams
from taskyard.bus.bucket import Bucket, Entry
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import AttemptReply
from taskyard.contract.result import Spent
from taskyard.journal.state import State
from taskyard_planner.engine.budget import Charge, Ledger, cost_of, reservation

T = TypeVar("T")

_REMEMBERED = 256


class LedgerStore:
    def __init__(self, bus: Bus) -> None:
        self._bucket = Bucket(bus, streams.BLOBS, Ledger, is_stream=True)
        # Only so that this planner's tasks do not race each other. Compare-and-set is what makes it right.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._written: LRUCache[str, Entry[Ledger]] = LRUCache(_REMEMBERED)

    async def reserve(self, charges: Sequence[Charge]) -> list[Spent | Error]:
        """For steps of one task, in order: what each has reserved, or why it could not. Free steps write nothing."""
        if not all(charge.is_free for charge in charges):
            return await self._change(charges[0], lambda ledger: [ledger.grant(charge) for charge in charges])
        ledger = (await retry(partial(self._bucket.get, _subject(charges[0])))).value or Ledger()
        return [ledger.grant(charge) for charge in charges]

    async def settle(self, state: State, step_id: str, attempt: int, tool: ToolRef, reply: AttemptReply) -> None:
        cost = cost_of(tool, reply)
        if (cost.usd, cost.tokens) != (tool.cost_usd, tool.cost_tokens):
            reserved = reservation(state, step_id, attempt, tool)
            spent = msgspec.structs.replace(cost, steps=reserved.amount.steps)
            await self._change(reserved, lambda ledger: ledger.settle(reserved.accounts, reserved.attempt, spent))

    async def _change(self, charge: Charge, change: Callable[[Ledger], T]) -> T:
        subject = _subject(charge)
        results: list[T] = []

        async def apply(ledger: Ledger | None) -> Ledger:
            results.append(change(ledger := ledger or Ledger()))
            return ledger

        async with self._locks.setdefault(subject, asyncio.Lock()):
            # What we last wrote is nearly always current, and the write says so if it is not.
            _, self._written[subject] = await retry(
                lambda: self._bucket.update(subject, apply, self._written.pop(subject, Entry(None, 0)))
            )
        return results[-1]


def _subject(charge: Charge) -> str:
    """Among the topmost task's blobs, so that the ledger lasts as long as that task does."""
    return blobs.prefix(blobs.MESH, charge.accounts[0].key) + "ledger"
