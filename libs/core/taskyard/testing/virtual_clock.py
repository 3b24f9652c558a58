"""A clock that runs like the machine's, and can also be set forward."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from taskyard.clock import Clock


@dataclass(order=True)
class _Timer:
    moment: float
    number: int
    callback: Callable[[], object] | None = field(compare=False)

    def cancel(self) -> None:
        self.callback = None


class VirtualClock(Clock):
    def __init__(self) -> None:
        self.skips: list[tuple[float, float]] = []
        # The machine's time of day may be set back, and this one never is.
        self._origin_ns = time.time_ns() - time.monotonic_ns()
        self._skipped_ns = 0
        self._timers: list[_Timer] = []
        self._numbers = itertools.count()
        self._alarm: asyncio.TimerHandle | None = None

    def time_ns(self) -> int:
        return self._origin_ns + time.monotonic_ns() + self._skipped_ns

    def now(self) -> float:
        return self.time_ns() / 1e9

    def call_at(self, moment: float, callback: Callable[[], object]) -> _Timer:
        heapq.heappush(self._timers, timer := _Timer(moment, next(self._numbers), callback))
        self._set_alarm()
        return timer

    def until_next_timer(self) -> float:
        """The seconds until a timer is due. Infinite if none is set."""
        while self._timers and self._timers[0].callback is None:
            heapq.heappop(self._timers)
        return max(0.0, self._timers[0].moment - self.now()) if self._timers else float("inf")

    def skip(self, seconds: float) -> None:
        """Set the clock forward, and call the timers that are then due, in order."""
        if seconds > 0:
            middle = self.now() + seconds / 2  # Whatever happens before or after a skip is clear of its middle.
            self._skipped_ns += round(seconds * 1e9)
            self.skips.append((middle, self._skipped_ns / 1e9))
        self._call_due()

    def close(self) -> None:
        self._timers.clear()
        self._set_alarm()

    def _call_due(self) -> None:
        while self.until_next_timer() == 0:
            if callback := heapq.heappop(self._timers).callback:
                callback()
        self._set_alarm()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        seconds = self.until_next_timer()
        self._alarm = asyncio.get_running_loop().call_later(seconds, self._call_due) if self._timers else None
