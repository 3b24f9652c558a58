"""What a service is, and what its host gives it."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from taskyard.bus.connection import Bus
from taskyard.config.settings import Settings
from taskyard.contract.errors import Error, TaskyardError

if TYPE_CHECKING:
    from faststream.nats import NatsBroker

    from taskyard.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

current_node: ContextVar["Node | None"] = ContextVar("node", default=None)
"""The replica that this code runs in. Through it, a tool's rate limiter or store reaches the bus."""


@dataclass(frozen=True)
class Service:
    """Something that a process can serve.

    An entry point in the `taskyard.services` group is one of these, an `Agent`, or a function that returns either.
    """

    name: str
    serve: Callable[["Node"], AbstractAsyncContextManager[None]]
    """Gives a context manager: entering it starts the service, and leaving it drains the service."""


class Node:
    """One replica of one service, with its own connection."""

    def __init__(self, name: str, replica: str, settings: Settings, broker: "NatsBroker", bus: Bus) -> None:
        self.name = name
        self.replica = replica
        self.instance = uuid.uuid4().hex[:16]
        self.settings = settings
        self.bus = bus
        self.notes: dict[str, Any] = {}
        """Anything to report in a roll call, by which a planner learns which replicas are running."""
        self.version = self.version_id = ""
        """An agent's `version=`, and the id of the version that this replica has now."""
        self.handled = 0
        self.errors = 0
        self.metrics: Metrics | None = None
        """Set if the process can be scraped."""
        self.broker = broker
        self.subscriptions: list[Subscription] = []
        """Those that `stop_listening` drains."""
        self.on_kill: list[Callable[[], None]] = []
        self._requests: set[asyncio.Task[None]] = set()
        self._background: set[asyncio.Task[None]] = set()

    def count(self, *, failed: bool) -> None:
        """Note one more piece of work, for the roll call."""
        self.handled += 1
        self.errors += failed

    async def listen(self, subject: str, handle: Callable[[Msg], Coroutine[Any, Any, None]]) -> None:
        """Share a subject's raw messages among this service's replicas, and handle them concurrently."""
        subscription = await self.bus.subscribe(subject, lambda message: self.start_request(handle(message)), self.name)
        self.subscriptions.append(subscription)

    def start_request(self, work: Coroutine[Any, Any, None]) -> None:
        """Handle a request in a task of its own, which `stop_listening` waits for."""
        self._track(self._requests, work)

    def explain(self, error: Exception) -> Error:
        """The error to reply with. One that was not foreseen is logged."""
        if isinstance(error, TaskyardError):
            return error.error
        if isinstance(error, msgspec.DecodeError):
            return Error("invalid_input", f"The request cannot be read: {error}.")
        log.error("A request failed.", exc_info=error)
        return Error("tool_failed", f"The {self.name} failed with {type(error).__name__}. Its log has the details.")

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something in the background until it ends or the service stops."""
        return self._track(self._background, work)

    def kill(self) -> None:
        """Stop all work at once, with nothing drained. It is for a test's crash, after the connection is cut."""
        for task in self._requests | self._background:
            task.cancel()
        for callback in self.on_kill:
            callback()

    async def stop_listening(self) -> None:
        """Take no more requests, and answer those that have arrived."""
        while self.subscriptions:
            await self.bus.unsubscribe(self.subscriptions.pop(0))
        if self._requests:
            await asyncio.wait(self._requests, timeout=5)

    async def cancel_tasks(self) -> None:
        """Cancel the background work, and any request that is still being answered."""
        if left := self._requests | self._background:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=2)

    def _track(self, group: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            group.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("Background work failed.", exc_info=error)

        task = asyncio.create_task(work)
        group.add(task)
        task.add_done_callback(done)
        return task
