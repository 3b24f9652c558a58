"""One coroutine's wait for news, or for a time. Every step needs several, so it is kept light."""

import asyncio


class Wakeup:
    def __init__(self) -> None:
        self._rung: asyncio.Future[bool] | None = None

    def set(self, news: bool = True) -> None:
        """A ring that nobody waits for is not kept, so look for news before waiting."""
        if self._rung is not None and not self._rung.done():
            self._rung.set_result(news)

    async def wait(self, seconds: float) -> bool:
        """False if the time ran out."""
        loop = asyncio.get_running_loop()
        self._rung = loop.create_future()
        timer = loop.call_later(seconds, self.set, False)
        try:
            return await self._rung
        finally:
            timer.cancel()
