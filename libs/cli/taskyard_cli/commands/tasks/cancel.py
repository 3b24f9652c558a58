"""`taskyard cancel`: stops a task."""

from taskyard import SyncClient
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import FAILURE, SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("cancel")
    parser.add_argument("task_id", metavar="ID", help="the task's id")
    parser.add_owner()
    options = parser.parse_args(argv)
    with SyncClient(caller=options.caller) as client:
        result = client.cancel(options.task_id, owner=options.owner)
    if too_late := result.finished and result.status != "cancelled":
        state = f"had already ended: {result.status}"
    else:
        state = "is cancelled" if result.finished else "is being cancelled"
    print_json_or_text(options.json, result, f"Task {one_line(result.task_id)} {state}.")
    return FAILURE if too_late else SUCCESS
