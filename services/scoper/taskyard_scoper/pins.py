"""Stores the policy's pins in the catalog. A pin lists the agents that may offer a tool or a capability."""

import asyncio
import contextlib
import logging

from taskyard.bus import catalog
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard_scoper.live_policy import LivePolicy

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 60.0


class PinPublisher:
    def __init__(self, node: Node, policy: LivePolicy) -> None:
        self._bus = node.bus
        self._policy = policy
        self._published: tuple[dict[str, list[str]], int] | None = None
        self._pause: float | None = None
        """How long until the next try, while the last has failed."""
        self._changed = asyncio.Event()
        policy.on_change.add(self._changed.set)
        node.bus.on_reconnect.add(self._changed.set)

    async def publish(self) -> None:
        """Store the pins, unless these were stored on this connection. After a reconnection the store may be new."""
        wanted = self._policy.current.pins, self._bus.reconnects
        if wanted == self._published:
            return
        self._published = None  # A write that fails may have been stored all the same.
        try:
            await catalog.store_pins(self._bus, wanted[0])
        except TaskyardError as error:
            # The scoper still applies the pins to each step. Only the admission of a second agent waits.
            if self._pause is None:
                log.warning("The catalog does not have the policy's pins yet. %s", error)
            self._pause = min(2 * self._pause, _LONGEST_RETRY_SECONDS) if self._pause else _RETRY_SECONDS
        else:
            self._published, self._pause = wanted, None

    async def keep_published(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._pause):
                    await self._changed.wait()
            self._changed.clear()
            await self.publish()
