"""Turns text, labels and names into the terms of the search index.

A term is a 64-bit hash, so no user's text reaches SQL, and its length or script makes no difference there.
The hashes are stored: a change to these rules needs a migration that empties the index.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise
from typing import Literal

from taskyard.contract.spelling import normalize_name
from taskyard.telemetry.masking import MASK

Term = int

RETRY: Term = 0
"""That of every task that retries another."""
THREADED: Term = 1
"""That of every task that is a turn of a thread."""
_MOST_TERMS = 5000
"""Of one text. Each is a row to write, so this bounds what a task costs to seal."""
_SHORT_CHARS = 24
"""Chunks up to this long, such as words and references to steps, recur from task to task. Ids are longer."""
_JOINERS = frozenset("-_./:'")
"""Between two words, one of these makes a compound, such as C-4."""
_ASCII_TOKEN = re.compile(r"[a-z0-9]+|.")
# Latin, Greek and Cyrillic accents, which capitals often lack, and marks that only change how text is drawn.
_IGNORED = re.compile("[\u0300-\u036f\u00ad\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
# Unicode does not take a stroke through a letter for an accent, but people who type without one do.
_ALIKE = str.maketrans("øłđħŧ\u0131\u2019\u2010\u200b", "oldhti'- ")
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where a space does not end each word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)


@lru_cache(maxsize=1024)
def of_field(field: Literal["caller", "status", "parent", "thread"], value: str) -> Term:
    return _hash(f"{field}:{value}")


def of_label(name: str, value: str) -> Term:
    name, value = (unicodedata.normalize("NFC", each) for each in (name, value))
    return _hash(f"label:{len(name)}:{name}{value}")


@lru_cache(maxsize=1024)
def of_capability(name: str) -> Term:
    return _hash(f"capability:{normalize_name(name)}")


def of_text(text: str) -> set[Term]:
    """The terms of a text that is to be found. The mask of a secret is no word of it."""
    found: dict[Term, None] = {}
    for chunk in _folded(text.replace(MASK, " ")).split():
        found |= _of_short_chunk(chunk) if len(chunk) <= _SHORT_CHARS else _of_chunk(chunk)
        if len(found) >= _MOST_TERMS:
            return set(islice(found, _MOST_TERMS))
    return set(found)


def of_query(text: str) -> list[Term]:
    """The terms that a text must have to match. The longest come first, as they are likely to be the rarest."""
    pieces = {piece for chunk in _folded(text).split() for piece in _pieces(chunk)}
    return [_word(piece) for piece in sorted(pieces, key=lambda piece: (-len(piece), piece))]


def _of_chunk(chunk: str) -> dict[Term, None]:
    """The terms of what lies between two spaces, in order."""
    return dict.fromkeys(map(_word, islice(dict.fromkeys(_pieces(chunk)), _MOST_TERMS)))


_of_short_chunk = lru_cache(maxsize=4096)(_of_chunk)


def _pieces(chunk: str) -> Iterable[str]:
    """Each word and symbol, and the neighbours that no space parts, so that 50% and C-4 are found as written."""
    if not chunk.isascii():
        return _with_neighbours(_tokens(chunk))
    return [chunk] if chunk.isalnum() else _with_neighbours(_ASCII_TOKEN.findall(chunk))


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    return unicodedata.normalize("NFC", bare.translate(_ALIKE))


def _tokens(chunk: str) -> list[str]:
    """Words and single symbols. In a script that has no spaces, each letter stands for a word."""
    tokens: list[str] = []
    is_in_word = False
    for character in chunk:
        if tokens and unicodedata.category(character).startswith("M"):
            tokens[-1] += character
            continue
        is_letter = character.isalnum() and not _UNSPACED.match(character)
        if is_letter and is_in_word:
            tokens[-1] += character
        else:
            tokens.append(character)
        is_in_word = is_letter
    return tokens


def _with_neighbours(tokens: list[str]) -> Iterator[str]:
    yield from tokens
    for first, second in pairwise(tokens):
        if first not in _JOINERS and second not in _JOINERS:
            yield first + second
    for first, middle, last in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if middle in _JOINERS or _UNSPACED.match(middle):
            yield first + middle + last


def _word(piece: str) -> Term:
    return _hash(f"word:{piece}")


def _hash(text: str) -> Term:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)
