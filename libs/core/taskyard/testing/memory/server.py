"""Passes messages to subscribers and to streams, as one NATS server with JetStream does. It has no accounts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import msgspec
from nats.aio.msg import Msg

from taskyard import clock
from taskyard.bus.connection import Headers
from taskyard.contract.messages import encode
from taskyard.testing.memory.jetstream import Stream, refusal
from taskyard.testing.memory.subjects import matches

_API = re.compile(r"\$JS\.(?:API\.)?([A-Z.]+)\.(\w*_\w*)\.?(.*)")
"""An endpoint, a stream's name, which is the first token with an underscore, and the rest."""


@dataclass(eq=False)
class Subscription:
    server: "MemoryNats"
    subject: str
    receive: Callable[[Msg], None]
    queue: str = ""
    last_turn: int = 0

    def end(self) -> None:
        self.server.subscriptions = [other for other in self.server.subscriptions if other is not self]

    async def unsubscribe(self) -> None:
        """`end`, as nats-py's subscriptions have it."""
        self.end()


class MemoryNats:
    def __init__(self, own_clock: clock.Clock | None = None) -> None:
        self.streams: dict[str, Stream] = {}
        self.subscriptions: list[Subscription] = []
        self.traffic = 0
        """Counts the messages that have come and gone."""
        self.on_subscribe: Callable[[str], object] = lambda _: None
        self._clock = own_clock or clock.current.get()

    def subscribe(self, subject: str, receive: Callable[[Msg], None], queue: str = "") -> Subscription:
        """`receive` is called in the middle of a send, so it must not publish."""
        self.subscriptions.append(subscription := Subscription(self, subject, receive, queue))
        self.on_subscribe(subject)
        return subscription

    def receive(self, subject: str, body: bytes, headers: Headers, reply: str) -> None:
        """Act on a message that a client has published."""
        if call := _API.fullmatch(subject):
            self.traffic += 1
            return self._call(call[1], call[2], call[3], body, reply)
        is_heard = self.send(subject, body, headers, reply)
        if stream := next(
            (each for each in self.streams.values() if matches(each.config["subjects"][0], subject)), None
        ):
            self.send(reply, encode(stream.store(subject, body, headers)))
        elif not is_heard:
            self.send(reply, b"", {"Status": "503", "Nats-Subject": subject})
        return None

    def send(self, to: str, body: bytes, headers: Headers | None = None, reply: str = "", subject: str = "") -> bool:
        """Pass a message to the subscribers of `to`. False if there are none. A queued message keeps its `subject`."""
        self.traffic += 1
        subscribers = [each for each in self.subscriptions if to and matches(each.subject, to)]
        served = set()
        for subscriber in sorted(subscribers, key=lambda each: each.last_turn):
            if subscriber.queue:
                if subscriber.queue in served:
                    continue
                served.add(subscriber.queue)
                subscriber.last_turn = self.traffic
            subscriber.receive(Msg(cast(Any, None), subject or to, reply, body, headers))
        return bool(subscribers)

    def end_leases(self, inboxes: set[str]) -> None:
        """Deliver again, at once, every message that was sent to one of these inboxes and is not acknowledged."""
        for stream in self.streams.values():
            for consumer in stream.consumers.values():
                consumer.end_leases(inboxes)

    def close(self) -> None:
        """Cancel its timers."""
        for stream in self.streams.values():
            for consumer in stream.consumers.values():
                consumer.close()

    def _call(self, endpoint: str, name: str, rest: str, body: bytes, reply: str) -> None:
        if endpoint == "STREAM.CREATE" and name not in self.streams:
            self.streams[name] = Stream({}, self.send, self._clock)
        if (stream := self.streams.get(name)) is None:
            self.send(reply, encode(refusal(10059, "stream not found")))
        elif endpoint == "ACK":
            consumer, _, sequence, *_ = rest.split(".")
            if consumer in stream.consumers:
                stream.consumers[consumer].acknowledge(int(sequence), body)
        elif endpoint == "CONSUMER.MSG.NEXT":
            if rest in stream.consumers:
                stream.consumers[rest].pull(reply, msgspec.json.decode(body))
            else:
                self.send(reply, b"", {"Status": "503"})
        elif endpoint != "DIRECT.GET":
            self.send(reply, encode(stream.call(endpoint, rest, msgspec.json.decode(body or b"{}"))))
        elif found := stream.last_on(rest):
            self.send(reply, found.body, {"Nats-Sequence": str(found.sequence)})
        else:
            self.send(reply, b"", {"Status": "404"})
