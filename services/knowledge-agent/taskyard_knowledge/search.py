"""Ranks texts by meaning and by keyword together. A word may have a slip in it, and a code may not."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from taskyard_knowledge.meaning import Meaning
from taskyard_knowledge.terms import read_query, shape, terms_of

_QUERY_CHARS = 1_000
_ENCODING_SECONDS = 5.0
_NEAR = 0.3
_ENOUGH_WORDS = 0.3
"""A text needs that cosine, or this share of the query's words, with rare ones weighing more."""
_SLIP = 0.8
_CODE = 2.0
"""More than words and meaning can add up to, so a text with the code comes first."""


class Found(NamedTuple):
    positions: list[int]
    """The best first."""
    notice: str | None


class Index:
    def __init__(self, texts: Sequence[str], meaning: Meaning | None) -> None:
        self.texts = texts
        self._meaning = meaning
        holders = defaultdict(list)
        for position, text in enumerate(texts):
            for term in terms_of(text):
                holders[term].append(position)
        self._holders = dict(holders)
        self._words = [term for term in holders if term.isalpha()]
        self._series: dict[str, list[int]] = {}
        for term, positions in holders.items():
            if not term.isalpha():
                self._series.setdefault(shape(term), []).extend(positions)

    def search(self, text: str, limit: int) -> Found:
        query = read_query(text[:_QUERY_CHARS])
        scores = self._share_of(query.terms)
        fits = scores > 0
        notices = []
        if self._meaning and (lack := self._meaning.lack()):
            notices.append(f"This search used keywords alone, since {lack}.")
        elif self._meaning and query.prose:
            near, unread = self._meaning.nearness(query.prose, self.texts, _ENCODING_SECONDS)
            fits, scores = (near >= _NEAR) | (scores >= _ENOUGH_WORDS), scores + near
            if unread:
                notices.append(f"{unread:,} new texts were searched by keywords alone, until they have been read.")
        for code, written in query.codes.items():
            fits[self._series.get(shape(code), [])] = False  # A text about IS4434 is no answer about IS4443.
            if code not in self._holders:
                notices.append(f"Nothing has {written[:60]}.")
        for code in query.codes:
            holders = self._holders.get(code, [])
            fits[holders] = True
            scores[holders] += _CODE
        ranked = np.argsort(-scores, kind="stable")
        return Found(ranked[fits[ranked]][:limit].tolist(), " ".join(notices[:5]) or None)

    def _share_of(self, terms: set[str]) -> NDArray[np.float32]:
        scores, total = np.zeros(len(self.texts), dtype=np.float32), 0.0
        for term in sorted(terms):
            held = np.zeros_like(scores)
            if term in self._holders:
                held[self._holders[term]] = 1
            elif term.isalpha() and len(term) > 3:
                slips = 1 if len(term) < 8 else 2
                for word, _, _ in process.extract(term, self._words, scorer=OSA.distance, score_cutoff=slips):
                    # Among short words, one that starts otherwise is another word.
                    if len(term) > 5 or word[0] == term[0]:
                        held[self._holders[word]] = _SLIP
            weight = math.log(1 + (len(self.texts) + 1) / max(int(np.count_nonzero(held)), 1))
            scores += weight * held
            total += weight
        return scores / np.float32(total or 1)
