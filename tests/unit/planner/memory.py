"""The real planner, wired to an in-memory NATS."""

from dataclasses import replace

from taskyard.bus import catalog, streams
from taskyard.runtime.service import Node
from taskyard_planner.adapters.memory.bus import MemoryBus, MemoryNats
from taskyard_planner.service import connect


async def new_mesh(settings, manifests=()):
    """A bus to a new server, which has the mesh's streams and these tools in its catalog."""
    bus = MemoryBus(MemoryNats())
    await bus.start()
    await streams.create_streams(bus, settings)
    for agent in sorted({tool.agent for tool in manifests}):
        await catalog.register(bus, agent, [tool for tool in manifests if tool.agent == agent])
    return bus


async def planner_context(bus, settings, name="planner", **ports):
    return replace(await connect(Node("planner", name, settings, None, bus)), **ports)
