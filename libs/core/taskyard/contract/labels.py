"""Compares labels, and reads them as people write them in an option or a query: `NAME=VALUE`."""

import unicodedata
from collections.abc import Mapping

import msgspec

from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import Labels

_LIMITS = "There may be 16 labels, with names of 1 to 128 characters and values of up to 256."


def with_label(labels: Mapping[str, str], pair: str) -> dict[str, str]:
    """The labels and one more. Its name ends at the first `=`, and the rest is its value, exactly."""
    name, equals, value = pair.partition("=")
    if not equals or name != name.strip():
        raise TaskyardError("invalid_input", f"{pair[:100]!r} is not a label. Write NAME=VALUE, with no space round =.")
    return joined(labels, {name: value})


def composed(labels: Mapping[str, str]) -> set[tuple[str, ...]]:
    """Labels in the form in which they are compared. An accent is the same however it is encoded, as in the audit."""
    return {tuple(unicodedata.normalize("NFC", part) for part in label) for label in labels.items()}


def joined(labels: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    if twice := [name for name, value in more.items() if labels.get(name, value) != value]:
        raise TaskyardError("invalid_input", f"The label {twice[0][:100]!r} is given two values, and can have one.")
    try:
        found: dict[str, str] = msgspec.json.decode(msgspec.json.encode({**labels, **more}), type=Labels)
    except UnicodeError:
        raise TaskyardError("invalid_input", "A label is not UTF-8.") from None
    except msgspec.ValidationError:
        raise TaskyardError("invalid_input", _LIMITS) from None
    return found
