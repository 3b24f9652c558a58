"""Prints a Result: rendered on a terminal, plain in a pipe, or as JSON."""

import itertools
import sys
from typing import TYPE_CHECKING

from taskyard import Result
from taskyard.contract.errors import some_of
from taskyard_cli.display.output import print_json, print_table, say
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.display.waits import Address, is_paused, say_waits, summarize_pauses

if TYPE_CHECKING:
    from taskyard_cli.display.rows import PlanRows

_MOST_LISTED = 10
_MOST_CALLS = 50
_WARNING_CHARS = 2000
_STATES = {"pending": "-", "completed": "done", "reused": "done", "not_taken": "not taken"}


def print_result(result: Result, *, as_json: bool, owner: str) -> None:
    if as_json:
        print_json(result)
    elif result.status == "rejected":
        say(f"rejected: {result.error.message if result.error else result.answer}")
    else:
        print_answer(result, owner)
        if result.status not in ("completed", "planned"):
            say(f"Task {one_line(result.task_id)}: {describe_status(result)}.")
        if result.status == "running":
            say(f"It stays on the mesh. To follow it: {Address(owner).command('tail', [result.task_id])}")
        if result.trace_url:
            say(f"Trace {one_line(result.trace_url, 2000)}")


def print_task(result: Result, plan: "PlanRows", owner: str) -> None:
    """A task that was looked up: its status and steps, and then its answer."""
    print(f"Task {one_line(result.task_id)}: {describe_status(result, is_undoing=plan.is_undoing)}")
    if result.retry_of:
        print(f"A {'rerun' if result.rerun else 'retry'} of {one_line(result.retry_of)}")
    if result.parent:
        print(f"Parent {one_line(result.parent)}")
    if result.labels:
        print(one_line("Labels " + " ".join(f"{name}={value}" for name, value in result.labels.items()), 2000))
    if result.trace_id:
        print(f"Trace {one_line(result.trace_url or result.trace_id, 2000)}")
    if result.plan:
        print()
        print_steps(plan)
    print(flush=True)
    print_answer(result, owner)


def print_answer(result: Result, owner: str) -> None:
    """Print the answer, and then on standard error any waits, errors and warnings."""
    if result.answer and sys.stdout.isatty():
        from taskyard_cli.display.markdown import print_markdown

        print_markdown(result.answer)
    elif result.answer:
        _print_piped(result)
    say_waits(result, Address(owner))
    if result.error and not result.answer:
        say(f"{result.error.code}: {result.error.message}")
    say_failed_items(result)
    said = tuple(pause.code for pause in result.pauses if pause.code)
    if not result.erased:  # Its one warning is the same as its answer.
        say_warnings([warning for warning in result.warnings if not warning.endswith(said)])


def _print_piped(result: Result) -> None:
    from taskyard_cli.display.plain_text import split_csv, to_text

    if [artifact.kind for artifact in result.artifacts] == ["export"] and (parts := split_csv(result.answer)):
        # Standard output is the file and nothing else, so that it can be redirected.
        csv, caption = parts
        say(caption)
        print(csv, flush=True)
    else:
        print(to_text(result.answer), flush=True)


def say_failed_items(result: Result) -> None:
    """Print why a loop's items failed. The answer has only the first cause."""
    for step in result.plan:
        outcome = result.results.get(step.id)
        failed = outcome.output.get("failed", []) if step.for_each is not None and outcome and outcome.output else []
        causes: dict[str, list[str]] = {}
        for item in failed if len(failed) > 1 else ():
            cause = f"{item['error']['code']}: {item['error']['message']}"
            causes.setdefault(cause, []).append(f"{step.id}[{item['index']}]")
        for cause, names in itertools.islice(causes.items(), _MOST_LISTED):
            say(f"{some_of(names, 3)} failed: {one_line(cause, 500)}")
        if more := sum(map(len, itertools.islice(causes.values(), _MOST_LISTED, None))):
            say(f"And {counted(more, 'more item')} of {step.id} failed. --json lists them all.")


def say_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        is_long = len(warning) > _WARNING_CHARS  # It may name each of a loop's items.
        say(f"warning: {warning[:_WARNING_CHARS]}{'… --json has the rest.' if is_long else ''}")


def print_steps(plan: "PlanRows") -> None:
    rows = [
        (
            row.id,
            row.kind if row.calls_tool else f"({row.kind})",
            row.tool or "-",
            row.code or _STATES.get(row.status, row.status),
            "; ".join(filter(None, (row.progress or row.message, row.remark, row.calls_left_out(_MOST_CALLS)))),
        )
        for row in plan.listed(_MOST_CALLS)
    ]
    columns = 5 if any(row[4] for row in rows) else 4
    print_table(("STEP", "CAPABILITY", "TOOL", "STATE", "DETAIL")[:columns], (row[:columns] for row in rows))


def describe_status(result: Result, *, is_undoing: bool = False) -> str:
    status = f"{result.status}, undoing" if is_undoing and not result.finished else result.status
    if is_paused(result):
        return f"{status}, {one_line(summarize_pauses(result.pauses))}".removeprefix("waiting, ")
    if result.waiting_for:
        return f"{status}, waiting for {one_line(result.waiting_for)}"
    return f"{status} ({one_line(result.error.code)})" if result.error else status
