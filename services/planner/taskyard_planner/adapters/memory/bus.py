"""A NATS server in this process, and a `Bus` that is connected to it."""

import asyncio
import contextvars
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import msgspec
from nats.aio.msg import Msg

from taskyard import clock
from taskyard.bus.connection import Bus, Headers
from taskyard.contract.messages import encode
from taskyard_planner.adapters.memory.jetstream import Stream, matches

_API = re.compile(r"\$JS\.(?:API\.)?([A-Z.]+)\.(\w*_\w*)\.?(.*)")
"""An endpoint, a stream's name, which is the first token with an underscore, and the rest."""


@dataclass(eq=False)
class _Subscription:
    server: "MemoryNats"
    subject: str
    receive: Callable[[Msg], None]

    async def unsubscribe(self) -> None:
        self.server.subscriptions = [other for other in self.server.subscriptions if other is not self]


class MemoryNats:
    def __init__(self) -> None:
        self.streams: dict[str, Stream] = {}
        self.subscriptions: list[_Subscription] = []

    def receive(self, subject: str, body: bytes, headers: Headers, reply: str) -> None:
        """Act on a message that a client has published."""
        if call := _API.fullmatch(subject):
            return self._call(call[1], call[2], call[3], body, reply)
        is_heard = self.send(subject, body, headers, reply)
        if stream := next(
            (each for each in self.streams.values() if matches(each.config["subjects"][0], subject)), None
        ):
            self.send(reply, encode(stream.store(subject, body, headers)))
        elif not is_heard:
            self.send(reply, b"", {"Status": "503"})
        return None

    def send(self, to: str, body: bytes, headers: Headers | None = None, reply: str = "", subject: str = "") -> bool:
        """Pass a message to the subscribers of `to`. False if there are none. A queued message keeps its `subject`."""
        subscribers = [each for each in self.subscriptions if matches(each.subject, to)]
        for subscriber in subscribers:
            subscriber.receive(Msg(cast(Any, None), subject or to, reply, body, headers))
        return bool(subscribers)

    def _call(self, endpoint: str, name: str, rest: str, body: bytes, reply: str) -> None:
        if endpoint == "STREAM.CREATE":
            self.streams.setdefault(name, Stream(msgspec.json.decode(body), self.send))
        stream = self.streams[name]
        if endpoint == "ACK":
            consumer, _, sequence, *_ = rest.split(".")
            stream.consumers[consumer].acknowledge(int(sequence), body)
        elif endpoint == "CONSUMER.MSG.NEXT":
            stream.consumers[rest].pull(reply, msgspec.json.decode(body))
        elif endpoint != "DIRECT.GET":
            self.send(reply, encode(stream.call(endpoint, msgspec.json.decode(body or b"{}"))))
        elif found := stream.on(rest):
            self.send(reply, found[-1].body, {"Nats-Sequence": str(found[-1].sequence)})
        else:
            self.send(reply, b"", {"Status": "404"})


class MemoryBus(Bus):
    """Call `start` first. It has no queue groups, so every subscriber gets every message."""

    now = staticmethod(clock.monotonic)
    is_clustered = True  # So that a slow write sends no probe for a failed disk.

    def __init__(self, server: MemoryNats) -> None:
        super().__init__("memory", "")
        self.server = server
        self.nats = cast(Any, SimpleNamespace(is_connected=True, max_payload=2**20))

    async def start(self) -> None:
        self._inbox = self.new_inbox()
        await self.subscribe(f"{self._inbox}.>", self._on_reply)
        self.connected.set()

    def new_inbox(self) -> str:
        return f"_INBOX.{uuid.uuid4().hex}"

    async def publish(self, subject: str, body: bytes = b"", headers: Headers | None = None, reply: str = "") -> None:
        self.server.receive(subject, body, headers or {}, reply)

    async def subscribe(self, subject: str, handle: Callable[[Msg], None], queue: str = "") -> Any:
        receive = partial(self.deliver, contextvars.copy_context(), handle)
        self.server.subscriptions.append(subscription := _Subscription(self.server, subject, receive))
        return subscription

    async def unsubscribe(self, subscription: Any) -> None:
        await subscription.unsubscribe()

    def deliver(self, context: contextvars.Context, handle: Callable[[Msg], None], message: Msg) -> None:
        """Bring a message from the server to a subscriber. A test may override it, to delay or to lose some."""
        asyncio.get_running_loop().call_soon(handle, message, context=context)
