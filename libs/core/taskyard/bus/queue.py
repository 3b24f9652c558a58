"""A work queue: a durable JetStream consumer that a service's replicas share."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from taskyard.bus import group_commit, jetstream
from taskyard.bus.connection import Bus, Headers, UnavailableError, header
from taskyard.bus.retry import retry
from taskyard.contract.errors import TaskyardError

log = logging.getLogger(__name__)

_LARGEST_PULL = 128
_PROBE_SECONDS = 0.05
_LONGEST_PULL = 5.0
"""Across accounts, the server passes on the replies to a request only for so long."""
_HELD_BYTES = 256 * 1024 * 1024


async def enqueue(
    bus: Bus, subject: str, body: bytes, headers: Headers, pauses: Iterable[float], *, batched_in: str | None = None
) -> jetstream.FullError | None:
    """Put a message in a queue, with retries. If it was refused for lack of room, return that error.

    Given the queue's stream as `batched_in`, it may share a batch with others.
    """
    unanswered: UnavailableError | None = None

    async def store() -> jetstream.FullError | None:
        nonlocal unanswered
        try:
            if batched_in:
                await group_commit.store(bus, batched_in, subject, body, headers)
            else:
                await jetstream.store(bus, subject, body, headers)
        except jetstream.FullError as full:
            # A try that got no answer may have been stored, so after one, a refusal proves nothing.
            if unanswered is None:
                return full
            raise unanswered from None
        except UnavailableError as error:
            if not error.no_responders:
                unanswered = error
            raise unanswered or error from None
        return None

    return await retry(store, pauses=pauses)


class Delivery:
    """A message from a queue. Unless it is acknowledged, it comes again a lease after its handler ends."""

    __slots__ = ("_queue", "body", "count", "id", "message", "received", "sequence", "stored_at")

    def __init__(self, queue: "Queue", message: Msg) -> None:
        self._queue = queue
        self.message = message
        self.body = message.data
        # The server packs a delivery's details into the subject to which its acknowledgement goes.
        tokens = message.reply.split(".")
        count, sequence, _, nanoseconds = tokens[4:8] if len(tokens) == 9 else tokens[6:10]
        self.count = int(count)
        """How many times it has been delivered."""
        self.sequence = int(sequence)
        self.stored_at = int(nanoseconds) / 1e9
        self.id = f"{queue.stream}:{sequence}:{nanoseconds}"
        """The same for every delivery of this message, and for no other message."""
        self.received = queue.bus.now()

    @property
    def headers(self) -> Headers | None:
        return self.message.headers

    def header(self, name: str) -> str | None:
        return header(self.message, name)

    async def ack(self) -> None:
        await self._queue.bus.publish(self.message.reply)

    async def nak(self, delay: float = 0) -> None:
        """Hand the message back. A delayed one survives a restart of the server, but may come early."""
        self._queue.let_go(self)
        await self._queue.bus.publish(self.message.reply, b'-NAK {"delay": %d}' % (delay * 1e9) if delay else b"-NAK")


@dataclass
class Usage:
    """What one or more queues hold. Those that share it share their slots, and each may overshoot them by one pull."""

    messages: int = 0
    bytes: int = 0
    waiting: set[asyncio.Event] = field(default_factory=set)
    """One for each queue that waits for a free slot."""


class Queue:
    """Runs a handler for each message. It pulls only as many as it has free slots, and renews the lease of each."""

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
        usage: Usage | None = None,
    ) -> None:
        """`create` is called when the consumer seems to be missing from the server."""
        self.bus = bus
        self.stream = stream
        self._name = name
        self._handle = handle
        self._slots = slots
        self._lease = lease
        self._create = create
        self._held: dict[str, Delivery] = {}
        self._usage = usage or Usage()
        self._handlers: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._inbox: Subscription | None = None
        self._wanted = 0
        self._failed = False
        self._fresh_until = 0.0
        self._loops: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self.bus.on_reconnect.add(self._fail_pull)
        self._loops = [asyncio.create_task(self._pull_forever()), asyncio.create_task(self._heartbeat_forever())]

    def held(self) -> list[int]:
        """The sequences of the messages whose lease it renews."""
        return [delivery.sequence for delivery in self._held.values()]

    def move_to(self, stream: str) -> None:
        """Pull from the consumer of the same name on this stream. The handlers that are running keep their slots."""
        if stream != self.stream:
            self.stream = stream
            self._fail_pull()

    def add_slots(self, count: int) -> None:
        """Change the number of slots. A handler that is only waiting adds one, and takes it away again."""
        self._slots += count
        self._changed.set()

    def let_go(self, delivery: Delivery) -> None:
        """Free a delivery's slot, and stop renewing its lease."""
        if self._held.get(delivery.id) is delivery:
            del self._held[delivery.id]
            self._usage.messages -= 1
            self._usage.bytes -= len(delivery.body)
            for changed in self._usage.waiting:
                changed.set()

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
            while self._usage.messages >= self._slots or self._usage.bytes > _HELD_BYTES:
                self._usage.waiting.add(self._changed)
                self._changed.clear()
                await self._changed.wait()
            self._usage.waiting.discard(self._changed)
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
        """Ask for as many messages as there are free slots. False if the request failed or got no answer."""
        await self.bus.connected.wait()
        if self._inbox is None:
            self._inbox = await self.bus.subscribe(self.bus.new_inbox(), self._receive)
        self._wanted = min(self._slots - self._usage.messages, _LARGEST_PULL)
        self._failed = False
        self._fresh_until = self.bus.now() + self._lease * 0.75
        request = b'{"batch": %d, "expires": %d}' % (max(self._wanted, 1), expires * 1e9)
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{self._name}"
        await self.bus.publish(subject, request, reply=self._inbox.subject)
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
            await self.bus.unsubscribe(inbox)

    def _fail_pull(self) -> None:
        self._wanted, self._failed = 0, True
        self._changed.set()

    def _receive(self, message: Msg) -> None:
        if not message.reply:  # A status, which ends the pull. 408 only says that it has expired.
            if header(message, "Status") != "408":
                self._failed = True
            self._wanted = 0
            self._changed.set()
            return
        self._wanted -= 1
        if self._wanted <= 0:
            self._changed.set()
        if self.bus.now() > self._fresh_until:
            return  # This process was frozen, and the message may be another worker's by now.
        delivery = Delivery(self, message)
        if held := self._held.get(delivery.id):
            held.message = message
            return
        self._held[delivery.id] = delivery
        self._usage.messages += 1
        self._usage.bytes += len(delivery.body)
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
            await self._heartbeat(self.bus.now() - interval)

    async def _heartbeat(self, due: float) -> None:
        """Renew the lease of each message that was received before `due`."""
        for count, delivery in enumerate([held for held in self._held.values() if held.received < due]):
            if self._held.get(delivery.id) is delivery:
                await self.bus.publish(delivery.message.reply, b"+WPI")
            if count % 1000 == 999:
                await asyncio.sleep(0)
