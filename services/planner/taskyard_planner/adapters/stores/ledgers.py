"""Keeps one ledger for a task and all its sub-tasks. A step's cost is reserved before it, and settled after it.

It is written by compare-and-set. Most steps cost nothing and never write to it, and they read it only if the task has
spent something, or has a parent or a sub-task. Every 64 entries are set aside in a blob, so that a write stays small.
"""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
from cachetools import LRUCache, TTLCache

from taskyard.bus import blobs, streams
from taskyard.bus.bucket import Bucket, Entry
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.result import Spent
from taskyard.journal.state import State
from taskyard_planner.engine.budget import Charge, Ledger, cost_of, reservation

T = TypeVar("T")

_REMEMBERED = 256
_PAGE_ENTRIES = 64
"""Each change writes a ledger whole. So a longer one is set aside as a page, in a blob, and a new one begun."""
_ARCHIVES, _ARCHIVE_SECONDS = 32, 300


class _Archive(NamedTuple):
    """A ledger's earlier pages, as far as this planner has read them."""

    pages: set[str]
    merged: Ledger


class LedgerStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._bucket = Bucket(bus, streams.BLOBS, Ledger, is_stream=True)
        # Only so that this planner's tasks do not race each other. Compare-and-set is what makes it right.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._written: LRUCache[str, Entry[Ledger]] = LRUCache(_REMEMBERED)
        self._archives: TTLCache[str, _Archive] = TTLCache(_ARCHIVES, _ARCHIVE_SECONDS)

    async def reserve(self, charges: Sequence[Charge]) -> list[Spent | Error]:
        """For steps of one task, in order: what each has reserved, or why it could not. Free steps write nothing."""
        if not all(charge.is_free for charge in charges):
            return await self._change(charges, lambda ledger: [ledger.grant(charge) for charge in charges])
        ledger = (await retry(partial(self._bucket.get, _subject(charges[0])))).value or Ledger()
        await self._recall(ledger, charges)
        return [ledger.grant(charge) for charge in charges]

    async def settle(self, state: State, step_id: str, attempt: int, tool: ToolRef, reply: AttemptReply) -> None:
        cost = cost_of(tool, reply)
        if (cost.usd, cost.tokens) != (tool.cost_usd, tool.cost_tokens):
            reserved = reservation(state, step_id, attempt, tool)
            spent = msgspec.structs.replace(cost, steps=reserved.amount.steps)
            await self._change([reserved], lambda ledger: ledger.settle(reserved.accounts, reserved.attempt, spent))

    async def _change(self, charges: Sequence[Charge], change: Callable[[Ledger], T]) -> T:
        subject = _subject(charges[0])
        results: list[T] = []

        async def apply(stored: Ledger | None) -> Ledger:
            ledger = stored or Ledger()
            is_long = len(ledger.entries) > _PAGE_ENTRIES
            await self._recall(ledger, charges)
            if is_long:
                page = ledger
                ledger = Ledger(earlier=await blobs.write(self._bus, blobs.MESH, _run(charges[0]), encode(page)))
                _copy(page, ledger, charges)
            results.append(change(ledger))
            return ledger

        async with self._locks.setdefault(subject, asyncio.Lock()):
            # What we last wrote is nearly always current, and the write says so if it is not.
            _, self._written[subject] = await retry(
                lambda: self._bucket.update(subject, apply, self._written.pop(subject, Entry(None, 0)))
            )
        return results[-1]

    async def _recall(self, ledger: Ledger, charges: Sequence[Charge]) -> None:
        """Bring into a ledger what only its earlier pages hold about these charges."""
        if (ref := ledger.earlier) is None:
            return
        subject = _subject(charges[0])
        archive = self._archives[subject] = self._archives.get(subject) or _Archive(set(), Ledger())
        pages = []
        while ref and ref.subject not in archive.pages:
            page = msgspec.json.decode(await blobs.read(self._bus, ref), type=Ledger)
            pages.append((ref.subject, page))
            ref = page.earlier
        for name, page in reversed(pages):
            if name not in archive.pages:  # Another task of the family may have read it meanwhile.
                archive.pages.add(name)
                archive.merged.totals.update(page.totals)
                archive.merged.entries.update(page.entries)
        _copy(archive.merged, ledger, charges)


def _copy(older: Ledger, newer: Ledger, charges: Sequence[Charge]) -> None:
    for charge in charges:
        if charge.attempt in older.entries:
            newer.entries.setdefault(charge.attempt, older.entries[charge.attempt])
        for account in charge.accounts:
            if account.key in older.totals:
                newer.totals.setdefault(account.key, older.totals[account.key])


def _run(charge: Charge) -> str:
    """The topmost task's. A ledger is among that task's blobs, so that it lasts as long."""
    return charge.accounts[0].key


def _subject(charge: Charge) -> str:
    return blobs.prefix(blobs.MESH, _run(charge)) + "ledger"
