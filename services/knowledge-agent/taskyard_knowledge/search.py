"""Ranks texts by meaning and by keyword together. A word may have a typo, but a code such as IS4443 may not.

Only a query's first 1,000 characters count. A word of four letters or more may have one slip, and one of eight or more
may have two.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from taskyard_knowledge.embedder import Embedder
from taskyard_knowledge.terms import read_query, shape, terms_of

_QUERY_CHARS = 1_000
_ENCODING_SECONDS = 5.0
_NEAR = 0.3
_ENOUGH_WORDS = 0.3
"""A text matches with a cosine of `_NEAR`, or with this share of the query's words, where rare ones weigh more."""
_TYPO = 0.8
"""What a word with a typo counts for, beside 1 for the word itself."""
_CODE = 2.0
"""The score for holding a code. It is more than words and meaning can add up to, so such a text comes first."""


class Found(NamedTuple):
    positions: list[int]
    """The best first."""
    notice: str | None


class Index:
    def __init__(self, texts: Sequence[str], embedder: Embedder | None) -> None:
        self.texts = texts
        self._embedder = embedder
        postings = defaultdict(list)
        for position, text in enumerate(texts):
            for term in terms_of(text):
                postings[term].append(position)
        self._postings = dict(postings)
        self._words = [term for term in postings if term.isalpha()]
        self._series: dict[str, list[int]] = {}
        for term, positions in postings.items():
            if not term.isalpha():
                self._series.setdefault(shape(term), []).extend(positions)

    def search(self, text: str, limit: int) -> Found:
        query = read_query(text[:_QUERY_CHARS])
        scores = self._share_of(query.terms)
        fits = scores > 0
        notices = []
        if self._embedder and (reason := self._embedder.why_missing()):
            notices.append(f"This search used keywords alone, since {reason}.")
        elif self._embedder and query.prose:
            near, unread = self._embedder.similarity(query.prose, self.texts, _ENCODING_SECONDS)
            fits, scores = (near >= _NEAR) | (scores >= _ENOUGH_WORDS), scores + near
            if unread:
                notices.append(f"{unread:,} new texts were searched by keywords alone, until they have been read.")
        for code, written in query.codes.items():
            fits[self._series.get(shape(code), [])] = False  # A text about IS4434 is no answer about IS4443.
            if code not in self._postings:
                notices.append(f"Nothing has {written[:60]}.")
        for code in query.codes:
            postings = self._postings.get(code, [])
            fits[postings] = True
            scores[postings] += _CODE
        ranked = np.argsort(-scores, kind="stable")
        return Found(ranked[fits[ranked]][:limit].tolist(), " ".join(notices[:5]) or None)

    def _share_of(self, terms: set[str]) -> NDArray[np.float32]:
        """For each text, the share of these terms that it holds, with rare ones weighing more."""
        scores, total = np.zeros(len(self.texts), dtype=np.float32), 0.0
        for term in sorted(terms):
            held = np.zeros_like(scores)
            if term in self._postings:
                held[self._postings[term]] = 1
            elif term.isalpha() and len(term) > 3:
                typos = 1 if len(term) < 8 else 2
                for word, _, _ in process.extract(term, self._words, scorer=OSA.distance, score_cutoff=typos):
                    # Among short words, one that starts otherwise is another word.
                    if len(term) > 5 or word[0] == term[0]:
                        held[self._postings[word]] = _TYPO
            weight = math.log(1 + (len(self.texts) + 1) / max(int(np.count_nonzero(held)), 1))
            scores += weight * held
            total += weight
        return scores / np.float32(total or 1)
