"""Shows an evaluation's progress, and its report."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from taskyard_cli.display.output import json_text, print_table
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.evaluation.scores import Miss, Report, Share

_MOST_MISSES = 50


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each task."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    columns = ("Evaluating", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)


def print_report(report: Report) -> None:
    mode = "demo mode (sample data)" if report.mode == "demo" else "live mode"
    statuses = ", ".join(f"{count:,} {status}" for status, count in report.statuses.items())
    print(f"{counted(report.tasks, 'task')} in {mode}{', dry run' if report.dry_run else ''}: {statuses}.\n")
    shares = {
        "Completion": report.completion,
        "Expected status": report.expected_status,
        "Routing accuracy": report.routing_accuracy,
        "Input accuracy": report.input_accuracy,
        "Revision rate": report.revision_rate,
        "Expected revision": report.expected_revision,
    }
    latency = ", ".join(f"{name} {value:,.0f} ms" for name, value in report.latency_ms.items())
    rows = [(name, format_share(share)) for name, share in shares.items() if share]
    print_table(("MEASURE", "VALUE"), [*rows, ("Latency", latency)])
    print("\nConfusion: a row is a label, and a column is where its tasks went.\n")
    _print_confusion(report)
    if report.misses:
        print("\nMisses:")
    for miss in report.misses[:_MOST_MISSES]:
        _print_miss(miss)
    if (more := len(report.misses) - _MOST_MISSES) > 0:
        print(f"\n{more:,} more are left out. --json lists them all.")


def format_share(share: Share | None) -> str:
    return f"{share.rate:.1%} ({share.count:,} of {share.total:,})" if share else ""


def _print_confusion(report: Report) -> None:
    # Columns go by number, since a dozen names would not fit across a screen.
    names = list(dict.fromkeys([*report.confusion, *(name for row in report.confusion.values() for name in row)]))
    rows = [
        (number, name, format_share(report.by_route.get(name)), *(counts.get(got, ".") for got in names if counts))
        for number, name in enumerate(names, 1)
        for counts in [report.confusion.get(name, {})]
    ]
    headings = ("#", "ROUTE", "ACCURACY", *map(str, range(1, len(names) + 1)))
    print_table(headings, ([*row, *[""] * (len(headings) - len(row))] for row in rows))


def _print_miss(miss: Miss) -> None:
    wanted = " + ".join(miss.expected_route)
    if miss.expected_steps and "input" in miss.wrong:
        wanted = " + ".join(f"{step.capability} {json_text(step.input | step.output)}" for step in miss.expected_steps)
    got = " + ".join(map(_describe_step, miss.plan))
    print(f"\nline {miss.line}, wrong {' and '.join(miss.wrong)}: {one_line(miss.text)}")
    print(f"  expected: {one_line(wanted) or 'no steps'}{f', {miss.expected_status}' if miss.expected_status else ''}")
    print(f"  got:      {one_line(got) or 'no steps'}, {miss.status}{', revised' if miss.revised else ''}")
    if miss.message:
        print(f"            {one_line(miss.message)}")


def _describe_step(step: dict[str, Any]) -> str:
    given = f" {json_text(step['input'])}" if step["capability"] else ""
    return f"{step.get('kind', step['capability'])}{given}{' (not taken)' if step.get('not_taken') else ''}"
