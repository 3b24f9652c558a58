"""After three provider faults in a row, a tool cools off for every planner, and one step at a time probes it."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from taskyard import subjects
from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.errors import Error
from taskyard.manifest import ToolRef
from taskyard.messages import Outcome, encode
from taskyard_planner.core.signals import Hold

log = logging.getLogger(__name__)

_FAULTS_TO_COOL = 3
_PROVIDER_FAULTS = ("timeout", "unavailable", "rate_limited")
_LONGEST_SECONDS = 300.0
_TRUST_SECONDS = 0.25
_MEMORY_SECONDS = 24 * 3600


class _Health(msgspec.Struct, frozen=True):
    """It holds no message, since one caller's error may quote its input, and every caller sees this."""

    format: int = 1
    faults: int = 0
    code: str = ""
    until: float = 0.0
    cool_offs: int = 0
    """With `cooled_at` and `code`, these outlast a recovery, so that later plans know."""
    cooled_at: float = 0.0


class _Copy(NamedTuple):
    health: _Health
    revision: int
    trusted_until: float


class Cooling:
    def __init__(self, bus: Bus, seconds: float) -> None:
        self._bus = bus
        self._seconds = seconds
        self._copies: dict[str, _Copy] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def hold(self, tool: ToolRef) -> Hold | None:
        """Why a step must not use this tool now. When a pause is over, the first to ask is let through as the probe."""
        if self._is_well(tool):
            return None

        def take_probe(health: _Health) -> _Health:
            due = health.faults >= _FAULTS_TO_COOL and time.time() >= health.until
            return msgspec.structs.replace(health, until=time.time() + self._seconds) if due else health

        before, after = await self._change(tool, take_probe)
        if before.faults < _FAULTS_TO_COOL or after != before:
            return None
        cause = (
            f"{tool.name} is cooling off, after {_FAULTS_TO_COOL} faults in a row ({before.code.replace('_', ' ')})."
        )
        return Hold(Error("rate_limited" if before.code == "rate_limited" else "unavailable", cause), before.until)

    async def pattern(self, tool: ToolRef) -> str | None:
        """How the tool has failed lately, for a model that plans."""
        health, _ = await self._change(tool, lambda health: health)
        if (ago := time.time() - health.cooled_at) >= _MEMORY_SECONDS:
            return None
        when = "It is cooling off now" if health.faults >= _FAULTS_TO_COOL else f"It cooled off {ago / 60:.0f} min ago"
        return f"{when} ({health.code.replace('_', ' ')}). Recent cool-offs: {health.cool_offs}."

    async def observe(self, tool: ToolRef, outcome: Outcome) -> None:
        code = outcome.error.code if outcome.error else None
        if code is None and self._is_well(tool):
            return

        def count(health: _Health) -> _Health:
            if code in (None, "no_data"):
                return msgspec.structs.replace(health, faults=0, until=0.0)
            if health.faults + 1 < _FAULTS_TO_COOL:
                return msgspec.structs.replace(health, faults=health.faults + 1, code=code)
            until = time.time() + min(max(self._seconds, outcome.retry_after or 0), _LONGEST_SECONDS)
            # Steps that were already out fail in a burst. One write serves them all.
            if health.faults >= _FAULTS_TO_COOL and until < health.until + self._seconds / 5:
                return health
            earlier = health.cool_offs if time.time() - health.cooled_at < _MEMORY_SECONDS else 0
            times = max(earlier + (health.faults < _FAULTS_TO_COOL), 1)
            return _Health(faults=_FAULTS_TO_COOL, code=code, until=until, cool_offs=times, cooled_at=time.time())

        # A timeout that the caller's own budget caused is not transient, and says nothing of the provider.
        if outcome.ran and (code in (None, "no_data") or (code in _PROVIDER_FAULTS and outcome.transient)):
            before, after = await self._change(tool, count)
            if (before.faults < _FAULTS_TO_COOL) != (after.faults < _FAULTS_TO_COOL):
                log.warning("%s of %s %s.", tool.name, tool.agent, "cools off" if after.faults else "is back")

    def _is_well(self, tool: ToolRef) -> bool:
        copy = self._copies.get(f"{tool.agent}.{tool.name}")
        return copy is not None and not copy.health.faults and time.monotonic() < copy.trusted_until

    async def _change(self, tool: ToolRef, change: Callable[[_Health], _Health]) -> tuple[_Health, _Health]:
        """The health before and after. If it cannot be read, the tool counts as well: no step waits on this."""
        name = f"{tool.agent}.{tool.name}"
        copy = self._copies.get(name)
        if copy and time.monotonic() < copy.trusted_until and change(copy.health) == copy.health:
            return copy.health, copy.health
        if self._seconds:
            subject = streams.bucket_subject(streams.HEALTH, f"{tool.agent}.{subjects.encode_id(tool.name)}")
            async with self._locks[name]:
                with contextlib.suppress(UnavailableError):
                    while True:
                        copy = await self._read(name, subject)
                        if (health := change(copy.health)) == copy.health:
                            return health, health
                        del self._copies[name]
                        with contextlib.suppress(jetstream.ConflictError):
                            await jetstream.store(self._bus, subject, encode(health), after=copy.revision)
                            return copy.health, health
                self._copies[name] = _Copy(_Health(), 0, time.monotonic() + _TRUST_SECONDS)
        return _Health(), _Health()

    async def _read(self, name: str, subject: str) -> _Copy:
        if name not in self._copies or time.monotonic() >= self._copies[name].trusted_until:
            stored = await jetstream.get_last(self._bus, streams.bucket_stream(streams.HEALTH), subject)
            health = msgspec.json.decode(stored.body, type=_Health) if stored else _Health()
            self._copies[name] = _Copy(health, stored.sequence if stored else 0, time.monotonic() + _TRUST_SECONDS)
        return self._copies[name]
