"""Tells the catalog which agents the policy admits to each capability."""

import asyncio
import logging

from taskyard.bus import catalog
from taskyard.errors import TaskyardError
from taskyard.service import Node
from taskyard_scoper.live_policy import LivePolicy

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class PinPublisher:
    def __init__(self, node: Node, policy: LivePolicy) -> None:
        self._bus = node.bus
        self._policy = policy
        self._published: tuple[dict[str, list[str]], int] | None = None
        self._failing = False
        self._wake = asyncio.Event()
        policy.on_change.add(self._wake.set)
        node.bus.on_reconnect.add(self._wake.set)

    async def publish(self) -> None:
        """Store the pins, unless these were stored on this connection. After a reconnection the store may be new."""
        wanted = self._policy.current.pins, self._bus.reconnects
        if wanted == self._published:
            return
        try:
            await catalog.store_pins(self._bus, wanted[0])
        except TaskyardError as error:
            # The scoper still applies the pins to each step. Only the admission of a second agent waits.
            if not self._failing:
                log.warning("The catalog does not have the policy's pins yet. %s", error)
            self._failing = True
        else:
            self._published, self._failing = wanted, False

    async def follow(self) -> None:
        while True:
            await (asyncio.sleep(_RETRY_SECONDS) if self._failing else self._wake.wait())
            self._wake.clear()
            await self.publish()
