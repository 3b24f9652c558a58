"""Shows an evaluation's progress, and its report."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from taskyard_cli.display.output import json_text, print_table
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.evaluation.call_scores import CallMiss, CallReport
from taskyard_cli.evaluation.scores import Miss, Report, Share

M = TypeVar("M")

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


def print_report(report: Report, most_misses: int = _MOST_MISSES) -> None:
    mode = "demo mode (sample data)" if report.mode == "demo" else "live mode"
    print(f"{counted(report.tasks, 'task')} in {mode}{', dry run' if report.dry_run else ''}: {_statuses(report)}.\n")
    shares = {
        "Completion": report.completion,
        "Expected status": report.expected_status,
        "Routing accuracy": report.routing_accuracy,
        "Input accuracy": report.input_accuracy,
        "Right": report.right,
        "Wrong": report.wrong,
        "Asked": report.asked,
        "Refused": report.refused,
        "Revision rate": report.revision_rate,
        "Expected revision": report.expected_revision,
    }
    _print_measures(report, shares)
    print("\nConfusion: a row is a label, and a column is where its tasks went.\n")
    _print_confusion(report)
    _print_misses(report.misses, _print_miss, most_misses)


def print_call_report(report: CallReport, most_misses: int = _MOST_MISSES) -> None:
    print(f"{counted(report.tasks, 'task')} for the rows' own tools, dry run: {_statuses(report)}.\n")
    shares = {
        "Right": report.right,
        "Wrong": report.wrong,
        "Asked": report.asked,
        "Elsewhere": report.elsewhere,
        "Needless": report.needless,
        "Another row's tool": report.other_tool,
    }
    _print_measures(report, shares)
    worst_first = sorted(report.misses, key=lambda miss: miss.verdict not in ("wrong", "needless"))
    _print_misses(worst_first, _print_call_miss, most_misses)


def format_share(share: Share | None) -> str:
    return f"{share.rate:.1%} ({share.count:,} of {share.total:,})" if share else ""


def _statuses(report: Report | CallReport) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in report.statuses.items())


def _print_measures(report: Report | CallReport, shares: dict[str, Share | None]) -> None:
    rows = [(name, format_share(share)) for name, share in shares.items() if share]
    if report.model_latency_ms:
        rows.append(("Used a model", format_share(report.used_model)))
    for name, latency in (("Latency", report.latency_ms), ("Latency with a model", report.model_latency_ms)):
        if latency:
            rows.append((name, ", ".join(f"{measure} {value:,.0f} ms" for measure, value in latency.items())))
    print_table(("MEASURE", "VALUE"), rows)


def _print_misses(misses: list[M], print_one: Callable[[M], None], most: int) -> None:
    if misses:
        print("\nMisses:")
    for miss in misses[:most]:
        print_one(miss)
    if (more := len(misses) - most) > 0:
        print(f"\n{more:,} more are left out. --json lists them all.")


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
    if miss.expected_steps and ("input" in miss.wrong or miss.verdict == "wrong"):
        wanted = " + ".join(f"{step.capability} {json_text(step.input | step.output)}" for step in miss.expected_steps)
    got = " + ".join(map(_describe_step, miss.plan))
    fault = f"wrong {' and '.join(miss.wrong)}" if miss.wrong else miss.verdict
    print(f"\nline {miss.line}, {fault}: {one_line(miss.text)}")
    print(f"  expected: {one_line(wanted) or 'no steps'}{f', {miss.expected_status}' if miss.expected_status else ''}")
    print(f"  got:      {one_line(got) or 'no steps'}, {miss.status}{', revised' if miss.revised else ''}")
    if miss.message:
        print(f"            {one_line(miss.message)}")


def _print_call_miss(miss: CallMiss) -> None:
    wanted = f"no call of {miss.tool}" if miss.accepted is None else f"{miss.tool} {json_text(miss.accepted)}"
    print(f"\nline {miss.line}, {miss.verdict}: {one_line(miss.text)}")
    print(f"  expected: {one_line(wanted)}")
    print(f"  got:      {one_line(' + '.join(map(_describe_step, miss.plan))) or 'no steps'}, {miss.status}")
    for note in filter(None, [miss.message, *miss.warnings]):
        print(f"            {one_line(note)}")


def _describe_step(step: dict[str, Any]) -> str:
    given = f" {json_text(step['input'])}" if step["capability"] else ""
    return f"{step.get('kind', step['capability'])}{given}{' (not taken)' if step.get('not_taken') else ''}"
