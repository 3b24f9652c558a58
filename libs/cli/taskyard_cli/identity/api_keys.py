"""Changes to the file of API keys."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from taskyard import subjects
from taskyard.api_keys import FILE_NAME, PREFIX, ApiKey, KeyFile, digest, read_keys
from taskyard.bus.login import GATEWAY
from taskyard.errors import TaskyardError
from taskyard.keys import write_whole
from taskyard_cli.identity.registry import Registry


def key_file(data: Path) -> Path:
    """Where a gateway on this data folder looks."""
    if named := os.environ.get("TASKYARD_API_KEYS", "").strip():
        return Path(named).expanduser()
    registry = Registry(data)
    return (registry.own / GATEWAY if registry.is_split else registry.data) / FILE_NAME


def add_key(path: Path, caller: str) -> tuple[str, ApiKey]:
    """The key itself, which is stored nowhere, and its entry."""
    if not subjects.is_caller(caller):
        message = f"{caller[:140]!r} cannot name a caller. Use up to 128 characters, with no space, dot, * or >."
        raise TaskyardError("invalid_input", message)
    key = PREFIX + secrets.token_hex(24)
    entry = ApiKey(caller, digest(key), datetime.now(UTC).isoformat(timespec="seconds"))
    with _changing(path) as keys:
        keys.append(entry)
    return key, entry


def revoke_key(path: Path, key_id: str) -> None:
    with _changing(path) as keys:
        kept = [key for key in keys if key.id != key_id.strip().lower()]
        if len(kept) == len(keys):
            raise TaskyardError("not_found", f"{path} has no key with that id. `taskyard api-key list` shows the ids.")
        keys[:] = kept


@contextlib.contextmanager
def _changing(path: Path) -> Iterator[list[ApiKey]]:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.with_name(f"{path.name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            keys = read_keys(path) if path.exists() else []
            yield keys
            write_whole(path, msgspec.json.format(msgspec.json.encode(KeyFile(1, keys))) + b"\n")
    except OSError as error:
        raise TaskyardError("invalid_input", f"Cannot write {path}: {error.strerror}.") from None
