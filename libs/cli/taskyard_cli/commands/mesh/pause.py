"""`taskyard pause`: has the steps of an agent or a tool wait, or lists what is paused."""

import argparse
import asyncio

from taskyard import Client
from taskyard.contract.limits import Paused
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.paused import print_paused
from taskyard_cli.exits import SUCCESS

_EPILOG = """
Pausing is for operators, and up to 500 things can be paused. Write AGENT/TOOL or AGENT/* if a name could mean either.
Resuming an agent also resumes its single tools. Any caller may list the pauses.
"""


def main(argv: list[str]) -> int:
    parser = Parser("pause")
    parser.epilog = _EPILOG
    parser.add_argument("name", nargs="?", metavar="NAME", help="an agent, a tool, a capability, or AGENT/TOOL")
    parser.add_argument("--reason", default="", metavar="TEXT", help="for whoever finds it paused")
    options = parser.parse_args(argv)
    if options.reason and options.name is None:
        parser.error("--reason needs the NAME of what to pause")
    print_paused(asyncio.run(_pause(options)), as_json=options.json)
    return SUCCESS


async def _pause(options: argparse.Namespace) -> list[Paused]:
    async with Client(caller=options.caller) as client:
        return await (client.paused() if options.name is None else client.pause(options.name, reason=options.reason))
