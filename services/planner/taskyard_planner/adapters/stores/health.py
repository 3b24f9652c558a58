"""Keeps the circuit breaker's state for each tool and caller, in a bucket that all planners share.

It is by caller because a caller's own input or quota can make a tool fail, and that must not stop the others.
"""

import asyncio
import logging
import weakref
from collections.abc import Callable

from cachetools import TTLCache

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket, Entry
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages.attempts import AttemptReply
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.engine import circuit_breaker
from taskyard_planner.engine.circuit_breaker import Health
from taskyard_planner.engine.inputs import Refusal

log = logging.getLogger(__name__)

_TRUST_SECONDS = 0.25
_MOST_COPIES = 4096


class HealthStore:
    def __init__(self, bus: Bus, seconds: float) -> None:
        self._bucket = Bucket(bus, streams.HEALTH, Health)
        self._seconds = seconds
        self._copies: TTLCache[str, Entry[Health]] = TTLCache(_MOST_COPIES, _TRUST_SECONDS, monotonic)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def refusal(self, caller: str, tool: ToolRef) -> Refusal | None:
        """Why a step must not use this tool now. When a pause is over, the first to ask is let through as the probe."""
        if self._is_healthy(caller, tool):
            return None
        before, after = await self._change(
            caller, tool, lambda health: circuit_breaker.after_probe(health, now(), self._seconds)
        )
        return circuit_breaker.refusal(before, tool.name) if after == before else None

    async def pattern(self, caller: str, tool: ToolRef) -> str | None:
        """How the tool has failed this caller lately, for a model that plans."""
        health, _ = await self._change(caller, tool, lambda health: health)
        return circuit_breaker.pattern(health, now())

    async def observe(self, caller: str, tool: ToolRef, reply: AttemptReply) -> None:
        is_recovery = circuit_breaker.is_answer(reply) and not self._is_healthy(caller, tool)
        if not (is_recovery or circuit_breaker.is_fault(reply)):
            return
        before, after = await self._change(
            caller, tool, lambda health: circuit_breaker.after_reply(health, reply, now(), self._seconds)
        )
        if before.is_cooling != after.is_cooling:
            change = "cools off" if after.is_cooling else "is back"
            log.warning("%s of %s %s for %s.", tool.name, tool.agent, change, caller)

    def _is_healthy(self, caller: str, tool: ToolRef) -> bool:
        """Whether it had no faults a moment ago, as nearly every tool has."""
        try:
            health = self._copies[_key(caller, tool)].value
        except KeyError:
            return False
        return health is None or not health.faults

    async def _change(self, caller: str, tool: ToolRef, change: Callable[[Health], Health]) -> tuple[Health, Health]:
        """The health before and after. If it cannot be read, the tool counts as healthy: no step waits on this."""
        key = _key(caller, tool)
        if (copy := self._copies.get(key)) and change(health := copy.value or Health()) == health:
            return health, health
        if not self._seconds or tool.is_run_by_caller or tool.workflow:  # A workflow fails for its calls' faults.
            return Health(), Health()

        async def if_different(stored: Health | None) -> Health | None:
            health = stored or Health()
            return None if (changed := change(health)) == health else changed

        async with self._locks.setdefault(key, asyncio.Lock()):
            copy = self._copies.get(key)
            try:
                before, after = await self._bucket.update(key, if_different, copy)
            except UnavailableError:
                before = after = Entry(None, 0)
            if after is not before:
                self._copies.pop(key, None)
            elif after is not copy:
                self._copies[key] = after
        return before.value or Health(), after.value or Health()


def _key(caller: str, tool: ToolRef) -> str:
    return f"{tool.agent}.{subjects.encode_id(tool.name)}.{subjects.encode_id(caller)}"
