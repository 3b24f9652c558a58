"""Reads and writes messages on a nats-py connection, which still does all else: logins, pings and reconnection.

The server passes on any bytes in a subject or a header. nats-py's own parser ends its read loop on some of them, and a
stored message would end it again at every delivery, so one caller could stop every planner. It also takes a queue and
a turn of the loop for each message. This file reaches into nats-py, so pyproject.toml holds that to one minor release.
"""

import contextvars
import logging
import re
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.protocol.parser import Parser

log = logging.getLogger(__name__)
Headers = dict[str, str]

_SPACE = re.compile(r"[ \t\r\n]")


def at_once(handle: Callable[[Msg], None]) -> Callable[[Msg], Awaitable[None]]:
    """A subscription's callback that runs as each message is read, in the subscriber's context. It must not block."""

    async def callback(message: Msg) -> None:
        handle(message)

    context = contextvars.copy_context()
    callback.at_once = lambda message: context.run(handle, message)  # type: ignore[attr-defined]
    return callback


def take_over_reading(connection: Client) -> None:
    """Call it before the first subscription."""

    async def process_headers(block: bytes) -> Headers | None:
        return read_headers(block)

    connection._process_headers = process_headers  # type: ignore[assignment]
    connection._ps = _Reader(connection)


def read_headers(block: bytes | bytearray) -> Headers | None:
    """A status line gives `Status` and `Description`. A line that is no header is left out."""
    first, *lines = block.decode(errors="replace").split("\r\n")
    headers = dict(zip(("Status", "Description"), first.split(None, 2)[1:], strict=False)) if " " in first else {}
    for line in lines:
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip()] = value.strip()
    return headers or None


def write_headers(headers: Headers | None) -> bytes:
    """The names are ours. The values may be anyone's, so none may start a new line."""
    if not headers:
        return b""
    lines = "\r\n".join([f"{name}: {value}".replace("\r", " ").replace("\n", " ") for name, value in headers.items()])
    return f"NATS/1.0\r\n{lines}\r\n\r\n".encode()


async def send(connection: Client, subject: str, reply: str, head: bytes, body: bytes) -> None:
    """`head` is from `write_headers`. All that is sent in one turn of the loop goes out in one write."""
    if not subject or _SPACE.search(subject + reply):
        raise nats.errors.BadSubjectError
    address = f"{subject} {reply}" if reply else subject
    line = f"HPUB {address} {len(head)} {len(head) + len(body)}" if head else f"PUB {address} {len(body)}"
    await connection._send_command(b"%b\r\n%b%b\r\n" % (line.encode(), head, body))
    if connection._flush_queue is not None and connection._flush_queue.empty():
        await connection._flush_pending()


class _Reader(Parser):
    def __init__(self, connection: Client) -> None:
        self._connection = connection
        self._control = connection._ps
        unread = self._control.buf[:]
        super().__init__(connection)
        self.buf = unread

    def reset(self) -> None:
        super().reset()
        self._control.reset()

    async def parse(self, data: bytes = b"") -> None:
        self.buf += data
        while (end := (buffer := self.buf).find(b"\r\n")) >= 0:
            start = end + 2
            if not buffer.startswith((b"MSG ", b"HMSG ")):
                line = bytes(buffer[:start])
                del buffer[:start]
                await self._control.parse(line)
                continue
            # Only a space parts the fields: the server takes a form feed, say, as part of a subject.
            verb, *fields = filter(None, buffer[:end].decode(errors="replace").split(" "))
            end = start + int(fields.pop())
            if len(buffer) < end + 2:
                return
            middle = start + int(fields.pop()) if verb == "HMSG" else start
            head, body = buffer[start:middle], bytes(buffer[middle:end])
            del buffer[: end + 2]
            subject, sid, reply = fields[0], int(fields[1]), fields[2] if len(fields) > 2 else ""
            subscription = self._connection._subs.get(sid)
            if subscription and (handle := getattr(subscription._cb, "at_once", None)):
                try:
                    handle(Msg(self._connection, subject, reply, body, read_headers(head) if head else None))
                except Exception:
                    log.exception("A message on %r failed.", subject[:100])
            else:
                await self._connection._process_msg(sid, subject.encode(), reply.encode(), body, bytes(head))
