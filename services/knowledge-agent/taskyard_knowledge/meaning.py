"""Texts as vectors, when the embedding model is there."""

import hashlib
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from taskyard_embeddings.minilm import MiniLM, Vector
from taskyard_embeddings.model_files import find_model, is_off

log = logging.getLogger(__name__)

_MOST_VECTORS = 40_000


class Meaning:
    def __init__(self) -> None:
        find_model()  # A wrong TASKYARD_EMBEDDINGS fails at start.
        self._model: MiniLM | None = None
        self._is_broken = False
        self._lock = threading.Lock()
        # By a digest, so that an erased note's text is not kept here.
        self._vectors: OrderedDict[bytes, Vector] = OrderedDict()

    def lack(self) -> str | None:
        """Why there is no model. The router downloads it, so it is looked for until it is found."""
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

    def nearness(self, query: str, texts: Sequence[str], seconds: float) -> tuple[Vector, int]:
        """Each text's cosine with the query, and how many texts had no vector when the time was up."""
        assert self._model
        wanted, until = self._model.encode(query), time.monotonic() + seconds
        vectors = [self.vector(text, encode=time.monotonic() < until) for text in texts]
        scores = np.array([0.0 if each is None else each @ wanted for each in vectors], dtype=np.float32)
        return scores, sum(each is None for each in vectors)

    def vector(self, text: str, *, encode: bool = True) -> Vector | None:
        key = hashlib.sha256(text.encode()).digest()
        if (vector := self._vectors.get(key)) is None and encode and self._model:
            vector = self._model.encode(text)
        if vector is not None:
            with self._lock:
                self._vectors[key] = vector
                self._vectors.move_to_end(key)
                if len(self._vectors) > _MOST_VECTORS:
                    self._vectors.popitem(last=False)
        return vector
