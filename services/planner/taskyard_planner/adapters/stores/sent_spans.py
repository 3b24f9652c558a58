"""How far a task's planner has sent the starts of long spans, so that one which takes over sends none twice.

It is only for traces, so no task waits for it or fails by it.
"""

import asyncio
import contextlib

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.contract.errors import TaskyardError

_READ_SECONDS = 1.0


class _Record(msgspec.Struct):
    format: int
    until: float
    """The spans that opened by this time are dealt with."""


async def read(bus: Bus, run: str) -> float:
    with contextlib.suppress(TaskyardError, TimeoutError, msgspec.DecodeError):
        async with asyncio.timeout(_READ_SECONDS):
            if record := (await Bucket(bus, streams.CLAIMS, _Record).get(_key(run))).value:
                return record.until
    return 0.0


async def write(bus: Bus, run: str, until: float) -> None:
    with contextlib.suppress(TaskyardError):
        await Bucket(bus, streams.CLAIMS, _Record).put(_key(run), _Record(1, until))


def _key(run: str) -> str:
    return f"planner.{run}-spans"
