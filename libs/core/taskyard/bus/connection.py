"""A NATS connection with requests that survive cancellation and reconnection."""

import asyncio
import contextlib
import functools
import itertools
import logging
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.aio.transport import Transport

from taskyard.bus import local, nats_internals
from taskyard.contract.errors import TaskyardError

log = logging.getLogger(__name__)
T = TypeVar("T")
Headers = dict[str, str]

OLDEST_SERVER = (2, 14)

_REQUEST_SECONDS = 3.0
_ANY_SECONDS = 30.0
_FOLLOW_UP_SECONDS = 1.0
_REFUSED = re.compile(r'permissions violation for publish to "(.*)"')

in_process: dict[str, Callable[[], Transport]] = {}
"""By URL, what connects to each NATS that `taskyard.testing.mesh` is running in this process."""


class UnavailableError(TaskyardError):
    """No answer came. The request may have been carried out all the same."""

    def __init__(self, message: str, *, no_responders: bool = False) -> None:
        super().__init__("unavailable", message)
        self.no_responders = no_responders


class Bus:
    """One connection to NATS. Pass `options()` to whatever connects, and then `attach` the connection."""

    nats: Client
    now = staticmethod(time.monotonic)
    """The clock for leases. The event loop's own is read only once a turn, so it can miss a freeze."""

    def __init__(self, url: str, inbox_prefix: str, *, secure: bool = False) -> None:
        self.secure = secure
        """Whether NATS vouches for the names in subjects, so that each caller has inboxes of its own."""
        self.servers = [server.strip() for server in local.direct_url(url).split(",")]
        self.address = re.sub(r"[^/,@]*@", "", url)
        """The URL without its credentials, for messages."""
        self.connected = asyncio.Event()
        self.reconnects = 0
        self.last_error: Exception | None = None
        self.on_reconnect: set[Callable[[], None]] = set()
        self._inbox_prefix = inbox_prefix
        self._login_refused = False
        self._inbox = ""
        self._follow_ups: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count()
        self._waiting: dict[str, tuple[str, asyncio.Future[Msg | None]]] = {}
        self._owned: dict[type, Any] = {}

    def own(self, kind: type[T]) -> T:
        """This connection's one instance of a class, such as a cache. It is made on first use, and goes with it."""
        if kind not in self._owned:
            self._owned[kind] = kind()
        owned: T = self._owned[kind]
        return owned

    def options(self, *, wait: bool = True) -> dict[str, Any]:
        """For nats-py. Without `wait`, it soon gives up on a server that is not there."""
        return {
            "servers": self.servers,
            "inbox_prefix": self._inbox_prefix,
            "max_reconnect_attempts": -1 if wait else 2,
            "reconnect_time_wait": 0.25,
            # A server that is frozen or cut off closes no socket.
            "ping_interval": 4,
            "max_outstanding_pings": 2,
            "error_cb": self._on_error,
            "disconnected_cb": self._on_disconnect,
            "reconnected_cb": self._on_reconnect,
        }

    async def attach(self, connection: Client) -> None:
        nats_internals.patch(connection)
        self.nats = connection
        self._inbox = connection.new_inbox()
        await self.subscribe(f"{self._inbox}.*", self._on_reply)
        self.last_error = None
        self.connected.set()

    @property
    def server_version(self) -> str:
        return str(nats_internals.server_info(self.nats)["version"])

    @property
    def server_release(self) -> tuple[int, ...]:
        """The first two numbers of the server's version."""
        return _release_of(self.server_version)

    @property
    def has_jetstream(self) -> bool:
        return bool(nats_internals.server_info(self.nats).get("jetstream"))

    @property
    def is_in_process(self) -> bool:
        """Whether the server is a test's."""
        return self.servers[0] in in_process

    @property
    def is_clustered(self) -> bool:
        """Whether JetStream may be on another server than the one that this connection has reached."""
        return "cluster" in nats_internals.server_info(self.nats) or not self.has_jetstream

    def require_supported_server(self) -> None:
        """Raise if the server that this connection last reached is older than `OLDEST_SERVER`."""
        version = self.server_version
        if self.server_release < OLDEST_SERVER:
            needed = "Taskyard needs {}.{} or later".format(*OLDEST_SERVER)
            message = f"NATS at {self.address} is version {version}, and {needed}. Upgrade nats-server."
            raise TaskyardError("unavailable", message)

    def cannot_connect(self, error: Exception) -> TaskyardError:
        """The error to raise for a first connection that failed, with advice on its cause."""
        cause = str(self.last_error or error) or type(error).__name__
        if self._login_refused or "authorization" in cause.lower():
            advice = (
                "For a private mesh, use the address with a token that `taskyard up` printed. For a secure one, "
                "set NATS_CREDS to credentials from `taskyard caller add` or `taskyard agent add`."
            )
            return TaskyardError("denied", f"NATS at {self.address} wants other credentials. {advice}")
        advice = "Set NATS_CA to its authority's certificate." if "SSL" in cause else "Is `taskyard up` running?"
        return TaskyardError("unavailable", f"Cannot connect to NATS at {self.address}: {cause}. {advice}")

    def room(self, headers: Headers | None) -> int:
        """The largest body that fits beside these headers. The server hangs up on a larger message."""
        return self.nats.max_payload - len(nats_internals.write_headers(headers))

    async def publish(self, subject: str, body: bytes = b"", headers: Headers | None = None, reply: str = "") -> None:
        """Send, once connected. Nothing is left in a buffer to go out after its sender has given up."""
        if not self.nats.is_connected:
            await self._reconnected()
        head = nats_internals.write_headers(headers)
        if len(body) > (room := self.nats.max_payload - len(head)):
            raise TaskyardError("too_large", f"The message has {len(body):,} bytes, and NATS takes {room:,}.")
        await nats_internals.send(self.nats, subject, reply, head, body)

    async def subscribe(self, subject: str, handle: Callable[[Msg], None], queue: str = "") -> Subscription:
        """Call `handle` as each message is read, so it must not block. Subscribers in one `queue` share messages."""
        return await self.nats.subscribe(subject, queue, nats_internals.at_once(handle))

    async def unsubscribe(self, subscription: Subscription) -> None:
        """Stop listening without losing what the server has already sent."""
        with contextlib.suppress(TimeoutError, nats.errors.Error):
            if self.nats.is_connected:
                async with asyncio.timeout(2):
                    await subscription.drain()  # type: ignore[no-untyped-call]
            else:
                await subscription.unsubscribe()

    def new_inbox(self) -> str:
        """A subject of our own to subscribe to."""
        return self.nats.new_inbox()

    async def request(
        self,
        subject: str,
        body: bytes = b"",
        headers: Headers | None = None,
        timeout: float = _REQUEST_SECONDS,
        *,
        follow_up: Headers | None = None,
    ) -> Msg:
        """Send a request, and return the first reply.

        If the reply is slow, an empty message with the headers `follow_up` is sent too, with the same reply subject.
        """
        # nats-py's own request waits with `wait_for`, which on Python 3.11 can swallow a cancellation.
        if reply := await self._request_once(self._reply_subject(), subject, body, headers, timeout, follow_up):
            return reply
        raise self._silence(subject, timeout)

    async def request_any(
        self,
        subject: str,
        body: bytes,
        headers: Headers | None = None,
        *,
        pause: float = 1.0,
        timeout: float = _ANY_SECONDS,
    ) -> Msg:
        """Send a request again after each `pause`, until one of a service's replicas answers. Repeats must be safe.

        A frozen replica stays in its queue group and swallows its share of requests. A late answer still counts.
        """
        inbox, left = self._reply_subject(), timeout
        while left > 0:
            if reply := await self._request_once(inbox, subject, body, headers, min(pause, left)):
                return reply
            pause, left = pause * 1.2, left - pause
        raise self._silence(subject, timeout)

    async def _request_once(
        self,
        inbox: str,
        subject: str,
        body: bytes,
        headers: Headers | None,
        seconds: float,
        follow_up: Headers | None = None,
    ) -> Msg | None:
        """None if no reply came in time. It sets a bare timer, since `asyncio.timeout` shows in a profile."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        try:
            if not self.nats.is_connected:
                async with asyncio.timeout_at(deadline):
                    await self._reconnected()
            reply: asyncio.Future[Msg | None] = loop.create_future()
            self._waiting[inbox] = subject, reply
            await self.publish(subject, body, headers, inbox)
            timer: asyncio.TimerHandle

            def when_slow(headers: Headers) -> None:
                nonlocal timer
                self._follow_up(subject, headers, inbox)
                timer = loop.call_at(deadline, _give_up, reply)

            if follow_up and seconds > _FOLLOW_UP_SECONDS:
                timer = loop.call_later(_FOLLOW_UP_SECONDS, when_slow, follow_up)
            else:
                timer = loop.call_at(deadline, _give_up, reply)
            try:
                return self.checked(await reply, subject)
            finally:
                timer.cancel()
        except TimeoutError:
            return None
        finally:
            self._waiting.pop(inbox, None)

    def _follow_up(self, subject: str, headers: Headers, inbox: str) -> None:
        if self.nats.is_connected:
            sending = asyncio.create_task(
                nats_internals.send(self.nats, subject, inbox, nats_internals.write_headers(headers), b"")
            )
            self._follow_ups.add(sending)
            sending.add_done_callback(self._follow_ups.discard)

    async def _reconnected(self) -> None:
        while not self.nats.is_connected:
            if self.nats.is_closed:
                raise UnavailableError(f"The connection to NATS at {self.address} is closed.")
            self.connected.clear()
            await self.connected.wait()

    def _reply_subject(self) -> str:
        return f"{self._inbox}.{next(self._numbers)}"

    def _silence(self, subject: str, seconds: float) -> UnavailableError:
        cause = f"No reply on {subject}" if self.nats.is_connected else f"No connection to NATS at {self.address}"
        return UnavailableError(f"{cause} within {seconds:g} s.")

    def expect(self, subject: str) -> tuple[str, "asyncio.Future[Msg | None]"]:
        """A reply subject for a request that the caller sends, and a future for the reply, to pass to `checked`."""
        inbox = self._reply_subject()
        reply: asyncio.Future[Msg | None] = asyncio.get_running_loop().create_future()
        self._waiting[inbox] = subject, reply
        return inbox, reply

    def forget(self, inbox: str) -> None:
        """Stop waiting for a reply that `expect` set up."""
        self._waiting.pop(inbox, None)

    def checked(self, reply: Msg | None, subject: str) -> Msg:
        """The reply, or `UnavailableError` if the connection was lost or nobody listens on the subject."""
        if reply is None:
            raise UnavailableError(f"The connection to NATS at {self.address} was lost.")
        if not reply.data and reply.headers and reply.headers.get("Status") == "503":
            raise UnavailableError(f"Nothing is listening on {subject}.", no_responders=True)
        return reply

    def _on_reply(self, message: Msg) -> None:
        _, reply = self._waiting.pop(message.subject, ("", None))
        if reply is not None and not reply.done():
            reply.set_result(message)

    async def _on_error(self, error: Exception) -> None:
        if repr(error) != repr(self.last_error) and not isinstance(error, nats.errors.UnexpectedEOF):
            log.info("NATS at %s: %s", self.address, str(error) or type(error).__name__)
        self.last_error = error
        # The server hangs up as it refuses, so some tries see only a reset.
        self._login_refused |= "authorization" in str(error).lower()
        # The protocol's -ERR lines have no numbers, only words.
        if refused := _REFUSED.search(str(error)):
            for subject, reply in self._waiting.values():
                if subject.lower() == refused[1] and not reply.done():
                    message = f"NATS does not let these credentials send to {subject}."
                    reply.set_exception(UnavailableError(message, no_responders=True))

    async def _on_disconnect(self) -> None:
        self.connected.clear()
        waiting, self._waiting = self._waiting, {}
        for _, reply in waiting.values():
            if not reply.done():
                reply.set_result(None)

    async def _on_reconnect(self) -> None:
        log.info("Connected to NATS again.")
        self.last_error = None
        self.reconnects += 1
        self.connected.set()
        for callback in list(self.on_reconnect):
            callback()


@functools.cache
def _release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _give_up(reply: "asyncio.Future[Msg | None]") -> None:
    if not reply.done():
        reply.set_exception(TimeoutError())


async def connect(servers: list[str], **options: Any) -> Client:
    """Like `nats.connect`, but it reaches a NATS in this process too."""
    new_transport = in_process.get(servers[0])
    connection = nats_internals.client_on(new_transport()) if new_transport else Client()
    await connection.connect(servers, **options)
    return connection


async def flush(connection: Client) -> None:
    """Wait until the server has acted on all that was sent, and its refusals have arrived.

    nats-py's `flush` writes its ping ahead of what is still buffered, so only a second one is sure to come last.
    """
    await connection.flush()
    await connection.flush()


def header(message: Msg, name: str) -> str | None:
    """A header's value, whatever the letter case of its name."""
    headers = message.headers
    if not headers:
        return None
    if name in headers:
        return headers[name]
    wanted = name.lower()
    return next((value for key, value in headers.items() if key.lower() == wanted), None)
