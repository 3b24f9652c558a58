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
from taskyard.contract.result import StepNote

_MAX_BYTES = 256 * 1024
_MESSAGE_BYTES = 256
"""About what it costs to hold a message, however short."""


class Feed:
    """Batches of events, pieces of a model's answer, and notes of progress.

    What does not fit is dropped, and `missed` says so.
    """

    def __init__(self) -> None:
        self.missed = False
        self.held: deque[bytes | str | StepNote] = deque()
        self.heard: set[str] = set()
        """The steps of which it has had a note."""
        self._bytes = 0
        self._written: int | None = 0
        """The offset at which the next piece must start. None once one has not."""
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def listening(self, bus: Bus, caller: str, task_id: str, *, text: bool, notes: bool) -> AsyncIterator[None]:
        subscriptions = []
        bus.on_reconnect.add(self.miss)
        try:
            subscriptions.append(await bus.nats.subscribe(subjects.events(caller, task_id), cb=self._on_events))
            if text:
                subscriptions.append(await bus.nats.subscribe(subjects.text(caller, task_id), cb=self._on_piece))
            if notes:
                subscriptions.append(await bus.nats.subscribe(subjects.progress(caller, task_id), cb=self._on_note))
            yield
        finally:
            bus.on_reconnect.discard(self.miss)
            for subscription in subscriptions:
                with contextlib.suppress(nats.errors.Error):
                    await subscription.unsubscribe()

    def miss(self) -> None:
        self.missed = True
        self._changed.set()

    async def take(self, seconds: float) -> list[Event] | str | StepNote | None:
        """Take the oldest item. None if nothing comes within `seconds`, or something was missed."""
        if not self.held and not self.missed:
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
        if not self.held:
            return None
        item = self.held.popleft()
        self._bytes -= _size(item)
        return msgspec.json.decode(item) if isinstance(item, bytes) else item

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

    async def _on_note(self, message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            # They leave room for events, and one that is dropped comes again.
            if self._bytes < _MAX_BYTES // 2 and self._hold(note := msgspec.json.decode(message.data, type=StepNote)):
                self.heard.add(note.step)

    def _hold(self, item: bytes | str | StepNote) -> bool:
        if self.held and self._bytes + _size(item) > _MAX_BYTES:
            return False
        self.held.append(item)
        self._bytes += _size(item)
        self._changed.set()
        return True


def _size(item: bytes | str | StepNote) -> int:
    return len(item.text if isinstance(item, StepNote) else item) + _MESSAGE_BYTES
