"""Rate limits, and when they allow the next request. No clock and no I/O."""

import math
import re

from msgspec import Struct

from taskyard.contract.errors import ToolError

FORMAT = 1
Limits = dict[int, int]
"""For a window of so many seconds, the most requests in it."""

_WINDOWS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3_600, "hour": 3_600, "day": 86_400}
_TICKS = 100
# Seconds added to each window, since requests take unequal times to arrive and the provider counts arrivals.
_MARGIN = 0.15


class Bookings(Struct, frozen=True):
    """The requests that are made or planned. They are counted in 100 ticks a window, which bounds the size."""

    format: int = FORMAT
    windows: dict[int, dict[int, int]] = {}
    """For each window, the count in each of its ticks."""

    def next_free(self, limits: Limits, now: float) -> float:
        """The earliest time at which one more request keeps every sliding window within its limit."""
        free = now
        for window, room in limits.items():
            for tick, count in sorted(self.windows.get(window, {}).items(), reverse=True):
                room -= count
                if room <= 0:
                    free = max(free, _expiry(window, tick))
                    break
        return free

    def with_one(self, limits: Limits, at: float, now: float) -> "Bookings":
        windows = {}
        for window in limits:
            counts = {tick: n for tick, n in self.windows.get(window, {}).items() if _expiry(window, tick) > now}
            tick = math.ceil(at * _TICKS / window)
            windows[window] = counts | {tick: counts.get(tick, 0) + 1}
        return Bookings(windows=windows)


def parse_limits(text: str, variable: str) -> Limits:
    """From `30/s, 60/min`, or `off`."""
    limits = {}
    for part in [] if text.lower() == "off" else text.lower().split(","):
        found = re.fullmatch(r"\s*([1-9][0-9]{0,11})\s*/\s*([a-z]+)\s*", part)
        if not found or found[2] not in _WINDOWS:
            raise ToolError("invalid_input", f"{variable} must be off, or limits such as 5/s,100/min,900/h,5000/day.")
        limits[_WINDOWS[found[2]]] = int(found[1])
    return limits


def _expiry(window: int, tick: int) -> float:
    return tick * window / _TICKS + window + _MARGIN
