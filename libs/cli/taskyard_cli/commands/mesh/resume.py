"""`taskyard resume`: lets the steps of a paused agent or tool go on."""

import argparse
import asyncio

from taskyard import Client
from taskyard.contract.limits import Paused
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.paused import print_paused
from taskyard_cli.exits import SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("resume")
    parser.add_argument("name", metavar="NAME", help="an agent, a tool, a capability, or AGENT/TOOL")
    options = parser.parse_args(argv)
    before, after = asyncio.run(_resume(options))
    if not options.json:
        still = {(each.agent, each.tool) for each in after}
        ended = [f"{each.agent}/{each.tool}" for each in before if (each.agent, each.tool) not in still]
        print(f"Resumed {', '.join(ended)}." if ended else "It was not paused.")
    if options.json or after:
        print_paused(after, as_json=options.json)
    return SUCCESS


async def _resume(options: argparse.Namespace) -> tuple[list[Paused], list[Paused]]:
    """The pauses before and after."""
    async with Client(caller=options.caller) as client:
        return await client.paused(), await client.resume(options.name)
