"""What every adapter is given: the settings, and a Client for each caller."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncIterator, Callable

import msgspec

from taskyard import Client
from taskyard.bus.login import GATEWAY, credentials_file
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import BlobRef
from taskyard_gateway.settings import GatewaySettings

_MOST_CALLERS = 1024
_IDLE_SECONDS = 60


class DrainingError(TaskyardError):
    def __init__(self) -> None:
        super().__init__("unavailable", "This gateway is stopping. The task goes on, so follow it again.")


class _Lent(Client):
    """One caller's connection, under the gateway's credentials."""

    _patience = _others_patience = 60.0
    borrowers = 0
    returned_at = 0.0
    opening: "asyncio.Task[Client]"

    @property
    def is_open(self) -> bool:
        return hasattr(self._bus, "nats") and not self._bus.nats.is_closed

    def stop_following(self) -> None:
        """Make all that follows a task raise, now and later."""
        self._stopped = DrainingError()
        for wake in list(self._bus.on_reconnect):
            wake()

    async def _read(self, ref: BlobRef) -> bytes:
        # No NATS wildcard means "any caller's values, and no agent's", so a planner hands them over.
        value = bytearray()
        for index in range(ref.chunks):
            reply = await self._control("chunk", subject=f"{ref.subject}.{index}")
            value += msgspec.json.decode(reply, type=dict[str, bytes])["chunk"]
        if hashlib.sha256(value).hexdigest() != ref.sha256:
            raise TaskyardError("not_found", f"The stored value {ref.subject} does not match its checksum.")
        return bytes(value)


class Gateway:
    def __init__(
        self,
        settings: GatewaySettings,
        is_connected: Callable[[], bool] = lambda: True,
        has_login: Callable[[], bool] = lambda: True,
    ) -> None:
        self.settings = settings
        self.exit_stack = contextlib.AsyncExitStack()
        """For adapters' lifespans. It is closed after the last request."""
        self.draining = asyncio.Event()
        self._is_connected = is_connected
        self._has_login = has_login
        self._credentials = credentials_file(settings, GATEWAY)
        self._clients: dict[str, _Lent] = {}

    @contextlib.asynccontextmanager
    async def client(self, caller: str) -> AsyncIterator[Client]:
        """Lends a Client that speaks as `caller`. That caller's other requests share it, so do not close it."""
        lent = self._clients.get(caller)
        spare = None
        if lent is None or (lent.opening.done() and not lent.is_open):
            if lent is None and len(self._clients) >= _MOST_CALLERS:
                spare = self._clients.pop(self._longest_idle())
            lent = self._clients[caller] = _Lent(self.settings.nats_url, caller=caller, credentials=self._credentials)
            lent.opening = asyncio.create_task(lent.__aenter__())
            if self.draining.is_set():
                lent.stop_following()
        lent._headers = {subjects.LOGGED_IN: "1"} if self._has_login() else None
        lent.borrowers += 1
        try:
            if spare:
                await asyncio.shield(_close(spare))
            if not lent.is_open or not lent.opening.done():
                try:
                    await asyncio.shield(lent.opening)
                except TaskyardError as error:  # Not the caller's fault, even if NATS refused.
                    raise TaskyardError("unavailable", error.message) from None
            yield lent
        finally:
            lent.borrowers -= 1
            lent.returned_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def about_task(self, caller: str, task_id: str, owner: str) -> AsyncIterator[Client]:
        """Lends the caller's Client. To one who is no operator, another's task is not there."""
        async with self.client(caller) as client:
            try:
                yield client
            except TaskyardError as error:
                if error.code == "denied" and owner not in ("", caller):
                    raise TaskyardError("not_found", f"{caller} has no task {task_id!r}.") from None
                if error.code == "denied":
                    await client.get(task_id)
                raise

    def check_ready(self) -> None:
        if self.draining.is_set() or not self._is_connected():
            raise TaskyardError("unavailable", "This gateway is stopping, or has no connection to NATS.")

    def drain(self) -> None:
        """End every stream, so that its client resumes on another replica."""
        self.draining.set()
        for lent in self._clients.values():
            lent.stop_following()

    async def close_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 4)
            before = time.monotonic() - _IDLE_SECONDS
            idle = [name for name, lent in self._clients.items() if not lent.borrowers and lent.returned_at < before]
            await asyncio.gather(*[_close(self._clients.pop(name)) for name in idle])

    async def close(self) -> None:
        await asyncio.gather(*map(_close, self._clients.values()))

    def _longest_idle(self) -> str:
        if idle := [(lent.returned_at, name) for name, lent in self._clients.items() if not lent.borrowers]:
            return min(idle)[1]
        raise TaskyardError("overloaded", f"This gateway is serving {_MOST_CALLERS:,} callers at once, its limit.")


async def _close(lent: _Lent) -> None:
    with contextlib.suppress(TaskyardError):
        await lent.opening
        await lent.__aexit__()
