"""`taskyard approve`: allows or refuses a step that waits for an operator."""

from taskyard import SyncClient
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json
from taskyard_cli.display.result import describe_status
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import Address, say_waits
from taskyard_cli.exits import SUCCESS

_HELP = """\
It returns once the decision is stored. The first decision holds: the same one again gives the Result, and the
opposite is a conflict.

An approval covers one step, tool, input and input schema. If any of those changes, the step asks again under the next
id, which you pass as --approval. Without it, the request is about the first, so a repeat decides nothing new.

The input is shown with the defaults that it leaves out, and with only that tool's secret fields masked. In a parent's
Result every secret is masked. A default that a function makes reads [chosen by the tool when it runs], unless it is
an empty list or object. Nobody is asked about an input that does not fit the tool, which fails with invalid_input."""


def main(argv: list[str]) -> int:
    parser = Parser("approve")
    parser.epilog = _HELP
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
