"""The router as a service."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import datetime

from taskyard.bus import streams
from taskyard.bus.catalog import Catalog
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import PreviousTask, RouteReply, RouteRequest
from taskyard.runtime.requests import respond
from taskyard.runtime.service import Node, Service
from taskyard_router.catalog.capabilities import Directory
from taskyard_router.catalog.indexer import Learner
from taskyard_router.planning import plan
from taskyard_router.plans.shortlist import rank
from taskyard_router.ranking.unknown import route_unknown

_MODEL_WAIT_SECONDS = 3
"""How long a request waits for the model. After that, the task is told to wait instead."""


class Router:
    def __init__(self, catalog: Catalog, learner: Learner) -> None:
        self._catalog = catalog
        self._learner = learner
        self._directory = Directory([])

    async def answer(self, request: RouteRequest) -> RouteReply:
        try:
            if request.text is not None:
                return await self._plan(request.text, request.earlier, ranking=request.rank)
            return await self._route(request.capabilities, semantic=request.semantic)
        except TaskyardError as error:
            return RouteReply(error=error.error)

    async def keep_warm(self) -> None:
        """Learn each version of the catalog before a text needs it."""
        await self._learner.loaded.wait()
        while True:
            self._catalog.changed.clear()
            with contextlib.suppress(TaskyardError):  # The next request reads the catalog again.
                await self._learner.use(await self._catalog.tools(), lambda _: None)
            await self._catalog.changed.wait()

    async def _plan(self, text: str, earlier: PreviousTask | None, *, ranking: bool) -> RouteReply:
        await self._wait_for_model()
        tools = (await self._current()).tools
        today = datetime.now().astimezone().date()
        if ranking:
            return RouteReply(ranked=await self._learner.use(tools, lambda index: rank(index, text, today)))
        reply = await self._learner.use(tools, lambda index: plan(index, text, today, earlier))
        if self._learner.warning:
            reply.warnings.append("The router has no embedding model, so it matched words. `taskyard doctor` says why.")
        return reply

    async def _route(self, names: list[str], *, semantic: bool) -> RouteReply:
        directory = await self._current()
        routes = {name: route for name in names if (route := directory.find(name))}
        unknown = [name for name in dict.fromkeys(names) if name not in routes]
        if not unknown:
            return RouteReply(routes=routes, revision=self._catalog.revision)
        if semantic:
            await self._wait_for_model()
            more, warnings = await self._learner.use(directory.tools, lambda i: route_unknown(directory, unknown, i))
        else:
            more, warnings = await self._learner.run(lambda: route_unknown(directory, unknown, None))
        return RouteReply(routes=routes | more, warnings=warnings)

    async def _current(self) -> Directory:
        tools = await self._catalog.tools()
        if not tools:
            raise TaskyardError("unavailable", "The catalog is empty. Serve an agent, and the task goes on.")
        if tools is not self._directory.tools:
            self._directory = Directory(tools)
        return self._directory

    async def _wait_for_model(self) -> None:
        try:
            await asyncio.wait_for(self._learner.loaded.wait(), _MODEL_WAIT_SECONDS)
        except TimeoutError:
            raise TaskyardError("unavailable", "The router is still fetching its embedding model.") from None


@contextlib.asynccontextmanager
async def serve(node: Node) -> AsyncIterator[None]:
    with contextlib.closing(Learner(node.settings, node.notes)) as learner:
        node.spawn(learner.load())
        await streams.create_streams(node.bus, node.settings)
        catalog = Catalog(node.bus)
        await catalog.start()
        router = Router(catalog, learner)
        node.spawn(router.keep_warm())
        await respond(node, subjects.ROUTE, RouteRequest, router.answer, hot=True)
        yield


service = Service("router", serve)
