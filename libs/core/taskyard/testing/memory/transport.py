"""Takes the place of a socket: speaks NATS's wire protocol between nats-py and a `MemoryNats`."""

import asyncio
from functools import partial
from typing import Any

from nats.aio.msg import Msg
from nats.aio.transport import Transport

from taskyard.bus.connection import OLDEST_SERVER
from taskyard.bus.nats_internals import read_headers, write_headers
from taskyard.contract.messages import encode
from taskyard.testing.memory.server import MemoryNats, Subscription

_INFO = {
    "server_id": "memory",
    "version": "{}.{}.0".format(*OLDEST_SERVER),
    "proto": 1,
    "headers": True,
    "jetstream": True,
    "max_payload": 2**20,
}


class MemoryTransport(Transport):
    def __init__(self, server: MemoryNats) -> None:
        self._server = server
        self._written = bytearray()
        self._unread = asyncio.StreamReader()
        self._subscriptions: dict[str, Subscription] = {}
        self._inboxes: set[str] = set()
        self._is_cut = False
        self._is_closed = False
        self._feed(b"INFO %b\r\n" % encode(_INFO))

    def cut(self) -> None:
        """From now on the server hears nothing from this client, and sends it no message. Its leases end.

        Pings are still answered, so that what is left of the client can close without waiting.
        """
        self._is_cut = True
        while self._subscriptions:
            self._subscriptions.popitem()[1].end()
        self._server.end_leases(self._inboxes)

    def write(self, payload: bytes) -> None:
        written = self._written
        written += payload
        while (start := written.find(b"\r\n") + 2) > 1:
            verb, *fields = filter(None, written[: start - 2].decode().split(" "))
            end = start + int(fields[-1]) + 2 if verb in ("PUB", "HPUB") else start
            if len(written) < end:
                return
            content = bytes(written[start : end - 2])
            del written[:end]
            if verb == "PING":
                self._feed(b"PONG\r\n")
            elif not self._is_cut:
                self._act(verb, fields, content)

    def _act(self, verb: str, fields: list[str], content: bytes) -> None:
        match verb, fields:
            case "PUB", [subject, *reply, _]:
                self._publish(subject, "".join(reply), content, 0)
            case "HPUB", [subject, *reply, head_size, _]:
                self._publish(subject, "".join(reply), content, int(head_size))
            case "SUB", [subject, *queue, sid]:
                self._subscriptions[sid] = self._server.subscribe(subject, partial(self._send, sid), "".join(queue))
            case "UNSUB", [sid] if sid in self._subscriptions:
                self._subscriptions.pop(sid).end()

    def _publish(self, subject: str, reply: str, content: bytes, head_size: int) -> None:
        if subject.startswith("$JS.API.CONSUMER.MSG.NEXT."):
            self._inboxes.add(reply)
        headers = read_headers(content[:head_size]) if head_size else None
        self._server.receive(subject, content[head_size:], headers or {}, reply)

    def _send(self, sid: str, message: Msg) -> None:
        head = write_headers(message.headers)
        verb, sizes = ("HMSG", [len(head)]) if head else ("MSG", [])
        fields = [verb, message.subject, sid, message.reply, *sizes, len(head) + len(message.data)]
        line = " ".join(str(field) for field in fields if field != "")
        self._feed(b"%b\r\n%b%b\r\n" % (line.encode(), head, message.data))

    def _feed(self, data: bytes) -> None:
        if not self._is_closed:
            self._unread.feed_data(data)

    def writelines(self, payload: list[bytes]) -> None:
        self.write(b"".join(payload))

    async def read(self, buffer_size: int) -> bytes:
        return await self._unread.read(buffer_size)

    async def readline(self) -> bytes:
        return await self._unread.readline()

    def close(self) -> None:
        self._is_closed = True
        self.cut()
        self._unread.feed_eof()

    def at_eof(self) -> bool:
        return self._unread.at_eof()

    def __bool__(self) -> bool:
        return True

    async def connect(self, *_: Any, **__: Any) -> None:
        """It is connected from the start."""

    async def connect_tls(self, *_: Any, **__: Any) -> None:
        """There is no wire to protect."""

    async def drain(self) -> None:
        """What is written is acted on at once."""

    async def wait_closed(self) -> None:
        """It closes at once."""
