"""`taskyard retry`: a new task that reuses a finished one's successful steps, or one for each that matches filters."""

import argparse
import asyncio
import uuid
from typing import Any

from taskyard import Result
from taskyard.client.admin import AdminClient
from taskyard_cli.client.finding.bulk import act_on_many
from taskyard_cli.client.follow import follow_on_screen
from taskyard_cli.client.rerun_fields import rerun_fields
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.commands.filters import add_bulk, filters_of, is_bulk
from taskyard_cli.display.result import print_result
from taskyard_cli.exits import exit_code_of_status
from taskyard_cli.interrupts import interrupt_on_stop

_EPILOG = """
It shows the new task as `run` does, and the old task stays as it was.

With --from or --set, it is a rerun. An unknown step or input, or a value that misses its schema, is rejected before
anything runs, and a changed step that is then not taken gets a warning. If a step's undo has an input with the same
name or the old value, set that too, as STEP.undo.INPUT. In a model's plan that is itself a retry, all later steps are
planned anew.

A rerun counts the effects of all the task's retries and reruns, apart from those that were undone. It waits for the one
before it for up to TASKYARD_LEASE_SECONDS, and is rejected if that one is parked or still running, or if any of them
has been erased. If it fails, its warnings name the reused steps whose effects stand.

With filters, it takes your failed and partial tasks that have not been retried, unless --status names another. It asks
as `cancel` does, and --force holds for every task. Each retry gets a minute to end, or with --wait until it ends or
needs a person. It exits 2 unless every retry completed or was left by --detach.
"""


def main(argv: list[str]) -> int:
    parser = Parser("retry")
    parser.epilog = _EPILOG
    parser.add_argument("task_id", nargs="?", metavar="ID", help="the finished task's id, unless filters are given")
    parser.add_argument("--force", action="store_true", help="also repeat steps that have taken effect, or may have")
    parser.add_argument("--from", dest="from_step", metavar="STEP", help="run it again, with all that follows from it")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="STEP.INPUT=VALUE",
        help="run a step again with another input. VALUE is JSON, or else text. It can be repeated",
    )
    parser.add_patience()
    add_bulk(parser, owner="only yourself, since a retry runs with its caller's scopes")
    options = parser.parse_args(argv)
    if is_bulk(parser, options):
        if options.from_step is not None or options.set:
            parser.error("--from and --set name the steps of one task, so they need its ID")
        return act_on_many("retry", filters_of(options), options)
    changes = rerun_fields(options.from_step, options.set)
    client = AdminClient(caller=options.caller)
    if options.owner not in (None, client.caller):
        parser.error("only a task's own caller can retry it, since it runs with their scopes")
    interrupt_on_stop()
    result = asyncio.run(_retry(client, options, changes))
    print_result(result, as_json=options.json, owner=client.caller)
    return exit_code_of_status(result.status, detached=not options.patience)


async def _retry(client: AdminClient, options: argparse.Namespace, changes: dict[str, Any]) -> Result:
    task_id = uuid.uuid4().hex
    task = {"task_id": task_id, "retry_of": options.task_id, "force": options.force} | changes
    async with client:
        return await follow_on_screen(client, task, task_id, as_json=options.json, patience=options.patience)
