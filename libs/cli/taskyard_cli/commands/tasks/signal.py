"""`taskyard signal`: sends a signal to a task, or answers its question."""

import shlex
import uuid

from taskyard import SyncClient, TaskyardError
from taskyard_cli.client.signal_data import read_data
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import SUCCESS

_EPILOG = """
The signal is stored when this ends, and kept until a step waits for it. With no data it carries null, and with no
--signal-id each call is a new signal. Only a file named .yaml or .yml is read as YAML. Anything else must be JSON, so
text needs its quotes, as in '"yes"'. The exit code is 1 for data that is not JSON or misses the wait's schema, and 2 if
the task has ended or is not found.
"""


def main(argv: list[str]) -> int:
    parser = Parser("signal")
    parser.epilog = _EPILOG
    parser.add_argument("task_id", metavar="ID", help="the task's id")
    parser.add_argument("name", metavar="NAME", help="the signal's name")
    parser.add_argument(
        "data", nargs="?", metavar="JSON|FILE|-", help="its data: JSON, a file, or - for standard input"
    )
    parser.add_argument("--signal-id", metavar="ID", help="the same id again does nothing")
    parser.add_argument("--step", metavar="STEP", help="the one step that may take it")
    parser.add_owner("for operators, and callers with the scope signal:NAME")
    options = parser.parse_intermixed_args(argv)
    if "" in (options.signal_id, options.step):  # Such as a shell's variable that is not set.
        parser.error("--signal-id and --step cannot be empty")
    data = None if options.data is None else read_data(options.data)
    signal_id = options.signal_id or uuid.uuid4().hex
    with SyncClient(caller=options.caller) as client:
        try:
            receipt = client.signal(
                options.task_id, options.name, data, signal_id=signal_id, step=options.step, owner=options.owner
            )
        except TaskyardError as error:
            if error.code != "unavailable":
                raise
            advice = f"So that it cannot arrive twice, send it again with --signal-id={shlex.quote(signal_id)}"
            raise TaskyardError(error.code, f"{error.message} {advice}") from None
    what = f"The signal {one_line(receipt.name)}{', with no data,' if options.data is None else ''}"
    text = f"{what} is stored for task {one_line(receipt.task_id)}. Its id is {one_line(receipt.signal_id)}."
    print_json_or_text(options.json, receipt, text)
    return SUCCESS
