"""Loads the embedding model and keeps the index current, off the event loop.

Texts are answered in one thread, and indexes are built in others. While a large agent is being indexed, a text that is
not about its tools is answered from the last index, or from one of the other agents alone.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import RouteReply
from taskyard.runtime.threads import in_daemon_thread
from taskyard_embeddings.minilm import MiniLM, Vector
from taskyard_embeddings.model_files import fetch_model, find_model
from taskyard_router.catalog.index import Index
from taskyard_router.catalog.snapshot import Snapshot, without_large_agents
from taskyard_router.catalog.vector_store import VectorStore
from taskyard_router.text.encoders import Encoder, WordEncoder

log = logging.getLogger(__name__)
T = TypeVar("T")


class _Builder:
    """Builds one index at a time, of the tools that it was given last."""

    def __init__(
        self, build: Callable[[Sequence[Manifest]], Awaitable[Snapshot]], on_built: Callable[[], None]
    ) -> None:
        self.built: Snapshot | None = None
        self._build = build
        self._on_built = on_built
        self._wanted: Sequence[Manifest] | None = None
        self._task: asyncio.Task[None] | None = None

    def want(self, tools: Sequence[Manifest]) -> None:
        if tools is not self._wanted and tools != self._wanted:
            self._wanted = tools
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._catch_up())
                self._task.add_done_callback(lambda _: self._on_built())

    def current(self) -> Snapshot | None:
        """The index of the tools that it was given last, once it is built. It raises if that has failed."""
        if self._task and self._task.done():
            self._task.result()
            return self.built
        return None

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _catch_up(self) -> None:
        while (tools := self._wanted) is not None and (self.built is None or self.built.tools is not tools):
            self.built = await self._build(tools)


class Indexer:
    def __init__(self, settings: Settings, notes: dict[str, Any]) -> None:
        """`notes` are what the router tells `doctor`."""
        self.loaded = asyncio.Event()
        """Set once the model is in use, or has been given up on."""
        self.wanted = asyncio.Event()
        """Set once a request has needed the model."""
        self.warning: str | None = None
        self._settings = settings
        self._notes = notes
        self._folder = find_model(settings)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="router")
        self._builders = ThreadPoolExecutor(2, thread_name_prefix="indexer")
        self._is_closed = False
        self._encoder: Encoder = WordEncoder()
        self._store: VectorStore | None = None
        self._catalog: Sequence[Manifest] = ()
        self._has_large_agent = False
        self._progress = asyncio.Event()
        self._whole, self._small = _Builder(self._build, self._on_built), _Builder(self._build, self._on_built)

    async def load_when_wanted(self) -> None:
        await self.wanted.wait()
        await self.load()

    async def load(self) -> None:
        try:
            self._notes["warning"] = "The router is still fetching its embedding model, so text waits."
            folder = self._folder or await in_daemon_thread(lambda: fetch_model(self._settings))
            del self._notes["warning"]
            await self.run(lambda: self._open(folder))
        except TaskyardError as error:
            self.warning = self._notes["warning"] = f"The router matches words, not meaning. {error.message}"
            log.warning("%s", self.warning)
        self.loaded.set()

    def follow(self, catalog: Sequence[Manifest]) -> None:
        """Begin to index the catalog, if it has changed. Call it only once `loaded` is set."""
        if catalog is not self._catalog:
            self._catalog, small = catalog, without_large_agents(catalog)
            self._has_large_agent = small is not catalog
            self._small.want(small)
            if self._has_large_agent:
                self._whole.want(catalog)

    async def use(self, work: Callable[[Index], T]) -> T:
        """Call `work` with the index of the whole catalog, in the worker thread."""
        while (whole := self._current()) is None:
            await self._progress.wait()
        return await self.run(partial(work, whole.index))

    async def answer(self, text: str, work: Callable[[Index], RouteReply]) -> RouteReply:
        """As `use`, but it waits for a large agent's index only if the text may be meant for one of its tools."""

        def by_stand_in(snapshot: Snapshot, catalog: Sequence[Manifest]) -> RouteReply | None:
            reply = work(snapshot.index)
            return reply if snapshot.stands_in(catalog, text, reply) else None

        tried: set[Snapshot | None] = {None}
        while self._has_large_agent and self._current() is None:
            snapshot = next((each for each in (self._whole.built, self._small.built) if each not in tried), None)
            if snapshot is None:
                await self._progress.wait()
            elif reply := await self.run(partial(by_stand_in, snapshot, self._catalog)):
                return reply
            tried.add(snapshot)
        return await self.use(work)

    def close(self) -> None:
        self._whole.close()
        self._small.close()
        self._is_closed = True
        self._builders.shutdown(wait=False, cancel_futures=True)
        self._worker.shutdown(wait=False, cancel_futures=True)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._worker.submit(contextvars.copy_context().run, work))

    def _open(self, folder: Path) -> None:
        try:
            model = MiniLM(folder)
        except Exception as error:  # onnxruntime and tokenizers raise nothing narrower.
            cause = str(error).rstrip(". \n")[:200]
            message = f"The model in {folder} cannot be loaded: {cause}. Replace or delete that folder."
            raise TaskyardError("unavailable", message) from None
        self._encoder, self._store = model, VectorStore(model, self._settings.cache)

    def _current(self) -> Snapshot | None:
        return (self._whole if self._has_large_agent else self._small).current()

    def _on_built(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()

    async def _build(self, tools: Sequence[Manifest]) -> Snapshot:
        return await asyncio.wrap_future(self._builders.submit(self._index, tools))

    def _index(self, tools: Sequence[Manifest]) -> Snapshot:
        if self._store is None:
            return Snapshot(tools, Index(tools, self._encoder))
        store = self._store
        phrases: set[str] = set()

        def encode(phrase: str) -> Vector:
            if self._is_closed:  # The process waits for this thread before it exits.
                raise asyncio.CancelledError
            phrases.add(phrase)
            return store.encode(phrase)

        index = Index(tools, self._encoder, encode)
        store.save(in_use=len(phrases))
        return Snapshot(tools, index)
