"""`taskyard approve`: allows or refuses a step that waits for an operator."""

from taskyard import SyncClient
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json
from taskyard_cli.display.result import describe_status
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import Address, say_waits
from taskyard_cli.exits import SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("approve")
    parser.add_argument("task_id", metavar="ID", help="the task's id")
    parser.add_argument("step", metavar="STEP", help="the id of the step that waits")
    parser.add_argument("--refuse", action="store_true", help="fail the step without running it")
    parser.add_argument("--reason", metavar="TEXT", help="why, for the audit")
    parser.add_argument("--approval", metavar="ID", help="which of the step's questions, if it has asked before")
    parser.add_owner()
    options = parser.parse_args(argv)
    with SyncClient(caller=options.caller) as client:
        result = client.approve(
            options.task_id,
            options.step,
            approved=not options.refuse,
            reason=options.reason,
            approval=options.approval,
            owner=options.owner,
        )
    if options.json:
        print_json(result)
    else:
        decision = f"Step {one_line(options.step)} is {'refused' if options.refuse else 'approved'}."
        print(f"{decision} Task {one_line(result.task_id)}: {describe_status(result)}.", flush=True)
        say_waits(result, Address(options.owner or client.caller))
    return SUCCESS
