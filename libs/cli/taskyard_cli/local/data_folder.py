"""A local mesh's data folder: who may read it, its lock, its token, and its store of streams."""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from taskyard.config.settings import MIB
from taskyard.contract.errors import TaskyardError
from taskyard.security.keys import sync_folder, write_whole
from taskyard_cli.admin.identity.accounts import MESH_ACCOUNT

_MESH_FILES = ("nats", "audit*", "keys", "credentials", "tls", "policies", "batches", "demo-batches", "up.*", "*.conf")
"""The files that are made private. Anything else in the folder is the user's, and keeps its mode."""
_GLOBAL_ACCOUNT = "$G"
_TOKEN = re.compile(r"[A-Za-z0-9_-]{22,}")


def make_private(data: Path) -> None:
    """Create the folder if need be, and keep other users from reading it and the mesh's files in it."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        if data.stat().st_mode & stat.S_ISVTX:
            advice = "Give a folder inside it with --data."
            raise TaskyardError("invalid_input", f"{data} is shared by all users, so it cannot be private. {advice}")
        data.chmod(0o700)
        for pattern in _MESH_FILES:
            for path in data.glob(pattern):
                _restrict(path)
    except OSError as error:
        raise _unusable(data, error) from None


def _restrict(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # A running batch removes files of its own.
        mode = path.lstat().st_mode
        if mode & 0o077 and not stat.S_ISLNK(mode):
            path.chmod(mode & 0o700)
        if stat.S_ISDIR(mode):
            for inner in path.iterdir():
                _restrict(inner)


@contextlib.contextmanager
def locked(data: Path) -> Iterator[None]:
    """Lock the folder, since two servers would corrupt one store. The lock goes with this process, however it ends."""
    make_private(data)
    try:
        lock = os.fdopen(os.open(data / "up.lock", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+")
    except OSError as error:
        raise _unusable(data, error) from None
    with lock:
        lock.seek(0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = f"another `taskyard up` (process {lock.read(20).strip()})"
            raise TaskyardError("conflict", f"{data} is in use by {holder}. Stop it, or give another --data.") from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield


def mesh_token(data: Path) -> str:
    """The token in `data/token`. It outlasts a restart, unless it is damaged or another user could have read it."""
    path = data / "token"
    with contextlib.suppress(FileNotFoundError):
        status, token = path.stat(), path.read_text("ascii", "replace").strip()
        if _TOKEN.fullmatch(token) and status.st_uid == os.geteuid() and not status.st_mode & 0o077:
            return token
    token = secrets.token_hex(24)
    write_whole(path, f"{token}\n".encode())
    return token


def store_limit(data: Path) -> int:
    """The most bytes that streams may hold: what they hold now, and three quarters of the disk's free space.

    NATS then refuses a write before the disk does, and the audit has room. What the store holds counts, or a restart
    on a fuller disk would find the store over its limit.
    """
    store = data / "nats"
    held = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    return max(held + shutil.disk_usage(store if store.exists() else data).free * 3 // 4, MIB)


@contextlib.contextmanager
def streams_in_account(data: Path, *, private: bool) -> Iterator[None]:
    """Move the streams to the account that this kind of mesh uses. Enter and leave it with no server running.

    NATS stores streams in a folder named after their account, and a token logs in only to the global account.
    Between runs they lie under the mesh's own account, where a server with `nats.conf` finds them too.
    """
    accounts = data / "nats" / "jetstream"
    usual, in_global = accounts / MESH_ACCOUNT, accounts / _GLOBAL_ACCOUNT
    if private:
        _move_streams(usual, in_global)
    else:
        _move_streams(in_global, usual)  # A private mesh that was killed has left them there.
    try:
        yield
    finally:
        if private:
            _move_streams(in_global, usual)


def _move_streams(source: Path, target: Path) -> None:
    if not any(source.glob("streams/*")):
        return
    if any(target.glob("streams/*")):
        raise TaskyardError("conflict", f"{source} and {target} both hold streams. Move one of them away.")
    shutil.rmtree(target, ignore_errors=True)
    source.rename(target)
    sync_folder(target.parent)


def _unusable(data: Path, error: OSError) -> TaskyardError:
    return TaskyardError("invalid_input", f"Cannot use {data} as a private data folder: {error.strerror}.")
