"""The actions that `taskyard caller` and `taskyard agent` share: add, rotate, remove and list."""

import asyncio
from typing import Literal

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.admin.identity.withdrawing import withdraw
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json_or_text, say
from taskyard_cli.exits import SUCCESS
from taskyard_cli.local.server.reloading import wait_until_loaded

_HELP = """\
Adding a name again gives the same credentials, and rotate gives new ones. A name has up to 64 letters, digits, - and
_. These actions work whether or not the mesh is running.

A removed name is not issued again, even after a restore. To give it back to the party that had it, delete its file in
removed/ under the data folder. A built-in agent gets new credentials by itself, at the next
`init` or `up --secure`."""
_FORGET_HELP = """\
A removed agent keeps its tools and capabilities until an operator runs forget, which is refused while a replica
answers. Each capability then goes to an agent that is waiting for it, or to the next that offers it. Steps that waited
go to another tool, or fail with no_tool. One that had begun, and is not idempotent, ends as outcome_unknown."""


def manage(kind: Literal["caller", "agent"], argv: list[str]) -> int:
    parser = Parser(kind, caller=False)
    parser.epilog = f"{_HELP}\n\n{_FORGET_HELP}" if kind == "agent" else _HELP
    actions = ("add", "rotate", "remove", "list", *(("forget",) if kind == "agent" else ()))
    parser.add_argument("action", choices=actions)
    parser.add_argument("name", nargs="?", metavar="NAME")
    parser.add_data()
    options = parser.parse_intermixed_args(argv)
    if (options.name is None) != (options.action == "list"):
        parser.error("list takes no NAME, and the others take one")
    registry = Registry(settings_of(options).data)
    answer: object
    if options.action == "list":
        answer, text = {f"{kind}s": registry.names(kind)}, "\n".join(registry.names(kind))
    elif options.action == "forget":
        asyncio.run(_forget(options.name))
        answer, text = {"forgotten": options.name}, f"The tools of {options.name} are out of the catalog."
    elif options.action == "remove":
        if not withdraw(registry, kind, options.name):
            raise TaskyardError("not_found", f"{registry.folder} has no {kind} {options.name!r}.")
        answer = {"removed": options.name}
        text = f"{options.name} can connect no more, and that name will not be issued again."
    else:
        add = registry.add_caller if kind == "caller" else registry.add_agent
        issued = registry.rotate(kind, options.name) if options.action == "rotate" else add(options.name)
        answer = fields = {"user": issued.user, "password": issued.password, "inbox_prefix": issued.inbox_prefix}
        text = "\n".join(f"{name:<14}{value}" for name, value in fields.items())
        if registry.is_split:  # The credentials' file is then in a volume, which this user cannot read.
            text += "\n\nFor taskyard and its Client: save the output of --json, and name that file in NATS_CREDS."
        else:
            text += f"\n\nFor taskyard and its Client: export NATS_CREDS={registry.path(f'{kind}-{options.name}')}"
    changed = options.action in ("add", "rotate", "remove") and registry.accounts_file.exists()
    if changed and not wait_until_loaded(registry.accounts_file) and not options.json:
        say("No secure `taskyard up` is running here. A server of your own needs two reloads to see this.")
    print_json_or_text(options.json, answer, text)
    return SUCCESS


async def _forget(agent: str) -> None:
    async with AdminClient() as client:
        await client.forget_agent(agent)
