"""Fairness between callers: they take turns to start tasks, so one caller's backlog does not delay another's task."""

import asyncio
import heapq
import itertools
from collections import OrderedDict

_STARTING_AT_ONCE = 64


class Ticket:
    """A task's place in its caller's line. It is admitted, and then released once the task's start is stored."""

    def __init__(self, admission: "Admission") -> None:
        self._admission = admission
        self._admitted = asyncio.Event()
        self._waiting = True

    def admit(self) -> None:
        if self._waiting:
            self._waiting = False
            self._admission.starting.add(self)
            self._admitted.set()

    async def wait(self) -> None:
        await self._admitted.wait()

    def release(self) -> None:
        self._waiting = False
        if self in self._admission.starting:
            self._admission.starting.remove(self)
            self._admission.admit_next()


class Admission:
    """Admits tasks from each caller's line in turn, while few enough are starting. A line is in order of priority."""

    def __init__(self) -> None:
        self.starting: set[Ticket] = set()
        self._lines: OrderedDict[str, list[tuple[int, int, Ticket]]] = OrderedDict()
        self._arrivals = itertools.count()

    def join(self, caller: str, priority: int = 0) -> Ticket:
        ticket = Ticket(self)
        heapq.heappush(self._lines.setdefault(caller, []), (-priority, next(self._arrivals), ticket))
        self.admit_next()
        return ticket

    def admit_next(self) -> None:
        while self._lines and len(self.starting) < _STARTING_AT_ONCE:
            caller, line = self._lines.popitem(last=False)
            heapq.heappop(line)[-1].admit()
            if line:
                self._lines[caller] = line
