"""Keeps a durable consumer of the step queue for each agent."""

import asyncio
import contextlib
import logging

from taskyard.bus import jetstream, streams
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import UnavailableError
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node

log = logging.getLogger(__name__)


async def keep_consumers(node: Node, catalog: Catalog) -> None:
    """Give every agent in the catalog its consumer, and make it or the queue again if it is gone."""
    current: set[str] = set()
    node.bus.on_reconnect.add(catalog.changed.set)
    while True:
        catalog.changed.clear()
        pause = node.settings.lease_seconds / 2
        try:
            agents = set(await catalog.agents())
            current &= await _step_consumers(node)
            for agent in agents - current:
                await streams.create_consumer(node.bus, node.settings, streams.STEPS, agent, f"taskyard.step.{agent}.>")
                current.add(agent)
        except TaskyardError as error:
            log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Step queues: %s", error)
            pause = min(pause, 0.5)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await catalog.changed.wait()


async def _step_consumers(node: Node) -> set[str]:
    try:
        return set((await jetstream.call(node.bus, f"CONSUMER.NAMES.{streams.STEPS}"))["consumers"] or ())
    except jetstream.NoStreamError:
        await streams.create_streams(node.bus, node.settings)
        return set()
