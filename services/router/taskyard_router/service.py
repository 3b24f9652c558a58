"""The router as a service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from taskyard import subjects
from taskyard.bus import streams
from taskyard.bus.catalog import Catalog
from taskyard.errors import Error
from taskyard.messages import RouteReply, RouteRequest
from taskyard.service import Node, Service
from taskyard_router.capabilities import MAX_SUGGESTED, Directory, no_tool


@asynccontextmanager
async def serve(node: Node) -> AsyncIterator[None]:
    await streams.create_streams(node.bus, node.settings)
    catalog = Catalog(node.bus)
    await catalog.start()
    directory = Directory([])

    async def answer(request: RouteRequest) -> RouteReply:
        nonlocal directory
        tools = await catalog.tools()
        if not tools:
            return RouteReply(error=Error("unavailable", "No agent has put a tool in the catalog yet."))
        if tools is not directory.tools:
            directory = Directory(tools)
        if request.text is not None:
            return RouteReply(error=Error("no_tool", "This router routes capabilities only. Send the task as steps."))
        routes = {}
        unknown = 0
        for name in dict.fromkeys(request.capabilities):
            if (route := directory.find(name)) is None:
                unknown += 1
                nearest = directory.by_spelling(name)[:3] if unknown <= MAX_SUGGESTED else []
                route = no_tool(name, [capability.name for _, capability in nearest], semantic=request.semantic)
            routes[name] = route
        return RouteReply(routes=routes)

    await node.respond(subjects.ROUTE, RouteRequest, answer)
    yield


service = Service("router", serve)
