"""`taskyard policy explain`: what would happen if a caller's step used a tool, and why."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec

from taskyard.client.admin import AdminClient
from taskyard.config.files import parse_document
from taskyard.config.settings import load_settings
from taskyard.contract.manifest import Manifest, tools_named
from taskyard.contract.messages.scoping import Explanation
from taskyard_cli import plugins
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import reachable_mesh

_OUTCOMES = {
    "runs": "allowed, and runs unasked",
    "waits": "allowed, once an operator gives an approval",
    "denied": "denied",
    "blocked": "blocked",
}
_DEPENDS = "allowed, and its input decides whether it waits for an approval (try one with --input)"
_HELP = """\
Only an operator may ask about another caller. If the tool has an approve_if and there is no --input, it says that the
input decides. In JSON, that is the outcome `waits` with `depends_on_input`."""


def main(argv: list[str]) -> int:
    parser = Parser("policy")
    parser.epilog = _HELP
    parser.add_argument("action", choices=("explain",))
    parser.add_argument("who", metavar="CALLER")
    parser.add_argument("tool", metavar="TOOL", help="a tool's name, or a capability")
    parser.add_argument("--input", metavar="JSON", help="hold this input against limits, approve_if and the blocklist")
    parser.add_argument("--policy", type=Path, metavar="FILE", help="try this file, not the policy in force")
    options = parser.parse_intermixed_args(argv)
    given = parse_document(options.input, "--input") if options.input else None
    if options.input and not isinstance(given, dict):
        parser.error("--input takes a JSON object")
    draft = plugins.policy_function("load")(options.policy) if options.policy else None
    interrupt_on_stop()
    with reachable_mesh(load_settings()) as url:
        found = asyncio.run(_explain(AdminClient(url, caller=options.caller), options.who, options.tool, given, draft))
    if options.json:
        print_json({"caller": options.who, "tools": found})
        return SUCCESS
    for each in found:
        outcome = _DEPENDS if each.depends_on_input else _OUTCOMES[each.outcome]
        print(one_line(f"{each.tool} on {each.agent}, for {options.who}: {outcome}", 500))
        for reason in each.reasons:
            print(f"  {one_line(reason, 2000)}")
    if ceiling := found[0].ceiling:
        print("A task may spend at most:", ", ".join(f"{n} {v:g}" for n, v in msgspec.to_builtins(ceiling).items()))
    print(f"Policy {found[0].policy}.{' A step uses the first tool that is allowed.' if len(found) > 1 else ''}")
    return SUCCESS


async def _explain(
    client: AdminClient, caller: str, name: str, given: dict[str, Any] | None, draft: object | None
) -> list[Explanation]:
    async with client:
        if draft is None:
            return await client.explain(caller, name, given)
        catalog = msgspec.convert(await client.tools(), list[Manifest])
    explain = plugins.policy_function("explain")
    return [explain(draft, caller, tool, given) for tool in tools_named(name, catalog)]
