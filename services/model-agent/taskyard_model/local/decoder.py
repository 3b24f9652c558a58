"""Runs the converted model on a growing list of tokens."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from taskyard_model.local.config import GRAPH, Config

Logits = NDArray[np.float32]

_MOST_AT_ONCE = 128
"""Tokens in one pass. onnxruntime keeps the memory that its longest pass took."""


class Decoder:
    """One sequence at a time. It keeps the keys and values of the last, so a common start is not read again."""

    def __init__(self, folder: Path, config: Config, threads: int) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False  # It would keep a plan for each length of input.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(str(folder / GRAPH), options, providers=["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        self._vocabulary = config.vocab_size
        self._cache = np.zeros((config.num_hidden_layers, 2, *config.cache_shape), np.float32)
        self._read: list[int] = []
        """The tokens whose keys and values are in the cache."""
        for layer, pair in enumerate(self._cache):
            for kind, array in zip(("key", "value"), pair, strict=True):
                shared = onnxruntime.OrtValue.ortvalue_from_numpy(array)
                self._binding.bind_ortvalue_input(f"past_{kind}_{layer}", shared)
                self._binding.bind_ortvalue_output(f"{kind}_{layer}", shared)

    def logits(self, tokens: Sequence[int], count: int = 1) -> Logits:
        """The scores of what may follow each of the last `count` tokens."""
        known = min(_in_common(self._read, tokens), len(tokens) - count)
        del self._read[known:]
        while len(tokens) - count - len(self._read) > _MOST_AT_ONCE:
            self._run(tokens[: len(self._read) + _MOST_AT_ONCE], 1)
        return self._run(tokens, count)

    def _run(self, tokens: Sequence[int], count: int) -> Logits:
        known = len(self._read)
        new = len(tokens) - known
        self._binding.bind_cpu_input("tokens", np.array([tokens[known:]], np.int64))
        self._binding.bind_cpu_input("last", np.array([len(tokens) - 1], np.int32))
        self._binding.bind_cpu_input("length", np.array(len(tokens), np.int32))
        self._binding.bind_cpu_input("keep", np.arange(new - count, new, dtype=np.int64))
        scores = np.empty((1, count, self._vocabulary), np.float32)
        self._binding.bind_ortvalue_output("logits", onnxruntime.OrtValue.ortvalue_from_numpy(scores))
        self._session.run_with_iobinding(self._binding)
        self._read += tokens[known:]
        rows: Logits = scores[0]
        return rows


def _in_common(one: Sequence[int], other: Sequence[int]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
