"""Keeps secret values out of what is recorded."""

import json
import re
import traceback
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[secret]"
_SHORT = 4
"""A shorter secret is masked only where it stands alone, since it is also a part of ordinary words."""
_PIECE = 10
"""In a message, this many characters in a row from a secret count as a copy of it."""
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)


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


def conceal(value: Any, fields: Collection[str], known: Collection[str]) -> Any:
    """Mask the named fields, and any known secret that was copied elsewhere."""
    if fields:
        value = _mask_fields(value, fields)
    return _mask_copies(value, _spellings(known)) if known else value


def scrub(text: str, known: Collection[str]) -> str:
    """Mask each known secret in a text, as it is or as it reads once quoted."""
    return _scrub(text, _spellings(known))


def scrub_pieces(text: str, known: Collection[str]) -> str:
    """Like `scrub`, for a message or a log line, which may hold a secret cut short or in another letter case."""
    spellings = _spellings(known)
    text, haystack = _scrub(text, spellings), "\0".join(spellings).lower()
    parts: list[str] = []
    end = 0
    for start in range(len(text) - _PIECE + 1) if len(haystack) >= _PIECE else ():
        if text[start : start + _PIECE].lower() in haystack:
            if start > end or not parts:
                parts += [text[end:start], MASK]
            end = start + _PIECE
    return "".join([*parts, text[end:]])


def found_in(encoded: bytes, known: Collection[str]) -> list[str]:
    """Those of the known secrets that a JSON document may hold."""
    text = encoded.decode() if known else ""
    return sorted(
        secret
        for secret in known
        if any(form in text for each in _spellings([secret]) for form in _escapes(each, text))
    )


def without_words(error: BaseException) -> str:
    """An exception's traceback and type, less its message, which may quote a secret in any form."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}"


def _texts(value: Any, shortest: int) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, shortest)
    elif type(value) in (str, int, float) and len(str(value)) >= shortest:
        yield str(value)


def _spellings(known: Collection[str]) -> set[str]:
    """Each secret as it is, trimmed, in Python's quotes, in ASCII JSON, in a URL and in a template."""
    spellings = set(known)
    for secret in known:
        if not _NEVER_ESCAPED.fullmatch(secret):
            raw = secret.encode(errors="replace")
            spellings |= {secret.strip(), repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1]}
            spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw), secret.replace("${", "$${")}
    return spellings - {""}


def _escapes(spelling: str, text: str) -> Iterator[str]:
    """A spelling, and what it becomes each time that the JSON which holds it is pasted into a string."""
    yield spelling
    backslashes = "\\"
    while backslashes in text and (escaped := json.dumps(spelling, ensure_ascii=False)[1:-1]) != spelling:
        yield (spelling := escaped)
        backslashes *= 2


def _scrub(text: str, spellings: Collection[str]) -> str:
    if "\\" in text:
        spellings = {form for spelling in spellings for form in _escapes(spelling, text)}
    for secret in sorted((each for each in spellings if each in text), key=lambda each: (-len(each), each)):
        # A password of "secret" must not show itself by masking the masks.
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
    if isinstance(value, list):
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
