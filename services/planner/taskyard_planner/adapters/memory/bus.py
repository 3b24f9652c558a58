"""A `Bus` that is connected straight to an in-memory NATS, so that a test can delay or lose any one message."""

import asyncio
import contextvars
import uuid
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

from nats.aio.msg import Msg

from taskyard import clock
from taskyard.bus.connection import Bus, Headers
from taskyard.testing.memory.server import MemoryNats


class MemoryBus(Bus):
    """Call `start` first. It has no queue groups, so every subscriber gets every message."""

    now = staticmethod(clock.monotonic)
    is_clustered = True  # So that a slow write sends no probe for a failed disk.

    def __init__(self, server: MemoryNats) -> None:
        super().__init__("memory", "")
        self.server = server
        self.nats = cast(Any, SimpleNamespace(is_connected=True, max_payload=2**20))

    async def start(self) -> None:
        self._inbox = self.new_inbox()
        await self.subscribe(f"{self._inbox}.>", self._on_reply)
        self.connected.set()

    def new_inbox(self) -> str:
        return f"_INBOX.{uuid.uuid4().hex}"

    async def publish(self, subject: str, body: bytes = b"", headers: Headers | None = None, reply: str = "") -> None:
        self.server.receive(subject, body, headers or {}, reply)

    async def subscribe(self, subject: str, handle: Callable[[Msg], None], queue: str = "") -> Any:
        receive = partial(self.deliver, contextvars.copy_context(), handle)
        return self.server.subscribe(subject, receive)

    async def unsubscribe(self, subscription: Any) -> None:
        await subscription.unsubscribe()

    def deliver(self, context: contextvars.Context, handle: Callable[[Msg], None], message: Msg) -> None:
        """Bring a message from the server to a subscriber. A test may override it, to delay or to lose some."""
        asyncio.get_running_loop().call_soon(handle, message, context=context)
