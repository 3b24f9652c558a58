"""Prints a batch's Results, and shows how far it has come."""

import sys
from collections import Counter
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from taskyard.contract.result import UNFINISHED
from taskyard_cli.batch.pipeline import ResultLine
from taskyard_cli.display.output import say, write_out
from taskyard_cli.display.text import counted, plain
from taskyard_cli.exits import SUCCESS, exit_code_of_status


class Report:
    def __init__(self, name: str, total: int) -> None:
        self.total = total
        self.statuses: Counter[str] = Counter()
        self._name = name
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[failed]} failed"),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task(name, total=total, failed=0)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @property
    def failed(self) -> int:
        ended = ((status, count) for status, count in self.statuses.items() if status not in UNFINISHED)
        return sum(count for status, count in ended if exit_code_of_status(status) != SUCCESS)

    @property
    def unfinished(self) -> int:
        return sum(self.statuses[status] for status in UNFINISHED)

    def say(self, message: str) -> None:
        if self._bar.disable:
            say(message)
        else:
            self._bar.console.out(plain(message), highlight=False)  # Above the bar, with no command cut into lines.

    def add(self, result: ResultLine) -> None:
        self.statuses[result.status] += 1
        self._bar.update(self._task, advance=1, failed=self.failed)
        if sys.stdout.isatty() and not self._bar.disable:
            # On one screen, the line has to go above the bar, or the bar is drawn over it.
            self._bar.console.out(result.line.decode(), end="", highlight=False)
        else:
            write_out(result.line)

    def summary(self) -> str:
        counts = "".join(f", {count:,} {status}" for status, count in self.statuses.most_common())
        return f"Batch {self._name}: {self.statuses.total():,} of {counted(self.total, 'task')}{counts}."
