"""`taskyard cancel`: stops a task."""

import argparse
import asyncio

from taskyard import Client, Result
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import FAILURE, SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("cancel")
    parser.add_argument("task_id", metavar="ID", help="the task's id")
    parser.add_owner()
    options = parser.parse_args(argv)
    result = asyncio.run(_cancel(options))
    too_late = result.finished and result.status != "cancelled"
    if options.json:
        print_json(result)
    elif too_late:
        print(f"Task {one_line(result.task_id)} had already ended: {result.status}.")
    else:
        print(f"Task {one_line(result.task_id)} is {'cancelled' if result.finished else 'being cancelled'}.")
    return FAILURE if too_late else SUCCESS


async def _cancel(options: argparse.Namespace) -> Result:
    async with Client(caller=options.caller) as client:
        return await client.cancel(options.task_id, owner=options.owner)
