"""Finds the gateway's file of API keys, and adds and revokes keys in it."""

import contextlib
import fcntl
import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from taskyard.bus.local import local_data, running_folders
from taskyard.bus.login import GATEWAY
from taskyard.config.environment import EnvironmentSettings, HomePath
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.steps.timing import signal_name
from taskyard.security.api_keys import FILE_NAME, PREFIX, ApiKey, digest, key_file_of, read_keys
from taskyard.security.keys import write_whole
from taskyard_cli.admin.identity.registry import Registry


class _KeySettings(EnvironmentSettings):
    api_keys: HomePath | None = None


def key_file(data: Path) -> Path:
    """The file of API keys that a gateway on this data folder reads."""
    registry = Registry(data)
    return _KeySettings.load().api_keys or (registry.own / GATEWAY if registry.is_split else registry.data) / FILE_NAME


def mesh_folder(settings: Settings) -> Path:
    """The data folder to use without --data. In doubt it raises: a key in the wrong one protects nothing."""
    if _KeySettings.load().api_keys:
        return settings.data
    usual, running = settings.data.resolve(), [folder.resolve() for folder in running_folders()]
    is_named = "data" in settings.model_fields_set
    if at_url := local_data(settings.nats_url):
        is_in_doubt = is_named or (usual in running and "nats_url" not in settings.model_fields_set)
        if at_url.resolve() == usual or not is_in_doubt:
            return at_url
        cause = f"the running mesh keeps its data in {at_url}, and not in {usual}"
    elif is_named or usual in running or (usual.is_dir() and not running):
        return settings.data
    elif running:
        cause = f"no mesh of yours is at NATS_URL, and those that are running use {', '.join(map(str, running))}"
    else:
        cause = f"no mesh of yours is running, and there is no {usual}"
    raise TaskyardError("invalid_input", f"Name the mesh's data folder with --data DIR: {cause}.")


def add_key(path: Path, caller: str, signals: Sequence[str] = (), owner: str | None = None) -> tuple[str, ApiKey]:
    """Make a key for a caller. Return the key, which is stored nowhere, and its entry in the file."""
    for name in (caller, owner):
        if name is not None and not subjects.is_caller(name):
            message = f"{name[:140]!r} cannot name a caller. Use up to 128 characters, with no space, dot, * or >."
            raise TaskyardError("invalid_input", message)
    if owner and not signals:
        raise TaskyardError("invalid_input", "--owner is for a key that only sends signals. Add --signal NAME.")
    try:
        names = list(dict.fromkeys(map(signal_name, signals)))
    except ValueError as error:
        raise TaskyardError("invalid_input", f"--signal: {error}") from None
    key = PREFIX + secrets.token_hex(24)
    entry = ApiKey(caller, digest(key), datetime.now(UTC).isoformat(timespec="seconds"), names or None, owner)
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
            write_whole(path, msgspec.json.format(msgspec.json.encode(key_file_of(keys))) + b"\n")
    except OSError as error:
        raise TaskyardError("invalid_input", f"Cannot write {path}: {error.strerror}.") from None
