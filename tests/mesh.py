"""A mesh of real processes for tests: start, kill and freeze any part of it."""

import asyncio
import inspect
import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import nats
from nats.aio.client import Client as NATS  # noqa: N814

from taskyard import Client
from taskyard.config.settings import load_settings
from taskyard.contract.subjects import NAME
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.local.process_group import ProcessGroup, taskyard_command
from taskyard_cli.local.server.configuration import configuration
from taskyard_cli.local.server.nats_server import HOST, READY_LINE, NatsServer, find_nats_server
from taskyard_cli.local.server.reloading import RELOADED, load_accounts
from tests.ports import free_port

ROOT = Path(__file__).parent.parent
SHARED = ROOT.resolve().parent / "shared"
SERVICES = ("planner", "router", "scoper", "auditor", "finance-agent", "websearch-agent", "utility-agent")
PROVIDERS = (
    "YAHOO",
    "FINNHUB",
    "FRANKFURTER",
    "SEARXNG",
    "TAVILY",
    "BRAVE",
    "DUCKDUCKGO",
    "WIKIPEDIA",
    "GITHUB",
    "OPEN_METEO",
    "GEOCODING",
)
_INHERITED = (
    "PATH",
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "TASKYARD_CACHE",
    "TASKYARD_EMBEDDINGS",
    "COVERAGE_PROCESS_CONFIG",
)
_START_SECONDS = 60


def eventually_sync(condition: Callable[[], Any], timeout: float = 20) -> Any:
    """Call `condition` until it gives something true, and give that."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"Still {value!r} after {timeout:g} s."
        time.sleep(0.02)
    return value


async def eventually(condition: Callable[[], Any], timeout: float = 20) -> Any:
    """Like `eventually_sync`. The condition may be a coroutine function."""
    give_up = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < give_up, f"Still {value!r} after {timeout:g} s."
        await asyncio.sleep(0.02)


def nats_server() -> NatsServer:
    server = find_nats_server(load_settings(os.environ))
    assert server, "Tests download nothing. Run `make test`, or name a nats-server in TASKYARD_NATS_SERVER."
    return server


def plain_server_command(port: int, store: Path) -> list[str]:
    """A server with JetStream, and no configuration file."""
    return [str(nats_server().path), "--addr", HOST, "--port", str(port), "--jetstream", "--store_dir", str(store)]


class Process:
    def __init__(self, popen: subprocess.Popen[bytes], log_file: Path, ready: Callable[[str], bool]) -> None:
        self.pid = popen.pid
        self._popen = popen
        self._log_file = log_file
        self._ready = ready

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def log(self) -> str:
        """Its standard output and standard error so far."""
        return self._log_file.read_text(errors="replace")

    def wait_ready(self) -> None:
        self.wait_for_log(self._ready)

    def wait_for_log(self, wanted: str | Callable[[str], Any]) -> None:
        found = (lambda log: wanted in log) if isinstance(wanted, str) else wanted
        give_up = time.monotonic() + _START_SECONDS
        eventually_sync(lambda: found(self.log()) or not self.alive or time.monotonic() > give_up, 2 * _START_SECONDS)
        assert found(self.log()), f"{self._popen.args} never logged what was awaited:\n{self.log()}"

    def wait(self, timeout: float = 40) -> int:
        """Its exit code, once it has ended."""
        return self._popen.wait(timeout)

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def kill(self) -> None:
        self._popen.kill()
        self.wait()

    def terminate(self, timeout: float = 40) -> int:
        """Send SIGTERM, wait for the drain, and give the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)


class Mesh:
    """Entering it starts NATS, unless `url` names a running one or `nats` is false. Leaving ends all it started.

    Wherever `env` is taken, it adds to the children's environment, and a value of None takes a variable out.
    """

    def __init__(
        self,
        folder: Path,
        env: Mapping[str, str | None] | None = None,
        *,
        url: str | None = None,
        nats: bool = True,
        secure: bool = False,
    ) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.data.mkdir(parents=True, exist_ok=True)
        self.registry = Registry(self.data) if secure else None
        self.reload_nats: Callable[[], None] = self._reload_own_nats
        if self.registry:
            self.registry.prepare(name for name in SERVICES if name.endswith("-agent"))
            (self.data / "nats.conf").write_text(configuration(self.data, secure=True, fsync=False))
            env = {"NATS_CREDS": str(self.registry.folder), **(env or {})}
        self.port = free_port()
        self.url = url or f"nats://{HOST}:{self.port}"
        self.nats: Process | None = None
        self.services: dict[str, Process] = {}
        """The newest process for each name or file that was served."""
        self._starts_nats = nats and url is None
        self._processes: list[Process] = []
        self._group = ProcessGroup()
        # Bound and not listening, so it refuses every connection and nothing else can take the port.
        self._closed = socket.socket()
        self._closed.bind((HOST, 0))
        self.closed_url = f"http://{HOST}:{self._closed.getsockname()[1]}"
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "NATS_URL": self.url,
            "TASKYARD_DATA": str(self.data),
            "TASKYARD_NATS_SERVER": str(nats_server().path),
            "DEMO_MODE": "1",
            "HF_HUB_OFFLINE": "1",
            "HF_ENDPOINT": self.closed_url,
            "PYTHONUTF8": "1",
            **{f"TASKYARD_{provider}_URL": self.closed_url for provider in PROVIDERS},
        }
        self.env = self._environment(env)

    def __enter__(self) -> Self:
        try:
            if self._starts_nats and self.nats is None:
                self.start_nats()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "COVERAGE_PROCESS_CONFIG" in self.env:
            self._let_coverage_save()
        self._group.kill()
        for process in self._processes:
            process.wait()
        self._closed.close()

    def start_nats(self) -> Process:
        """On the same port and store each time. It does nothing if the server is running."""
        if self.nats is None or not self.nats.alive:
            command = plain_server_command(self.port, self.folder / "nats")
            if self.registry:
                command = nats_server().configured(self.data / "nats.conf", self.port)
            self.nats = self._start("nats-server", command, None, lambda log: READY_LINE in log)
            self.nats.wait_ready()
        return self.nats

    def kill_nats(self) -> None:
        assert self.nats, "This mesh did not start its NATS."
        self.nats.kill()

    def serve(self, *targets: str | Path, env: Mapping[str, str | None] | None = None, wait: bool = True) -> Process:
        """One process for these services, files or folders. Without `wait`, call its `wait_ready` later."""
        names = [str(target) for target in targets]

        def ready(log: str) -> bool:
            return sum(line.startswith("serving ") for line in log.splitlines()) >= len(names)

        process = self._start(Path(names[0]).stem, taskyard_command("serve", *names), env, ready)
        self.services |= dict.fromkeys(names, process)
        if wait:
            process.wait_ready()
        return process

    def serve_each(self, *targets: str | Path, env: Mapping[str, str | None] | None = None) -> list[Process]:
        """One process for each, started together."""
        processes = [self.serve(target, env=env, wait=False) for target in targets]
        for process in processes:
            process.wait_ready()
        return processes

    def client(self, caller: str = "tester") -> Client:
        return Client(self.url, caller=caller, credentials=self.admit("caller", caller))

    async def connect(self, name: str = "tester", kind: str = "caller", **options: Any) -> NATS:
        """A plain NATS connection as a caller, an agent, or with `kind=""` one of the mesh's own services."""
        if path := self.admit(kind, name):
            options = {key: value for key, value in json.loads(path.read_text()).items() if key != "format"} | options
        return await nats.connect(self.url, **options)

    def admit(self, kind: str, name: str) -> Path | None:
        """On a secure mesh, the credentials of a caller or an agent, which are issued if need be."""
        if self.registry is None:
            return None
        path = self.registry.path(f"{kind}-{name}".lstrip("-"))
        if not path.exists():
            (self.registry.add_caller if kind == "caller" else self.registry.add_agent)(name)
            load_accounts(lambda: self.reload_nats() or True)
        return path

    def _reload_own_nats(self) -> None:
        if self.nats and self.nats.alive:
            before = self.nats.log().count(RELOADED)
            self.nats.signal(signal.SIGHUP)
            self.nats.wait_for_log(lambda log: log.count(RELOADED) > before or "panic: " in log)
            if "panic: " in self.nats.log():
                # NATS 2.15.1 can crash if a client subscribes during a reload. `up` starts it again too.
                self.nats.wait()
                self.start_nats()

    def command(
        self, *arguments: str | Path, input: str | None = None, env: Mapping[str, str | None] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `taskyard` to its end, in the mesh's folder."""
        return subprocess.run(
            self._command(arguments),
            input=input or "",
            env=self._environment(env),
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
            timeout=90,
        )

    def start_command(self, *arguments: str | Path, env: Mapping[str, str | None] | None = None) -> Process:
        """Start `taskyard`, and leave it running."""
        return self._start(str(arguments[0]), self._command(arguments), env, lambda _: True)

    def start_program(self, name: str, *command: str) -> Process:
        """Start any program in the mesh's folder and environment, and leave it running."""
        return self._start(name, list(command), None, lambda _: True)

    def _command(self, arguments: Sequence[str | Path]) -> list[str]:
        words = list(map(str, arguments))
        if "--caller" in words and NAME.fullmatch(caller := words[words.index("--caller") + 1]):
            self.admit("caller", caller)
        return taskyard_command(*words)

    def _start(
        self, name: str, command: list[str], env: Mapping[str, str | None] | None, ready: Callable[[str], bool]
    ) -> Process:
        log_file = self.folder / f"{len(self._processes)}-{name}.log"
        with log_file.open("wb") as log:
            popen = self._group.start(command, self._environment(env), log, self.folder)
        self._processes.append(Process(popen, log_file, ready))
        return self._processes[-1]

    def _environment(self, env: Mapping[str, str | None] | None) -> dict[str, str]:
        return {name: value for name, value in {**self.env, **(env or {})}.items() if value is not None}

    def _let_coverage_save(self) -> None:
        services = [process for process in self._processes if process is not self.nats]
        for process in services:
            process.signal(signal.SIGTERM)
        give_up = time.monotonic() + 5
        eventually_sync(lambda: not any(process.alive for process in services) or time.monotonic() > give_up)


def ready_url(up: Process) -> str:
    """The address that `taskyard up` prints, once it does."""
    up.wait_for_log("ready nats://")
    return next(line.split()[1] for line in up.log().splitlines() if line.startswith("ready "))


def exported_url(up: Process) -> str:
    """The address that `taskyard up` tells its user to export. A private mesh's holds its token."""
    ready_url(up)
    return re.findall(r"export NATS_URL=(\S+)", up.log())[0]
