"""Fairness between callers: they start tasks in turn, and none can fill an agent's queue."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable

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
        self._out: dict[Hashable, int] = {}
        self._lines: dict[Hashable, deque[asyncio.Future[None]]] = {}

    async def take(self, key: Hashable) -> None:
        """Wait for a place, which must then be given back."""
        if (out := self._out.get(key, 0)) < self._cap:
            self._out[key] = out + 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(key, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back(key)
            raise

    def give_back(self, key: Hashable) -> None:
        line = self._lines.get(key)
        while line:
            if not (turn := line.popleft()).done():
                return turn.set_result(None)
        self._out[key] -= 1
        if not self._out[key]:
            del self._out[key]
            self._lines.pop(key, None)
        return None
