"""The queues from which a planner pulls: the tasks and the wakes of every partition."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from taskyard.bus import partitions, streams
from taskyard.bus.queue import Delivery, Queue, Usage
from taskyard.bus.retry import retry
from taskyard.runtime.service import Node

Handler = Callable[[Delivery, str], Coroutine[Any, Any, None]]
"""Takes a message and the name of its caller."""

_WAKE_SLOTS = 1_000_000
"""In effect unbounded: a cancel or a sub-task must get through to a planner that is full."""


class PulledQueues:
    def __init__(self, node: Node, handle_task: Handler, handle_wake: Handler) -> None:
        self.held: dict[str, Callable[[], list[int]]] = {}
        """For each stream, what gives the sequences that this planner holds."""
        self._node = node
        self._handle_task = handle_task
        self._handle_wake = handle_wake
        self._queues: dict[str, Queue] = {}
        self._usage = {streams.TASKS: Usage(), streams.WAKE: Usage()}
        self._is_pulling = False

    async def open(self) -> None:
        """Add the queues that it does not have yet."""
        layout = await retry(partial(partitions.in_use, self._node.bus))
        for partition in layout.partitions:
            await self._add(partition.tasks, streams.TASKS, self._handle_task, self._node.settings.max_held_tasks)
            await self._add(partition.wakes, streams.WAKE, self._handle_wake, _WAKE_SLOTS)

    def start(self) -> None:
        self._is_pulling = True
        self._node.bus.on_reconnect.add(self._open_again)
        for queue in self._queues.values():
            queue.start()

    async def stop(self, drain_seconds: float) -> None:
        self._is_pulling = False
        self._node.bus.on_reconnect.discard(self._open_again)
        queues = list(self._queues.values())
        await asyncio.gather(*(queue.stop_pulling() for queue in queues))
        await asyncio.gather(*(queue.drain(drain_seconds) for queue in queues))

    def _open_again(self) -> None:
        """The mesh may have been grown while this planner was cut off."""
        self._node.spawn(self.open())

    async def _add(self, stream: str, first: str, handle: Handler, slots: int) -> None:
        node = self._node
        create_consumer = partial(retry, partial(streams.create_consumer, node.bus, node.settings, stream, node.name))

        async def create_again() -> None:
            await streams.create_streams(node.bus, node.settings)
            if stream != first:
                await streams.create_partitions(node.bus, node.settings, await partitions.in_use(node.bus))
            await create_consumer()

        def receive(delivery: Delivery) -> Coroutine[Any, Any, None]:
            return handle(delivery, delivery.message.subject.rpartition(".")[2])

        if stream not in self._queues:
            await create_consumer()
        if stream in self._queues:
            return
        lease, usage = node.settings.lease_seconds, self._usage[first]
        queue = Queue(node.bus, stream, node.name, receive, slots=slots, lease=lease, create=create_again, usage=usage)
        self._queues[stream], self.held[stream] = queue, queue.held
        if self._is_pulling:
            queue.start()
