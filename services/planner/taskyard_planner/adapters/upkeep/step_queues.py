"""Keeps the stream and the durable consumer that each agent's steps pass through."""

import asyncio
import contextlib
import logging

from taskyard.bus import jetstream, step_queues, streams
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import UnavailableError
from taskyard.bus.step_queues import StepQueue
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node

log = logging.getLogger(__name__)


async def keep_consumers(node: Node, catalog: Catalog) -> None:
    """Give every agent in the catalog its consumer, and make it or the queue again if it is gone."""
    shared: set[str] = set()
    own: set[str] = set()
    node.bus.on_reconnect.add(catalog.changed.set)
    while True:
        catalog.changed.clear()
        pause = node.settings.lease_seconds / 2
        try:
            await _keep_shared(node, catalog, shared)
            await _keep_own(node, catalog, own)
        except TaskyardError as error:
            log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Step queues: %s", error)
            pause = min(pause, 0.5)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await catalog.changed.wait()


async def create_own(node: Node, agent: str) -> None:
    """Create an agent's own queue, or bring it up to date."""
    queue, settings = StepQueue(agent, True), node.settings
    configuration = streams.steps_configuration(settings, queue.stream, queue.subjects, queue.address(queue.subjects))
    await streams.create_each(node.bus, [configuration], settings.stream_replicas, update=True)
    await streams.create_consumer(node.bus, settings, queue.stream, agent, queue.subjects)


async def _keep_shared(node: Node, catalog: Catalog, current: set[str]) -> None:
    """An agent with its own queue keeps a consumer here too: replicas start on it, and an autoscaler reads it."""
    agents = set(await catalog.agents())
    if (found := await _consumers(node, streams.STEPS)) is None:
        await streams.create_streams(node.bus, node.settings)
    current &= found or set()
    for agent in agents - current:
        await streams.create_consumer(node.bus, node.settings, streams.STEPS, agent, StepQueue(agent, False).subjects)
        current.add(agent)


async def _keep_own(node: Node, catalog: Catalog, current: set[str]) -> None:
    """Keep the agents' own queues, and clear away the steps that a move has left behind on either side."""
    bus = node.bus
    for agent in sorted(catalog.own_queues):
        queue = StepQueue(agent, True)
        if agent not in current or not await _consumers(node, queue.stream):
            await create_own(node, agent)
            current.add(agent)
        if await jetstream.get_next(bus, streams.STEPS, queue.subjects, after=0):
            await jetstream.call(bus, f"STREAM.PURGE.{streams.STEPS}", {"filter": queue.subjects})
    for queue in await step_queues.own_queues(bus):
        if queue.agent not in catalog.own_queues:
            await catalog.refresh()  # Another planner may have only just moved the agent there.
            if queue.agent not in catalog.own_queues:
                await jetstream.call(bus, f"STREAM.DELETE.{queue.stream}")


async def _consumers(node: Node, stream: str) -> set[str] | None:
    """None if the stream is gone."""
    try:
        return set((await jetstream.call(node.bus, f"CONSUMER.NAMES.{stream}"))["consumers"] or ())
    except jetstream.NoStreamError:
        return None
