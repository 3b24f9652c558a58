"""Lets a call start only within its tool's rate, and while no other call has the value of its exclusive input.

Planners put queued steps in order, but the replica books the rate and takes the key, by compare-and-set, and hands back
an attempt that is too soon. So neither a backlog at the agent nor two limiters at once can break a limit.
"""

import asyncio
import contextlib
import math
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import partial

import msgspec

from taskyard import clock
from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.retry import retry
from taskyard.contract import limits
from taskyard.contract.manifest import Manifest
from taskyard.runtime import threads
from taskyard.runtime.service import Node

_PATIENCE_SECONDS = 0.25
"""A call waits this long in its worker's slot. For any longer wait it goes back to the planner."""
_POLL_SECONDS = 0.05
_MARGIN = 1.02
"""Calls reach a provider with some jitter, so they are spaced a little wider than the rate."""
_MOST_BOOKINGS = 3
"""If NATS is so slow that every booking comes back late, calls are spaced all the same, and must not starve."""


class TooSoonError(Exception):
    def __init__(self, reason: limits.QueueReason, seconds: float) -> None:
        self.reason = reason
        self.seconds = seconds


class _LastCall(msgspec.Struct):
    format: int
    at: float


class _Lease(msgspec.Struct):
    format: int
    attempt: str
    holder: str
    since: float
    until: float


class Gate:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._last_calls = Bucket(node.bus, streams.CLAIMS, _LastCall, direct=True)
        self._booking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def pace(self, tool: Manifest) -> float:
        """Wait for a moment that no other call of the tool has, and give it. Or raise `TooSoonError`."""
        if tool.rate is None:
            return math.inf
        interval, at = limits.interval_of(tool.rate) * _MARGIN, 0.0

        async def book(last: _LastCall | None) -> _LastCall:
            nonlocal at
            at = max(clock.now(), last.at + interval if last else 0.0)
            if (left := at - clock.now()) > _PATIENCE_SECONDS:
                raise TooSoonError("rate", left)
            return _LastCall(limits.LIMITS_FORMAT, at)

        key = f"{self._node.name}.rate-{limits.exclusive_key(tool.name, None)}"
        async with self._booking[tool.name]:
            await retry(partial(self._last_calls.update, key, book))
        await asyncio.sleep(min(at - clock.now(), _PATIENCE_SECONDS))
        return at

    async def keep_pace(self, tool: Manifest, booked: float) -> None:
        """Book again for a call that was held up past its moment, or it would start in a burst with the next ones."""
        slack = max(_PATIENCE_SECONDS, limits.interval_of(tool.rate) * (_MARGIN - 1)) if tool.rate else math.inf
        for _ in range(_MOST_BOOKINGS - 1):
            if clock.now() - booked > slack:
                booked = await self.pace(tool)


class KeyLease:
    """One delivery's hold on a value of an exclusive input. It lapses unless it is renewed."""

    def __init__(self, node: Node, key: str, attempt: str) -> None:
        self._node = node
        self._bucket = Bucket(node.bus, streams.CLAIMS, _Lease, direct=True)
        self._key = f"{node.name}.key-{key}"
        self._attempt = attempt
        self._me = uuid.uuid4().hex
        self._seconds = node.settings.claim_seconds
        self._since = time.time()

    async def take(self, lend_slot: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        """Get the key, or raise `TooSoonError`."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while other := await self._write(self._seconds):
            if other.attempt == self._attempt:  # An earlier delivery has it, and either reports or has died.
                with lend_slot():
                    await asyncio.sleep(_PATIENCE_SECONDS)
            elif time.monotonic() < give_up:
                await asyncio.sleep(_POLL_SECONDS)
            else:
                raise TooSoonError("exclusive", min(max((time.time() - other.since) / 4, 0.5), self._seconds))

    @contextlib.asynccontextmanager
    async def holding(self, timeout: float, on_loss: Callable[[], object]) -> AsyncIterator[None]:
        """Keep the key for the block, and for any thread that the block had to leave running."""
        renewal = asyncio.create_task(self._renew(on_loss))
        started: list[threading.Event] = []
        token, deadline = threads.started.set(started), time.monotonic() + timeout
        release = partial(self._release, renewal, started, deadline)
        try:
            yield
        except asyncio.CancelledError:
            self._node.spawn(release())
            raise
        except BaseException:
            await release()
            raise
        else:
            if all(ended.is_set() for ended in started):
                await release()  # Before the reply, so that the next call finds the key free.
            else:
                self._node.spawn(release())
        finally:
            threads.started.reset(token)

    async def _renew(self, on_loss: Callable[[], object]) -> None:
        while True:
            await asyncio.sleep(self._seconds / 5)
            if await self._write(self._seconds):
                on_loss()
                return

    async def _release(self, renewal: asyncio.Task[None], started: list[threading.Event], deadline: float) -> None:
        # A thread that is stuck gets the tool's timeout and one lease more. It must not block its key for good.
        try:
            while time.monotonic() < deadline + self._seconds and not all(ended.is_set() for ended in started):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            renewal.cancel()
        await self._write(-self._seconds)

    async def _write(self, seconds: float) -> _Lease | None:
        """Hold the key for this long from now. If another delivery holds it, give that one's lease."""

        async def unless_held(lease: _Lease | None) -> _Lease | None:
            now = time.time()
            if lease and lease.holder != self._me and lease.until > now:
                return None
            return _Lease(limits.LIMITS_FORMAT, self._attempt, self._me, self._since, now + seconds)

        before, after = await retry(partial(self._bucket.update, self._key, unless_held))
        return before.value if after is before else None
