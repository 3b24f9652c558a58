"""The file of the gateway's API keys. A key is long and random, so a plain hash of it cannot be guessed."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from taskyard.config.files import read_text
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError

FILE_NAME = "api-keys.json"
PREFIX = "tyk_"


class ApiKey(msgspec.Struct):
    caller: str
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]
    created_at: str = ""

    @property
    def id(self) -> str:
        return self.sha256[:12].lower()


class KeyFile(msgspec.Struct):
    format: Literal[1]
    keys: list[ApiKey]


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def read_keys(path: Path) -> list[ApiKey]:
    try:
        keys = msgspec.json.decode(read_text(path), type=KeyFile).keys
    except msgspec.DecodeError as error:
        raise TaskyardError("invalid_input", f"{path} is not a file of API keys in format 1: {error}.") from None
    if wrong := [key.caller for key in keys if not subjects.is_caller(key.caller)]:
        raise TaskyardError("invalid_input", f"{path}: {wrong[0][:140]!r} cannot name a caller.")
    return keys
