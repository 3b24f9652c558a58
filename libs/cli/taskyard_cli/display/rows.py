"""A task's steps as rows, from its events and its Result. A loop is one row, and so are its undos."""

import itertools
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from taskyard import Event, Result
from taskyard.contract.errors import Error
from taskyard.contract.result import Pause, PlanStep, StepResult
from taskyard.journal.progress import Progress, StepProgress, StepStatus, status_of
from taskyard.journal.step_state import UNDO_SUFFIX
from taskyard.journal.waits import Wait
from taskyard_cli.display.events import ROLES, describe_input, why_not_taken
from taskyard_cli.display.text import counted, some_of
from taskyard_cli.display.waits import summarize_pauses

Reader = Callable[[Mapping[str, Any]], Awaitable[bytes]]
"""Fetches a field that is too large for its event."""

_MOST_NAMED = 3
_ENDED: tuple[StepStatus, ...] = ("completed", "reused", "failed", "skipped", "cancelled", "not_taken")


@dataclass
class Tally:
    """Where a loop's items stand, or the undos of one step. A change costs the same however many there are."""

    statuses: dict[str, StepStatus] = field(default_factory=dict)
    counts: Counter[StepStatus] = field(default_factory=Counter)
    failed: list[str] = field(default_factory=list)

    def set(self, name: str, status: StepStatus) -> None:
        if (before := self.statuses.get(name)) == status:
            return
        if before:
            self.counts[before] -= 1
        self.statuses[name] = status
        self.counts[status] += 1
        if status == "failed":
            self.failed.append(name)

    @property
    def unfinished(self) -> int:
        """How many ended without success."""
        return self.counts["failed"] + self.counts["skipped"] + self.counts["cancelled"]

    def remarks(self) -> list[str]:
        counts = {
            "waiting": self.counts["waiting"],
            "skipped": self.counts["skipped"] + self.counts["cancelled"],
            f"failed: {some_of(self.failed, _MOST_NAMED)}": self.counts["failed"],
        }
        return [f"{count:,} {words}" for words, count in counts.items() if count]


@dataclass
class Row:
    id: str
    kind: str
    input: str = ""
    status: StepStatus = "pending"
    tool: str = ""
    code: str = ""
    message: str = ""
    """That of its error, or why it waits or was not taken."""
    revision: str = ""
    """Why the step is being tried again."""
    tally: Tally | None = None
    """For a loop that has begun, and for undos."""
    total: int | None = None
    """How many items a loop has, if its events are known."""
    not_taken: int = 0
    done: int = 0
    is_undo: bool = False
    calls_tool: bool = True

    @property
    def progress(self) -> str:
        """How far its items or its undos have come. One undo needs no count."""
        if self.tally is None or (self.is_undo and list(self.tally.statuses) == [self.id.removesuffix(UNDO_SUFFIX)]):
            return ""
        if self.is_undo:
            first = f"{self.tally.counts['completed']:,} of {len(self.tally.statuses):,} undone"
        elif self.total is None:
            first = f"{counted(self.done, 'item')} done"
        else:
            first = f"{self.done:,} of {counted(self.total, 'item')} done"
        return ", ".join([first, *([f"{self.not_taken:,} not taken"] if self.not_taken else []), *self.tally.remarks()])


class PlanRows:
    """Give it a task's events in order, and then its Result."""

    def __init__(self, read: Reader) -> None:
        self.status = "planning"
        self.rows: dict[str, Row] = {}
        self.waits: dict[str, Wait] = {}
        """By step, item or undo."""
        self.is_undoing = False
        """Whether the task has stopped for its undos to run."""
        self._progress = Progress(read)
        self._model_steps: set[str] = set()
        """The planner's own calls to a model, which the Result does not show."""

    @property
    def pauses(self) -> list[Pause]:
        return [pause for wait in self.waits.values() for pause in wait.pauses]

    @property
    def is_paused(self) -> bool:
        """Whether the task sleeps or waits for a signal, and has nothing else to do meanwhile."""
        return self._progress.is_idle and any(wait.pauses for wait in self.waits.values())

    async def add(self, event: Event) -> None:
        if event["type"] == "taskyard.finish":
            return  # `end` shows that.
        self.is_undoing |= event["type"] == "taskyard.stop"
        if event["type"] in ("taskyard.plan", "taskyard.stop"):
            self.status = "undoing" if self.is_undoing else "running"
        # Items come first, since their loop's row counts them.
        for step in sorted(await self._progress.add(event), key=lambda step: step.loop is None):
            if step.wait:
                self.waits[step.shown.id] = step.wait
            else:
                self.waits.pop(step.shown.id, None)
            if step.undoes:
                self._set_undo(step.undoes, step.shown, step.status, step.error, _message(step)).tool = step.tool or ""
            elif step.loop:
                self._tally(self.rows[step.loop]).set(step.shown.id, step.status)
            else:
                self._set_step(step, event)

    def end(self, result: Result) -> None:
        """The Result can arrive before the events do, and has the last word."""
        self.status = "undoing" if self.is_undoing and not result.finished else result.status
        self.rows = {name: row for name, row in self.rows.items() if name not in self._model_steps}
        for step in result.plan:
            row = self._row(step)
            if outcome := result.results.get(step.id):
                self._set_outcome(row, step, outcome)
            elif pauses := [each for each in result.pauses if (each.task_id, each.step) == (result.task_id, step.id)]:
                row.status, row.message = "waiting", summarize_pauses(pauses)
            elif result.finished:
                row.status = "pending"
        for name, outcome in result.undone.items():
            undo = PlanStep(name, outcome.tool or "undo", {}, [])
            self._set_undo(name, undo, status_of(outcome), outcome.error, "").tool = outcome.tool or ""

    def _row(self, step: PlanStep) -> Row:
        if step.id not in self.rows:
            self.rows[step.id] = Row(
                step.id, kind_of(step), describe_input(step.input), calls_tool=bool(step.capability)
            )
        return self.rows[step.id]

    def _tally(self, row: Row) -> Tally:
        row.tally = row.tally or Tally()
        return row.tally

    def _set_step(self, step: StepProgress, event: Event) -> None:
        if step.role:
            self._model_steps.add(step.shown.id)
            name = ROLES.get(step.role, step.role)
            self.rows.setdefault(step.shown.id, Row(name, name))
        row = self._row(step.shown)
        row.status, row.tool, row.code = step.status, step.tool or "", step.error.code if step.error else ""
        if event["type"] == "taskyard.not_taken":
            row.message = why_not_taken(event["data"])
        elif step.status != "not_taken":
            row.message = _message(step)
        if event["type"] == "taskyard.revise":
            row.revision = f"{event['data']['action']}: {event['data']['reason']}"
        if step.items:
            tally, (ended, row.total), row.not_taken = self._tally(row), step.items, step.items_not_taken
            row.done = ended - row.not_taken - tally.unfinished
            if step.status == "running" and tally.counts["waiting"] and not tally.counts["running"]:
                row.status = "waiting"

    def _set_outcome(self, row: Row, step: PlanStep, outcome: StepResult) -> None:
        was_not_taken = row.status == "not_taken"
        row.status, row.tool, row.code = status_of(outcome), outcome.tool or "", ""
        if outcome.error:
            row.code, row.message = outcome.error.code, ""  # The answer has the message.
        elif step.wait and outcome.success:
            row.message = f"sent by {outcome.output['by']}" if outcome.output["received"] else "timed out"
        elif not was_not_taken:
            row.message = ""
        if step.for_each is not None and outcome.output:
            row.tally, row.done = Tally(), len(outcome.output["items"])
            failed = ((each["index"], "failed") for each in outcome.output.get("failed", ()))
            skipped = ((index, "skipped") for index in outcome.output.get("skipped", ()))
            for index, status in itertools.chain[tuple[int, Any]](failed, skipped):
                row.tally.set(f"{step.id}[{index}]", status)

    def _set_undo(self, name: str, undo: PlanStep, status: StepStatus, error: Error | None, message: str) -> Row:
        key = top_step(name) + UNDO_SUFFIX
        row = self.rows.setdefault(key, Row(key, undo.capability or "undo", is_undo=True))
        if "." in name:
            row.kind, row.calls_tool = "undos", False  # A sub-task's steps each have their own.
        (tally := self._tally(row)).set(name, status)
        if not row.progress:
            row.status, row.code, row.message = status, error.code if error else "", message
            row.input = describe_input(undo.input) or row.input
        else:
            row.status, row.input = _status_of_all(tally), ""
        return row


def kind_of(step: PlanStep) -> str:
    """A step's capability, or else a word for what it does."""
    if step.for_each is not None:
        return f"{step.capability} (loop)" if step.capability else "loop"
    if step.wait:
        return "question" if step.wait.question else "wait"
    return step.capability or ("sub-task" if step.sleep is None else "sleep")


def top_step(name: str) -> str:
    """The step of the plan that an item, an undo or a sub-task's step belongs to."""
    return re.split(r"[.\[]", name, maxsplit=1)[0]


def _status_of_all(tally: Tally) -> StepStatus:
    if tally.counts["pending"] == len(tally.statuses):
        return "pending"
    if sum(tally.counts[status] for status in _ENDED) < len(tally.statuses):
        return "waiting" if tally.counts["waiting"] else "running"
    return "failed" if tally.unfinished else "completed"


def _message(step: StepProgress) -> str:
    if (wait := step.wait) is None:
        return step.error.message if step.error else ""
    if wait.approvals:
        return "needs an operator's approval"
    return summarize_pauses(wait.pauses) if wait.pauses else f"waiting for {wait.reason}"
