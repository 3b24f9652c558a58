"""Loads the embedding model and keeps the index current. All work on them runs in one thread, off the event loop."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.runtime.threads import in_daemon_thread
from taskyard_embeddings.minilm import MiniLM
from taskyard_embeddings.model_files import fetch_model, find_model
from taskyard_router.catalog.index import Index
from taskyard_router.catalog.vector_store import VectorStore
from taskyard_router.text.encoders import Encoder, WordEncoder

log = logging.getLogger(__name__)
T = TypeVar("T")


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
        self._encoder: Encoder = WordEncoder()
        self._store: VectorStore | None = None
        self._latest: tuple[Sequence[Manifest], Index] | None = None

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

    async def use(self, tools: Sequence[Manifest], work: Callable[[Index], T]) -> T:
        """Call `work` with the index of these tools, in the worker thread."""
        return await self.run(lambda: work(self._index(tools)))

    def close(self) -> None:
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

    def _index(self, tools: Sequence[Manifest]) -> Index:
        if self._latest is None or self._latest[0] is not tools:
            self._latest = tools, Index(tools, self._encoder, self._store.encode if self._store else None)
            if self._store:
                self._store.save()
        return self._latest[1]
