"""The processes of one system: starts them, counts their CPU and memory, and ends them."""

import contextlib
import ipaddress
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from taskyard_cli.local.process_group import ProcessGroup

ROOT = Path(__file__).resolve().parents[3]
# /tmp is often in memory, where a sync costs nothing.
DISK = os.environ.get("TMPDIR") or "/var/tmp"
_START_SECONDS = 120
# Nothing else is passed on, so no key, collector or setting of the user's plays a part.
_KEPT = ("PATH", "HOME", "TASKYARD_CACHE", "TASKYARD_EMBEDDINGS")
_ENVIRONMENT = {
    "PYTHONPATH": str(ROOT),
    "PYTHONUNBUFFERED": "1",
    "LANGSMITH_TRACING": "false",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
}


class BenchError(Exception):
    """Its message is all that the user needs."""


class Stage:
    disk: tuple[str, ...] = ()
    """The words that go before each command. See `disks`."""

    def __enter__(self) -> "Stage":
        self.folder = Path(tempfile.mkdtemp(prefix="taskyard-bench-", dir=DISK))
        self.folder.chmod(0o711)  # PostgreSQL may run as another user.
        self.log = (self.folder / "log").open("ab")
        self.environment = {name: os.environ[name] for name in _KEPT if name in os.environ} | _ENVIRONMENT
        self.started: list[subprocess.Popen] = []
        self.cleanup = contextlib.ExitStack()
        self._group = ProcessGroup(self.folder)
        return self

    def __exit__(self, *_: object) -> None:
        everyone = self.processes()
        self.cleanup.close()
        self._group.kill()
        for process in self.started:
            process.wait()
        # `taskyard up` has a group of its own, which ends a moment after it.
        deadline = time.monotonic() + 10
        while any(map(_is_alive, everyone)) and time.monotonic() < deadline:
            time.sleep(0.02)
        self.log.close()
        shutil.rmtree(self.folder)

    def start(self, *command: object, syncs: bool = True) -> subprocess.Popen:
        """A process that never syncs is spared strace."""
        words = [*(self.disk if syncs else ()), *map(str, command)]
        self.started.append(self._group.start(words, self.environment, self.log, self.folder))
        return self.started[-1]

    def start_until(self, line: str, *command: object) -> subprocess.Popen:
        """Start a process, and wait until it has logged this line."""
        before, process = self.logged().count(line), self.start(*command)
        self.wait_for(repr(line), lambda: self.logged().count(line) > before)
        return process

    def stop(self, process: subprocess.Popen) -> None:
        self.started.remove(process)
        process.terminate()
        process.wait(_START_SECONDS)

    def run(self, *command: object, **options: object) -> None:
        options = {"cwd": self.folder, "env": self.environment, "stdout": self.log, "stderr": self.log} | options
        if subprocess.run([*map(str, command)], timeout=_START_SECONDS, **options).returncode:
            raise self.failure(f"{' '.join(map(str, command))} failed")

    def logged(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def wait_for(self, what: str, condition: Callable[[], object], seconds: float = _START_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if ended := [process for process in self.started if process.poll() is not None]:
                raise self.failure(f"{' '.join(map(str, ended[0].args))} ended during the wait for {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"There was no sign of {what} in {seconds:.0f} s")
            time.sleep(0.02)

    def failure(self, what: str) -> BenchError:
        return BenchError("\n  ".join([f"{what}. The log ends:", *self.logged().splitlines()[-30:]]))

    def processes(self) -> list[psutil.Process]:
        """Only one system is up at a time, so they are this process's descendants."""
        return psutil.Process().children(recursive=True)

    def check_loopback(self) -> None:
        """Raise if a process listens on any address but loopback, or is connected to one."""
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in process.net_connections("inet"):
                    for host, port in filter(None, (each.laddr, each.raddr)):
                        if not is_loopback(host):
                            raise BenchError(f"{process.name()} has a socket at {host}, port {port}: not on loopback.")

    def cpu_seconds(self) -> float:
        """A process that has ended is counted in its parent's total for children."""
        return self._sum(lambda process: sum(process.cpu_times()[:4]))

    def megabytes(self) -> float:
        """PSS divides a shared page among those that share it, so it can be summed."""
        return self._sum(lambda process: process.memory_full_info().pss) / 1e6

    def settle(self) -> None:
        """Wait for the work that follows a result, such as an audit, but for 5 s at most."""
        for _ in range(25):
            before = self.cpu_seconds()
            time.sleep(0.2)
            if self.cpu_seconds() - before < 0.035:
                return

    def _sum(self, measure: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
