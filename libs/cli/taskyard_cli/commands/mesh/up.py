"""`taskyard up`: runs NATS and one process a replica, until it is stopped."""

import argparse
import contextlib
import shlex
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

from taskyard.bus.login import GATEWAY
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.telemetry import logs
from taskyard_cli import plugins
from taskyard_cli.admin import features
from taskyard_cli.admin.identity.certificates import TlsFiles
from taskyard_cli.commands.arguments import Parser, settings_of, whole_number
from taskyard_cli.display.output import say
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.guards import check_guards, remember_guards
from taskyard_cli.local.mesh import Layout, local_mesh, login_variables
from taskyard_cli.local.server.nats_server import HOST

_MOST_REPLICAS = 64
_EPILOG = """
Once every replica is serving, standard output gets the line "ready URL", a line "gateway URL" for each gateway, and
nothing else. A service may have from 0 to 64 replicas, and the gateway's take the ports N, N+1 and so on.

One `up` at a time can use a data folder, and a folder that all users share, such as /tmp, is refused. So is a folder
that last ran with a policy, unless you give --policy or --no-policy. Demo mode opens a folder that last ran secure only
with --open. To use disk space that you have added, start the mesh again.

A private mesh keeps its token across restarts, and replaces one that other users could read. Your own clients find it
in ~/.local/state/taskyard/meshes, when they connect to 127.0.0.1, or to localhost once the mesh is running. NATS's
JavaScript client takes it as the option `token`.

An optional agent that cannot start ends the command. One that ran last time, and does not now, is taken out of the
catalog.

Ctrl-C or SIGTERM stops agents from other packages first, then the built-in agents, then the other services, and then
NATS. An agent gives its running steps TASKYARD_DRAIN_SECONDS, or up to its timeout for a tool that is not idempotent.
"""


def main(argv: list[str]) -> int:
    parser = Parser("up", json=False, caller=False)
    parser.epilog = _EPILOG
    parser.add_demo()
    parser.add_argument(
        "--port", type=whole_number(0, 65535), default=4222, metavar="N", help="default: 4222. 0 picks a free one"
    )
    parser.add_argument(
        "--http-port", type=whole_number(0, 65535), metavar="N", help="also run the gateway. 0 picks a free port"
    )
    parser.add_data("where streams, keys and the audit are kept")
    policy = parser.add_mutually_exclusive_group()
    policy.add_argument("--policy", type=Path, metavar="FILE", help="without one, every caller has every scope")
    policy.add_argument("--no-policy", action="store_true", help="run with none, though this folder last ran with one")
    parser.add_argument(
        "--scale", type=_scale, action="append", default=[], metavar="NAME=N", help="replicas of a service. Repeatable"
    )
    access = parser.add_mutually_exclusive_group()
    access.add_argument("--open", action="store_true", help="need no token: any user of this machine can do anything")
    access.add_argument("--secure", action="store_true", help="give each caller and agent an account of its own")
    parser.add_argument("--public", action="store_true", help="with --secure: listen on every interface")
    parser.add_argument(
        "--fsync",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="sync to disk before acknowledging, so that a power cut loses nothing (default: on)",
    )
    options = parser.parse_args(argv)
    if options.public and not options.secure:
        parser.error("--public needs --secure: only a secure mesh tells its callers apart, and has TLS")
    settings = settings_of(options)
    if settings.policy and options.no_policy:
        parser.error("--no-policy cannot go with TASKYARD_POLICY. Unset that")
    if settings.policy:
        plugins.policy_function("load")(settings.policy)
    replicas = dict.fromkeys(plugins.wanted_services(), 1) | {GATEWAY: int(options.http_port is not None)}
    replicas |= dict(options.scale)
    http_ports = _http_ports(options.http_port, replicas[GATEWAY], options.port)
    layout = Layout(
        processes=[[name] for name, count in replicas.items() for _ in range(count)],
        data=settings.data,
        port=options.port,
        drain_seconds=settings.drain_seconds + 10,
        secure=options.secure,
        open=options.open or (settings.demo and not options.secure),
        fsync=options.fsync,
        host="0.0.0.0" if options.public else HOST,
        monitor_address=settings.monitor_address,
        json_logs=logs.is_json(settings.log_format),
        http_addresses=[f"{HOST}:{port}" for port in http_ports],
    )
    if options.public and not TlsFiles(layout.data).exist():
        parser.error("--public needs TLS, or passwords would cross the network. Run `taskyard init --tls HOST` first")
    drops_policy = settings.policy is None and not options.no_policy
    check_guards(layout.data, drops_policy=drops_policy, opens=layout.open and not options.open)
    interrupt_on_stop()
    with contextlib.suppress(KeyboardInterrupt), local_mesh(layout, settings, say) as url:
        remember_guards(layout.data, settings.policy, secure=layout.secure)
        try:
            _announce(url, layout, demo=settings.demo)
            while True:
                time.sleep(1)  # Not signal.pause: a signal that another thread takes would not end it.
        finally:
            say("Stopping. Ctrl-C again stops at once.")
    return SUCCESS


def _announce(url: str, layout: Layout, *, demo: bool) -> None:
    """Say how to reach the mesh. The token goes to standard error alone, since scripts keep standard output."""
    token = urlsplit(url).username
    if layout.open:
        mesh = "A mesh in demo mode" if demo else "This mesh"
        say(f"{mesh} is open: it needs no token, so any user of this machine can use it and read what it has stored.")
    variables = (f"{name}={shlex.quote(text)}" for name, text in ({"NATS_URL": url} | login_variables(layout)).items())
    say(f"To use this mesh from another shell: export {' '.join(variables)}")
    for address in layout.http_addresses[:1]:
        say(f"The console is at http://{address}/{f'#token={token}' if token else ''}")
    gateways = "".join(f"\ngateway http://{address}" for address in layout.http_addresses)
    print(f"ready {url.replace(f'{token}@', '')}{gateways}\n", end="", flush=True)


def _http_ports(first: int | None, count: int, nats_port: int) -> list[int]:
    """A port for each replica of the gateway. They are chosen here, so that one which restarts keeps its port."""
    if not count:
        return []
    features.check_installed(GATEWAY)
    ports = [first + number if first else 0 for number in range(count)]
    if first is None or max(ports) > 65535 or (first and nats_port in ports):
        message = "The gateway needs --http-port N. Its replicas take N, N+1 and so on, apart from NATS's port."
        raise TaskyardError("invalid_input", message)
    with contextlib.ExitStack() as held:
        for number, port in enumerate(ports):
            try:
                ports[number] = held.enter_context(socket.create_server((HOST, port))).getsockname()[1]
            except OSError:
                message = f"The gateway cannot listen on port {port}. Give another --http-port, or 0 for a free one."
                raise TaskyardError("conflict", message) from None
    return ports


def _scale(text: str) -> tuple[str, int]:
    name, equals, count = (part.strip() for part in text.partition("="))
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N, such as finance-agent=3")
    if name not in (known := plugins.services()):
        hint = did_you_mean(name, known) or f" The services are: {', '.join(known)}."
        raise argparse.ArgumentTypeError(f"there is no service {name!r}.{hint}")
    return name, whole_number(0, _MOST_REPLICAS)(count)
