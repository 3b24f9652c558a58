"""`taskyard cancel`: stops a task, or all that match filters."""

import sys

from taskyard import Result, SyncClient
from taskyard.contract.errors import some_of
from taskyard_cli.client.finding.bulk import act_on_many
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.commands.filters import add_bulk, filters_of, is_bulk
from taskyard_cli.display.output import print_json
from taskyard_cli.display.result import say_warnings
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import Address, say_waits
from taskyard_cli.exits import FAILURE, SUCCESS

_MOST_NAMED = 10
_EPILOG = """
It says what was undone, and which effects stand. It exits 2 if a task had already ended in another way.

With filters, it shows the matching tasks that have not ended, queued ones too, and asks. With no terminal and no --yes,
it only shows them, and exits 1. It exits 2 if it may have missed some. Over 10,000 are refused without --limit. --json
then prints {outcomes}.
"""


def main(argv: list[str]) -> int:
    parser = Parser("cancel")
    parser.epilog = _EPILOG
    parser.add_argument("task_id", nargs="?", metavar="ID", help="the task's id, unless filters are given")
    add_bulk(parser, owner="for operators: the caller whose task it is, or with no ID, '*' for everyone")
    options = parser.parse_args(argv)
    if is_bulk(parser, options):
        return act_on_many("cancel", filters_of(options), options)
    with SyncClient(caller=options.caller) as client:
        result = client.cancel(options.task_id, owner=options.owner)
    if options.json:
        print_json(result)
    else:
        _print_outcome(result, Address(options.owner or client.caller))
    return FAILURE if result.finished and result.status != "cancelled" else SUCCESS


def _print_outcome(result: Result, address: Address) -> None:
    if not result.finished:
        state = "has stopped, and is still undoing its steps"
    else:
        state = "is cancelled" if result.status == "cancelled" else f"had already ended: {result.status}"
    print(f"Task {one_line(result.task_id)} {state}.")
    for words, success in (("Undone", True), ("Could not be undone", False)):
        if names := [name for name, undo in result.undone.items() if undo.success is success]:
            print(one_line(f"{words}: {some_of(names, _MOST_NAMED)}.", 2000))
    if not result.finished:
        print(f"To follow it: {address.command('tail', [result.task_id])}")
    sys.stdout.flush()
    say_waits(result, address)
    if result.status == "cancelled" or result.undone:
        say_warnings(result.warnings)  # They name the effects that stand.
