"""`taskyard init`: writes the keys, the NATS configuration and the credentials of a secure mesh."""

import json
from pathlib import Path

from taskyard.bus.login import GATEWAY
from taskyard.contract.subjects import MESH_SERVICES
from taskyard.security.keys import write_whole
from taskyard_cli import plugins
from taskyard_cli.admin.identity.accounts import (
    MESH_ACCOUNT,
    accounts,
    agent_grants,
    caller_grants,
    gateway_grants,
    without_overlaps,
)
from taskyard_cli.admin.identity.certificates import TlsFiles
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.exits import SUCCESS
from taskyard_cli.local.data_folder import make_private
from taskyard_cli.local.server.configuration import configuration
from taskyard_cli.local.server.reloading import wait_until_loaded

_HELP = """\
It keeps what is there already, and only its owner can read what it writes: a file in credentials/ for each service,
caller and agent, their accounts in accounts.conf, a configuration for `nats-server -c` in nats.conf, and the token
key and the audit key in keys/. With --json, it prints every account, with no passwords.

A certificate from --tls is good for 825 days. You can put your own in tls/server.pem and tls/server.key.

For an existing NATS, put each user's .creds file in one folder, under the names in credentials/, and run `taskyard
doctor` with NATS_CREDS set to that folder. In operator mode no export may contain another, so the gateway's wildcards
are the only exports of callers' inboxes, events, text and submits. Make those private, and give each caller
activation tokens for its own subjects alone."""


def main(argv: list[str]) -> int:
    parser = Parser("init", caller=False)
    parser.epilog = _HELP
    parser.add_data()
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--tls", nargs="*", metavar="HOST", help="make a new certificate, for these and loopback")
    kind.add_argument("--split", nargs="*", metavar="AGENT", help="give each service, and these, a folder to mount")
    options = parser.parse_args(argv)
    registry = Registry(settings_of(options).data)
    agents = [name for name in plugins.services() if name not in (*MESH_SERVICES, GATEWAY)]
    if options.split is not None:
        return _split(registry, options.split, agents, as_json=options.json)
    make_private(registry.data)
    registry.prepare(agents)
    if options.tls is not None:
        TlsFiles(registry.data).create(options.tls)
    server_file = registry.data / "nats.conf"
    text = "# Format 1.\n" + configuration(registry.data, secure=True, fsync=True)
    write_whole(server_file, text.encode(), replace=options.tls is not None)
    wait_until_loaded(registry.accounts_file)
    needed = without_overlaps(accounts(registry.names("caller"), registry.names("agent")))
    answer = {"data": str(registry.data), "nats_config": str(server_file), "accounts": needed}
    print_json_or_text(options.json, answer, _report(registry, server_file, list(needed)))
    return SUCCESS


def _split(registry: Registry, agents: list[str], installed: list[str], *, as_json: bool) -> int:
    registry.split(agents, installed)
    wait_until_loaded(registry.accounts_file)
    answer = {"data": str(registry.data), "accounts": accounts(registry.names("caller"), registry.names("agent"))}
    names = ", ".join(sorted(folder.name for folder in registry.own.iterdir()))
    print_json_or_text(as_json, answer, f"Each of these has its folder in {registry.own}: {names}.")
    return SUCCESS


def _report(registry: Registry, server_file: Path, names: list[str]) -> str:
    lines = [
        f"Keys, credentials and a NATS configuration are in {registry.data}.",
        f"Start it with `taskyard up --secure`, or run your own server with `nats-server -c {server_file}`.",
        "",
        f"An existing NATS must provide these accounts: {', '.join(names)}.",
        f"{MESH_ACCOUNT} has JetStream, and the users {', '.join(MESH_SERVICES)}.",
    ]
    for heading, grants in (
        ("Each caller-NAME, and no other caller or agent:", caller_grants("NAME")),
        ("Each agent-NAME, and nobody else:", agent_grants("NAME")),
        (f"{GATEWAY}, if you run one, which speaks as any caller:", gateway_grants()),
    ):
        lines += ["", heading]
        for how, found in (
            (f"exports a stream to {MESH_ACCOUNT}", grants.sends),
            ("imports a stream", grants.hears),
            ("imports a service", grants.calls),
            ("imports a service, response type stream", grants.pulls),
        ):
            lines += (f"  {how:<41}{json.dumps(subject)}" for subject in found)
    return "\n".join([*lines, "", "`taskyard doctor` checks a server against this, with NATS_URL and NATS_CREDS set."])
