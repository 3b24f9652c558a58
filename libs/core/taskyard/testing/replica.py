"""One replica of a service on a test mesh, which can be killed and started again as a process can."""

import asyncio
import contextvars
import uuid

from taskyard.config.settings import Settings
from taskyard.runtime import host
from taskyard.runtime.service import Node, Service
from taskyard.testing.memory.transport import MemoryTransport

_UNWIND_SECONDS = 1.0
"""How long a crashed agent's lifespan has to end. It may be waiting for the mesh, which will never answer."""
_current: contextvars.ContextVar["_Run | None"] = contextvars.ContextVar("run", default=None)


def note_connection(transport: MemoryTransport) -> None:
    """If a replica's code is making this connection, even a Client in a tool, it is cut when that replica crashes."""
    if run := _current.get():
        run.transports.append(transport)
        if run.has_crashed:
            transport.cut()


class Replica:
    """It starts at once. Await `started`, which raises the reason if it cannot."""

    def __init__(self, service: Service, settings: Settings, context: contextvars.Context) -> None:
        self._service = service
        self._settings = settings
        self._context = context
        self._run = _Run(service, settings, context)
        self._is_closed = False
        self.started = asyncio.create_task(self._start(), context=context.copy())

    def crash(self, successor: Service) -> None:
        """Cut it off from the mesh, and only then stop its work, so that nothing it does as it unwinds is heard."""
        self._service = successor
        self._run.crash()
        if self.started.done():
            self.started = asyncio.create_task(self._start(), context=self._context.copy())

    async def close(self) -> None:
        """Stop for good. It raises what an agent's lifespan raises as it is left, or the reason of a failed restart."""
        self._is_closed = True
        self._run.stop()
        try:
            await self._run.ended()
        finally:
            await self.started

    async def _start(self) -> None:
        await self._run.ready()
        while self._run.is_stopped and not self._is_closed:
            await self._run.ended()
            if not self._is_closed:
                self._run = _Run(self._service, self._settings, self._context)
                await self._run.ready()


class _Run:
    """From one start to the next stop. A task of its own keeps its context variables out of the test's code."""

    def __init__(self, service: Service, settings: Settings, context: contextvars.Context) -> None:
        self.transports: list[MemoryTransport] = []
        self.has_crashed = False
        self._node: Node | None = None
        self._serving = asyncio.Event()
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._serve(service, settings), context=context.copy())
        self._task.add_done_callback(lambda _: self._serving.set())

    @property
    def is_stopped(self) -> bool:
        return self._stop.is_set()

    def crash(self) -> None:
        self.has_crashed = True
        for transport in self.transports:
            transport.cut()
        self.stop()

    def stop(self) -> None:
        if not self.is_stopped:
            self._stop.set()
            (self._node.kill if self._node else self._task.cancel)()

    async def ready(self) -> None:
        await self._serving.wait()
        if self._node is None and not self.is_stopped:
            await self._task

    async def ended(self) -> None:
        while not (await asyncio.wait([self._task], timeout=_UNWIND_SECONDS))[0]:
            if self.has_crashed:
                self._task.cancel()
        error = None if self._task.cancelled() else self._task.exception()
        if error and self._node and not self.has_crashed:
            raise error

    async def _serve(self, service: Service, settings: Settings) -> None:
        _current.set(self)
        async with host.running(service, settings, replica=f"test-{uuid.uuid4().hex[:8]}") as self._node:
            self._serving.set()
            await self._stop.wait()
