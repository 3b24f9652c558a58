"""Keeps long journals for a while after their use. Reading one afresh at each wake would make a loop quadratic."""

import asyncio
import weakref

from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.journal.store import Journal

_LEAST_EVENTS = 200
"""A shorter journal is quick to read, and is never kept. So a waiting task of the usual size takes no memory."""
_MOST_WEIGHT = 300_000
"""For all of them together. An event weighs 1, and so does a kilobyte of outputs."""
_SECONDS = 60.0
_COPIES = 2
"""One for the task's runner, and one for the wakes that come while it runs."""


class RecentJournals:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._kept: dict[Journal, tuple[int, asyncio.TimerHandle]] = {}
        """Each one's weight, and the timer that drops it. The oldest is first."""
        self._weight = 0
        self._by_use: dict[tuple[str, bool], list[Journal]] = {}
        """By subject, and whether they are `strict`."""
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def turn(self, caller: str, task_id: str) -> asyncio.Lock:
        """Hold this around `take`, so that the wakes of one task use one copy in turn."""
        return self._turns.setdefault(subjects.journal(caller, task_id), asyncio.Lock())

    async def take(self, caller: str, task_id: str) -> Journal:
        """A strict cursor that nobody else has."""
        while copies := self._by_use.get((subjects.journal(caller, task_id), True)):
            self._drop(journal := copies[-1])
            if await journal.is_intact():
                return journal
        return Journal(self._bus, caller, task_id, strict=True)

    async def view(self, caller: str, task_id: str) -> Journal:
        """A cursor that others may be reading too. Neither append to it, nor apply a fact to its state."""
        while copies := self._by_use.get((subjects.journal(caller, task_id), False)):
            if await (journal := copies[-1]).is_intact():
                return journal
            self._drop(journal)
        return Journal(self._bus, caller, task_id)

    def keep(self, journal: Journal) -> None:
        """Keep a cursor if its task is long and unfinished. Whoever took a strict one must be done with it."""
        self._drop(journal)
        if len(journal.entries) < _LEAST_EVENTS or (state := journal.latest()) is None:
            return
        if state.finish:
            for strict in (True, False):
                for copy in list(self._by_use.get((journal.subject, strict), ())):
                    self._drop(copy)
            return
        weight = len(journal.entries) + state.outputs_size // 1000
        self._kept[journal] = weight, asyncio.get_running_loop().call_later(_SECONDS, self._drop, journal)
        self._weight += weight
        (copies := self._by_use.setdefault((journal.subject, journal.strict), [])).append(journal)
        if len(copies) > (_COPIES if journal.strict else 1):
            self._drop(copies[0])
        while self._weight > _MOST_WEIGHT:
            self._drop(next(iter(self._kept)))

    def _drop(self, journal: Journal) -> None:
        if kept := self._kept.pop(journal, None):
            self._weight -= kept[0]
            kept[1].cancel()
            (copies := self._by_use[journal.subject, journal.strict]).remove(journal)
            if not copies:
                del self._by_use[journal.subject, journal.strict]
