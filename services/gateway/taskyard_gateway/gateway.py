"""What every route is given: the settings, and a pool of Clients, one for each caller."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from taskyard.bus.login import GATEWAY, credentials_file
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard_gateway.settings import GatewaySettings

_MAX_CALLERS = 1024
_IDLE_SECONDS = 60
"""A caller's connection to NATS is closed once it has been idle for this long."""
_POLL_SECONDS = 60
"""Thousands of streams may be open, and the gateway hears every caller's events, so it seldom asks about one."""


class DrainingError(TaskyardError):
    def __init__(self) -> None:
        super().__init__("unavailable", "This gateway is stopping. The task goes on, so follow it again.")


@dataclass
class _Pooled:
    client: AdminClient
    opening: asyncio.Task[None]
    borrowers: int = 0
    returned_at: float = 0.0


class Gateway:
    def __init__(
        self,
        settings: GatewaySettings,
        is_connected: Callable[[], bool] = lambda: True,
        has_login: Callable[[], bool] = lambda: True,
    ) -> None:
        self.settings = settings
        self.exit_stack = contextlib.AsyncExitStack()
        """For what a protocol keeps open while the gateway runs. It is closed after the last request."""
        self.draining = asyncio.Event()
        self._is_connected = is_connected
        self._has_login = has_login
        self._credentials = credentials_file(settings, GATEWAY)
        self._clients: dict[str, _Pooled] = {}

    @contextlib.asynccontextmanager
    async def client(self, caller: str) -> AsyncIterator[AdminClient]:
        """Lends a Client that speaks as `caller`. That caller's other requests share it, so do not close it."""
        pooled = self._clients.get(caller)
        evicted = None
        if pooled is None or (pooled.opening.done() and not pooled.client.connection.is_open):
            if pooled is None and len(self._clients) >= _MAX_CALLERS:
                evicted = self._clients.pop(self._longest_idle())
            pooled = self._clients[caller] = self._connect(caller)
        pooled.client.connection.headers = {subjects.LOGGED_IN: "1"} if self._has_login() else None
        pooled.borrowers += 1
        try:
            if evicted:
                await asyncio.shield(_close(evicted))
            if not pooled.client.connection.is_open or not pooled.opening.done():
                try:
                    await asyncio.shield(pooled.opening)
                except TaskyardError as error:  # Not the caller's fault, even if NATS refused.
                    raise TaskyardError("unavailable", error.message) from None
            yield pooled.client
        finally:
            pooled.borrowers -= 1
            pooled.returned_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def client_for_task(self, caller: str, task_id: str, owner: str) -> AsyncIterator[AdminClient]:
        """Lends the caller's Client, and reports another caller's task as not found to anyone but an operator."""
        async with self.client(caller) as client:
            try:
                yield client
            except TaskyardError as error:
                if error.code == "denied" and owner not in ("", caller):
                    raise TaskyardError("not_found", f"{caller} has no task {task_id!r}.") from None
                if error.code == "denied":
                    await client.get(task_id)  # If the task does not exist, that is the better error.
                raise

    def check_ready(self) -> None:
        if self.draining.is_set() or not self._is_connected():
            raise TaskyardError("unavailable", "This gateway is stopping, or has no connection to NATS.")

    def drain(self) -> None:
        """End every stream, so that its client resumes on another replica."""
        self.draining.set()
        for pooled in self._clients.values():
            pooled.client.connection.stop_following(DrainingError())

    async def close_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 4)
            before = time.monotonic() - _IDLE_SECONDS
            idle = [name for name, each in self._clients.items() if not each.borrowers and each.returned_at < before]
            await asyncio.gather(*[_close(self._clients.pop(name)) for name in idle])

    async def close(self) -> None:
        await asyncio.gather(*map(_close, self._clients.values()))

    def _connect(self, caller: str) -> _Pooled:
        client = AdminClient(self.settings.nats_url, caller=caller, credentials=self._credentials)
        connection = client.connection
        connection.poll_seconds = connection.others_poll_seconds = _POLL_SECONDS
        # No NATS wildcard means "any caller's large values, and no agent's", so the gateway may read none itself.
        connection.reads_through_planner = True
        if self.draining.is_set():
            connection.stop_following(DrainingError())
        return _Pooled(client, asyncio.create_task(connection.open()))

    def _longest_idle(self) -> str:
        if idle := [(pooled.returned_at, name) for name, pooled in self._clients.items() if not pooled.borrowers]:
            return min(idle)[1]
        raise TaskyardError("overloaded", f"This gateway is serving {_MAX_CALLERS:,} callers at once, its limit.")


async def _close(pooled: _Pooled) -> None:
    with contextlib.suppress(TaskyardError):
        await pooled.opening
        await pooled.client.connection.close()
