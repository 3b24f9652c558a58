"""Makes a running server read `accounts.conf` again when it changes, and lets a command wait for that."""

import asyncio
import contextlib
import fcntl
import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nats
import nats.errors

from taskyard import subjects
from taskyard.bus import streams
from taskyard.bus.connection import Bus
from taskyard.bus.login import load_login, service_identity
from taskyard.errors import TaskyardError
from taskyard.settings import Settings, load_settings
from taskyard_cli.identity.certificates import TlsFiles
from taskyard_cli.identity.registry import Registry
from taskyard_cli.runner.child import Child

RELOADED = "Reloaded server configuration"
_LOOK_SECONDS = 0.3
"""Ten looks a second would be a quarter of what an idle mesh spends."""
_WAIT_SECONDS = 20
_MORE_RELOADS = 3


class Reloader:
    def __init__(self, accounts_file: Path) -> None:
        self._file = accounts_file
        self._loaded = _loaded_file(accounts_file)
        self._reloaded = threading.Event()

    def on_log(self, line: str) -> None:
        if RELOADED in line:
            self._reloaded.set()

    @contextlib.contextmanager
    def watching(self, server: Child, url: str) -> Iterator[None]:
        """Enter it before the server starts, so that no change falls in between."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_LOOK_SECONDS):
                with contextlib.suppress(OSError, TaskyardError):
                    digest = _digest(self._file)
                    reload = partial(self._reload, server)
                    if digest != self._loaded.read_text() and load_accounts(reload, url, self._file.parent):
                        self._loaded.write_text(digest)

        self._loaded.write_text(_digest(self._file))
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            self._loaded.unlink(missing_ok=True)

    def _reload(self, server: Child) -> bool:
        self._reloaded.clear()
        return server.send(signal.SIGHUP) and self._reloaded.wait(5)


def load_accounts(reload: Callable[[], bool], url: str, data: Path) -> bool:
    """A new account's imports take effect only at the second reload.

    Under load, a few reloads in a hundred leave NATS 2.9's JetStream out of reach. The next one mends it.
    """
    if not (reload() and reload()):
        return False
    with ThreadPoolExecutor(1) as thread:  # The caller's own thread may be running a loop.
        for _ in range(_MORE_RELOADS):
            if not (thread.submit(lambda: asyncio.run(_is_cut_off(url, data))).result() and reload()):
                break
    return True


async def _is_cut_off(url: str, data: Path) -> bool:
    """Whether JetStream is silent in the mesh's account, or answers there and not in an agent's."""
    registry, authority = Registry(data), TlsFiles(data).authority
    variables = {"NATS_URL": url, "NATS_CREDS": str(registry.folder), "NATS_CA": str(authority) * authority.exists()}
    answers = partial(_answers, load_settings(variables))
    if not await answers("planner", "$JS.API.INFO"):
        return True
    agent = next(iter(registry.names("agent")), None)
    read = f"$JS.API.DIRECT.GET.{streams.bucket_stream(streams.KEYS)}.{streams.bucket_subject(streams.KEYS, 'none')}"
    return agent is not None and await answers("planner", read) and not await answers(agent, read)


async def _answers(settings: Settings, service: str, subject: str) -> bool:
    options = Bus(settings.nats_url, subjects.service_inbox(service)).options()
    options |= load_login(settings, service_identity(service)).options()
    options |= {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}
    try:
        async with await nats.connect(**options) as connection:
            return b'"error"' not in (await connection.request(subject, timeout=1)).data
    except (OSError, nats.errors.Error):
        return False


def wait_until_loaded(accounts_file: Path) -> bool:
    """False if no secure `taskyard up` is running on this data folder."""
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
    """A secure mesh that was killed leaves its mark behind."""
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
