"""Prints the rows of `list` as a table."""

from collections.abc import Sequence
from datetime import datetime

from taskyard import TaskSummary
from taskyard_cli.display.output import print_table, say
from taskyard_cli.display.text import one_line

_HEADINGS = ("TASK", "CALLER", "STATUS", "STARTED", "TITLE", "LABELS", "PARENT", "ERROR")


def print_tasks(tasks: Sequence[TaskSummary], *, with_caller: bool, to_stderr: bool = False) -> None:
    """A column that is empty in every row is left out."""
    rows = [_row(task, with_caller) for task in tasks]
    kept = [index for index, column in enumerate(zip(*rows, strict=True)) if any(column)]
    cells = ([row[index] or "-" for index in kept] for row in rows)
    print_table([_HEADINGS[index] for index in kept], cells, say if to_stderr else print)


def whose_only(owner: str | None) -> str:
    """What to add after "no task was found", so that an operator does not take it for the whole mesh."""
    return "" if owner else " Only your own were searched. An operator can add --owner '*'."


def warn_if_behind(is_behind: bool) -> None:
    if is_behind:
        say("warning: The auditor is behind the journal, so the latest tasks and changes may be missing.")


def _row(task: TaskSummary, with_caller: bool) -> tuple[str, ...]:
    return (
        task.task_id,
        task.caller if with_caller else "",
        "queued" if task.queued else task.status,
        datetime.fromisoformat(task.started_at).astimezone().strftime("%Y-%m-%d %H:%M:%S"),
        one_line(task.title or task.text or "-", 50),
        one_line(" ".join(f"{name}={value}" for name, value in task.labels.items()), 50),
        task.parent or "",
        one_line(f"{task.error.code}: {task.error.message}", 100) if task.error else "",
    )
