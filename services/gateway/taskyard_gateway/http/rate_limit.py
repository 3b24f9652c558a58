"""A token bucket for each name."""

import time

from cachetools import LRUCache

_BURST_SECONDS = 10
_MAX_NAMES = 10_000


class RateLimiter:
    """Each name may use `rate` a second, and save up ten seconds' worth."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._burst = max(rate * _BURST_SECONDS, 1)
        self._buckets: LRUCache[str, tuple[float, float]] = LRUCache(_MAX_NAMES)

    def take(self, name: str) -> float:
        """Take a token, and give 0. If there is none, give the seconds until there is."""
        now = time.monotonic()
        left, then = self._buckets.get(name, (self._burst, now))
        left = min(left + (now - then) * self.rate, self._burst)
        self._buckets[name] = left - (left >= 1), now
        return 0 if left >= 1 else (1 - left) / self.rate
