"""The one clock that services read. `taskyard.testing.mesh` puts in its place one that a test can set forward.

Whatever a task can wait for goes by `now` and `call_at`: a sleep, a timeout of a wait, the pause before a retry.
Whatever watches over work in progress goes by `monotonic` and asyncio's own timers, which never skip: a lease,
a heartbeat, a tool's timeout.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The machine's own."""

    skips: Sequence[tuple[float, float]] = ()

    def time_ns(self) -> int:
        return time.time_ns()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_at(self, moment: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(moment - self.time_ns() / 1e9, callback)


current: ContextVar[Clock] = ContextVar("clock", default=Clock())  # noqa: B039 (it has no state)


def now() -> float:
    """The seconds since 1970, as exactly as an event stores them."""
    return current.get().time_ns() // 1000 / 1e6


def monotonic() -> float:
    """For measuring how long something took."""
    return current.get().monotonic()


def call_at(moment: float, callback: Callable[[], object]) -> Timer:
    """Call back on the event loop when `now` reaches a moment."""
    return current.get().call_at(moment, callback)


def skips() -> Sequence[tuple[float, float]]:
    """A live list of each moment that a test has skipped, with the seconds skipped so far. Elsewhere it is empty."""
    return current.get().skips
