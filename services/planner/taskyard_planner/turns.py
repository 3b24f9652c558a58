"""Fairness between callers: they start tasks in turn, and none can fill an agent's queue."""

import asyncio
import contextlib
from collections import Counter, OrderedDict, deque
from collections.abc import AsyncIterator, Hashable

_STARTING_AT_ONCE = 64


class Ticket:
    """A task's place in line. It is called, and then given back once the task's start is stored."""

    def __init__(self, admission: "Admission") -> None:
        self._admission = admission
        self._called = asyncio.Event()
        self.waiting = True
        self._inside = False

    def call(self) -> None:
        if self.waiting:
            self.waiting, self._inside = False, True
            self._admission.inside += 1
            self._called.set()

    async def wait(self) -> None:
        await self._called.wait()

    def give_back(self) -> None:
        self.waiting = False
        if self._inside:
            self._inside = False
            self._admission.inside -= 1
            self._admission.call_next()


class Admission:
    def __init__(self) -> None:
        self.inside = 0
        self._lines: OrderedDict[str, deque[Ticket]] = OrderedDict()

    def join(self, caller: str) -> Ticket:
        ticket = Ticket(self)
        self._lines.setdefault(caller, deque()).append(ticket)
        self.call_next()
        return ticket

    def call_next(self) -> None:
        while self._lines and self.inside < _STARTING_AT_ONCE:
            caller, line = self._lines.popitem(last=False)
            line.popleft().call()
            if line:
                self._lines[caller] = line


class Caps:
    """Bounds what is out under one key, so that other callers' steps and requests are never far back in a queue."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._gates: dict[Hashable, asyncio.Semaphore] = {}
        self._users: Counter[Hashable] = Counter()

    @contextlib.asynccontextmanager
    async def place(self, key: Hashable) -> AsyncIterator[None]:
        if key not in self._gates:
            self._gates[key] = asyncio.Semaphore(self._cap)
        self._users[key] += 1
        try:
            async with self._gates[key]:
                yield
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._gates[key]
