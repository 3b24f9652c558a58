"""Deletes leftovers: messages that were acknowledged, but that the server failed to remove as its disk was full.

A leftover is not delivered again, but it counts against its caller's queue, and a restore would bring it back as new.
A leftover attempt looks like one that is still running, so its task could wait for a reply that was lost.
"""

import asyncio
import contextlib
import logging

from taskyard.bus import jetstream, streams
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node

log = logging.getLogger(__name__)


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


async def sweep(node: Node, catalog: Catalog) -> None:
    bus, planner = node.bus, node.name
    own = [
        _Queue(bus, streams.TASKS, planner, subjects.submit("*")),
        _Queue(bus, streams.WAKE, planner, subjects.wake("*")),
    ]
    of_agents: dict[str, _Queue] = {}
    while True:
        await asyncio.sleep(node.settings.lease_seconds)
        with contextlib.suppress(TaskyardError):
            of_agents = {
                agent: of_agents.get(agent) or _Queue(bus, streams.STEPS, agent, subjects.step(agent, "*", "*"))
                for agent in await catalog.agents()
            }
        for queue in (*own, *of_agents.values()):
            try:
                await queue.sweep()
            except TaskyardError as error:
                log.debug("No sweep for now: %s", error)
