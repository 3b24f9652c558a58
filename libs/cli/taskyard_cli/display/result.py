"""Prints a Result: rendered on a terminal, plain in a pipe, or as JSON."""

import sys

from taskyard import Result
from taskyard_cli.output import print_json, print_table, say
from taskyard_cli.text import one_line, plain


def print_result(result: Result, *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    elif result.status == "rejected":
        say(f"rejected: {result.error.message if result.error else result.answer}")
    else:
        print_answer(result)
        if result.status not in ("completed", "planned"):
            say(f"Task {one_line(result.task_id)}: {describe_status(result)}.")


def print_answer(result: Result) -> None:
    """The answer, and then on standard error whatever it does not mention."""
    if result.answer and sys.stdout.isatty():
        from taskyard_cli.display.markdown import print_markdown

        print_markdown(result.answer)
    elif result.answer:
        print(plain(result.answer), flush=True)
    for approval in result.approvals:
        say(f"Step {approval.step} waits for an operator to allow {approval.tool} ({approval.risk} risk).")
    if result.error and not result.answer:
        say(f"{result.error.code}: {result.error.message}")
    for warning in result.warnings:
        say(f"warning: {warning}")


def print_steps(result: Result) -> None:
    rows = []
    for step in result.plan:
        outcome = result.results.get(step.id)
        state = "-" if outcome is None else outcome.error.code if outcome.error else "done"
        rows.append((step.id, step.capability or "(sub-task)", (outcome and outcome.tool) or "-", state))
    if rows:
        print_table(("STEP", "CAPABILITY", "TOOL", "STATE"), rows)


def describe_status(result: Result) -> str:
    if result.waiting_for:
        return f"{result.status}, waiting for {one_line(result.waiting_for)}"
    return f"{result.status} ({one_line(result.error.code)})" if result.error else result.status
