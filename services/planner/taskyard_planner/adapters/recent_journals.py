"""Keeps journals for a while after their use. Reading one afresh at each wake would make a loop quadratic.

A journal is kept for up to a minute. Before each use, the planner checks that its last message is still stored, and
reads on from there. So a loop that wakes less often than that is read from its start each time, and two planners that
race to append to one task each fold its journal again.
"""

import asyncio
import weakref

from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.journal.store import Journal

_LEAST_EVENTS = 16
"""A shorter journal is quick to read, and is never kept."""
_SECONDS_AN_EVENT, _MOST_SECONDS = 0.05, 60.0
"""The longer a journal is, the longer it is kept. So a waiting task of the usual size is let go in a second or two."""
_MOST_WEIGHT = 300_000
"""For all of them together. An event weighs 1, and so does a kilobyte of outputs."""
_COPIES = 2
"""One for the task's runner, and one for the wakes that come while it runs."""


class RecentJournals:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._kept: dict[Journal, tuple[int, asyncio.TimerHandle]] = {}
        """Each one's weight, and the timer that drops it. The oldest is first."""
        self._weight = 0
        self._spares: dict[str, list[Journal]] = {}
        """Those that `take` may give, by subject."""
        self._views: weakref.WeakValueDictionary[str, Journal] = weakref.WeakValueDictionary()
        """Those that are kept or in use, so that requests which come together share one reading."""
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def turn(self, caller: str, task_id: str) -> asyncio.Lock:
        """Hold this around `take`, so that the wakes of one task use one copy in turn."""
        return self._turns.setdefault(subjects.journal(caller, task_id), asyncio.Lock())

    async def take(self, caller: str, task_id: str) -> Journal:
        """A strict cursor that nobody else has."""
        while spares := self._spares.get(subjects.journal(caller, task_id)):
            self._drop(journal := spares[-1])
            if await journal.is_intact():
                return journal
        return Journal(self._bus, caller, task_id, strict=True)

    async def view(self, caller: str, task_id: str) -> Journal:
        """A cursor that others may be reading too. Neither append to it, nor apply a fact to its state."""
        journal = self._views.get(subjects.journal(caller, task_id))
        if journal is None or not await journal.is_intact():
            journal = Journal(self._bus, caller, task_id)
            self._views[journal.subject] = journal
        return journal

    def keep(self, journal: Journal, *, if_finished: bool = False) -> None:
        """Keep a cursor from `take` or `view` if its task is unfinished. Whoever took one must be done with it.

        `if_finished` is for a view that someone is reading page by page.
        """
        self._drop(journal)
        if len(journal.entries) < _LEAST_EVENTS or (state := journal.latest()) is None:
            return
        if state.finish and not if_finished:
            for copy in (*self._spares.get(journal.subject, ()), self._views.get(journal.subject, journal)):
                self._drop(copy)
            return
        if journal.strict:
            (spares := self._spares.setdefault(journal.subject, [])).append(journal)
            if len(spares) > _COPIES:
                self._drop(spares[0])
        elif self._views.get(journal.subject) is not journal:
            return
        weight = len(journal.entries) + state.outputs_size // 1000
        seconds = min(len(journal.entries) * _SECONDS_AN_EVENT, _MOST_SECONDS)
        self._kept[journal] = weight, asyncio.get_running_loop().call_later(seconds, self._drop, journal)
        self._weight += weight
        while self._weight > _MOST_WEIGHT:
            self._drop(next(iter(self._kept)))

    def _drop(self, journal: Journal) -> None:
        if kept := self._kept.pop(journal, None):
            self._weight -= kept[0]
            kept[1].cancel()
            if journal.strict:
                self._spares[journal.subject].remove(journal)
                if not self._spares[journal.subject]:
                    del self._spares[journal.subject]
