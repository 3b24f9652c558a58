"""Keeps secret values out of what is recorded."""

import contextlib
import functools
import json
import operator
import re
import traceback
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[secret]"
_SHORT = 4
"""A shorter secret is masked only where it stands alone, since it is also a part of ordinary words."""
_PIECE = 10
"""In a message, this many characters in a row from a secret count as a copy of it."""
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)
_FEW = 64
"""Up to this many secrets, it is quicker to look for each than to use an index."""
_KEY_CHARS = 6


class KnownSecrets(set[str]):
    """A set of secrets that only grows. Masking stays quick with many, as when a loop's items add one each."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__(secrets)
        self._indexed: set[str] = set()
        self._by_key: dict[str, list[str]] = {}
        """By a few characters of each spelling. Those with a shorter spelling are under the empty key."""

    def near(self, *values: Any) -> set[str]:
        """Some of the secrets, among which are all that these JSON values hold in any spelling."""
        if len(self) <= _FEW:
            return set(self)
        for secret in self - self._indexed if len(self) > len(self._indexed) else ():
            self._index(secret)
        text = _bare("\0".join(_words(values)))
        keys = (text[at : at + _KEY_CHARS] for at in range(len(text)))
        return {
            secret for key in {"", *filter(self._by_key.__contains__, keys)} for secret in self._by_key.get(key, ())
        }

    def _index(self, secret: str) -> None:
        self._indexed.add(secret)
        for bare in set(map(_bare, _spellings([secret]))):
            last = len(bare) - _KEY_CHARS
            # Tokens often begin or end alike, so take the part that the fewest others have.
            keys = [bare[at : at + _KEY_CHARS] for at in (last, last // 2, 0)] if last >= 0 else [""]
            self._by_key.setdefault(min(keys, key=lambda key: len(self._by_key.get(key, ()))), []).append(secret)


def secrets_in(value: Any, fields: Collection[str]) -> Iterator[str]:
    """The text of every value under one of these field names."""
    if not fields:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            if _is_secret(key, fields):
                # The short values inside a secret object, such as a version of 1, would mask every other 1.
                yield from _texts(item, _SHORT if isinstance(item, dict | list) else 1)
            else:
                yield from secrets_in(item, fields)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, fields)


def secrets_at(value: Any, paths: Iterable[Sequence[str | int]]) -> Iterator[str]:
    """The text of the values that these paths lead to."""
    for path in paths:
        with contextlib.suppress(LookupError, TypeError):
            yield from _texts(functools.reduce(operator.getitem, path, value), 1)


def conceal(value: Any, fields: Collection[str], known: Collection[str]) -> Any:
    """Mask the named fields, and any known secret that was copied elsewhere."""
    if fields:
        value = _mask_fields(value, fields)
    return _mask_copies(value, _spellings(_near(known, value))) if known else value


def scrub(text: str, known: Collection[str]) -> str:
    """Mask each known secret in a text, as it is or as it reads once quoted."""
    return _scrub(text, _spellings(_near(known, text)))


def scrub_pieces(text: str, known: Collection[str]) -> str:
    """Like `scrub`, for a message or a log line, which may hold a secret cut short or in another letter case."""
    # Backslashes are left out of the search, and `kept` leads from a place in `bare` back to its place in `text`.
    spellings = _spellings(known)
    haystack, bare = "\0".join(map(_bare, spellings)).lower(), _bare(text)
    kept = [index for index, character in enumerate(text) if character != "\\"]
    parts: list[str] = []
    end = 0
    # Sets keep this linear, where a search for each piece would stall an agent on a long secret.
    shorter, longer = sorted((haystack, bare), key=len)
    shared = set(_pieces(shorter)).intersection(_pieces(longer)) if len(shorter) >= _PIECE else set()
    for start, piece in enumerate(_pieces(bare) if shared else ()):
        if piece in shared:
            if kept[start] > end or not parts:
                parts += [text[end : kept[start]], MASK]
            end = kept[start + _PIECE - 1] + 1
    return _scrub("".join([*parts, text[end:]]), spellings)


def found_in(encoded: bytes, known: Collection[str]) -> list[str]:
    """Those of the known secrets that a JSON document may hold."""
    text = _bare(encoded.decode()) if known else ""
    near = _near(known, text)
    return sorted(secret for secret in near if any(_bare(spelling) in text for spelling in _spellings([secret])))


def without_words(error: BaseException) -> str:
    """An exception's traceback and type, less its message, which may quote a secret in any form."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}"


def _near(known: Collection[str], value: Any) -> Collection[str]:
    return known.near(value) if len(known) > _FEW and isinstance(known, KnownSecrets) else known


def _words(value: Any) -> Iterator[str]:
    """Each text, key and number in a value."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, int | float):
        yield str(value)


def _texts(value: Any, shortest: int) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, shortest)
    elif type(value) in (str, int, float) and len(str(value)) >= shortest:
        yield str(value)


def _spellings(known: Collection[str]) -> set[str]:
    """Each secret as it is, trimmed, in Python's quotes, in JSON, in a URL and with its `${` escaped."""
    spellings = set(known)
    for secret in known:
        if not _NEVER_ESCAPED.fullmatch(secret):
            raw = secret.encode(errors="replace")
            spellings |= {
                secret.strip(),
                repr(secret)[1:-1],
                repr(raw)[2:-1],
            }
            spellings |= {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
            spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw), secret.replace("${", "$${")}
    return spellings - {""}


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE].lower() for start in range(len(text) - _PIECE + 1))


def _bare(text: str) -> str:
    """The text less its backslashes, of which each round of quoting adds more."""
    return text.replace("\\", "")


def _scrub(text: str, spellings: Collection[str]) -> str:
    """Mask each spelling, also where further quoting has put backslashes into it."""
    text = _scrub_exact(text, spellings)
    for spelling in sorted(spellings, key=lambda each: (-len(each), each)) if "\\" in text else ():
        if (
            len(bare := _bare(spelling)) >= _SHORT - 1
            and not _NEVER_ESCAPED.fullmatch(spelling)
            and bare in _bare(text)
        ):
            kept = [index for index, character in enumerate(text) if character != "\\"]
            copies = {
                text[kept[found.start()] : kept[found.end() - 1] + 1]
                for found in re.finditer(re.escape(bare), _bare(text))
            }
            text = _scrub_exact(text, copies)
    return text


def _scrub_exact(text: str, spellings: Collection[str]) -> str:
    for secret in sorted((each for each in spellings if each in text), key=lambda each: (-len(each), each)):
        # A password that is part of the mask, such as "secret", would show itself if masks were masked again.
        parts = text.split(MASK) if secret in MASK else [text]
        text = MASK.join(_replace(part, secret) for part in parts)
    return text


def _replace(text: str, secret: str) -> str:
    if len(secret) >= _SHORT:
        return text.replace(secret, MASK)
    return re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)


def _mask_copies(value: Any, spellings: Collection[str]) -> Any:
    if isinstance(value, str):
        return _scrub(value, spellings)
    if isinstance(value, dict):
        return {_scrub(key, spellings): _mask_copies(item, spellings) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mask_copies(item, spellings) for item in value]
    return MASK if type(value) in (int, float) and str(value) in spellings else value


def _is_secret(key: str, fields: Collection[str]) -> bool:
    # A key in the wrong case fails validation, but its value is no less secret.
    return any(key.casefold() == field.casefold() for field in fields)


def _mask_fields(value: Any, fields: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: MASK if _is_secret(key, fields) else _mask_fields(item, fields) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_fields(item, fields) for item in value]
    return value
