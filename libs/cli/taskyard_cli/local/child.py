"""One supervised process: its log is read, and it is started again when it dies.

The pause before a restart grows from 0.1 s to 10 s. A process that dies before it has ever served ends the mesh.
"""

import collections
import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

from taskyard.contract.errors import TaskyardError
from taskyard_cli.display.output import say
from taskyard_cli.local.process_group import ProcessGroup

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
_STEADY_SECONDS = 5.0
"""A process that served for this long was not in a crash loop, so its pauses start again from the shortest."""
_START_SECONDS = 300
_QUIET_SECONDS = 10
_QUIET_STOP_SECONDS = 2

Environment = Callable[[], Mapping[str, str]]
"""Gives a process its variables. It is called at each start, since the bridge's file may name other ones."""


class Child:
    """A supervised process. It is ready once each of `ready_lines` has ended a line of its output.

    `log` and `on_line` get every other line, and `on_line` gets None each time that the process ends.
    With `private_files`, other users cannot read the files that it creates.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        ready_lines: Sequence[str],
        *,
        log: Callable[[str], None],
        on_line: Callable[[str | None], None] = lambda _: None,
        private_files: bool = False,
    ) -> None:
        self.name = name
        self._command = command
        self._ready_lines = ready_lines
        self._log = log
        self._on_line = on_line
        self._umask = 0o077 if private_files else -1
        self._recent: collections.deque[str] = collections.deque(maxlen=15)
        self._ready_at: float | None = None
        self._failure: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._starting = threading.Lock()
        self._supervisor: threading.Thread | None = None

    def start(self, group: ProcessGroup, environment: Environment) -> None:
        self._supervisor = threading.Thread(target=self._supervise, args=(group, environment), daemon=True)
        self._supervisor.start()

    def check_ready(self) -> bool:
        """Whether it has been ready yet. It raises if the first process ended before that."""
        if self._failure:
            raise TaskyardError("unavailable", self._failure)
        return self._ready_at is not None

    def stop(self, number: signal.Signals) -> None:
        with self._starting:
            self._stopping.set()
        if self._process:
            self._process.send_signal(number)

    def send(self, number: signal.Signals) -> bool:
        """Signal it, if it is running and has been ready."""
        if self._ready_at is None or self._process is None or self._process.poll() is not None:
            return False
        self._process.send_signal(number)
        return True

    @property
    def has_ended(self) -> bool:
        return self._supervisor is None or not self._supervisor.is_alive()

    def join(self, seconds: float) -> None:
        if self._supervisor:
            self._supervisor.join(max(seconds, 0))

    def _supervise(self, group: ProcessGroup, environment: Environment) -> None:
        pause = _FIRST_PAUSE
        while True:
            started_at = time.monotonic()
            ending = self._run_once(group, environment)
            if self._stopping.is_set():
                return
            if self._ready_at is None:
                self._failure = "\n  ".join([f"{self.name} could not start: it {ending}.", *self._recent])
                return
            if started_at < self._ready_at < time.monotonic() - _STEADY_SECONDS:
                pause = _FIRST_PAUSE
            say(f"{self.name} {ending}. Starting it again in {pause:g} s.")
            self._stopping.wait(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _run_once(self, group: ProcessGroup, environment: Environment) -> str:
        """Run it to its end, and say how it ended."""
        with self._starting:
            if self._stopping.is_set():
                return "was stopped"
            try:
                self._process = process = group.start(self._command, environment(), subprocess.PIPE, umask=self._umask)
            except OSError as error:
                return f"cannot be run ({error.strerror})"
        # A process that it started may hold the pipe open, so the end of its output is no sign of its death.
        reader = threading.Thread(target=self._read, args=(process.stdout,), daemon=True)
        reader.start()
        code = process.wait()
        reader.join(1)
        self._on_line(None)
        return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"

    def _read(self, output: IO[bytes]) -> None:
        awaited = set(self._ready_lines)
        with output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                if seen := {ending for ending in awaited if line.endswith(ending)}:
                    awaited -= seen
                    if not awaited:
                        self._ready_at = time.monotonic()
                else:
                    self._recent.append(line)
                    self._on_line(line)
                    self._log(line)


@contextlib.contextmanager
def polling(check: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `check` in a thread at this interval, while the block runs. A call that fails is simply made again."""
    done = threading.Event()

    def poll() -> None:
        while not done.wait(seconds):
            with contextlib.suppress(OSError, TaskyardError):
                check()

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def wait_until_ready(children: Sequence[Child]) -> None:
    started_at = time.monotonic()
    said = False
    while late := ", ".join(dict.fromkeys(child.name for child in children if not child.check_ready())):
        waited = time.monotonic() - started_at
        if waited > _START_SECONDS:
            raise TaskyardError("timeout", f"Still not serving after {_START_SECONDS} s: {late}.")
        if waited > _QUIET_SECONDS and not said:
            say(f"Still waiting for {late}...")
            said = True
        time.sleep(0.01)


def stop_all(children: Sequence[Child], number: signal.Signals, seconds: float) -> None:
    give_up = time.monotonic() + seconds
    for child in children:
        child.stop(number)
    for child in children:
        child.join(give_up - time.monotonic())


def drain_all(agents: Sequence[Child]) -> None:
    """Stop agents, and wait with no limit. Only an agent knows how long its running steps may take."""
    stop_all(agents, signal.SIGTERM, _QUIET_STOP_SECONDS)
    if busy := ", ".join(dict.fromkeys(child.name for child in agents if not child.has_ended)):
        say(f"Waiting for the running steps of {busy}. Ctrl-C stops at once, and leaves their outcome unknown.")
    while not all(child.has_ended for child in agents):
        time.sleep(0.05)
