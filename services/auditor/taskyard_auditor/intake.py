"""Pulls the journal, has it sealed a batch at a time, and acknowledges only what is on the disk."""

import asyncio
import contextlib
import logging
import random
import time
from collections import deque
from typing import Any

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.queue import Delivery, Queue
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard.telemetry import tracing
from taskyard_auditor.chain import seals
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, JournalMessage
from taskyard_auditor.storage.postgres import SETTING
from taskyard_auditor.storage.store import Store

log = logging.getLogger(__name__)

CONSUMER = "auditor"

_GATHER_SECONDS = 0.25
"""How long to gather events for a block, which costs two syncs and two signatures however few it has."""
_SLOTS = 512
_BATCH_BYTES = 4 * 1024 * 1024
_REFRESH_SECONDS = 1.0
"""How often an idle replica reads the head that the other replicas have reached."""
_CATCH_UP_SECONDS = 1.5
_DRAIN_SECONDS = 5.0
_NO_CONSUMER = 10014
_AUDIT_KEY = "taskyard.audit"
"""A key in the consumer's metadata. Its value is the key fingerprint of the audit that the consumer feeds."""
_SPAN = tracing.messaging_attributes("process", "taskyard.journal")
_split_events = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Intake:
    def __init__(self, node: Node, store: Store) -> None:
        self._node = node
        self._store = store
        self._waiting: deque[tuple[JournalMessage, asyncio.Future[bool]]] = deque()
        self._shared = store.folder.server is not None
        self._failing_since: float | None = None
        self._paused = False
        self._arrived = asyncio.Event()
        self._hurry = asyncio.Event()
        self._traced: set[tracing.Trace] = set()
        """The tasks that have their span for the latest block."""
        self._stopping = False
        self._fingerprint = seals.fingerprint(store.public_key)
        lease = node.settings.lease_seconds
        self._consumer = Queue(
            node.bus, streams.JOURNAL, CONSUMER, self._handle, slots=_SLOTS, lease=lease, create=self._create
        )

    async def start(self) -> None:
        if not self._shared:
            await self._wait_until_sole_reader()
        await self._prepare_consumer()
        self._sealer = asyncio.create_task(self._seal_until_stopped())
        self._consumer.start()

    async def stop(self) -> None:
        """Seal what the journal holds, so that the audit of a mesh that was stopped is whole."""
        if self._node.bus.nats.is_connected:
            await self.catch_up()
        await self._consumer.stop_pulling()
        await self._consumer.drain(min(_DRAIN_SECONDS, self._node.settings.drain_seconds))
        self._stopping = True
        self._hurry.set()
        self._arrived.set()
        await self._sealer

    async def catch_up(self) -> bool:
        """Wait, but not for long, until all that is in the journal now has been sealed. It says whether it has."""
        bus = self._node.bus
        with contextlib.suppress(TimeoutError, TaskyardError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                last = (await jetstream.call(bus, f"STREAM.INFO.{streams.JOURNAL}"))["state"]["last_seq"]
                was_idle = False
                while True:
                    info = await jetstream.call(bus, f"CONSUMER.INFO.{streams.JOURNAL}.{CONSUMER}")
                    # The ack floor never reaches a deleted message. The counts lag a little, so ask twice.
                    idle = not info["num_pending"] and not info["num_ack_pending"]
                    if info["ack_floor"]["stream_seq"] >= last or (idle and was_idle):
                        return True
                    was_idle = idle
                    self._hurry.set()
                    await asyncio.sleep(0.025)
        return False

    async def _create(self) -> None:
        await streams.create_consumer(
            self._node.bus, self._node.settings, streams.JOURNAL, CONSUMER, metadata={_AUDIT_KEY: self._fingerprint}
        )

    async def _call_consumer(self, verb: str) -> dict[str, Any]:
        """Call `INFO` or `DELETE` on the journal's consumer. The answer is empty if there is none."""
        try:
            return await retry(lambda: jetstream.call(self._node.bus, f"CONSUMER.{verb}.{streams.JOURNAL}.{CONSUMER}"))
        except jetstream.RefusedError as error:
            if error.number != _NO_CONSUMER:
                raise
            return {}

    async def _wait_until_sole_reader(self) -> None:
        """Refuse to share the journal with an auditor on another folder, since each would seal only a part of it."""
        give_up = time.monotonic() + self._node.settings.lease_seconds
        before = None
        while info := await self._call_consumer("INFO"):
            # A busy auditor may have no pull open. A dead one may still hold messages, but is given no more.
            delivered = info["delivered"]["consumer_seq"]
            if not info["num_waiting"] and (delivered == before or not info["num_ack_pending"]):
                return
            if before is not None and time.monotonic() > give_up:
                problem = "Another auditor, with another database, is reading this mesh's journal."
                way_out = f"Stop that one first. For several replicas, set {SETTING} to a PostgreSQL URL."
                raise TaskyardError("conflict", f"{problem} {way_out}")
            before = delivered
            await asyncio.sleep(2 * _GATHER_SECONDS)

    async def _prepare_consumer(self) -> None:
        metadata = (await self._call_consumer("INFO")).get("config", {}).get("metadata") or {}

        async def prepare() -> None:
            if self._store.head.block == 0 or metadata.get(_AUDIT_KEY, self._fingerprint) != self._fingerprint:
                # This database must get the whole journal, also what was acknowledged for another.
                await self._call_consumer("DELETE")
            await retry(self._create)

        # The server may fail over the files of a consumer that is being deleted, also by another replica.
        await retry(prepare, on=jetstream.RefusedError, pauses=[random.uniform(0, 0.2) for _ in range(4)])

    async def _handle(self, delivery: Delivery) -> None:
        caller, _, task = delivery.message.subject.removeprefix("taskyard.journal.").partition(".")
        message = JournalMessage(delivery.id, caller, subjects.decode_id(task), delivery.stored_at, delivery.body)
        sealed: asyncio.Future[bool] = asyncio.Future()
        self._waiting.append((message, sealed))
        self._arrived.set()
        if len(self._waiting) >= _SLOTS // 2:
            self._hurry.set()
        if not await sealed:
            await delivery.nak()
            return
        await delivery.ack()
        if exporter := tracing.exporter.get():
            parent = tracing.parse_trace(delivery.header(subjects.TRACEPARENT), delivery.header(subjects.TRACESTATE))
            if parent and parent.sampled and parent not in self._traced:
                self._traced.add(parent)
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
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), _REFRESH_SECONDS if self._shared else None)
                if self._arrived.is_set():
                    continue
            if len(self._waiting) < _SLOTS // 2:
                self._hurry.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), _GATHER_SECONDS)
            batch = self._next_batch()
            try:
                await asyncio.to_thread(self._store.seal, batch)
            except Exception as error:
                self._node.errors += 1
                self._warn(error)
                self._pause_if_stuck()
                await asyncio.sleep(0.5)
                continue
            self._resume()
            self._traced.clear()
            self._node.notes["events"] = self._store.head.position
            for message in batch:
                self._node.handled += _count_events(message)
                self._release_oldest(sealed=True)

    def _release_oldest(self, *, sealed: bool) -> None:
        if not (handler_waits := self._waiting.popleft()[1]).cancelled():
            handler_waits.set_result(sealed)

    def _pause_if_stuck(self) -> None:
        """After a lease of failures, stop pulling, and give the messages to replicas that may reach the database."""
        self._failing_since = self._failing_since or time.monotonic()
        if not self._shared or time.monotonic() - self._failing_since < self._node.settings.lease_seconds:
            return
        if not self._paused:
            self._paused = True
            self._consumer.add_slots(-_SLOTS)
        while self._waiting:
            self._release_oldest(sealed=False)

    def _resume(self) -> None:
        self._failing_since = None
        if self._paused:
            self._paused = False
            self._consumer.add_slots(_SLOTS)
        if self._node.notes.pop("warning", None):
            log.info("Sealing again.")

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


def _count_events(message: JournalMessage) -> int:
    try:
        return len(_split_events(message.body))
    except UNREADABLE_ERRORS:
        return 1
