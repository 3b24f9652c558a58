"""`cancel` and `retry` with filters: shows the tasks, asks, acts on just those, and says how each went."""

import argparse
import asyncio
import sys
import termios
from collections.abc import Sequence

from taskyard import Client, Selection, TaskOutcome, TaskSummary, TaskyardError
from taskyard.client import bulk
from taskyard.contract.result import UNFINISHED
from taskyard_cli.client.finding.table import print_tasks, warn_if_behind, whose_only
from taskyard_cli.client.questions import can_ask
from taskyard_cli.display.output import print_json, say
from taskyard_cli.display.result import say_warnings
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.exits import FAILURE, SUCCESS, USAGE, exit_code_of_status
from taskyard_cli.interrupts import interrupt_on_stop

_NONE = {
    "cancel": "No task that matches is running or waiting.",
    "retry": "No task that matches is left to retry. Sub-tasks, and tasks that were retried before, are left out.",
}


def act_on_many(action: bulk.Action, filters: bulk.Filters, options: argparse.Namespace) -> int:
    interrupt_on_stop()
    selection = asyncio.run(_preview(action, filters, options))
    tasks = selection.tasks
    warn_if_behind(selection.is_behind)
    say_warnings(selection.warnings)
    may_miss_some = selection.is_behind or bool(selection.warnings)
    if tasks:
        print_tasks(tasks, with_caller=options.owner is not None, to_stderr=options.json)
        sys.stdout.flush()
    elif not may_miss_some:
        say(_NONE[action] + whose_only(options.owner))
    if tasks and not options.yes:
        if not can_ask():
            return _refuse(action, tasks, as_json=options.json)
        if not is_confirmed(f"{action.capitalize()} {counted(len(tasks), 'task')}?"):
            say("Nothing was done.")
            return FAILURE
    outcomes: list[TaskOutcome] = []
    try:
        if tasks:
            asyncio.run(_act(action, tasks, outcomes, options))
    finally:
        if options.json:
            print_json({"outcomes": bulk.in_order(outcomes, tasks)})
        if tasks:
            say(_summary(action, outcomes, len(tasks)))
    if may_miss_some:
        say(f"There may be {'more ' if tasks else ''}tasks to {action}. The warning above says why.")
        return FAILURE
    return SUCCESS if all(_is_success(action, each, options) for each in outcomes) else FAILURE


async def _preview(action: bulk.Action, filters: bulk.Filters, options: argparse.Namespace) -> Selection:
    async with Client(caller=options.caller) as client:
        return await client.preview(action, limit=options.limit, **filters)


def _refuse(action: bulk.Action, tasks: list[TaskSummary], *, as_json: bool) -> int:
    message = (
        f"There is no terminal to ask on, so nothing was done. To {action} {counted(len(tasks), 'task')}, add --yes."
    )
    if as_json:
        print_json({"error": TaskyardError("invalid_input", message).error, "tasks": tasks})
    say(f"taskyard: {message}")
    return USAGE


def is_confirmed(question: str) -> bool:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the tasks were shown is no answer.
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


async def _act(
    action: bulk.Action, tasks: Sequence[TaskSummary], outcomes: list[TaskOutcome], options: argparse.Namespace
) -> None:
    def report(outcome: TaskOutcome) -> None:
        outcomes.append(outcome)
        if not options.json:
            name = outcome.task_id if options.owner is None else f"{outcome.task_id} of {outcome.caller}"
            print(one_line(f"{name}: {_describe(action, outcome)}", 1000), flush=True)
            for warning in outcome.warnings:
                say(one_line(f"warning: {name}: {warning}", 2000))

    async with Client(caller=options.caller) as client:
        if action == "cancel":
            await bulk.cancel_each(client, tasks, report)
        else:
            await bulk.retry_each(client, tasks, report, force=options.force, wait=options.patience)


def _describe(action: bulk.Action, outcome: TaskOutcome) -> str:
    error = f" ({outcome.error.code}: {outcome.error.message})" if outcome.error else ""
    if outcome.status is None:
        return f"not {'cancelled' if action == 'cancel' else 'retried'}{error}"
    if action == "retry":
        return f"retried as {outcome.retry_id}, {outcome.status}{error}"
    if outcome.status in UNFINISHED:
        return "stopped, and still undoing its steps"
    return "cancelled" if outcome.done else f"had already ended: {outcome.status}"


def _summary(action: bulk.Action, outcomes: list[TaskOutcome], total: int) -> str:
    said = f"{'Cancelled' if action == 'cancel' else 'Retried'} {sum(each.done for each in outcomes):,}"
    said += f" of {counted(total, 'task')}."
    if action == "retry":
        said += f" {sum(each.status == 'completed' for each in outcomes):,} completed."
    if len(outcomes) < total:
        said += f" The outcome of {total - len(outcomes):,} is not known. Run it again to see which are left."
    return said


def _is_success(action: bulk.Action, outcome: TaskOutcome, options: argparse.Namespace) -> bool:
    if action == "cancel" or outcome.status is None:
        return outcome.done
    return exit_code_of_status(outcome.status, detached=not options.patience) == SUCCESS
