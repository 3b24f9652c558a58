"""A caller's connection to the mesh: its login, its control requests, and following a task."""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import nats
from cachetools import TTLCache

from taskyard.bus import blobs
from taskyard.bus.connection import Bus, UnavailableError, connect, flush
from taskyard.bus.login import caller_identity, load_login
from taskyard.bus.retry import for_seconds, retry
from taskyard.client.feed import Feed
from taskyard.client.following import CHECK_SECONDS, StoredEvents, Update, merge_with_stored
from taskyard.client.sending import encode_exactly
from taskyard.config.settings import load_client_settings
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.result import BlobRef
from taskyard.contract.task import MAX_ID_CHARS

T = TypeVar("T")

RETRY_SECONDS = 10.0
"""How long a request is sent again while nothing answers it."""
_QUEUED_SECONDS = 120.0
"""How long a task that this connection submitted may be unknown to the planners before it counts as not found."""


class _Envelope(msgspec.Struct):
    status: str | None = None
    error: Error | None = None
    ref: BlobRef | None = None


def _user_in(url: str) -> str | None:
    """The user that a URL logs in as. A name with no password is a token, which must not become a caller's name."""
    parts = urlsplit(url.partition(",")[0])
    return None if parts.password is None else parts.username


class Connection:
    """What a Client sends its requests through."""

    def __init__(
        self, url: str | None = None, *, caller: str | None = None, credentials: str | os.PathLike[str] | None = None
    ) -> None:
        settings = load_client_settings(url)
        if credentials is not None:
            settings = settings.model_copy(update={"nats_creds": Path(credentials)})
        url = settings.nats_url
        if caller is None and "caller" in settings.model_fields_set:
            caller = settings.caller
        self._login = load_login(settings, caller_identity(caller or settings.caller))
        user = self._login.credentials.user if self._login.credentials else _user_in(url)
        self.caller = caller if caller is not None else user if user and subjects.is_caller(user) else settings.caller
        if not subjects.is_caller(self.caller):
            message = f"{self.caller!r} cannot name a caller. Use up to 128 characters, with no space, dot, * or >."
            raise TaskyardError("invalid_input", message)
        self.bus = Bus(url, subjects.caller_inbox(self.caller))
        self.headers: dict[str, str] | None = None
        """Sent with every control request."""
        self.poll_seconds = CHECK_SECONDS
        """The longest that `follow` goes without asking a planner about a quiet task."""
        self.others_poll_seconds = 0.5
        """The same for another caller's task, whose events a secure mesh never publishes to this one."""
        self.reads_through_planner = False
        """For credentials that may not read large values themselves."""
        self._stopped: TaskyardError | None = None
        self._submitted: TTLCache[str, None] = TTLCache(math.inf, _QUEUED_SECONDS, time.monotonic)

    @property
    def is_open(self) -> bool:
        return hasattr(self.bus, "nats") and not self.bus.nats.is_closed

    async def open(self) -> None:
        # Only the first connection may give up, so that a wrong address is reported at once.
        try:
            connection = await connect(**self.bus.options(wait=False), **self._login.options(), name=self.caller)
        except (OSError, nats.errors.Error) as error:
            raise self.bus.cannot_connect(error) from None
        connection.options["max_reconnect_attempts"] = -1
        await self.bus.attach(connection)
        with contextlib.suppress(nats.errors.Error):
            await flush(connection)
        if "permissions violation" in str(self.bus.last_error).lower():
            await connection.close()
            raise TaskyardError("denied", f"NATS does not let these credentials speak as {self.caller!r}.")

    async def close(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            await self.bus.nats.close()

    async def request(self, verb: str, /, **fields: Any) -> Any:
        """Send a control verb, and give its reply as plain JSON values."""
        return await self.request_as(dict[str, Any], verb, **fields)

    async def request_as(self, kind: type[T], verb: str, /, **fields: Any) -> T:
        """Send a control verb, and give its reply as `kind`. Every verb is safe to repeat, so silence is retried."""
        try:
            body = encode_exactly({name: value for name, value in fields.items() if value is not None})
        except (TypeError, ValueError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"The request cannot be written as JSON: {error}.") from None
        # These two take over a second to find nothing. Sent again sooner, they could hit a newer task or agent.
        pause = 4.0 if verb in ("cancel", "forget") else 1.0
        if verb == "erase":  # It answers in 15 s. A copy would find the work half done, and report only the rest.
            pause = 16.0
        send = partial(self.bus.request_any, subjects.control(self.caller, verb), body, self.headers, pause=pause)
        try:
            reply = await retry(send, pauses=for_seconds(RETRY_SECONDS, pause=0.2))
        except UnavailableError as error:
            advice = "Start one, as `taskyard up` does. If one is running, its log says what it waits for."
            raise UnavailableError(f"No planner answered. {error} {advice}") from None
        return msgspec.json.decode(await self.unwrap(reply.data), type=kind)

    async def unwrap(self, reply: bytes) -> bytes:
        """A reply's whole body, fetched if it was too large for one message. An error reply is raised."""
        envelope = msgspec.json.decode(reply, type=_Envelope)
        if envelope.ref is not None:
            return await self.read(envelope.ref)
        if envelope.error is not None and envelope.status is None:
            if envelope.error.code == "unavailable":
                raise UnavailableError(envelope.error.message)
            raise TaskyardError(envelope.error.code, envelope.error.message)
        return reply

    async def read(self, ref: BlobRef) -> bytes:
        """The large value that a reference names."""
        if not self.reads_through_planner:
            return await blobs.read(self.bus, ref)
        value = bytearray()
        for index in range(ref.chunks):
            value += (await self.request_as(dict[str, bytes], "chunk", subject=f"{ref.subject}.{index}"))["chunk"]
        if hashlib.sha256(value).hexdigest() != ref.sha256:
            raise TaskyardError("not_found", f"The stored value {ref.subject} does not match its checksum.")
        return bytes(value)

    @contextlib.asynccontextmanager
    async def follow(
        self, task_id: str, *, after: int = 0, owner: str | None = None, text: bool = True, notes: bool = False
    ) -> AsyncIterator[AsyncIterator[Update]]:
        """Subscribe to a task, and give its events above `after`, pieces of a model's answer, and None while idle.

        Pieces are not stored, so submit a new task inside this block. The first update comes as soon as the task is
        found, and the last is `finish`. A rejected task has no events. `notes` adds tools' notes of progress.
        """
        if not subjects.is_caller(owner or self.caller) or not 0 < len(task_id) <= MAX_ID_CHARS:
            # Such a name must not get into a subject. The planner refuses it, and says why.
            await self.request("get", task_id=task_id, owner=owner)

        async def fetch(seen: int) -> StoredEvents | None:
            if self._stopped:
                raise self._stopped
            try:
                return await self.request_as(StoredEvents, "get", task_id=task_id, owner=owner, events=True, after=seen)
            except TaskyardError as error:
                # A task that a dead planner had pulled is not found until another one has it.
                queued = error.code == "not_found" and task_id in self._submitted
                if not queued and error.code != "unavailable":
                    raise
                return None

        poll_seconds = self.poll_seconds if owner in (None, self.caller) else self.others_poll_seconds
        async with (
            (feed := Feed()).listening(self.bus, owner or self.caller, task_id, text=text, notes=notes),
            contextlib.aclosing(merge_with_stored(feed, fetch, after, poll_seconds, notes=notes)) as updates,
        ):
            yield updates

    def stop_following(self, error: TaskyardError) -> None:
        """Make every `follow` raise `error`, now and later."""
        self._stopped = error
        for wake in list(self.bus.on_reconnect):
            wake()

    def note_submitted(self, task_id: str) -> None:
        """Let `follow` wait for this task, which is stored though no planner may have it yet."""
        self._submitted[task_id] = None
