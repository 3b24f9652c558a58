"""A mesh on this machine: nats-server, and `taskyard serve` processes."""

import collections
import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from taskyard.bus import local
from taskyard.bus.login import GATEWAY, is_agent
from taskyard.config.settings import Settings, load_settings
from taskyard.contract.subjects import MESH_SERVICES
from taskyard.security.keys import write_whole
from taskyard.telemetry import tracing
from taskyard_cli import plugins
from taskyard_cli.admin.identity.certificates import TlsFiles
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.display.output import say
from taskyard_cli.local.child import Child, drain_all, stop_all, wait_until_ready
from taskyard_cli.local.data_folder import locked, mesh_token, store_limit, streams_in_account
from taskyard_cli.local.downloads import fetch_local_model, fetch_model_or_warn
from taskyard_cli.local.environment import BUILT_IN, server_environment, service_environment
from taskyard_cli.local.optional_agents import forget_absent
from taskyard_cli.local.process_group import ProcessGroup, taskyard_command
from taskyard_cli.local.prometheus_targets import Targets
from taskyard_cli.local.server.configuration import configuration
from taskyard_cli.local.server.full_disk import DiskWatch
from taskyard_cli.local.server.nats_server import HOST, READY_LINE, get_nats_server, reserved_port
from taskyard_cli.local.server.reloading import Reloader, forget_loaded

_PROBLEM = re.compile(r"\[(WRN|ERR|FTL)\]|^[\d:]+ (ERROR|CRITICAL) ")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to run a local mesh: its processes, its folder, its address and who may use it."""

    processes: Sequence[Sequence[str]]
    """The services that each process serves. An optional or added agent is given a process of its own."""
    data: Path
    port: int = 0
    drain_seconds: float = 0
    """How long services get to finish, once the agents' own processes have ended. With none, they are killed."""
    temporary: bool = False
    """Whether `data` is to be removed even if this process is killed."""
    secure: bool = False
    open: bool = False
    """Whether it needs no login. A mesh that is neither secure nor open is private: it needs its token."""
    fsync: bool = True
    host: str = HOST
    monitor_address: str | None = None
    json_logs: bool = False
    http_addresses: Sequence[str] = ()
    """One for each process that serves the gateway."""

    @property
    def private(self) -> bool:
        return not (self.secure or self.open)


@contextlib.contextmanager
def local_mesh(layout: Layout, settings: Settings, log: Callable[[str], None]) -> Iterator[str]:
    """Yield the mesh's URL once every service is serving. A private mesh's URL holds its token.

    `log` gets the services' lines, and the server's warnings.
    """
    registry = Registry(layout.data)
    reloader = Reloader(registry.accounts_file)

    def log_problems(line: str) -> None:
        reloader.on_line(line)
        # The passwords are long, random, and in a file that only its owner can read.
        if _PROBLEM.search(line) and "Plaintext passwords" not in line:
            log(f"nats-server: {line}")

    with locked(layout.data), contextlib.ExitStack() as stack:
        for address in layout.http_addresses:
            stack.enter_context(reserved_port(int(address.rpartition(":")[2])))
        port = stack.enter_context(reserved_port(layout.port))
        token = mesh_token(layout.data) if layout.private else None
        tls = layout.secure and TlsFiles(layout.data).exist()
        url = f"{'tls' if tls else 'nats'}://{f'{token}@' if token else ''}{HOST}:{port}"
        command = _server_command(layout, settings, port, token)
        environment = _environment(settings, url, layout, token)
        if any("router" in names for names in layout.processes):
            fetch_model_or_warn(settings)
        if any("model-agent" in names for names in layout.processes):
            fetch_local_model(settings)
        disk = DiskWatch(layout.data)
        server = Child("nats-server", command, [READY_LINE], log=log_problems, on_line=disk.on_line, private_files=True)
        stack.enter_context(disk.watching(server))
        on_line = Targets(layout.data).on_line if layout.monitor_address else lambda *_: None
        services = {
            Child(
                " + ".join(names),
                taskyard_command("serve", *names),
                [f"serving {name}" for name in names],
                log=log,
                on_line=partial(on_line, number),
                private_files=any(name in MESH_SERVICES for name in names),
            ): names
            for number, names in enumerate(_with_optional_apart(layout.processes))
        }
        forget_loaded(registry.accounts_file)
        if layout.secure:
            registry.prepare(name for name in plugins.services() if name not in MESH_SERVICES)
            stack.enter_context(reloader.watching(server))
        stack.enter_context(streams_in_account(layout.data, private=layout.private))
        if not layout.temporary:
            # Before the server listens, so that a client which is waiting for it has the token at its first try.
            try:
                stack.enter_context(local.recorded(port, layout.data, token))
            except OSError as error:
                say(f"warning: Other commands will not find this mesh's token or data folder by themselves: {error}")
        group = ProcessGroup(layout.data if layout.temporary else None)
        try:
            server.start(group, partial(server_environment, environment))
            wait_until_ready([server])
            forget_absent(layout.data, chain(*services.values()), load_settings(environment))
            addresses = iter(layout.http_addresses)
            for child, names in services.items():
                own = {"TASKYARD_HTTP_ADDRESS": next(addresses)} if GATEWAY in names else {}
                child.start(group, partial(service_environment, names, environment | own))
            wait_until_ready(list(services))
            yield url
        finally:
            try:
                _drain_agents(services)
                if layout.drain_seconds:
                    stop_all(list(services), signal.SIGTERM, layout.drain_seconds)
                    stop_all([server], signal.SIGTERM, 10)
            finally:  # A second Ctrl-C comes straight here.
                stop_all([*services, server], signal.SIGKILL, 5)
                group.kill()


def _drain_agents(services: dict[Child, list[str]]) -> None:
    """Stop the agents while the rest still serves, so that their last steps are recorded.

    Added agents go first, since their steps may call built-in tools.
    """
    agents = [child for child, names in services.items() if all(map(is_agent, names))]
    drain_all([child for child in agents if not BUILT_IN.issuperset(services[child])])
    drain_all(agents)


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
            # Services are killed at the end, unless they have spans to send as they stop.
            drain_seconds=5 if tracing.collector_is_set() else 0,
            temporary=True,
            fsync=False,
        )
        with local_mesh(layout, settings, say if settings.log_level == "debug" else lines.append) as url:
            try:
                yield url
            finally:
                if any(map(_PROBLEM.search, logged := list(lines))):
                    say("\n  ".join(["The temporary mesh logged an error:", *logged]))


def names_a_mesh(settings: Settings) -> bool:
    return "nats_url" in settings.model_fields_set


def login_variables(layout: Layout) -> dict[str, str]:
    """What a process needs, besides the URL, to connect to this mesh."""
    authority = TlsFiles(layout.data.absolute()).authority
    found = {"NATS_CREDS": Registry(layout.data).folder, **({"NATS_CA": authority} if authority.exists() else {})}
    return {name: str(path) for name, path in found.items() if layout.secure}


def _with_optional_apart(processes: Sequence[Sequence[str]]) -> list[list[str]]:
    """Give each optional or added agent a process of its own.

    Its libraries and its keys then stay out of the others, and an error at its start is its own.
    """
    apart = [name for name in chain(*processes) if name in plugins.OPTIONAL or name not in BUILT_IN]
    shared = ([name for name in names if name not in apart] for names in processes)
    return [*filter(None, shared), *([name] for name in apart)]


def _server_command(layout: Layout, settings: Settings, port: int, token: str | None) -> list[str]:
    server = get_nats_server(settings, say)
    path = layout.data.absolute() / "up.conf"
    limit = store_limit(layout.data)
    text = configuration(layout.data, secure=layout.secure, fsync=layout.fsync, token=token, limit=limit)
    write_whole(path, text.encode())
    return server.configured(path, port, layout.host)


def _environment(settings: Settings, url: str, layout: Layout, token: str | None) -> dict[str, str]:
    """Every variable that a process of the mesh might get. An empty one counts as not set."""
    return os.environ | {
        **dict.fromkeys(("NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY", "TASKYARD_SECURE"), ""),
        **login_variables(layout),
        "NATS_URL": url,
        "DEMO_MODE": str(int(settings.demo)),
        "TASKYARD_DATA": str(layout.data.absolute()),
        "TASKYARD_POLICY": str(settings.policy.absolute()) if settings.policy else "",
        "TASKYARD_MONITOR_ADDRESS": layout.monitor_address or "",
        "TASKYARD_LOG_FORMAT": "json" if layout.json_logs else "text",
        "TASKYARD_GATEWAY_TOKEN": token or "",
        "TASKYARD_GATEWAY_OPEN": "1" if layout.open else "",
        "PYTHONUNBUFFERED": "1",
    }
