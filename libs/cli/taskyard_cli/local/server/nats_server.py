"""Finds a nats-server, fetching one if need be, and says how to start it."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from taskyard.bus import local
from taskyard.bus.connection import OLDEST_SERVER
from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError

HOST = local.HOST
READY_LINE = "Server is ready"
DEBIAN_PROGRAM = "/usr/sbin/nats-server"
"""Where the package installs it, which is not on a user's PATH."""
_SUPPORTED = "{}.{} or later".format(*OLDEST_SERVER)
_ADVICE = f"Install nats-server {_SUPPORTED}, and put it on PATH or name it in TASKYARD_NATS_SERVER."


@dataclass(frozen=True)
class NatsServer:
    path: Path
    version: str

    def configured(self, configuration: Path, port: int, host: str = HOST) -> list[str]:
        return [str(self.path), "--addr", host, "--port", str(port), "--config", str(configuration)]


def find_nats_server(settings: Settings) -> NatsServer | None:
    """Find a server by TASKYARD_NATS_SERVER, on PATH, or in the cache. Only a wrong setting is an error."""
    if settings.nats_server:
        named = os.path.expanduser(settings.nats_server)  # noqa: PTH111 (a Path would drop the ./ of ./nats-server)
        try:
            return checked(Path(shutil.which(named) or named).absolute())
        except TaskyardError as error:
            raise TaskyardError("invalid_input", f"TASKYARD_NATS_SERVER: {error}") from None
    for found in (shutil.which("nats-server"), shutil.which(DEBIAN_PROGRAM), _cached(settings)):
        if found:
            with contextlib.suppress(TaskyardError):
                return checked(Path(found))
    return None


def get_nats_server(settings: Settings, say: Callable[[str], None]) -> NatsServer:
    """Find a server, or else fetch the pinned one: the official release, or failing that Debian's package."""
    if server := find_nats_server(settings):
        return server
    from taskyard_cli.local.server import debian, release

    sources = {"the official release": release.unpack}
    if debian.has_apt():
        sources = sources | {"Debian's package": debian.unpack}
    problems = []
    for source, unpack in sources.items():
        say(f"Fetching nats-server, once, from {source}...")
        try:
            return install(unpack, _cached(settings))
        except TaskyardError as error:
            problems.append(f"From {source}: {error}")
    raise TaskyardError("unavailable", "\n".join(["Cannot fetch nats-server.", *problems, _ADVICE]))


def install(unpack: Callable[[Path], Path], target: Path) -> NatsServer:
    """Unpack into a work folder, check the program, and move it into place whole."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".fetching-") as work:
            program = unpack(Path(work))
            program.chmod(0o755)
            version = checked(program).version
            program.replace(target)
    except OSError as error:
        raise TaskyardError("unavailable", f"Cannot write {target}: {error.strerror}.") from None
    return NatsServer(target, version)


def checked(path: Path) -> NatsServer:
    """The server at this path. It raises if the program is no nats-server, or is too old."""
    try:
        told = subprocess.run([path, "--version"], capture_output=True, stdin=subprocess.DEVNULL, timeout=10)
    except OSError as error:
        raise TaskyardError("unavailable", f"Cannot run {path}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise TaskyardError("unavailable", f"{path} --version did not answer within 10 s.") from None
    found = re.search(r"nats-server\D*((\d+)\.(\d+)\S*)", told.stdout.decode(errors="replace"))
    if found is None:
        raise TaskyardError("unavailable", f"{path} is not a nats-server: --version does not say so.")
    if (int(found[2]), int(found[3])) < OLDEST_SERVER:
        raise TaskyardError("unavailable", f"{path} is version {found[1]}, and Taskyard needs {_SUPPORTED}.")
    return NatsServer(path, found[1])


@contextlib.contextmanager
def reserved_port(wanted: int = 0) -> Iterator[int]:
    """`wanted` if nothing listens there, or any free port for 0.

    On Linux, no program that asks for any free port is given it during the block, so it is still free when its
    server starts, or starts again.
    """
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted))
        except OSError as error:
            advice = "Choose another with --port, or any free one with --port 0."
            raise TaskyardError("unavailable", f"Cannot listen on port {wanted}: {error.strerror}. {advice}") from None
        port: int = probe.getsockname()[1]
        if sys.platform != "linux":  # Only Linux lets a server listen beside a socket that is bound and idle.
            probe.close()
        yield port


def _cached(settings: Settings) -> Path:
    return settings.cache.absolute() / "nats-server"
