"""Keeps all of an agent's replicas together within a provider's rate limit."""

import asyncio
import logging
import math
import time

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.providers.environment import setting
from taskyard.providers.limits import FORMAT, Bookings, parse_limits
from taskyard.runtime.service import Node, current_node

log = logging.getLogger(__name__)

_LONGEST_WAIT = 10.0
_SHARING_SECONDS = 5.0


class RateLimiter:
    """A request books its time by compare-and-set, and sleeps until then, so a replica that dies holds nobody up."""

    def __init__(self, name: str, key: str, limit: str) -> None:
        self._name = name
        self._key = subjects.encode_id(key.lower())
        self._variable = f"TASKYARD_{key}_RATE_LIMIT"
        self._stated = setting(self._variable) or limit
        self._limits = parse_limits(self._stated, self._variable)
        self._node = current_node.get()
        self._bookings = Bookings()
        self._lock = asyncio.Lock()
        self._alone = False

    async def wait(self) -> None:
        """Return when one request may be sent, or raise `rate_limited` if that is too far off."""
        if not self._limits:
            return
        async with self._lock:
            at = await self._book_with_others(self._node) if self._node else None
            if at is None:
                at, self._bookings = self._book(self._bookings)
        await asyncio.sleep(max(at - time.time(), 0))

    def _book(self, bookings: Bookings) -> tuple[float, Bookings]:
        now = time.time()
        at = bookings.next_free(self._limits, now)
        if at - now > _LONGEST_WAIT:
            raise ToolError(
                "rate_limited",
                f"{self._name}'s rate limit of {self._stated} is used up. "
                f"Try again in {math.ceil(at - now)} s, or set {self._variable} if your plan allows more.",
                retry_after=at - now,
            )
        return at, bookings.with_one(self._limits, at, now)

    async def _book_with_others(self, node: Node) -> float | None:
        """Book a time in the shared bucket, or give None if that fails. The replica then counts by itself."""
        at = 0.0

        async def book(stored: Bookings | None) -> Bookings:
            nonlocal at
            if stored and stored.format != FORMAT:
                raise TaskyardError("conflict", f"Other replicas write format {stored.format}, and it reads {FORMAT}.")
            at, bookings = self._book(stored or Bookings())
            return bookings

        bucket = Bucket(node.bus, streams.PACES, Bookings, direct=True)
        try:
            async with asyncio.timeout(_SHARING_SECONDS):
                _, booked = await bucket.update(f"{node.name}.{self._key}", book)
            self._bookings, self._alone = booked.value or Bookings(), False
            return at
        except ToolError:
            raise
        except (TaskyardError, TimeoutError, msgspec.DecodeError) as error:
            if not self._alone:
                log.warning("This replica paces %s alone for now. %s", self._name, str(error) or "NATS was too slow.")
            self._alone = True
            return None
