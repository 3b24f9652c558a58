"""The file of the gateway's API keys. A key is long and random, so a plain hash of it cannot be guessed.

It is `{"format": 1, "keys": [{"caller": "alice", "sha256": "…"}]}`. A signal key's entry also has `signals`, and may
have `owner`. A file with such a key has the format 2.
"""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from taskyard.config.files import read_text
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError

FILE_NAME = "api-keys.json"
PREFIX = "tyk_"


class ApiKey(msgspec.Struct, omit_defaults=True):
    caller: str
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]
    created_at: str = ""
    signals: Annotated[list[str], msgspec.Meta(min_length=1)] | None = None
    """If given, it is a signal key: it sends the signals of these names, and does nothing else."""
    owner: str | None = None
    """For a signal key: the one caller whose tasks it reaches."""

    @property
    def id(self) -> str:
        return self.sha256[:12].lower()


class KeyFile(msgspec.Struct):
    format: Literal[1, 2]
    keys: list[ApiKey]


def key_file_of(keys: list[ApiKey]) -> KeyFile:
    """A file with a signal key has format 2, which a gateway refuses if it would take that key for a full one."""
    return KeyFile(2 if any(key.signals for key in keys) else 1, keys)


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def read_keys(path: Path) -> list[ApiKey]:
    try:
        keys = msgspec.json.decode(read_text(path), type=KeyFile).keys
    except msgspec.DecodeError as error:
        raise TaskyardError("invalid_input", f"{path} is not a file of API keys in format 1 or 2: {error}.") from None
    names = (name for key in keys for name in (key.caller, key.owner) if name is not None)
    if wrong := [name for name in names if not subjects.is_caller(name)]:
        raise TaskyardError("invalid_input", f"{path}: {wrong[0][:140]!r} cannot name a caller.")
    if unbound := [key.id for key in keys if key.owner and not key.signals]:
        raise TaskyardError("invalid_input", f"{path}: the key {unbound[0]} has an owner, and no signals.")
    return keys
