"""The one retry loop, and the schedules of pauses that it takes."""

import asyncio
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from taskyard.bus.connection import UnavailableError
from taskyard.bus.jetstream import DiskError, FullError, NoRoomError

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_PAUSE = 1.0


async def retry(
    call: Callable[[], Awaitable[T]],
    *,
    on: type[Exception] = UnavailableError,
    pauses: Iterable[float] | None = None,
    wait_for_room: bool = True,
) -> T:
    """Repeat a call for as long as it raises `on`. It must be safe to carry out twice.

    When `pauses` run out, the last error is raised. With none given it never gives up, and logs a long outage.

    Without `wait_for_room`, a store at its limit raises `NoRoomError`. A full disk is always waited out: a queued task
    that was refused then would come back, since its removal is a write too.
    """
    schedule = backoff() if pauses is None else iter(pauses)
    while True:
        try:
            return await call()
        except on as error:
            if not wait_for_room and isinstance(error, FullError) and not isinstance(error, DiskError):
                raise NoRoomError(error) from None
            if (pause := next(schedule, None)) is None:
                raise
            if pauses is None and pause == _LONGEST_PAUSE:
                _warn_once(str(error), int(time.monotonic() // 30))
        await asyncio.sleep(pause)


def backoff(pause: float = 0.02, longest: float = _LONGEST_PAUSE) -> Iterator[float]:
    """Pauses without end, each twice the last, up to the longest."""
    while True:
        yield pause
        pause = min(pause * 2, longest)


def for_seconds(seconds: float, pause: float) -> Iterator[float]:
    """Equal pauses, until this many seconds from now."""
    give_up = time.monotonic() + seconds
    return iter(lambda: pause if time.monotonic() <= give_up else 0, 0)


@functools.lru_cache(maxsize=64)
def _warn_once(cause: str, _period: int) -> None:
    """The cache makes it one line a period, however many tasks are waiting for the same thing."""
    log.warning("%s Still trying.", cause)
