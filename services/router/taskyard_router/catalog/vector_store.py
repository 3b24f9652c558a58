"""The catalog's vectors, kept on disk so that a cold start need not work them out again."""

import hashlib
import logging
import tempfile
import zlib
from pathlib import Path

import numpy as np

from taskyard_embeddings.minilm import MiniLM, Vector

log = logging.getLogger(__name__)

_FORMAT = 1
_MAX_VECTORS = 8192
_RECORD = np.dtype([("key", "V16"), ("vector", "<f4", MiniLM.SIZE)])


class VectorStore:
    """A file of records and their checksum. One that is missing, damaged or read-only costs only time."""

    def __init__(self, model: MiniLM, cache: Path) -> None:
        self._model = model
        self._path = cache / "router" / f"vectors-{_FORMAT}-{model.digest[:16]}.bin"
        self._vectors = self._load()
        self._changed = False

    def encode(self, text: str) -> Vector:
        """Encode one of the catalog's phrases. Never pass a caller's text, which must not reach the disk."""
        key = hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()
        vector = self._vectors.pop(key, None)
        if vector is None:
            vector, self._changed = self._model.encode(text), True
        self._vectors[key] = vector  # The most recently used come last.
        return vector

    def save(self) -> None:
        if not self._changed:
            return
        self._changed = False
        self._vectors = dict(list(self._vectors.items())[-_MAX_VECTORS:])
        body = np.array(list(self._vectors.items()), dtype=_RECORD).tobytes()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as scratch:
                partial = Path(scratch, self._path.name)
                partial.write_bytes(body + _checksum(body))
                partial.replace(self._path)
        except OSError as error:
            log.debug("The catalog's vectors are not cached: %s", error)

    def _load(self) -> dict[bytes, Vector]:
        try:
            stored = self._path.read_bytes()
        except OSError:
            return {}
        body = stored[:-4]
        if len(body) % _RECORD.itemsize or _checksum(body) != stored[-4:]:
            return {}
        return {bytes(record["key"]): record["vector"] for record in np.frombuffer(body, dtype=_RECORD)}


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)
