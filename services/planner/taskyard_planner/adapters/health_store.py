"""Keeps each tool's health for each caller, in a bucket that all planners share.

It is by caller because a caller's own input or quota can make a tool fail, and that must not stop the others.
"""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import AttemptReply, encode
from taskyard_planner.engine import circuit_breaker
from taskyard_planner.engine.circuit_breaker import Health
from taskyard_planner.engine.inputs import Hold

log = logging.getLogger(__name__)

_TRUST_SECONDS = 0.25
_MOST_COPIES = 4096


class _Copy(NamedTuple):
    health: Health
    revision: int
    trusted_until: float


class HealthStore:
    def __init__(self, bus: Bus, seconds: float) -> None:
        self._bus = bus
        self._seconds = seconds
        self._copies: dict[str, _Copy] = {}
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def hold(self, caller: str, tool: ToolRef) -> Hold | None:
        """Why a step must not use this tool now. When a pause is over, the first to ask is let through as the probe."""
        before, after = await self._change(
            caller, tool, lambda health: circuit_breaker.after_probe(health, time.time(), self._seconds)
        )
        return circuit_breaker.hold(before, tool.name) if after == before else None

    async def pattern(self, caller: str, tool: ToolRef) -> str | None:
        """How the tool has failed this caller lately, for a model that plans."""
        health, _ = await self._change(caller, tool, lambda health: health)
        return circuit_breaker.pattern(health, time.time())

    async def observe(self, caller: str, tool: ToolRef, outcome: AttemptReply) -> None:
        if not (circuit_breaker.is_answer(outcome) or circuit_breaker.is_fault(outcome)):
            return
        before, after = await self._change(
            caller, tool, lambda health: circuit_breaker.after_outcome(health, outcome, time.time(), self._seconds)
        )
        if before.is_cooling != after.is_cooling:
            change = "cools off" if after.is_cooling else "is back"
            log.warning("%s of %s %s for %s.", tool.name, tool.agent, change, caller)

    async def _change(self, caller: str, tool: ToolRef, change: Callable[[Health], Health]) -> tuple[Health, Health]:
        """The health before and after. If it cannot be read, the tool counts as well: no step waits on this."""
        key = f"{tool.agent}.{subjects.encode_id(tool.name)}.{subjects.encode_id(caller)}"
        if (copy := self._trusted(key)) and change(copy.health) == copy.health:
            return copy.health, copy.health
        if self._seconds:
            subject = streams.bucket_subject(streams.HEALTH, key)
            async with self._locks.setdefault(key, asyncio.Lock()):
                with contextlib.suppress(UnavailableError):
                    while True:
                        copy = self._trusted(key) or await self._read(key, subject)
                        if (health := change(copy.health)) == copy.health:
                            return health, health
                        del self._copies[key]
                        with contextlib.suppress(jetstream.ConflictError):
                            await jetstream.store(self._bus, subject, encode(health), after=copy.revision)
                            return copy.health, health
                self._keep(key, Health(), 0)
        return Health(), Health()

    def _trusted(self, key: str) -> _Copy | None:
        copy = self._copies.get(key)
        return copy if copy and time.monotonic() < copy.trusted_until else None

    async def _read(self, key: str, subject: str) -> _Copy:
        stored = await jetstream.get_last(self._bus, streams.bucket_stream(streams.HEALTH), subject)
        if stored is None:
            return self._keep(key, Health(), 0)
        return self._keep(key, msgspec.json.decode(stored.body, type=Health), stored.sequence)

    def _keep(self, key: str, health: Health, revision: int) -> _Copy:
        if len(self._copies) >= _MOST_COPIES:
            self._copies.clear()  # A copy is trusted only for a moment, so nearly all of them are stale.
        copy = self._copies[key] = _Copy(health, revision, time.monotonic() + _TRUST_SECONDS)
        return copy
