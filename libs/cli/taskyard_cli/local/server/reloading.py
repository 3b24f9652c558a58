"""Makes a running server read `accounts.conf` again when it changes, and lets a command wait for that."""

import contextlib
import fcntl
import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from taskyard.contract.errors import TaskyardError
from taskyard_cli.local.child import Child, polling

RELOADED = "Reloaded server configuration"
_POLL_SECONDS = 0.3
"""Polling ten times a second would be a quarter of an idle mesh's CPU time."""
_WAIT_SECONDS = 20


class Reloader:
    """Reloads the server, and keeps in `accounts.loaded` the digest of the file that it last loaded."""

    def __init__(self, accounts_file: Path) -> None:
        self._file = accounts_file
        self._loaded = _loaded_file(accounts_file)
        self._reloaded = threading.Event()

    def on_line(self, line: str) -> None:
        if RELOADED in line:
            self._reloaded.set()

    @contextlib.contextmanager
    def watching(self, server: Child) -> Iterator[None]:
        """Watch the file while the block runs. Enter it before the server starts, so that no change is missed."""
        self._loaded.write_text(_digest(self._file))
        try:
            with polling(lambda: self._check(server), _POLL_SECONDS):
                yield
        finally:
            self._loaded.unlink(missing_ok=True)

    def _check(self, server: Child) -> None:
        digest = _digest(self._file)
        if digest != self._loaded.read_text() and load_accounts(lambda: self._reload(server)):
            self._loaded.write_text(digest)

    def _reload(self, server: Child) -> bool:
        self._reloaded.clear()
        return server.send(signal.SIGHUP) and self._reloaded.wait(5)


def load_accounts(reload: Callable[[], bool]) -> bool:
    """Reload twice, since a new account's imports take effect only at the second reload."""
    return reload() and reload()


def wait_until_loaded(accounts_file: Path) -> bool:
    """Wait for the server to load the file. False if no secure `taskyard up` is running on this data folder."""
    give_up = time.monotonic() + _WAIT_SECONDS
    while _is_up(accounts_file.parent):
        try:
            if _loaded_file(accounts_file).read_text() == _digest(accounts_file):
                return True
        except FileNotFoundError:
            break
        if time.monotonic() > give_up:
            raise TaskyardError("timeout", f"The change is in {accounts_file}, but the running NATS did not load it.")
        time.sleep(0.05)
    return False


def forget_loaded(accounts_file: Path) -> None:
    """Remove the `accounts.loaded` that a secure mesh leaves behind when it is killed."""
    _loaded_file(accounts_file).unlink(missing_ok=True)


def _is_up(data: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), (data / "up.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _loaded_file(accounts_file: Path) -> Path:
    return accounts_file.with_suffix(".loaded")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
