"""A mesh on this machine: nats-server, and `taskyard serve` processes."""

import collections
import contextlib
import fcntl
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from taskyard import tracing
from taskyard.bus.login import GATEWAY
from taskyard.errors import TaskyardError
from taskyard.settings import Settings, load_settings
from taskyard.subjects import MESH_SERVICES
from taskyard_cli import plugins
from taskyard_cli.identity.certificates import TlsFiles
from taskyard_cli.identity.registry import Registry
from taskyard_cli.output import say
from taskyard_cli.runner.child import Child, stop_all, wait_until_ready
from taskyard_cli.runner.configuration import configuration
from taskyard_cli.runner.downloads import fetch_model_or_warn
from taskyard_cli.runner.group import ProcessGroup, taskyard_command
from taskyard_cli.runner.nats_server import HOST, READY_LINE, free_port, get_nats_server
from taskyard_cli.runner.optional import forget_absent
from taskyard_cli.runner.reloading import Reloader, forget_loaded
from taskyard_cli.runner.targets import Targets
from taskyard_cli.runner.withheld import withheld

_TROUBLE = re.compile(r"\[(WRN|ERR|FTL)\]|^[\d:]+ (ERROR|CRITICAL) ")


@dataclass(frozen=True, kw_only=True)
class Layout:
    processes: Sequence[Sequence[str]]
    """The services that each process serves. An optional agent is given a process of its own."""
    data: Path
    port: int = 0
    drain_seconds: float = 0
    """How long services get to finish their work at the end. With none, they are killed."""
    temporary: bool = False
    """Whether `data` is to be removed even if this process is killed."""
    secure: bool = False
    fsync: bool = False
    host: str = HOST
    monitor_address: str | None = None
    json_logs: bool = False
    http_addresses: Sequence[str] = ()
    """One for each process that serves the gateway."""


@contextlib.contextmanager
def local_mesh(layout: Layout, settings: Settings, log: Callable[[str], None]) -> Iterator[str]:
    """Yield the mesh's URL once every service is serving. `log` gets the services' lines, and the server's warnings."""

    registry = Registry(layout.data)
    reloader = Reloader(registry.accounts_file)

    def log_trouble(line: str) -> None:
        reloader.on_log(line)
        # The passwords are long, random, and in a file that only its owner can read.
        if _TROUBLE.search(line) and "Plaintext passwords" not in line:
            log(f"nats-server: {line}")

    with _holding(layout.data), contextlib.ExitStack() as watching:
        port = free_port(layout.port)
        tls = layout.secure and TlsFiles(layout.data).exist()
        url = f"{'tls' if tls else 'nats'}://{HOST}:{port}"
        command = _server_command(layout, settings, port)
        environment = _environment(settings, url, layout)
        if any("router" in names for names in layout.processes):
            fetch_model_or_warn(settings)
        server = Child("nats-server", command, [READY_LINE], log=log_trouble, say=say)
        follow = Targets(layout.data).follow if layout.monitor_address else lambda *_: None
        processes = _with_optional_apart(layout.processes)
        services = [
            Child(
                " + ".join(names),
                taskyard_command("serve", *names),
                [f"serving {name}" for name in names],
                log=log,
                say=say,
                follow=partial(follow, number),
            )
            for number, names in enumerate(processes)
        ]
        forget_loaded(registry.accounts_file)
        if layout.secure:
            registry.prepare(name for name in plugins.services() if name not in MESH_SERVICES)
            watching.enter_context(reloader.watching(server, url))
        group = ProcessGroup(layout.data if layout.temporary else None)
        try:
            server.start(group, environment | withheld((), environment))
            wait_until_ready([server], say)
            forget_absent(layout.data, chain(*processes), load_settings(environment), say)
            addresses = iter(layout.http_addresses)
            for child, names in zip(services, processes, strict=True):
                own = {"TASKYARD_HTTP_ADDRESS": next(addresses)} if GATEWAY in names else {}
                child.start(group, environment | withheld(names, environment) | own)
            wait_until_ready(services, say)
            yield url
        finally:
            try:
                if layout.drain_seconds:
                    stop_all(services, signal.SIGTERM, layout.drain_seconds)
                    stop_all([server], signal.SIGTERM, 10)
            finally:  # A second Ctrl-C comes straight here.
                stop_all([*services, server], signal.SIGKILL, 5)
                group.kill()


@contextlib.contextmanager
def reachable_mesh(settings: Settings, *, processes: int | None = 2) -> Iterator[str]:
    """The URL of the mesh at NATS_URL, or of a temporary one if that is not set.

    A temporary mesh shares its services among `processes`, since each process pays for the same imports.
    None gives each service its own.
    """
    if names_a_mesh(settings):
        yield settings.nats_url
        return
    names = plugins.wanted_services()
    count = min(processes or len(names), len(names))
    lines: collections.deque[str] = collections.deque(maxlen=60)
    with tempfile.TemporaryDirectory(prefix="taskyard-", ignore_cleanup_errors=True) as data:
        layout = Layout(
            processes=[names[first::count] for first in range(count)],
            data=Path(data),
            # Nothing else outlives this mesh, but spans do, and are sent as a service stops.
            drain_seconds=5 if tracing.collector_is_set() else 0,
            temporary=True,
        )
        with local_mesh(layout, settings, say if settings.log_level == "debug" else lines.append) as url:
            try:
                yield url
            finally:
                if any(map(_TROUBLE.search, logged := list(lines))):
                    say("\n  ".join(["The temporary mesh logged an error:", *logged]))


def names_a_mesh(settings: Settings) -> bool:
    return "nats_url" in settings.model_fields_set


def login_variables(layout: Layout) -> dict[str, str]:
    """What a process needs, besides the URL, to connect to this mesh."""
    authority = TlsFiles(layout.data.absolute()).authority
    found = {"NATS_CREDS": Registry(layout.data).folder, **({"NATS_CA": authority} if authority.exists() else {})}
    return {name: str(path) for name, path in found.items() if layout.secure}


def _with_optional_apart(processes: Sequence[Sequence[str]]) -> list[list[str]]:
    """Its libraries and its keys then stay out of the others, and an error at its start is its own."""
    shared = ([name for name in names if name not in plugins.OPTIONAL] for names in processes)
    return [*filter(None, shared), *([name] for name in chain(*processes) if name in plugins.OPTIONAL)]


def _server_command(layout: Layout, settings: Settings, port: int) -> list[str]:
    server = get_nats_server(settings, say)
    if layout.fsync and not server.can_fsync:
        found = f"{server.path} is {server.version}. Name a newer one in TASKYARD_NATS_SERVER."
        raise TaskyardError("invalid_input", f"--fsync needs nats-server 2.10 or later, and {found}")
    path = layout.data.absolute() / "up.conf"
    path.write_text(configuration(layout.data, secure=layout.secure, fsync=layout.fsync), "utf-8")
    return server.configured(path, port, layout.host)


def _environment(settings: Settings, url: str, layout: Layout) -> dict[str, str]:
    # An empty variable also hides what `.env` says.
    return os.environ | {
        **dict.fromkeys(("NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY", "TASKYARD_SECURE"), ""),
        **login_variables(layout),
        "NATS_URL": url,
        "DEMO_MODE": str(int(settings.demo)),
        "TASKYARD_DATA": str(layout.data.absolute()),
        "TASKYARD_POLICY": str(settings.policy.absolute()) if settings.policy else "",
        "TASKYARD_MONITOR_ADDRESS": layout.monitor_address or "",
        "TASKYARD_LOG_FORMAT": "json" if layout.json_logs else "text",
        "PYTHONUNBUFFERED": "1",
    }


@contextlib.contextmanager
def _holding(data: Path) -> Iterator[None]:
    """Two servers on one store would corrupt it. The lock goes with this process, however it ends."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (data / "up.lock").open("a+")
    except OSError as error:
        raise TaskyardError("invalid_input", f"Cannot use {data} as the data folder: {error.strerror}.") from None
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
