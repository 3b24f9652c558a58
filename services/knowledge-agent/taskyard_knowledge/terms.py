"""The words and codes of a text, in the forms in which they are compared."""

import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

_UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff])")
_SEPARATOR = re.compile("[-_./#\u2010-\u2015]")
_CHUNK = re.compile(rf"[^\W_]+(?:{_SEPARATOR.pattern}[^\W_]+)*")
_DIGITS = re.compile(r"\d+")
_SPACED_CODE = re.compile(r"\b([A-Z]{2,5}) (\d{3,})\b")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|(?<!s)s|e|y)$")
_MOST_PIECES = 6
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an the and or but of in on at to for from with by about as into is are was were be been am do does did has "
        "have had can could will would should i me my we us our you your it its this that these those there what which "
        "who when where why how any some all please s t",
    )
)


class Query(NamedTuple):
    terms: set[str]
    codes: dict[str, str]
    """The terms that mix letters and digits, each as it was written."""
    prose: str
    """The text without its codes and numbers, which an embedding cannot tell apart. Empty if no word is left."""


def terms_of(text: str) -> set[str]:
    """All that a text can be found by. "IS-4443" and "IS 4443" both give `is4443` and `4443`."""
    chunks = _CHUNK.findall(_plain(text).casefold())
    terms: set[str] = set()
    for chunk in chunks:
        pieces = _SEPARATOR.split(chunk)
        terms.update(_stem(piece) for piece in pieces if piece not in _COMMON)
        if digits := _DIGITS.findall(chunk):
            terms.update(digits)
            for start in range(len(pieces)):
                ends = range(start + 2, min(start + _MOST_PIECES, len(pieces)) + 1)
                terms.update(_joined(pieces[start:end]) for end in ends)
    terms.update(word + number for word, number in pairwise(chunks) if word.isalpha() and number.isdigit())
    return terms


def read_query(text: str) -> Query:
    terms: set[str] = set()
    codes: dict[str, str] = {}
    text = _plain(text)
    for chunk in _CHUNK.findall(_SPACED_CODE.sub(r"\1 \1\2", text)):
        pieces = _SEPARATOR.split(chunk.casefold())
        # In "IS4443-related", the code ends before the word.
        while pieces and pieces[-1].isalpha() and (len(pieces[-1]) > 2 or not _DIGITS.search(chunk)):
            if (word := pieces.pop()) not in _COMMON:
                terms.add(_stem(word))
        if pieces:
            terms.add(term := _joined(pieces[:_MOST_PIECES]))
            if term[0].isalpha():
                codes[term] = chunk
    prose = _CHUNK.sub(lambda found: "" if _DIGITS.search(found[0]) else found[0], text)
    return Query(terms, codes, prose if any(map(str.isalpha, terms)) else "")


def shape(code: str) -> str:
    """A code with 0 for each digit, which is the same for all codes of one series."""
    return re.sub(r"\d", "0", code)


def _plain(text: str) -> str:
    letters = text if text.isascii() else unicodedata.normalize("NFKD", text)
    return _UNSPACED.sub(r" \1 ", re.sub("[\u0300-\u036f\xad\u200b]", "", letters))


def _stem(word: str) -> str:
    return _ENDING.sub("", word) if word.isalpha() else word


def _joined(pieces: list[str]) -> str:
    """Join a code's pieces. A separator stays only between digits, where 1.23 is not 12.3."""
    return re.sub(r"(?<!\d)-|-(?!\d)", "", "-".join(pieces))
