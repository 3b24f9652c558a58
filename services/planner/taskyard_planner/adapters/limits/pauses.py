"""Keeps the agents and the tools that operators have paused."""

import asyncio
import math
from collections.abc import Callable
from functools import partial

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import limits
from taskyard.contract.limits import LIMITS_FORMAT, WHOLE_AGENT, Paused, PausedTools
from taskyard_planner.adapters.clock import monotonic

_KEY = "paused"


class Pauses(msgspec.Struct):
    format: int
    paused: list[Paused]

    def holds(self, agent: str, tool: str) -> bool:
        return any(each.agent == agent and each.tool in (tool, WHOLE_AGENT) for each in self.paused)


class PauseStore:
    def __init__(self, bus: Bus) -> None:
        self._bucket = Bucket(bus, streams.LIMITS, Pauses)
        self._for_agents = Bucket(bus, streams.CLAIMS, PausedTools)
        self._copy = Pauses(LIMITS_FORMAT, [])
        self._read_at = -math.inf
        self._reading = asyncio.Lock()

    async def current(self) -> Pauses:
        """As they were a moment ago. It waits out an outage."""
        if self._is_stale():
            async with self._reading:
                if self._is_stale():
                    await retry(self.read)
        return self._copy

    async def read(self) -> Pauses:
        began = monotonic()
        self._copy = (await self._bucket.get(_KEY)).value or Pauses(LIMITS_FORMAT, [])
        self._read_at = began
        return self._copy

    async def change(self, agents: set[str], change: Callable[[list[Paused]], list[Paused]]) -> Pauses:
        """Change the pauses of some agents, and return once every planner and replica goes by the change."""

        async def changed(stored: Pauses | None) -> Pauses:
            return Pauses(LIMITS_FORMAT, change(stored.paused if stored else []))

        await self._bucket.update(_KEY, changed)
        for agent in sorted(agents):
            await self.tell(agent)
        await asyncio.sleep(limits.PAUSE_CACHE_SECONDS * 1.2)
        return await self.read()

    async def tell(self, agent: str) -> None:
        """Bring an agent's own copy up to date. An agent can read no other bucket, and must not change the original."""
        await retry(partial(self._for_agents.update, limits.paused_key(agent), partial(self._copy_for, agent)))

    async def _copy_for(self, agent: str, _: PausedTools | None) -> PausedTools:
        return PausedTools(LIMITS_FORMAT, [each.tool for each in (await self.read()).paused if each.agent == agent])

    def _is_stale(self) -> bool:
        return monotonic() - self._read_at > limits.PAUSE_CACHE_SECONDS
