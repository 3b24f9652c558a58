"""A lighter `asyncio.Event` with a timeout, for one waiter. Every step needs several."""

import asyncio


class Wakeup:
    def __init__(self) -> None:
        self._woken: asyncio.Future[bool] | None = None

    def set(self, in_time: bool = True) -> None:
        """Wake the waiter. With no waiter it does nothing, so check your condition before you wait."""
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(in_time)

    async def wait(self, seconds: float) -> bool:
        """False if the time ran out."""
        loop = asyncio.get_running_loop()
        self._woken = loop.create_future()
        timer = loop.call_later(seconds, self.set, False)
        try:
            return await self._woken
        finally:
            timer.cancel()
