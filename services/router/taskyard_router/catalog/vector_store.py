"""The catalog's vectors, kept on disk so that a cold start need not work them out again."""

import hashlib
import logging
import tempfile
import threading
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
        self._room = max(_MAX_VECTORS, len(self._vectors))
        self._lock = threading.Lock()

    def encode(self, text: str) -> Vector:
        """Encode one of the catalog's phrases. Never pass a caller's text, which must not reach the disk."""
        key = hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()
        known = self._vectors.get(key)
        vector = self._model.encode(text) if known is None else known
        with self._lock:
            self._changed |= self._vectors.pop(key, None) is None
            self._vectors[key] = vector  # The most recently used come last.
        return vector

    def save(self, in_use: int = 0) -> None:
        """Write the file. It keeps at least the vectors `in_use`, or each change to a large catalog would cost them."""
        with self._lock:
            self._room = max(self._room, 2 * in_use)
            if not self._changed:
                return
            self._changed = False
            self._vectors = dict(records := list(self._vectors.items())[-self._room :])
        body = np.array(records, dtype=_RECORD).tobytes()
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
