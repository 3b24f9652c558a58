"""Counts requests that have a wrong key, and logs a flood of them."""

import logging
import math
import time

from taskyard_gateway.http.rate_limit import RateLimiter

log = logging.getLogger(__name__)

_PER_ADDRESS = 2
_IN_ALL = 20
"""Wrong keys a second, which also limits one who sends from many addresses."""
_LOG_SECONDS = 10


class WrongKeys:
    def __init__(self) -> None:
        self._by_address = RateLimiter(_PER_ADDRESS)
        self._in_all = RateLimiter(_IN_ALL)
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
