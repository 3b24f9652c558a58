"""What a service is, and what its host gives it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from taskyard.bus.connection import Bus, header
from taskyard.bus.queue import drain_subscription
from taskyard.bus.wire import at_once
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import Failure, encode
from taskyard.telemetry import tracing

if TYPE_CHECKING:
    from faststream.nats import NatsBroker

    from taskyard.telemetry.metrics import Metrics

log = logging.getLogger(__name__)
R = TypeVar("R", bound=msgspec.Struct)

_HOT = (subjects.ask(">"), subjects.ROUTE, subjects.SCOPE)
"""Every task sends to these, so they skip FastStream's work for each message."""

current_node: ContextVar["Node | None"] = ContextVar("node", default=None)
"""The replica that this code runs in, for what a tool's helpers share with other replicas."""


@dataclass(frozen=True)
class Service:
    """An entry in the `taskyard.services` group is one of these, an `Agent`, or a function that returns either."""

    name: str
    serve: Callable[["Node"], AbstractAsyncContextManager[None]]
    """Entered to start serving, and left to drain."""


class Node:
    """One replica of one service, with its own connection."""

    def __init__(self, name: str, replica: str, settings: Settings, broker: "NatsBroker", bus: Bus) -> None:
        self.name = name
        self.replica = replica
        self.settings = settings
        self.bus = bus
        self.notes: dict[str, Any] = {}
        """Reported in a roll call."""
        self.handled = 0
        self.errors = 0
        self.metrics: Metrics | None = None
        """Set if the process can be scraped."""
        self._broker = broker
        self._subscriptions: list[Subscription] = []
        self._requests: set[asyncio.Task[None]] = set()
        self._chores: set[asyncio.Task[None]] = set()

    def count(self, *, failed: bool) -> None:
        """Note one more piece of work, for the roll call."""
        self.handled += 1
        self.errors += failed

    async def listen(self, subject: str, handle: Callable[[Msg], Coroutine[Any, Any, None]]) -> None:
        """Share a subject's messages among this service's replicas, and handle them concurrently."""

        def start(message: Msg) -> None:
            self._track(self._requests, handle(message))

        async def receive(message: Msg) -> None:
            start(message)

        if subject in _HOT:
            self._subscriptions.append(await self.bus.nats.subscribe(subject, self.name, at_once(start)))
            return
        subscriber = self._broker.subscriber(subject, queue=self.name, no_reply=True, decoder=_raw_message)
        subscriber(receive)
        await subscriber.start()
        # FastStream's own stop drops what is already on its way, so the subscription is ours to drain.
        subscription, subscriber.subscription = subscriber.subscription, None
        assert isinstance(subscription, Subscription)
        self._subscriptions.append(subscription)

    async def respond(
        self, subject: str, request_type: type[R], answer: Callable[[R], Awaitable[Any]], *, counted: bool = True
    ) -> None:
        """Answer another service's requests. Each gets a reply, and a span if it belongs to a task."""
        decode = msgspec.json.Decoder(request_type).decode
        attributes = tracing.messaging_attributes("process", subject) | {"taskyard.replica": self.replica}

        async def handle(message: Msg) -> None:
            correlation_id = header(message, subjects.CORRELATION_ID) or ""
            headers = {subjects.CORRELATION_ID: correlation_id} if correlation_id else None
            parent = tracing.parse_trace(header(message, subjects.TRACEPARENT))
            with tracing.span(f"process {subject}", attributes, kind="consumer", parent=parent) as span:
                try:
                    request = decode(message.data)
                    caller, task_id = getattr(request, "caller", ""), getattr(request, "task_id", "")
                    span.attributes |= tracing.task_attributes(caller, task_id, correlation_id)
                    reply = await answer(request)
                    await self.bus.publish(message.reply, encode(reply), headers)
                except Exception as error:
                    span.error = self.explain(error)
                    reply = Failure(error=span.error)
                    await self.bus.publish(message.reply, encode(reply), headers)
            if counted:
                self.count(failed=getattr(reply, "error", None) is not None)

        await self.listen(subject, handle)

    def explain(self, error: Exception) -> Error:
        """The error to reply with. One that was not foreseen is logged."""
        if isinstance(error, TaskyardError):
            return error.error
        if isinstance(error, msgspec.DecodeError):
            return Error("invalid_input", f"The request cannot be read: {error}.")
        log.error("A request failed.", exc_info=error)
        return Error("tool_failed", f"The {self.name} failed with {type(error).__name__}. Its log has the details.")

    def spawn(self, chore: Coroutine[Any, Any, None]) -> None:
        """Run something in the background until it ends or the service stops."""
        self._track(self._chores, chore)

    async def stop_listening(self) -> None:
        """Take no more requests, and answer those that have arrived."""
        while self._subscriptions:
            await drain_subscription(self.bus, self._subscriptions.pop(0))
        if self._requests:
            await asyncio.wait(self._requests, timeout=5)

    async def stop_chores(self) -> None:
        if left := self._requests | self._chores:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=2)

    def _track(self, group: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            group.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("Background work failed.", exc_info=error)

        task = asyncio.create_task(work)
        group.add(task)
        task.add_done_callback(done)


async def _raw_message(message: Any) -> Any:
    return message.raw_message
