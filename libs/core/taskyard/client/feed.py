"""A bounded buffer of what is published about one task, for a reader who may be slow."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

import msgspec
import nats.errors
from nats.aio.msg import Msg

from taskyard.bus.connection import Bus, header
from taskyard.contract import subjects
from taskyard.contract.events import Event

_MAX_BYTES = 256 * 1024
_MESSAGE_BYTES = 256
"""About what it costs to hold a message, however short."""


class Feed:
    """Batches of events, and pieces of a model's answer. What does not fit is dropped, and `missed` says so."""

    def __init__(self) -> None:
        self.missed = False
        self.held: deque[bytes | str] = deque()
        self._bytes = 0
        self._written: int | None = 0
        """The offset at which the next piece must start. None once one has not."""
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def listening(self, bus: Bus, caller: str, task_id: str, *, text: bool) -> AsyncIterator[None]:
        subscriptions = []
        bus.on_reconnect.add(self.miss)
        try:
            subscriptions.append(await bus.nats.subscribe(subjects.events(caller, task_id), cb=self._on_events))
            if text:
                subscriptions.append(await bus.nats.subscribe(subjects.text(caller, task_id), cb=self._on_piece))
            yield
        finally:
            bus.on_reconnect.discard(self.miss)
            for subscription in subscriptions:
                with contextlib.suppress(nats.errors.Error):
                    await subscription.unsubscribe()

    def miss(self) -> None:
        self.missed = True
        self._changed.set()

    async def take(self, seconds: float) -> list[Event] | str | None:
        """Take the oldest item. None if nothing comes within `seconds`, or something was missed."""
        if not self.held and not self.missed:
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
        if not self.held:
            return None
        item = self.held.popleft()
        self._bytes -= len(item) + _MESSAGE_BYTES
        return item if isinstance(item, str) else msgspec.json.decode(item)

    async def _on_events(self, message: Msg) -> None:
        if not self._hold(message.data):
            self.miss()

    async def _on_piece(self, message: Msg) -> None:
        # After a gap or a restart, no later piece would continue what the reader has.
        piece = message.data.decode(errors="replace")
        if self._written is not None and header(message, subjects.OFFSET) == str(self._written) and self._hold(piece):
            self._written += len(piece)
        else:
            self._written = None

    def _hold(self, item: bytes | str) -> bool:
        if self.held and self._bytes + len(item) > _MAX_BYTES:
            return False
        self.held.append(item)
        self._bytes += len(item) + _MESSAGE_BYTES
        self._changed.set()
        return True
