"""Finds the queued attempts that planners want back: those of a paused tool, and those in a more urgent one's way.

An agent's queue has no priorities. Planners note when they last sent each priority, and a replica passes on an attempt
of the same caller that is older and less urgent. It goes to the back, so no other caller loses a place.
"""

import asyncio
import time
from typing import Generic, TypeVar

import msgspec
from cachetools import TTLCache

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.contract import limits
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.attempts import Attempt

T = TypeVar("T")

_BACKLOG_SECONDS = 0.02
"""An attempt that was taken sooner than this met no queue, so nothing is waiting behind it."""
_MOST_CALLERS = 1024


class Recalls:
    def __init__(self, bus: Bus, agent: str) -> None:
        self._agent = agent
        self._paused = _Cached(bus, limits.PausedTools, limits.PAUSE_CACHE_SECONDS)
        self._priorities = _Cached(bus, limits.Priorities, _BACKLOG_SECONDS)

    async def is_paused(self, tool: str) -> bool:
        paused = await self._paused.get(limits.paused_key(self._agent))
        return paused is not None and (tool in paused.tools or limits.WHOLE_AGENT in paused.tools)

    async def must_yield(self, attempt: Attempt, stored_at: float) -> bool:
        """Whether its caller has since sent this agent a more urgent attempt."""
        if attempt.sent_at is None or time.time() - stored_at < _BACKLOG_SECONDS:
            return False
        found = await self._priorities.get(limits.priorities_key(self._agent, attempt.caller))
        later = found.last_sent.items() if found else ()
        return any(priority > attempt.priority and sent_at > attempt.sent_at for priority, sent_at in later)


class _Cached(Generic[T]):
    def __init__(self, bus: Bus, kind: type[T], seconds: float) -> None:
        self._bucket = Bucket(bus, streams.CLAIMS, kind, direct=True)
        self._values: TTLCache[str, T | None] = TTLCache(_MOST_CALLERS, seconds)
        self._reads: dict[str, asyncio.Task[T | None]] = {}

    async def get(self, key: str) -> T | None:
        """None too if it cannot be read, so that no step waits on this."""
        try:
            return self._values[key]
        except KeyError:
            # The attempts share one read, and go on together. Behind a lock, each would take a turn and a write alone.
            if key not in self._reads:
                self._reads[key] = asyncio.create_task(self._read(key))
        return await asyncio.shield(self._reads[key])

    async def _read(self, key: str) -> T | None:
        try:
            value = (await self._bucket.get(key)).value
        except (TaskyardError, msgspec.DecodeError):
            value = None
        finally:
            del self._reads[key]
        self._values[key] = value
        return value
