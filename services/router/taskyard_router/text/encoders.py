"""The protocol of an encoder, which turns a text into a unit vector, and the one used when MiniLM is missing."""

import zlib
from collections.abc import Hashable
from typing import Protocol

import numpy as np

from taskyard_embeddings.minilm import Vector, unit
from taskyard_router.text.sentence import Sentence, stem


class Encoder(Hashable, Protocol):
    near: float
    """Below this score, a text is not taken to ask for a capability."""

    def encode(self, text: str) -> Vector: ...

    def is_word(self, word: str) -> bool:
        """Whether this may be an everyday word, so that it is not taken for a code such as a ticker."""
        ...


class WordEncoder:
    """A bag of hashed words. Each also counts by its first letters, so "recommend" is near "recommendations"."""

    near = 0.25
    _SIZE = 2048

    def encode(self, text: str) -> Vector:
        vector = np.zeros(self._SIZE, dtype=np.float32)
        vector[0] = 0.1  # An empty text is near another, and near nothing else.
        for word in Sentence(text).words:
            if word.text.isalnum():
                weight = 1.0 if word.is_content else 0.3
                key = "0" if word.text[0].isdigit() else stem(word.lower)
                for feature in (key, f"{key[:5]}-"):
                    vector[zlib.crc32(feature.encode()) % self._SIZE] = weight
        return unit(vector)

    def is_word(self, word: str) -> bool:
        return len(word) < 4
