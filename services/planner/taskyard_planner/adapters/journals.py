"""The `Journals` port, over NATS."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

import nats.errors

from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.journal.store import Journal


class NatsJournals:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._on_nudge: dict[str, list[Callable[[], None]]] = {}

    async def start(self) -> None:
        await self._bus.subscribe(subjects.NUDGE, lambda message: self.nudge_here(message.data.decode()))

    def open(self, caller: str, task_id: str) -> Journal:
        return Journal(self._bus, caller, task_id, strict=True)

    @contextlib.asynccontextmanager
    async def on_append(self, journal: Journal, callback: Callable[[], None]) -> AsyncIterator[None]:
        events = subjects.events(journal.caller, journal.task_id)
        subscription = await self._bus.subscribe(events, lambda _: callback())
        try:
            yield
        finally:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def nudge(self, journal: Journal) -> None:
        await self._bus.publish(subjects.NUDGE, journal.subject.encode())

    @contextlib.contextmanager
    def on_nudge(self, journal: Journal, callback: Callable[[], None]) -> Iterator[None]:
        callbacks = self._on_nudge.setdefault(journal.subject, [])
        callbacks.append(callback)
        try:
            yield
        finally:
            callbacks.remove(callback)
            if not callbacks:
                del self._on_nudge[journal.subject]

    def is_held(self, journal: Journal) -> bool:
        return journal.subject in self._on_nudge

    def nudge_here(self, subject: str) -> None:
        for callback in self._on_nudge.get(subject, ()):
            callback()
