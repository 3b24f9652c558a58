"""Prints a Result: rendered on a terminal, plain in a pipe, or as JSON."""

import json
import shlex
import sys

from taskyard import Result
from taskyard_cli.display.output import json_text, print_json, print_table, say
from taskyard_cli.display.text import one_line


def print_result(result: Result, *, as_json: bool, owner: str) -> None:
    if as_json:
        print_json(result)
    elif result.status == "rejected":
        say(f"rejected: {result.error.message if result.error else result.answer}")
    else:
        print_answer(result, owner)
        if result.status not in ("completed", "planned"):
            say(f"Task {one_line(result.task_id)}: {describe_status(result)}.")
        if result.trace_url:
            say(f"Trace {one_line(result.trace_url, 2000)}")


def print_task(result: Result, *, as_json: bool, owner: str) -> None:
    """A task that was looked up: its status and steps, and then its answer."""
    if as_json:
        print_json(result)
        return
    print(f"Task {one_line(result.task_id)}: {describe_status(result)}")
    if result.trace_id:
        print(f"Trace {one_line(result.trace_url or result.trace_id, 2000)}")
    if result.plan:
        print()
        print_steps(result)
    print(flush=True)
    print_answer(result, owner)


def print_answer(result: Result, owner: str) -> None:
    """Print the answer, and then on standard error any approvals, error and warnings."""
    if result.answer and sys.stdout.isatty():
        from taskyard_cli.display.markdown import print_markdown

        print_markdown(result.answer)
    elif result.answer:
        _print_piped(result)
    say_approvals(result, owner)
    if result.error and not result.answer:
        say(f"{result.error.code}: {result.error.message}")
    for warning in result.warnings:
        say(f"warning: {warning}")


def _print_piped(result: Result) -> None:
    from taskyard_cli.display.plain_text import split_csv, to_text

    if [artifact.kind for artifact in result.artifacts] == ["export"] and (parts := split_csv(result.answer)):
        # Standard output is the file and nothing else, so that it can be redirected.
        csv, caption = parts
        say(caption)
        print(csv, flush=True)
    else:
        print(to_text(result.answer), flush=True)


def say_approvals(result: Result, owner: str) -> None:
    """Print each open approval. Its input is whole and has nothing invisible, since a person decides by it."""
    for approval in result.approvals:
        ids = [approval.task_id, approval.step]
        if any(word.startswith("-") for word in (owner, *ids)):
            arguments = [f"--owner={owner}", "--", *ids]
        else:
            arguments = [*ids, "--owner", owner]
        if approval.id != "1":
            arguments.insert(0, f"--approval={approval.id}")
        shown = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in json_text(approval.input))
        say(
            f"Step {approval.step} waits for an operator to allow {approval.tool} ({approval.risk} risk).\n"
            f"  Tool:    {approval.tool} of {approval.agent}, with the scope {approval.scope}\n"
            f"  Input:   {shown}\n"
            f"  Allow:   taskyard approve {shlex.join(arguments)}\n"
            f"  Refuse:  taskyard approve --refuse {shlex.join(arguments)}"
        )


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
