"""A caller's connection to the mesh: its login, its control requests, and following a task."""

import asyncio
import contextlib
import os
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import msgspec
import nats

from taskyard.bus import blobs
from taskyard.bus.connection import Bus, UnavailableError, flush
from taskyard.bus.login import caller_identity, load_login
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
_CHECKS_AT_ONCE = 16


class _Envelope(msgspec.Struct):
    status: str | None = None
    error: Error | None = None
    ref: BlobRef | None = None


def _user_in(url: str) -> str | None:
    """The user that a URL logs in as. A name with no password is a token, which must not become a caller's name."""
    parts = urlsplit(url.partition(",")[0])
    return None if parts.password is None else parts.username


class Connection:
    """What the Client's methods stand on. The command and the gateway use it for verbs that have no method."""

    _patience = CHECK_SECONDS
    _others_patience = 0.5
    """Another caller's events never reach us on a secure mesh, so asking is all there is."""
    _stopped: TaskyardError | None = None
    _headers: dict[str, str] | None = None
    """Sent with every control request."""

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
        self._bus = Bus(url, subjects.caller_inbox(self.caller))
        self._submitted: OrderedDict[str, float] = OrderedDict()
        self._checks = asyncio.Semaphore(_CHECKS_AT_ONCE)

    async def __aenter__(self) -> Self:
        # Only the first connection may give up, so that a wrong address is reported at once.
        options: dict[str, Any] = self._bus.options() | {"max_reconnect_attempts": 2, "name": self.caller}
        options |= self._login.options()
        try:
            connection = await nats.connect(**options)
        except (OSError, nats.errors.Error) as error:
            raise self._bus.cannot_connect(error) from None
        connection.options["max_reconnect_attempts"] = -1
        await self._bus.attach(connection)
        with contextlib.suppress(nats.errors.Error):
            await flush(connection)
        if "permissions violation" in str(self._bus.last_error).lower():
            await connection.close()
            raise TaskyardError("denied", f"NATS does not let these credentials speak as {self.caller!r}.")
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            await self._bus.nats.close()

    async def _reply(self, kind: type[T], verb: str, /, **request: Any) -> T:
        return msgspec.json.decode(await self._control(verb, **request), type=kind)

    async def _object(self, verb: str, /, **request: Any) -> dict[str, Any]:
        return await self._reply(dict[str, Any], verb, **request)

    async def _control(self, verb: str, /, **request: Any) -> bytes:
        """Every verb is safe to repeat, so a planner that restarts costs only a pause."""
        try:
            body = encode_exactly({name: value for name, value in request.items() if value is not None})
        except (TypeError, ValueError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"The request cannot be written as JSON: {error}.") from None
        # These take over a second to find nothing. A repeat could then reach a task or an agent that came afterwards.
        pause = 4.0 if verb in ("cancel", "forget") else 1.0
        give_up = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                reply = await self._bus.request_any(
                    subjects.control(self.caller, verb), body, self._headers, pause=pause
                )
            except UnavailableError as error:
                if time.monotonic() > give_up:
                    raise UnavailableError(f"No planner answered. {error} Is `taskyard up` running?") from None
                await asyncio.sleep(0.2)
            else:
                return await self._whole(reply.data)

    async def _whole(self, reply: bytes) -> bytes:
        envelope = msgspec.json.decode(reply, type=_Envelope)
        if envelope.ref is not None:
            return await self._read(envelope.ref)
        if envelope.error is not None and envelope.status is None:
            if envelope.error.code == "unavailable":
                raise UnavailableError(envelope.error.message)
            raise TaskyardError(envelope.error.code, envelope.error.message)
        return reply

    async def _read(self, ref: BlobRef) -> bytes:
        return await blobs.read(self._bus, ref)

    async def _follow(
        self,
        task_id: str,
        *,
        after: int = 0,
        owner: str | None = None,
        submit: Callable[[], Awaitable[object]] | None = None,
        text: bool = True,
    ) -> AsyncGenerator[Update]:
        """The events above `after`, the pieces of a model's answer, and None as a tick. It listens before `submit`."""
        if not subjects.is_caller(owner or self.caller) or not 0 < len(task_id) <= MAX_ID_CHARS:
            await self._control("get", task_id=task_id, owner=owner)  # It raises, and no such name gets into a subject.

        async def ask(seen: int) -> StoredEvents | None:
            if self._stopped:
                raise self._stopped
            try:
                return await self._reply(StoredEvents, "get", task_id=task_id, owner=owner, events=True, after=seen)
            except TaskyardError as error:
                # A task that a dead planner had pulled is not found until another one has it.
                queued = error.code == "not_found" and self._submitted.get(task_id, 0) > time.monotonic()
                if not queued and error.code != "unavailable":
                    raise
                return None

        patience = self._patience if owner in (None, self.caller) else self._others_patience
        async with (feed := Feed()).listening(self._bus, owner or self.caller, task_id, text=text):
            if submit:
                await submit()
            async with contextlib.aclosing(merge_with_stored(feed, ask, after, patience)) as items:
                async for item in items:
                    yield item

    def _remember(self, task_id: str) -> None:
        now = time.monotonic()
        self._submitted[task_id] = now + _QUEUED_SECONDS
        self._submitted.move_to_end(task_id)
        while next(iter(self._submitted.values())) < now:
            self._submitted.popitem(last=False)
