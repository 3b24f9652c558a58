"""Deletes leftovers: messages that were acknowledged, but that the server failed to remove as its disk was full.

A leftover is not delivered again, but it counts against its caller's queue, and a restore would bring it back as new.
A leftover attempt looks like one that is still running, so its task could wait for a reply that was lost.
"""

import asyncio
import contextlib
import itertools
import logging

from taskyard.bus import jetstream, partitions
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus
from taskyard.bus.partitions import Partition
from taskyard.bus.step_queues import StepQueue
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.journal.facts import EVENT_TYPES, Finish
from taskyard.journal.store import Journal, NewerReleaseError
from taskyard.runtime.service import Node
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import now

log = logging.getLogger(__name__)

_WAKES_A_SWEEP = 32


class _Queue:
    def __init__(self, bus: Bus, stream: str, consumer: str, subject: str) -> None:
        self._bus = bus
        self._stream = stream
        self._consumer = consumer
        self._subject = subject
        self._created = ""
        self._floor = 0
        """All up to this sequence had been acknowledged by the last sweep, so the server has had time to remove it."""

    async def sweep(self) -> None:
        info = await jetstream.call(self._bus, f"CONSUMER.INFO.{self._stream}.{self._consumer}")
        if info["created"] != self._created:
            self._created, self._floor = info["created"], 0
        floor = min(self._floor, info["ack_floor"]["stream_seq"])
        sequence = 0
        while sequence < floor:
            leftover = await jetstream.get_next(self._bus, self._stream, self._subject, sequence)
            if leftover is None or leftover.sequence > floor:
                break
            log.info("Deleting message %d of %s, which was done with.", leftover.sequence, self._stream)
            await jetstream.delete(self._bus, self._stream, leftover.sequence)
            sequence = leftover.sequence
        self._floor = info["ack_floor"]["stream_seq"]


class FinishedWakes:
    """Finds leftover wakes by their tasks, since a timer that is far off keeps the queue's floor below them."""

    def __init__(self, bus: Bus, lease_seconds: float, partition: Partition = partitions.FIRST) -> None:
        self._bus = bus
        self._partition = partition
        self._age = 3 * lease_seconds
        """By then a wake that can still be delivered has been."""
        self._sequence = 0

    async def sweep(self) -> None:
        """Look at the next few wakes. The queue may hold a timer for each of very many tasks."""
        for _ in range(_WAKES_A_SWEEP):
            found = await jetstream.get_next(self._bus, self._partition.wakes, subjects.wake("*"), self._sequence)
            self._sequence = found.sequence if found else 0
            if found is None:
                return
            with contextlib.suppress(NewerReleaseError, *wakes.UNREADABLE):
                if await self._is_done_with(found, wake := wakes.decode(found.body)):
                    log.info("Deleting message %d of %s, whose task has ended.", found.sequence, self._partition.wakes)
                    # If this wake held the task, its planner may have died before it told the task's parent.
                    address = self._partition.queue_address(found.subject)
                    await jetstream.store(self._bus, address, encode(wakes.SubTaskNews(task_id=wake.task_id)))
                    await jetstream.delete(self._bus, self._partition.wakes, found.sequence)

    async def _is_done_with(self, found: jetstream.Stored, wake: wakes.Wake) -> bool:
        due = wake.at if isinstance(wake, wakes.Timer) else 0.0
        if max(due, found.nanoseconds / 1e9) > now() - self._age:
            return False
        last = await Journal(self._bus, found.subject.rpartition(".")[2], wake.task_id).last_event()
        return last is not None and last.type == EVENT_TYPES[Finish] and last.time.timestamp() < now() - self._age


async def sweep(node: Node, catalog: Catalog) -> None:
    bus, planner = node.bus, node.name
    own: dict[Partition, list[_Queue | FinishedWakes]] = {}
    of_agents: dict[StepQueue, _Queue] = {}
    while True:
        await asyncio.sleep(node.settings.lease_seconds)
        with contextlib.suppress(TaskyardError):
            for partition in (await partitions.in_use(bus)).partitions:
                own[partition] = own.get(partition) or [
                    _Queue(bus, partition.tasks, planner, subjects.submit("*")),
                    _Queue(bus, partition.wakes, planner, subjects.wake("*")),
                    FinishedWakes(bus, node.settings.lease_seconds, partition),
                ]
            found = [await catalog.step_queue(agent) for agent in await catalog.agents()]
            of_agents = {
                each: of_agents.get(each) or _Queue(bus, each.stream, each.agent, each.subjects) for each in found
            }
        for queue in (*itertools.chain(*own.values()), *of_agents.values()):
            try:
                await queue.sweep()
            except TaskyardError as error:
                log.debug("No sweep for now: %s", error)
