"""The subjects on which other services reply to this planner."""

import contextlib
import uuid
from collections.abc import Callable, Iterator

from nats.aio.msg import Msg

from taskyard.bus.connection import Bus
from taskyard.contract import subjects


class Inbox:
    """One subscription for all replies. Each subject names the service, so no agent can answer for another."""

    def __init__(self, bus: Bus) -> None:
        self.id = uuid.uuid4().hex[:16]
        self._bus = bus
        self._listeners: dict[str, Callable[[Msg], None]] = {}

    async def start(self) -> None:
        await self._bus.subscribe(subjects.reply("*", self.id, "*"), self._receive)

    @contextlib.contextmanager
    def listen(self, service: str, key: str, listener: Callable[[Msg], None]) -> Iterator[None]:
        self._listeners[subject := subjects.reply(service, self.id, key)] = listener
        try:
            yield
        finally:
            if self._listeners.get(subject) is listener:  # A later runner of the same task may have replaced it.
                del self._listeners[subject]

    def _receive(self, message: Msg) -> None:
        if listener := self._listeners.get(message.subject):
            listener(message)


def is_inbox_of(agent: str, inbox: str) -> bool:
    """NATS does not check a reply address, so an agent could otherwise have the planner write to any subject."""
    return len(inbox) <= 512 and inbox.startswith(subjects.service_inbox(agent) + ".")
