"""The planner's one clock. An event loop with virtual time can stand in for it."""

import time
from contextvars import ContextVar
from typing import Protocol


class Clock(Protocol):
    def time_ns(self) -> int: ...

    def monotonic(self) -> float: ...


current: ContextVar[Clock] = ContextVar("clock", default=time)


def now() -> float:
    """The time, as exactly as an event stores it."""
    return current.get().time_ns() // 1000 / 1e6


def monotonic() -> float:
    """For measuring how long something took."""
    return current.get().monotonic()
