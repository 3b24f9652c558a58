"""`taskyard run`: runs one task, and prints its answer."""

import argparse
import asyncio
import uuid

from taskyard import Client, Result, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.config.numerals import settled
from taskyard.config.settings import Settings
from taskyard.config.task_text import RawTask, body_of, has_id, with_fields
from taskyard.contract.parsing import named_id
from taskyard.contract.result import rejected
from taskyard_cli.client.follow import follow_on_screen
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.client.settling import settled_on
from taskyard_cli.client.task_source import check_task, read_task, with_labels
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.commands.filters import add_labels
from taskyard_cli.display.output import say
from taskyard_cli.display.result import print_result
from taskyard_cli.exits import exit_code_of_status
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import names_a_mesh, reachable_mesh

_EPILOG = """
It runs on the mesh at NATS_URL, or else on a temporary one. That is private, keeps no audit, and ends with the command,
even after kill -9. Its log is shown only after an error, or with TASKYARD_LOG_LEVEL=debug. --demo is refused if the
mesh at NATS_URL is live. --thread and --detach need a mesh that outlasts the command.

Input: a bare list is read as steps, a Markdown fence is dropped, and one word that ends in .json, .yaml or .yml must be
a file. --label replaces a label of the same name in the task. `taskyard validate --help` has the rules for files.

Output: a terminal gets rendered Markdown, with charts as sparklines. A pipe gets plain text, or the CSV alone for an
export of one file, and a line of progress on standard error every 10 s. Up to ten causes of failed items follow the
answer. Control characters in a tool's output are replaced. --json prints the whole Result.

Waiting: on a terminal, a question's schema says what to type: y or n, one of its choices, a number, text, an object's
fields one by one, or else JSON. No default is assumed, and Ctrl-D leaves the question open. The command stays with a
step that queues, and leaves a workflow that waits for other code. SIGTERM or closing the terminal leaves a task that
only sleeps, waits or queues, and the same command with its --task-id goes back to it. A second Ctrl-C does not wait for
undos. On a temporary mesh, the command stays through any sleep or signal. If it must leave a question or an approval
there, it first cancels the task so that its undos run.

Batches: the input is read to its end before anything runs. Blank lines, and lines that start with "# " or "// ", are
skipped. A line in quotes is the text inside them, and a line that is not UTF-8 is read as Windows-1252. A line that is
no valid task gets a rejected Result, and the rest still run. A .csv or .tsv file must have one column, whose heading is
skipped. Several columns, JSON that is spread over lines, YAML and workbooks are refused. A task that waits lets up to
1,000 later lines go ahead, and `overloaded` is waited out. The exit code is 2 unless every task is completed or
planned, or was left by --detach.

A line with no task_id gets the id NAME-HASH-N, from its content and the number of identical lines before it. --dry-run
has ids of its own, and changing --parallel or --semantic gives `conflict` for the lines that have run. Ctrl-C cancels
nothing. With no NATS_URL, the batch's own mesh is private and synced, and keeps its data in batches/NAME or
demo-batches/NAME under TASKYARD_DATA. Ctrl-C then gives running tasks 10 s to end, and a longer one goes on at the next
run if its deadline has not passed.
"""


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    settings = settings_of(options)
    caller = Client(caller=options.caller).caller  # A wrong name is refused before any mesh starts.
    if not options.patience and not names_a_mesh(settings):
        parser.error("--detach needs a mesh that outlasts this command. Start `taskyard up`, and set NATS_URL")
    interrupt_on_stop()
    if options.batch is not None:
        if len(options.task) != 1 or options.task_id is not None or options.thread is not None:
            parser.error("--batch takes a NAME and then one FILE, or -, and no --task-id or --thread")
        from taskyard_cli.batch.run import run_batch

        return run_batch(options.batch, options.task[0], _flags(options), options, settings)
    task_id = options.task_id or uuid.uuid4().hex
    try:
        task, task_id = _task(options, task_id)
        if not names_a_mesh(settings):
            check_task(task, settings)  # Refuse a bad task before a temporary mesh is started for it.
    except TaskyardError as error:
        result = rejected(task_id, error.error)
    else:
        with reachable_mesh(settings) as url:
            result = asyncio.run(_run(url, task, task_id, options, settings))
    print_result(result, as_json=options.json, owner=caller)
    if result.status == "waiting" and not names_a_mesh(settings):
        say(
            "This task ended with its temporary mesh. To decide it, start `taskyard up`, set NATS_URL and run it again."
        )
    if options.thread is not None and not names_a_mesh(settings):
        say("This thread ended with its temporary mesh. To keep one, start `taskyard up` and set NATS_URL.")
    return exit_code_of_status(result.status, detached=not options.patience)


def _parser() -> Parser:
    parser = Parser("run")
    parser.epilog = _EPILOG
    parser.add_argument(
        "task", nargs="+", metavar="TEXT|FILE|-", help="plain words, JSON, a task file, or - for standard input"
    )
    parser.add_demo()
    parser.add_argument("--parallel", action="store_true", help="start each step once those that it needs are done")
    parser.add_argument("--semantic", action="store_true", help="use the nearest tool for an unknown capability")
    parser.add_argument("--dry-run", action="store_true", help="plan and route, and call no tool")
    parser.add_argument("--task-id", metavar="ID", help="the same id again gives the same Result, and runs nothing")
    parser.add_argument("--thread", metavar="ID", help="reply to, follow up or export the last task with this ID")
    add_labels(parser, "give the task, or each of a batch, this label. Repeat it for several")
    parser.add_priority()
    parser.add_patience()
    parser.add_argument("--batch", metavar="NAME", help="run each line of FILE as a task. The same NAME again resumes")
    return parser


def _flags(options: argparse.Namespace) -> dict[str, bool | int]:
    flags = {flag: True for flag in ("parallel", "semantic", "dry_run") if getattr(options, flag)}
    return flags | ({} if options.priority is None else {"priority": options.priority})


def _task(options: argparse.Namespace, fresh_id: str) -> tuple[RawTask, str]:
    """The task with the options applied, and its id."""
    task = read_task(" ".join(options.task))
    task = with_labels(with_fields(task, _flags(options)), options.labels)
    if options.thread is not None:
        task = with_fields(task, {"thread_id": options.thread})
    if options.task_id is not None:
        return with_fields(task, {"task_id": options.task_id}), options.task_id
    if own_id := named_id(body_of(settled(task, ())[0])):
        return task, own_id
    if has_id(task):
        return task, fresh_id  # An id that is not valid is rejected, not replaced.
    return with_fields(task, {"task_id": fresh_id}), fresh_id


async def _run(url: str, task: RawTask, task_id: str, options: argparse.Namespace, settings: Settings) -> Result:
    async with AdminClient(url, caller=options.caller) as client:
        if options.demo and names_a_mesh(settings):
            await mesh_status(client, require_demo=True)
        task = await settled_on(client, task)
        own_url = None if names_a_mesh(settings) else url
        return await follow_on_screen(
            client, task, task_id, as_json=options.json, patience=options.patience, url=own_url
        )
