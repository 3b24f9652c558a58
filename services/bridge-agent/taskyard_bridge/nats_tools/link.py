"""Requests to one NATS server. Each is sent once, on the connection that was there when it was made."""

import asyncio
import contextlib
import itertools
import re
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import nats.errors
from nats.aio.client import Client, ServerVersion
from nats.aio.msg import Msg

from taskyard import TaskyardError, ToolError
from taskyard.providers import connect_nats
from taskyard_bridge.config.nats_entries import Server
from taskyard_bridge.remote import LostError

CONNECT_SECONDS = 5
# The protocol's -ERR lines have no numbers, only words.
_REFUSED = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"', re.IGNORECASE)


class NoRespondersError(Exception):
    """Nothing listens on the subject, so nothing got the request."""


class Replies:
    """The replies to one request."""

    def __init__(self, subject: str, server: ServerVersion) -> None:
        self.subject = subject
        # From 2.12, the server's own notice names the subject. That tells it from a service's reply with such a status.
        names_subject = (server.major, server.minor) >= (2, 12)
        self._notice_headers = {"Status", "Nats-Subject"} if names_subject else {"Status"}
        self.queue: asyncio.Queue[Msg | Exception] = asyncio.Queue()

    async def next(self) -> Msg:
        if isinstance(reply := await self.queue.get(), Exception):
            raise reply
        headers = reply.headers or {}
        if not reply.data and headers.get("Status") == "503" and headers.keys() == self._notice_headers:
            raise NoRespondersError
        return reply


class Link:
    """It connects when it is needed. nats-py's own reconnection would send what it had buffered, however late."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: _Connection | None = None
        self._opening: asyncio.Task[_Connection] | None = None

    async def open(self) -> "_Connection":
        if self._connection and self._connection.client.is_connected:
            return self._connection
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(_Connection().open(self._server))
            self._opening.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._connection = await asyncio.shield(self._opening)
        return self._connection

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
            (opened,) = await asyncio.gather(self._opening, return_exceptions=True)
            if isinstance(opened, _Connection):
                with contextlib.suppress(Exception):
                    await opened.client.close()

    @contextlib.asynccontextmanager
    async def request(self, subject: str, body: bytes, headers: dict[str, str]) -> AsyncIterator[Replies]:
        """Send a request, and take its replies for the length of the block."""
        try:
            connection = await self.open()
        except TaskyardError as error:
            raise LostError(sent=False) from error
        client = connection.client
        # nats-py leaves the headers out of its own check, and the server would hang up on every other call too.
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        if len(body) > (room := client.max_payload - len(f"NATS/1.0\r\n{head}\r\n".encode())):
            message = f"The input has {len(body):,} bytes, and that NATS takes {room:,} (max_payload)."
            raise ToolError("too_large", message, ran=False)
        inbox = f"{connection.inbox}.{next(connection.numbers)}"
        replies = connection.waiting[inbox] = Replies(subject, client.connected_server_version)
        try:
            try:
                await client.publish(subject, body, inbox, headers or None)
            except (nats.errors.ConnectionClosedError, nats.errors.OutboundBufferLimitError) as error:
                raise LostError(sent=False) from error
            except (nats.errors.Error, OSError) as error:
                raise LostError from error
            yield replies
        finally:
            del connection.waiting[inbox]


class _Connection:
    client: Client
    inbox: str

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.waiting: dict[str, Replies] = {}
        self._error: Exception | None = None

    async def open(self, server: Server) -> "_Connection":
        try:
            async with asyncio.timeout(CONNECT_SECONDS), contextlib.AsyncExitStack() as on_failure:
                credentials = Path(server.credentials) if server.credentials else None
                self.client = await connect_nats(server.url, credentials=credentials, **self._options(server))
                on_failure.push_async_callback(self.client.close)
                self._error, self.inbox = None, self.client.new_inbox()
                await self.client.subscribe(f"{self.inbox}.*", cb=self._on_reply)
                # The first ping goes ahead of what is buffered, so only the second follows a refusal.
                await self.client.flush()
                await self.client.flush()
                if _REFUSED.search(str(self._error)):
                    inbox = self.inbox.rpartition(".")[0]
                    raise TaskyardError("denied", f"its login may not take replies on {inbox}. Set inboxPrefix")
                on_failure.pop_all()
        except (nats.errors.Error, OSError) as error:
            where = f"NATS at {re.sub(r'[^/,@]*@', '', server.url)}" if server.url else "the mesh's NATS"
            cause = str(self._error or error).removeprefix("nats: ") or "no answer in time"
            if "authorization" in cause.lower():
                advice = "Give the entry a token, a user and password, or credentials that it accepts"
                raise TaskyardError("denied", f"{where} refused the login. {advice}") from None
            raise TaskyardError("unavailable", f"{where} cannot be reached: {cause}") from None
        return self

    def _options(self, server: Server) -> dict[str, Any]:
        options: dict[str, Any] = server.model_dump(
            include={"token", "user", "password", "inbox_prefix"}, exclude_defaults=True
        )
        if server.ca or server.cert:
            tls = options["tls"] = ssl.create_default_context(cafile=server.ca or None)
            if server.cert:
                tls.load_cert_chain(server.cert, server.key or None)
        return options | {
            "name": "taskyard bridge-agent",
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            # A server that is frozen or cut off closes no socket.
            "ping_interval": 4,
            "max_outstanding_pings": 2,
            "error_cb": self._on_error,
            "closed_cb": self._on_closed,
        }

    async def _on_reply(self, message: Msg) -> None:
        if replies := self.waiting.get(message.subject):
            replies.queue.put_nowait(message)

    async def _on_error(self, error: Exception) -> None:
        self._error = error
        refused = _REFUSED.search(str(error))
        # nats-py gives the subject in lower case.
        same = [each for each in self.waiting.values() if refused and each.subject.lower() == refused[2].lower()]
        # A grant may have ended after an earlier request went out, so only a lone one is known not to have run.
        for replies in same:
            message = f"NATS does not let the entry's login send to {replies.subject}."
            replies.queue.put_nowait(ToolError("denied", message, ran=len(same) > 1))

    async def _on_closed(self) -> None:
        for replies in self.waiting.values():
            lost = LostError()
            lost.__cause__ = ConnectionError("the connection to NATS was lost")
            replies.queue.put_nowait(lost)
