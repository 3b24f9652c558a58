"""Turns texts into vectors, if the embedding model can be loaded, and caches them."""

import hashlib
import logging
import threading
import time
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from taskyard_embeddings.minilm import MiniLM, Vector
from taskyard_embeddings.model_files import find_model, is_off

log = logging.getLogger(__name__)

_MOST_VECTORS = 40_000


class Embedder:
    def __init__(self) -> None:
        find_model()  # A wrong TASKYARD_EMBEDDINGS fails at start.
        self._model: MiniLM | None = None
        self._is_broken = False
        self._lock = threading.Lock()
        # By a digest, so that an erased note's text is not kept here.
        self._vectors: LRUCache[bytes, Vector] = LRUCache(_MOST_VECTORS)

    def why_missing(self) -> str | None:
        """Load the model if it is there by now, since the router downloads it. Gives why there is none, or None."""
        with self._lock:
            if not (self._model or self._is_broken) and (folder := find_model()):
                try:
                    self._model = MiniLM(folder)
                except Exception as error:  # onnxruntime and tokenizers raise nothing narrower.
                    log.warning("The model in %s cannot be loaded: %s", folder, error)
                    self._is_broken = True
        if self._model:
            return None
        state = "cannot be loaded" if self._is_broken else "is off" if is_off() else "is not downloaded"
        return f"the embedding model {state}"

    def similarity(self, query: str, texts: Sequence[str], seconds: float) -> tuple[Vector, int]:
        """Each text's cosine with the query, and how many texts had no vector when the time was up."""
        assert self._model
        wanted, until = self._model.encode(query), time.monotonic() + seconds
        vectors = [self.vector(text, encode=time.monotonic() < until) for text in texts]
        scores = np.array([0.0 if each is None else each @ wanted for each in vectors], dtype=np.float32)
        return scores, sum(each is None for each in vectors)

    def vector(self, text: str, *, encode: bool = True) -> Vector | None:
        key = hashlib.sha256(text.encode()).digest()
        with self._lock:
            vector = self._vectors.get(key)
        if vector is None and encode and self._model:
            vector = self._model.encode(text)
            with self._lock:
                self._vectors[key] = vector
        return vector
