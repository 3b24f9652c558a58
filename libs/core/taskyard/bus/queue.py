"""Pulls from a durable consumer, only for free slots, and keeps what it holds from being delivered again."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from taskyard.bus.connection import Bus, header
from taskyard.bus.nats_internals import at_once
from taskyard.contract.errors import TaskyardError

log = logging.getLogger(__name__)

_LARGEST_PULL = 128
_PROBE_SECONDS = 0.05
_LONGEST_PULL = 5.0
"""Across accounts, the way back for a request's answers stays open only for so long."""
_HELD_BYTES = 256 * 1024 * 1024


class Delivery:
    """A message from a queue. Unless it is acknowledged, it comes again a lease after its handler ends."""

    __slots__ = ("_consumer", "body", "count", "id", "message", "received", "sequence", "stored_at")

    def __init__(self, consumer: "Queue", message: Msg) -> None:
        self._consumer = consumer
        self.message = message
        self.body = message.data
        tokens = message.reply.split(".")
        count, sequence, _, nanoseconds = tokens[4:8] if len(tokens) == 9 else tokens[6:10]
        self.count = int(count)
        self.sequence = int(sequence)
        self.stored_at = int(nanoseconds) / 1e9
        self.id = f"{consumer.stream}:{sequence}:{nanoseconds}"
        """The same for every delivery of this message, and for no other message."""
        self.received = time.monotonic()

    def header(self, name: str) -> str | None:
        return header(self.message, name)

    async def ack(self) -> None:
        await self._consumer.bus.publish(self.message.reply)

    async def nak(self, delay: float = 0) -> None:
        """Hand the message back. A delayed one survives a restart of the server, but may come early."""
        self._consumer.let_go(self)
        await self._consumer.bus.publish(
            self.message.reply, b'-NAK {"delay": %d}' % (delay * 1e9) if delay else b"-NAK"
        )


class Queue:
    def __init__(
        self,
        bus: Bus,
        stream: str,
        name: str,
        handle: Callable[[Delivery], Coroutine[Any, Any, None]],
        *,
        slots: int,
        lease: float,
        create: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`create` is called when the consumer seems to be missing from the server."""
        self.bus = bus
        self.stream = stream
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}"
        self._handle = handle
        self._slots = slots
        self._lease = lease
        self._create = create
        self._held: dict[str, Delivery] = {}
        self._held_bytes = 0
        self._handlers: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._inbox: Subscription | None = None
        self._wanted = 0
        self._failed = False
        self._full = False
        self._fresh_until = 0.0
        self._loops: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self.bus.on_reconnect.add(self._fail_pull)
        self._loops = [asyncio.create_task(self._pull_forever()), asyncio.create_task(self._heartbeat_forever())]

    def add_slots(self, count: int) -> None:
        """Lend out a slot whose handler is only waiting, or take it back."""
        self._slots += count
        self._changed.set()

    def let_go(self, delivery: Delivery) -> None:
        if self._held.get(delivery.id) is delivery:
            del self._held[delivery.id]
            self._held_bytes -= len(delivery.body)
            if self._full:
                self._changed.set()

    async def stop_pulling(self) -> None:
        self.bus.on_reconnect.discard(self._fail_pull)
        while self._loops[0].cancel():  # nats-py waits with `wait_for`, which can swallow a cancellation.
            await asyncio.wait(self._loops[:1], timeout=0.1)
        await self._close_inbox()

    async def drain(self, seconds: float) -> None:
        """Give the handlers time to end, then cancel the rest."""
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=seconds)
        left = [*self._handlers, self._loops[1]]
        for task in left:
            task.cancel()
        await asyncio.wait(left, timeout=2)

    async def _pull_forever(self) -> None:
        answered = False
        while True:
            while len(self._held) >= self._slots or self._held_bytes > _HELD_BYTES:
                self._full = True
                self._changed.clear()
                await self._changed.wait()
            self._full = False
            try:
                # A pull from a missing consumer may get no reply at all, so the first one is kept short.
                answered = await self._pull(min(self._lease / 4, _LONGEST_PULL) if answered else _PROBE_SECONDS)
                if not answered:
                    await self._close_inbox()
                    if self._create is not None:
                        await self._create()
                    await asyncio.sleep(_PROBE_SECONDS)
            except (TaskyardError, nats.errors.Error) as error:
                log.warning("Cannot pull from %s: %s", self.stream, error)
                await asyncio.sleep(1)

    async def _pull(self, expires: float) -> bool:
        """Ask for as many messages as there are free slots. False if the server did not see the request through."""
        await self.bus.connected.wait()
        if self._inbox is None:
            self._inbox = await self.bus.nats.subscribe(self.bus.nats.new_inbox(), cb=at_once(self._receive))
        self._wanted = min(self._slots - len(self._held), _LARGEST_PULL)
        self._failed = False
        self._fresh_until = time.monotonic() + self._lease * 0.75
        request = b'{"batch": %d, "expires": %d}' % (max(self._wanted, 1), expires * 1e9)
        await self.bus.publish(self._subject, request, reply=self._inbox.subject)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(expires * 1.5 + 0.1):
                while self._wanted > 0:
                    self._changed.clear()
                    await self._changed.wait()
                return not self._failed
        return False

    async def _close_inbox(self) -> None:
        """End any pull that is still open, and take in what it has already sent."""
        inbox, self._inbox = self._inbox, None
        if inbox is not None:
            await drain_subscription(self.bus, inbox)

    def _fail_pull(self) -> None:
        self._wanted, self._failed = 0, True
        self._changed.set()

    def _receive(self, message: Msg) -> None:
        if not message.reply:
            if header(message, "Status") != "408":
                self._failed = True
            self._wanted = 0
            self._changed.set()
            return
        self._wanted -= 1
        if self._wanted <= 0:
            self._changed.set()
        if time.monotonic() > self._fresh_until:
            return  # This process was frozen, and the message may be another worker's by now.
        delivery = Delivery(self, message)
        if held := self._held.get(delivery.id):
            held.message = message
            return
        self._held[delivery.id] = delivery
        self._held_bytes += len(delivery.body)
        handler = asyncio.create_task(self._run(delivery))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)

    async def _run(self, delivery: Delivery) -> None:
        try:
            await self._handle(delivery)
        except Exception:
            log.exception("Message %d of %s failed, and will be delivered again.", delivery.sequence, self.stream)
        finally:
            self.let_go(delivery)

    async def _heartbeat_forever(self) -> None:
        interval = self._lease / 4
        while True:
            await asyncio.sleep(interval)
            await self._heartbeat(time.monotonic() - interval)

    async def _heartbeat(self, due: float) -> None:
        for count, delivery in enumerate([held for held in self._held.values() if held.received < due]):
            if self._held.get(delivery.id) is delivery:
                await self.bus.publish(delivery.message.reply, b"+WPI")
            if count % 1000 == 999:
                await asyncio.sleep(0)


async def drain_subscription(bus: Bus, subscription: Subscription) -> None:
    """Stop listening without losing what the server has already sent."""
    with contextlib.suppress(TimeoutError, nats.errors.Error):
        if bus.nats.is_connected:
            async with asyncio.timeout(2):
                await subscription.drain()  # type: ignore[no-untyped-call]
        else:
            await subscription.unsubscribe()
