"""An event loop in which time passes only when there is nothing to do, and then at once."""

import asyncio
import selectors
from collections.abc import Coroutine
from typing import Any, TypeVar

from taskyard import clock

T = TypeVar("T")


class _VirtualClock(selectors.SelectSelector, clock.Clock):
    """The loop waits for its next timer in `select`, so that is where time skips ahead."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self._start_ns = round(start * 1e9)
        self._elapsed = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("Every task is waiting, and no timer is set.")
        self._elapsed += timeout
        return []

    def monotonic(self) -> float:
        return self._elapsed

    def time_ns(self) -> int:
        return self._start_ns + round(self._elapsed * 1e9)


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """It does no I/O, and waits for no thread. `start` is in seconds since 1970."""

    def __init__(self, start: float) -> None:
        self._clock = _VirtualClock(start)
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.monotonic()

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """Like `asyncio.run`, with this loop's time as the planner's clock."""
        token = clock.current.set(self._clock)
        try:
            with asyncio.Runner(loop_factory=lambda: self) as runner:
                return runner.run(main)
        finally:
            clock.current.reset(token)
