"""Pulls the journal, has it sealed a batch at a time, and acknowledges only what is on the disk."""

import asyncio
import contextlib
import logging
import time
from collections import deque

from taskyard import subjects, tracing
from taskyard.bus import jetstream, streams
from taskyard.bus.connection import persist
from taskyard.bus.consumer import Consumer, Delivery
from taskyard.errors import TaskyardError
from taskyard.service import Node
from taskyard_auditor.records import JournalMessage
from taskyard_auditor.store import Store

log = logging.getLogger(__name__)

CONSUMER = "auditor"

_GATHER_SECONDS = 0.05
"""A block costs two syncs and two signatures, however few events it has."""
_SLOTS = 512
_BATCH_BYTES = 4 * 1024 * 1024
_CATCH_UP_SECONDS = 1.5
_DRAIN_SECONDS = 5.0
_NO_CONSUMER = 10014
_SPAN = tracing.messaging_attributes("process", "taskyard.journal")


class Intake:
    def __init__(self, node: Node, store: Store) -> None:
        self._node = node
        self._store = store
        self._waiting: deque[tuple[JournalMessage, asyncio.Event]] = deque()
        self._arrived = asyncio.Event()
        self._stopping = False
        lease = node.settings.lease_seconds
        self._consumer = Consumer(
            node.bus, streams.JOURNAL, CONSUMER, self._handle, slots=_SLOTS, lease=lease, create=self._create
        )

    async def start(self) -> None:
        if self._store.head.block == 0:
            # A new database must get the whole journal, also what was acknowledged for an earlier one.
            await persist(self._delete_consumer)
        await persist(self._create)
        self._sealer = asyncio.create_task(self._seal_until_stopped())
        self._consumer.start()

    async def stop(self) -> None:
        """Seal what the journal holds, so that the audit of a mesh that was stopped is whole."""
        if self._node.bus.nats.is_connected:
            await self.catch_up()
        await self._consumer.stop_pulling()
        await self._consumer.drain(min(_DRAIN_SECONDS, self._node.settings.drain_seconds))
        self._stopping = True
        self._arrived.set()
        await self._sealer

    async def catch_up(self) -> None:
        """Wait, but not for long, until all that is in the journal now has been sealed."""
        bus = self._node.bus
        with contextlib.suppress(TimeoutError, TaskyardError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                last = (await jetstream.call(bus, f"STREAM.INFO.{streams.JOURNAL}"))["state"]["last_seq"]
                was_idle = False
                while True:
                    info = await jetstream.call(bus, f"CONSUMER.INFO.{streams.JOURNAL}.{CONSUMER}")
                    # The floor never reaches a message that was deleted. The counts lag a little, so ask twice.
                    idle = not info["num_pending"] and not info["num_ack_pending"]
                    if info["ack_floor"]["stream_seq"] >= last or (idle and was_idle):
                        return
                    was_idle = idle
                    await asyncio.sleep(_GATHER_SECONDS / 2)

    async def _create(self) -> None:
        await streams.create_consumer(self._node.bus, self._node.settings, streams.JOURNAL, CONSUMER)

    async def _delete_consumer(self) -> None:
        # The server may report a failure to remove the files of a consumer that it did delete. Asking again tells.
        for last_try in (False, True):
            try:
                await jetstream.call(self._node.bus, f"CONSUMER.DELETE.{streams.JOURNAL}.{CONSUMER}")
            except jetstream.RefusedError as error:
                if error.number == _NO_CONSUMER:
                    return
                if last_try:
                    raise
            else:
                return

    async def _handle(self, delivery: Delivery) -> None:
        caller, _, task = delivery.message.subject.removeprefix("taskyard.journal.").partition(".")
        message = JournalMessage(delivery.id, caller, subjects.decode_id(task), delivery.stored_at, delivery.body)
        sealed = asyncio.Event()
        self._waiting.append((message, sealed))
        self._arrived.set()
        await sealed.wait()
        await delivery.ack()
        if exporter := tracing.exporter.get():
            parent = tracing.parse_trace(delivery.header(subjects.TRACEPARENT))
            if parent and parent.sampled:
                correlation_id = delivery.header(subjects.CORRELATION_ID) or message.task_id
                attributes = _SPAN | tracing.task_attributes(caller, message.task_id, correlation_id)
                attributes |= {"taskyard.replica": self._node.replica, "messaging.message.id": delivery.id}
                end = time.time()
                start = end - (time.monotonic() - delivery.received)
                name = "process taskyard.journal"
                exporter.record(name, attributes, kind="consumer", parent=parent, start=start, end=end)

    async def _seal_until_stopped(self) -> None:
        while not self._stopping:
            if not self._waiting:
                self._arrived.clear()
                await self._arrived.wait()
                continue
            if len(self._waiting) < _SLOTS // 2:
                await asyncio.sleep(_GATHER_SECONDS)
            batch = self._next_batch()
            try:
                await asyncio.to_thread(self._store.seal, batch)
            except Exception as error:
                # The messages stay in hand. With a full disk, handing them back would only bring them round again.
                self._warn(error)
                await asyncio.sleep(0.5)
                continue
            if self._node.notes.pop("warning", None):
                log.info("Sealing again.")
            self._node.notes["events"] = self._store.head.position
            for _ in batch:
                self._waiting.popleft()[1].set()

    def _next_batch(self) -> list[JournalMessage]:
        batch = []
        size = 0
        for message, _ in self._waiting:
            batch.append(message)
            size += len(message.body)
            if size >= _BATCH_BYTES:
                break
        return batch

    def _warn(self, error: Exception) -> None:
        foreseen = isinstance(error, TaskyardError | OSError)
        warning = f"The auditor cannot seal, so events wait in the journal. {error if foreseen else repr(error)}"
        if self._node.notes.get("warning") != warning:
            self._node.notes["warning"] = warning
            log.error("%s", warning, exc_info=None if foreseen else error)
