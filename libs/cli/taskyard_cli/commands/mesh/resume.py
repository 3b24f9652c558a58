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
    print_paused(asyncio.run(_resume(options)), as_json=options.json)
    return SUCCESS


async def _resume(options: argparse.Namespace) -> list[Paused]:
    async with Client(caller=options.caller) as client:
        return await client.resume(options.name)
