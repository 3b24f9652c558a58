"""Keeps a reader on each partition in this replica's share, and says how far all the replicas have come."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from datetime import datetime
from typing import Any

from taskyard.bus import jetstream, partitions
from taskyard.bus.retry import retry
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard_auditor.chain import seals
from taskyard_auditor.intake.consumer import Consumer
from taskyard_auditor.intake.reader import Delivery, Reader
from taskyard_auditor.storage.roster import Roster
from taskyard_auditor.storage.store import Store

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 1.0
"""How soon a growth is noticed, and a replica that has come or gone."""
_POLL_SECONDS = 0.025
_LOOKS = 5
_LOOK_AGAIN_SECONDS = 0.1


class Journal:
    def __init__(self, node: Node, store: Store, take: Callable[[Delivery], None], has_room: asyncio.Event) -> None:
        self.is_paused = False
        """While it is, this replica leaves its share to the others."""
        self._node = node
        self._store = store
        self._take = take
        self._has_room = has_room
        self._roster = Roster(store.engine, store.folder, node.settings.lease_seconds) if store.folder.server else None
        self._streams: list[str] = []
        self._readers: dict[str, Reader] = {}
        self._changed = asyncio.Event()
        self._stopping = False

    async def start(self) -> None:
        consumers = [self._consumer(stream) for stream in await retry(self._read_layout)]
        if not self._roster:
            await asyncio.gather(*(consumer.wait_until_unused() for consumer in consumers))
        # This is done for every partition before the first block, since after that the audit no longer looks new.
        await asyncio.gather(*(consumer.prepare(is_audit_new=not self._store.head.block) for consumer in consumers))
        await self._read_only(await self._share())
        await asyncio.gather(*(reader.has_tried.wait() for reader in self._readers.values()))
        self._watching = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        self._stopping = True
        self._changed.set()
        await self._watching
        await self._read_only([])
        if self._roster:
            await asyncio.to_thread(self._roster.leave)

    async def until_sealed(self, hurry: Callable[[], None]) -> None:
        """Wait until all that the journal holds now is sealed, by any replica."""
        waits = [asyncio.create_task(self._until_sealed(stream, hurry)) for stream in await self._read_layout()]
        try:
            await asyncio.gather(*waits)
        finally:
            for wait in waits:
                wait.cancel()

    async def unread(self) -> str | None:
        """A sentence about a partition that no replica is reading, if there is one."""
        return next(filter(None, await asyncio.gather(*map(self._unread, await self._read_layout()))), None)

    async def _read_layout(self) -> list[str]:
        found = [partition.journal for partition in (await partitions.read(self._node.bus)).partitions]
        if found != self._streams:
            self._streams = found
            self._changed.set()
        return found

    async def _watch(self) -> None:
        pause = min(self._node.settings.lease_seconds / 4, _LONGEST_PAUSE_SECONDS)
        while not self._stopping:
            self._changed.clear()
            # A replica that is cut off from NATS does not answer the roster either, so the others take its share.
            with contextlib.suppress(TaskyardError):
                await self._read_layout()
                await self._read_only(await self._share())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def _share(self) -> list[str]:
        if not self._roster:
            return self._streams
        if self.is_paused:
            await asyncio.to_thread(self._roster.leave)
            return []
        try:
            place, replicas = await asyncio.to_thread(self._roster.answer)
        except TaskyardError as error:
            if self._readers:
                log.warning("This replica leaves its partitions to the others. %s", error)
            return []
        share = self._streams[place::replicas]
        if self._readers.keys() != set(share):
            total = len(self._streams)
            log.info("Reading %d of the journal's %d partitions, as one of %d replicas.", len(share), total, replicas)
        return share

    async def _read_only(self, share: list[str]) -> None:
        await asyncio.gather(*(self._readers.pop(stream).stop() for stream in self._readers.keys() - share))
        for stream in share:
            if stream not in self._readers:
                self._readers[stream] = Reader(self._node, self._consumer(stream), self._take, self._has_room)

    async def _until_sealed(self, stream: str, hurry: Callable[[], None]) -> None:
        last = (await jetstream.call(self._node.bus, f"STREAM.INFO.{stream}"))["state"]["last_seq"]
        consumer, was_idle = self._consumer(stream), False
        while last:
            info = await consumer.info()
            # The ack floor never reaches a deleted message. The counts lag a little, so ask twice.
            is_idle = bool(info) and not info["num_pending"] and not info["num_ack_pending"]
            if (info and info["ack_floor"]["stream_seq"] >= last) or (is_idle and was_idle):
                return
            was_idle = is_idle
            hurry()
            await asyncio.sleep(_POLL_SECONDS)

    async def _unread(self, stream: str) -> str | None:
        cause = "No replica has taken it."
        for _ in range(_LOOKS):  # There is a moment between two pulls, and a longer one between two replicas.
            try:
                info = await self._consumer(stream).info()
            except TaskyardError as error:
                cause = error.message
                break
            if (reader := self._readers.get(stream)) and reader.problem:
                cause = reader.problem
            elif reader or self._has_reader(info):
                return None
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        return f"No auditor is reading {stream}, so its newest events are not sealed. {cause}"

    def _has_reader(self, info: dict[str, Any]) -> bool:
        """A reader has a pull open, unless it is busy with messages that it was given lately."""
        if not info or info["num_waiting"]:
            return bool(info)
        if not (info["num_pending"] or info["num_ack_pending"]) or "last_active" not in info["delivered"]:
            return False
        silence = datetime.fromisoformat(info["ts"]) - datetime.fromisoformat(info["delivered"]["last_active"])
        return silence.total_seconds() < self._node.settings.lease_seconds

    def _consumer(self, stream: str) -> Consumer:
        return Consumer(self._node, stream, seals.fingerprint(self._store.public_key))
