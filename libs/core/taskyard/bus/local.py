"""Finds the meshes that this user is running on this machine, with their tokens and data folders.

Each has a record that only its user can read. The process that runs the mesh holds a lock on it, so a record that
a killed process left behind is ignored, and whatever listens on that port next is not sent the token.
"""

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

HOST = "127.0.0.1"
_FORMAT = 1
_USUAL_PORT = 4222
_LOCAL_URL = re.compile(
    r"(?P<scheme>(?:nats|tls)://)?(?P<login>[^/,@]*@)?(?P<host>127\.0\.0\.1|localhost)(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE,
)


class _Record(msgspec.Struct):
    format: int
    pid: int
    data: str
    token: str | None


def local_token(url: str) -> str | None:
    """The token of this user's running mesh at `url`. None if there is no such mesh, or it has no token.

    The URL must name 127.0.0.1. `localhost` may lead to ::1, where another user can listen on the same port.
    """
    found = _LOCAL_URL.fullmatch(url.strip())
    record = _running(url) if found and found["host"] == HOST else None
    return record.token if record else None


def local_data(url: str) -> Path | None:
    """The data folder of this user's running mesh at `url`, whether that is private, open or secure."""
    record = _running(url)
    return Path(record.data) if record else None


def running_folders() -> list[Path]:
    """The data folder of each mesh that this user is running."""
    with contextlib.suppress(OSError):
        return sorted(Path(record.data) for record in map(_read, _folder().glob("*.json")) if record)
    return []


def direct_url(url: str) -> str:
    """`url`, with 127.0.0.1 in place of `localhost` if this user runs a mesh on that port."""
    if (found := _LOCAL_URL.fullmatch(url.strip())) and found["host"] != HOST and _running(url):
        return f"{found['scheme'] or ''}{found['login'] or ''}{HOST}:{found['port'] or _USUAL_PORT}"
    return url


def may_need_token(url: str) -> bool:
    """Whether a local mesh could be at `url`, now or later, and the URL has no login of its own."""
    found = _LOCAL_URL.fullmatch(url.strip())
    return found is not None and not found["login"]


@contextlib.contextmanager
def recorded(port: int, data: Path, token: str | None) -> Iterator[None]:
    """Let this user's other processes find a mesh, for the length of the block."""
    folder = _folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    for old in folder.glob("*.json"):
        with contextlib.suppress(OSError), old.open("rb") as file:
            if not _is_locked(file.fileno()):
                old.unlink()
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=f"{port}-")
    path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            record.write(msgspec.json.encode(_Record(_FORMAT, os.getpid(), str(data.absolute()), token)))
            record.flush()
            path = path.rename(f"{name}.json")  # Only now can it be found, so nobody takes it for a leftover.
            yield
    finally:
        path.unlink(missing_ok=True)


def _folder() -> Path:
    # XDG_RUNTIME_DIR would differ between a login shell and cron, which must find the same meshes.
    return Path(os.path.expanduser("~/.local/state/taskyard/meshes"))  # noqa: PTH111 (Path's raises with no home)


def _running(url: str) -> _Record | None:
    if found := _LOCAL_URL.fullmatch(url.strip()):
        with contextlib.suppress(OSError):
            return next(filter(None, map(_read, _folder().glob(f"{int(found['port'] or _USUAL_PORT)}-*.json"))), None)
    return None


def _read(path: Path) -> _Record | None:
    with contextlib.suppress(OSError, msgspec.DecodeError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077 and _is_locked(file.fileno()):
            record = msgspec.json.decode(file.read(), type=_Record)
            os.kill(record.pid, 0)  # In a home folder that machines share, the lock may be another machine's.
            return record if record.format == _FORMAT else None
    return None


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
