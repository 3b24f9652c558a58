"""A lighter `asyncio.Event` with a timeout, for one waiter. Every step needs several."""

import asyncio

from taskyard_planner.adapters.clock import call_at


class Wakeup:
    def __init__(self) -> None:
        self._woken: asyncio.Future[bool] | None = None

    def set(self, in_time: bool = True) -> None:
        """Wake the waiter. With no waiter it does nothing, so check your condition before you wait."""
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(in_time)

    async def wait(self, seconds: float, until: float | None = None) -> bool:
        """False if the seconds ran out, or the clock reached `until`. A test can skip to that, and not the seconds."""
        loop = asyncio.get_running_loop()
        self._woken = loop.create_future()
        timer = loop.call_later(seconds, self.set, False)
        alarm = None if until is None else call_at(until, lambda: self.set(False))
        try:
            return await self._woken
        finally:
            timer.cancel()
            if alarm:
                alarm.cancel()
