"""Counts requests that have a wrong key, and logs a flood of them."""

import logging
import math
import time

from taskyard_gateway.http.rate_limit import RateLimiter

log = logging.getLogger(__name__)

_ADDRESSES = 10
"""All addresses together get the rate of this many, which limits one who sends from many."""
_LOG_SECONDS = 10


class WrongKeys:
    def __init__(self, rate: float) -> None:
        self._by_address = RateLimiter(rate)
        self._in_all = RateLimiter(rate * _ADDRESSES)
        self._seen = 0
        self._logged_at = -math.inf

    def count(self, address: str) -> float:
        """Count a wrong key. Gives 0 within the limits, and else the seconds for which its sender should wait."""
        self._seen += 1
        wait = self._by_address.take(address) or self._in_all.take("")
        if wait and time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            log.warning(
                "Too many wrong keys: %d since the start, the latest from %r. They get 429.", self._seen, address
            )
        return wait
