"""Keeps secret values out of what is recorded."""

from collections.abc import Collection, Iterator
from typing import Any

MASK = "[secret]"
_SHORTEST = 4
"""Shorter text is masked in its own field, but not hunted elsewhere: it would match ordinary words."""


def secrets_in(value: Any, fields: Collection[str], inside: bool = False) -> Iterator[str]:
    """The text of every value under one of these field names."""
    if not fields:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, fields, inside or _is_secret(key, fields))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, fields, inside)
    elif inside and type(value) in (str, int) and len(str(value)) >= _SHORTEST:
        yield str(value)


def conceal(value: Any, fields: Collection[str], known: Collection[str]) -> Any:
    """Mask the named fields, and any known secret that was copied elsewhere."""
    if fields:
        value = _mask_fields(value, fields)
    return _mask_copies(value, known) if known else value


def scrub(text: str, known: Collection[str]) -> str:
    found = [secret for secret in known if secret in text]
    for secret in sorted(found, key=lambda secret: (-len(secret), secret)):
        # A password of "secret" must not show itself by masking the masks.
        parts = text.split(MASK) if secret in MASK else [text]
        text = MASK.join(part.replace(secret, MASK) for part in parts)
    return text


def _mask_copies(value: Any, known: Collection[str]) -> Any:
    if isinstance(value, str):
        return scrub(value, known)
    if isinstance(value, dict):
        return {scrub(key, known): _mask_copies(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_copies(item, known) for item in value]
    return MASK if type(value) is int and str(value) in known else value


def _is_secret(key: str, fields: Collection[str]) -> bool:
    # A key in the wrong case fails validation, but its value is no less secret.
    return any(key.casefold() == field.casefold() for field in fields)


def _mask_fields(value: Any, fields: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: MASK if _is_secret(key, fields) else _mask_fields(item, fields) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_fields(item, fields) for item in value]
    return value
