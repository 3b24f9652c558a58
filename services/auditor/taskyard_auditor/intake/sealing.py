"""Gathers what the readers pull into blocks, has each sealed, and acknowledges only what is on the disk.

A replica that cannot seal for a lease leaves its partitions to the others, and takes none until it can seal again.
"""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict

from taskyard.bus.connection import header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard.telemetry import tracing
from taskyard_auditor.intake.journal import Journal
from taskyard_auditor.intake.reader import Delivery, Reader
from taskyard_auditor.storage.store import Store

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.25
"""How long to gather events for a block, which costs two syncs and two signatures however few it has."""
_BLOCK_MESSAGES = 1024
_BLOCK_BYTES = 4 * 1024 * 1024
_BLOCKS_HELD = 2
"""One that is being sealed, and the next."""
_REFRESH_SECONDS = 1.0
"""How often an idle replica reads the head that the other replicas have reached."""
_CATCH_UP_SECONDS = 1.5
_DRAIN_SECONDS = 5.0
_SPAN = tracing.messaging_attributes("process", "taskyard.journal")


class Intake:
    def __init__(self, node: Node, store: Store) -> None:
        self._node = node
        self._store = store
        self._shared = store.folder.server is not None
        self._waiting: list[Delivery] = []
        self._waiting_bytes = 0
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._arrived = asyncio.Event()
        self._hurry = asyncio.Event()
        self._failing_since: float | None = None
        self._stop_by: float | None = None
        self._journal = Journal(node, store, self._take, self._has_room)

    async def start(self) -> None:
        await self._journal.start()
        self._sealer = asyncio.create_task(self._seal_until_stopped())

    async def stop(self) -> None:
        """Seal what the journal holds, so that the audit of a mesh that was stopped is whole."""
        if self._node.bus.nats.is_connected:
            await self.catch_up()
        await self._journal.stop()
        self._stop_by = time.monotonic() + min(_DRAIN_SECONDS, self._node.settings.drain_seconds)
        self._hurry.set()
        self._arrived.set()
        await self._sealer

    async def catch_up(self) -> bool:
        """Wait, but not for long, until all that is in the journal now has been sealed. It says whether it has."""
        with contextlib.suppress(TimeoutError, TaskyardError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._journal.until_sealed(self._hurry.set)
                return True
        return False

    async def problem(self) -> str | None:
        """Why some of the journal is not reaching the audit, if that is so."""
        warning = None if self._shared else self._node.notes.get("warning")
        return str(warning) if warning else await self._journal.unread()

    @property
    def _blocks_waiting(self) -> float:
        return max(len(self._waiting) / _BLOCK_MESSAGES, self._waiting_bytes / _BLOCK_BYTES)

    def _take(self, delivery: Delivery) -> None:
        self._waiting.append(delivery)
        self._waiting_bytes += len(delivery.message.body)
        self._arrived.set()
        if (blocks := self._blocks_waiting) >= 1:
            self._hurry.set()
            if blocks >= _BLOCKS_HELD:
                self._has_room.clear()

    async def _seal_until_stopped(self) -> None:
        while self._stop_by is None or (self._waiting and time.monotonic() < self._stop_by):
            await self._gather()
            block = self._next_block()
            if not block and not self._shared:
                continue
            try:
                count = await asyncio.to_thread(self._store.seal, [delivery.message for delivery in block])
            except Exception as error:
                self._fail(error)
                await asyncio.sleep(0.5)
                continue
            self._resume()
            self._node.handled += count
            self._node.notes["events"] = self._store.head.position
            await self._release(block)

    async def _gather(self) -> None:
        if not self._waiting:
            await _wait(self._arrived, _REFRESH_SECONDS if self._shared else None)
        if self._waiting and self._blocks_waiting < 1 and self._stop_by is None:
            await _wait(self._hurry, _GATHER_SECONDS)

    def _next_block(self) -> list[Delivery]:
        size = 0
        for count, delivery in enumerate(self._waiting, 1):
            size += len(delivery.message.body)
            if size >= _BLOCK_BYTES or count == _BLOCK_MESSAGES:
                return self._waiting[:count]
        return self._waiting[:]

    async def _release(self, block: list[Delivery]) -> None:
        del self._waiting[: len(block)]
        by_reader: defaultdict[Reader, list[Delivery]] = defaultdict(list)
        for delivery in block:
            by_reader[delivery.reader].append(delivery)
            self._waiting_bytes -= len(delivery.message.body)
        if self._blocks_waiting < _BLOCKS_HELD:
            self._has_room.set()
        await asyncio.gather(*(reader.acknowledge(sealed) for reader, sealed in by_reader.items()))
        self._trace(block)

    def _trace(self, block: list[Delivery]) -> None:
        """Record one span for each task in the block."""
        if not (exporter := tracing.exporter.get()):
            return
        traced: set[tracing.Trace] = set()
        for _, message, raw, received in block:
            parent = tracing.parse_trace(header(raw, subjects.TRACEPARENT), header(raw, subjects.TRACESTATE))
            if parent and parent.sampled and parent not in traced:
                traced.add(parent)
                correlation_id = header(raw, subjects.CORRELATION_ID) or message.task_id
                attributes = _SPAN | tracing.task_attributes(message.caller, message.task_id, correlation_id)
                attributes |= {"taskyard.replica": self._node.replica, "messaging.message.id": message.id}
                end = time.time()
                start = end - (time.monotonic() - received)
                name = "process taskyard.journal"
                exporter.record(name, attributes, kind="consumer", parent=parent, start=start, end=end)

    def _fail(self, error: Exception) -> None:
        """Say so. After a lease of failures, leave the journal to replicas that may reach the database."""
        self._node.errors += 1
        self._failing_since = self._failing_since or time.monotonic()
        self._journal.is_paused = time.monotonic() - self._failing_since >= self._node.settings.lease_seconds
        foreseen = isinstance(error, TaskyardError | OSError)
        warning = f"The auditor cannot seal, so events wait in the journal. {error if foreseen else repr(error)}"
        if self._node.notes.get("warning") != warning:
            self._node.notes["warning"] = warning
            log.error("%s", warning, exc_info=None if foreseen else error)

    def _resume(self) -> None:
        self._failing_since, self._journal.is_paused = None, False
        if self._node.notes.pop("warning", None):
            log.info("Sealing again.")


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is next set, or the time is up."""
    event.clear()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
