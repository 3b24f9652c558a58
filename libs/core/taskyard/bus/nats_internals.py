"""All that touches nats-py's private names. The dependency is held to one minor release, and a test checks each name.

We read and write messages ourselves, and nats-py does the rest: logins, pings and reconnection. The server passes on
any bytes in a subject or a header. nats-py's parser ends its read loop on some of them, and a stored message would end
it again at every delivery, so one caller could stop every planner. Ours also saves a queue and a turn of the event loop
for each message.

We also keep a server that has stopped reading from holding up the connection.
"""

import asyncio
import contextvars
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.transport import Transport
from nats.protocol.parser import Parser

log = logging.getLogger(__name__)
Headers = dict[str, str]

_SPACE = re.compile(r"[ \t\r\n]")
_CLOSE_SECONDS = 2.0
"""How long a connection that is being closed has to send what is left."""


def patch(connection: Client) -> None:
    """Call it once, after connecting and before the first subscription."""
    take_over_reading(connection)
    _abort_when_lost(connection)
    _keep_flushes_cancellable(connection)
    _stop_reconnecting_once_closed(connection)


def client_on(transport: Transport) -> Client:
    """A client whose `connect` opens no socket, and speaks through this transport."""
    connection = Client()

    async def connect_to_server(_: object) -> None:
        connection._transport = transport

    connection._connect_to_server = connect_to_server  # type: ignore[assignment]
    return connection


def server_info(connection: Client) -> dict[str, Any]:
    """What the server that was last reached says of itself."""
    return connection._server_info


def at_once(handle: Callable[[Msg], None]) -> Callable[[Msg], Awaitable[None]]:
    """A subscription's callback that runs as each message is read, in the subscriber's context. It must not block."""

    async def callback(message: Msg) -> None:
        handle(message)

    context = contextvars.copy_context()
    callback.at_once = lambda message: context.run(handle, message)  # type: ignore[attr-defined]
    return callback


def take_over_reading(connection: Client) -> None:
    """Put our parser in place of nats-py's."""

    async def process_headers(block: bytes) -> Headers | None:
        return read_headers(block)

    connection._process_headers = process_headers  # type: ignore[assignment]
    connection._ps = _Reader(connection)


def read_headers(block: bytes | bytearray) -> Headers | None:
    """Parse a header block. A status line gives `Status` and `Description`, and a malformed line is left out."""
    first, *lines = block.decode(errors="replace").split("\r\n")
    headers = dict(zip(("Status", "Description"), first.split(None, 2)[1:], strict=False)) if " " in first else {}
    for line in lines:
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip()] = value.strip()
    return headers or None


def write_headers(headers: Headers | None) -> bytes:
    """Encode a header block. A value may come from anyone, so its line breaks become spaces."""
    if not headers:
        return b""
    lines = "\r\n".join([f"{name}: {value}".replace("\r", " ").replace("\n", " ") for name, value in headers.items()])
    return f"NATS/1.0\r\n{lines}\r\n\r\n".encode()


async def send(connection: Client, subject: str, reply: str, head: bytes, body: bytes) -> None:
    """Publish, with a `head` from `write_headers`. All that is sent in one turn of the loop goes out in one write."""
    if not subject or _SPACE.search(subject + reply):
        raise nats.errors.BadSubjectError
    address = f"{subject} {reply}" if reply else subject
    line = f"HPUB {address} {len(head)} {len(head) + len(body)}" if head else f"PUB {address} {len(body)}"
    await connection._send_command(b"%b\r\n%b%b\r\n" % (line.encode(), head, body))
    if connection._flush_queue is not None and connection._flush_queue.empty():
        await connection._flush_pending()


class _Reader(Parser):
    """Parses messages, and passes the protocol's other lines to nats-py's parser."""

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


def _abort_when_lost(connection: Client) -> None:
    """Drop a lost connection's socket. nats-py waits for it to empty, which it never does if the server is frozen."""
    notify = connection._notify_connection_lost

    def on_lost() -> None:
        notify()
        transport = connection._transport
        writer: asyncio.StreamWriter | None = getattr(transport, "_io_writer", None)  # A WebSocket has none.
        if transport is None or writer is None:
            return

        def abort() -> None:
            if not writer.transport.is_closing():
                writer.transport.abort()

        async def wait_closed() -> None:
            # uvloop cannot abort a socket that is already closing, so this wait has a limit of its own.
            closing = asyncio.ensure_future(writer.wait_closed())
            closing.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([closing], timeout=_CLOSE_SECONDS)

        transport.wait_closed = wait_closed  # type: ignore[method-assign]
        if connection.is_reconnecting:
            abort()
        else:
            asyncio.get_running_loop().call_later(_CLOSE_SECONDS, abort)

    connection._notify_connection_lost = on_lost  # type: ignore[method-assign]


def _stop_reconnecting_once_closed(connection: Client) -> None:
    """On Python 3.11, a refused try can swallow the cancel that `close` sends. The program could then never end."""
    connect = connection._connect_to_server

    async def connect_unless_closed(server: Any) -> None:
        if connection.is_closed:
            raise asyncio.CancelledError
        await connect(server)

    connection._connect_to_server = connect_unless_closed  # type: ignore[assignment]


def _keep_flushes_cancellable(connection: Client) -> None:
    """Let a sender who waits for the socket be cancelled. nats-py swallows that cancellation.

    Senders also wait here in line. Otherwise they could fill the flusher's queue, and so block the pings that
    reveal a frozen server.
    """
    flush, line = connection._flush_pending, asyncio.Lock()

    async def flush_pending(force_flush: bool = False) -> None:
        task, queue = asyncio.current_task(), connection._flush_queue
        assert task is not None
        assert queue is not None
        cancels = task.cancelling()
        try:
            if force_flush:
                async with line:
                    if connection._pending_data_size > connection._max_pending_size:
                        await flush(force_flush=True)
            elif queue.qsize() < queue.maxsize // 2:
                await flush()
        except (RuntimeError, OSError):
            # uvloop raises on a socket that has closed before nats-py has noticed. To the sender it is a lost
            # connection like any other, which the reconnection that follows will report.
            writer: asyncio.StreamWriter | None = getattr(connection._transport, "_io_writer", None)
            if writer is None or not writer.transport.is_closing():
                raise
        if task.cancelling() > cancels:
            raise asyncio.CancelledError

    connection._flush_pending = flush_pending  # type: ignore[method-assign]
