"""`taskyard run`: runs one task, and prints its answer."""

import argparse
import asyncio
import uuid

from taskyard import Client, Result, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.config.settings import Settings
from taskyard.contract.parsing import named_id
from taskyard.contract.result import rejected
from taskyard_cli.client.follow import follow_on_screen
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.client.numerals import settled, settled_on
from taskyard_cli.client.task_source import RawTask, body_of, check_task, has_id, read_task, with_fields, with_labels
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.commands.filters import add_labels
from taskyard_cli.display.output import say
from taskyard_cli.display.result import print_result
from taskyard_cli.exits import exit_code_of_status
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import names_a_mesh, reachable_mesh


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
    parser.epilog = "It runs on the mesh at NATS_URL, or on a temporary one if that is not set."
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
