"""A token bucket for each name."""

import time
from collections import OrderedDict

_BURST_SECONDS = 10
_MOST_NAMES = 10_000


class RateLimiter:
    """Each name may use `rate` a second, and save up ten seconds' worth."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._burst = max(rate * _BURST_SECONDS, 1)
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def take(self, name: str) -> float:
        """0 if it may go ahead, and else the seconds until it may."""
        now = time.monotonic()
        left, then = self._buckets.pop(name, (self._burst, now))
        left = min(left + (now - then) * self.rate, self._burst)
        self._buckets[name] = left - (left >= 1), now
        if len(self._buckets) > _MOST_NAMES:
            self._buckets.popitem(last=False)
        return 0 if left >= 1 else (1 - left) / self.rate
