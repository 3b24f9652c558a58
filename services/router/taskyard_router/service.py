"""The router as a service: it answers route requests over NATS."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from taskyard import clock
from taskyard.bus import streams
from taskyard.bus.catalog import Catalog
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.routing import PreviousTask, RouteReply, RouteRequest
from taskyard.runtime.requests import respond
from taskyard.runtime.service import Node, Service
from taskyard_router.catalog.capabilities import Directory
from taskyard_router.catalog.indexer import Indexer
from taskyard_router.planning import plan, rank
from taskyard_router.ranking.unknown import route_unknown

_MODEL_WAIT_SECONDS = 3
"""How long a request waits for the model. After that, the task is told to wait instead."""


class Router:
    def __init__(self, catalog: Catalog, indexer: Indexer) -> None:
        self._catalog = catalog
        self._indexer = indexer
        self._directory = Directory([])

    async def answer(self, request: RouteRequest) -> RouteReply:
        try:
            if request.text is not None:
                return await self._plan(request.text, request.earlier, ranking=request.rank)
            return await self._route(request.capabilities, semantic=request.semantic)
        except TaskyardError as error:
            return RouteReply(error=error.error)

    async def keep_warm(self) -> None:
        """Index each version of the catalog before a text needs it."""
        await self._indexer.loaded.wait()
        while True:
            self._catalog.changed.clear()
            with contextlib.suppress(TaskyardError):  # The next request reads the catalog again.
                self._indexer.follow(await self._catalog.tools())
            await self._catalog.changed.wait()

    async def _plan(self, text: str, earlier: PreviousTask | None, *, ranking: bool) -> RouteReply:
        await self._wait_for_model()
        self._indexer.follow((await self._current()).tools)
        today = datetime.fromtimestamp(clock.now(), UTC).astimezone().date()
        if ranking:
            return await self._indexer.answer(text, lambda index: RouteReply(ranked=rank(index, text, today)))
        # A follow-up is about the tools of the task before it, whatever its own words.
        about = " ".join([*(name for step in (earlier.steps if earlier else ()) for name in step.capabilities), text])
        reply = await self._indexer.answer(about, lambda index: plan(index, text, today, earlier))
        if self._indexer.warning:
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
            self._indexer.follow((await self._current()).tools)
            more, warnings = await self._indexer.use(lambda index: route_unknown(directory, unknown, index))
        else:
            more, warnings = await self._indexer.run(lambda: route_unknown(directory, unknown, None))
        return RouteReply(routes=routes | more, warnings=warnings)

    async def _current(self) -> Directory:
        tools = await self._catalog.tools()
        if not tools:
            raise TaskyardError("unavailable", "The catalog is empty. Serve an agent, and the task goes on.")
        if tools is not self._directory.tools:
            self._directory = Directory(tools)
        return self._directory

    async def _wait_for_model(self) -> None:
        self._indexer.wanted.set()
        try:
            await asyncio.wait_for(self._indexer.loaded.wait(), _MODEL_WAIT_SECONDS)
        except TimeoutError:
            raise TaskyardError("unavailable", "The router is still fetching its embedding model.") from None


@contextlib.asynccontextmanager
async def serve(node: Node) -> AsyncIterator[None]:
    with contextlib.closing(Indexer(node.settings, node.notes)) as indexer:
        if node.bus.is_in_process:  # Few tests need the model, and each starts a router.
            node.spawn(indexer.load_when_wanted())
        else:
            node.spawn(indexer.load())
        await streams.create_streams(node.bus, node.settings)
        catalog = Catalog(node.bus)
        await catalog.start()
        router = Router(catalog, indexer)
        node.spawn(router.keep_warm())
        await respond(node, subjects.ROUTE, RouteRequest, router.answer, hot=True)
        yield


service = Service("router", serve)
