"""Encodes a text's meaning as a unit vector. It loads numpy, so only the services that compare texts import it."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from taskyard_embeddings.model_files import model_files

Vector = NDArray[np.float32]


class MiniLM:
    near = 0.4
    SIZE = 384
    _MAX_TOKENS = 96

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        weights, tokenizer = model_files(folder)
        digest = hashlib.sha256()
        for path in (weights, tokenizer):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        if self.encode("a test").shape != (self.SIZE,):
            raise ValueError(f"its vectors do not have {self.SIZE} dimensions")

    def encode(self, text: str) -> Vector:
        """Encode one text. The model quantizes a batch as a whole, so texts in one would change each other."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return unit(self._session.run(None, feed)[0][0].mean(axis=0))

    def is_word(self, word: str) -> bool:
        return self._tokenizer.token_to_id(word) is not None


def unit(vector: Vector) -> Vector:
    return (vector / (np.linalg.norm(vector) or 1.0)).astype(np.float32)
