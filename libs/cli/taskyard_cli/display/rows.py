"""A task's steps as rows, from its events and its Result. A loop is one row, and so are its undos.

A workflow's calls are rows below it, of which only some are listed if they are many.
"""

import itertools
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from taskyard import Event, Result
from taskyard.client.following import notes_in
from taskyard.contract.errors import Error, some_of
from taskyard.contract.result import Pause, PlanStep, ProgressNote, StepNote, StepResult
from taskyard.journal.progress import Progress, StepProgress, StepStatus, status_of
from taskyard.journal.step_state import UNDO_SUFFIX
from taskyard.journal.waits import Wait
from taskyard_cli.display.events import ROLES, describe_input, describe_note, why_not_taken
from taskyard_cli.display.text import counted
from taskyard_cli.display.waits import summarize_pauses

Reader = Callable[[Mapping[str, Any]], Awaitable[bytes]]
"""Fetches a field that is too large for its event."""

_MOST_NAMED = 3
_DROPPED = "no longer awaited"
_ENDED: tuple[StepStatus, ...] = ("completed", "reused", "failed", "skipped", "cancelled", "not_taken", "dropped")


@dataclass
class Tally:
    """Where a loop's items stand, a workflow's calls, or the undos of one step. Any change takes constant time."""

    statuses: dict[str, StepStatus] = field(default_factory=dict)
    counts: Counter[StepStatus] = field(default_factory=Counter)
    failed: list[str] = field(default_factory=list)
    open: dict[str, None] = field(default_factory=dict)

    def set(self, name: str, status: StepStatus) -> None:
        if (before := self.statuses.get(name)) == status:
            return
        if before:
            self.counts[before] -= 1
        self.statuses[name] = status
        self.counts[status] += 1
        if status == "failed":
            self.failed.append(name)
        if status in _ENDED:
            self.open.pop(name, None)
        else:
            self.open[name] = None

    def telling(self, most: int) -> list[str]:
        """Up to `most` names: those that are open, then the latest that failed, and then the latest of all."""
        names: list[str] = []
        # The tree is drawn by another thread, and each slice is taken in one go.
        for some in (self.open, self.failed[: -most - 1 : -1], reversed(self.statuses)):
            names += itertools.islice(some, most)
        return list(dict.fromkeys(names))[:most]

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
    note: str = ""
    """What it last said of its progress."""
    workflow: "Row | None" = field(default=None, repr=False, compare=False)
    """Set for a workflow's call."""
    calls: Tally = field(default_factory=Tally)
    position: int = 0

    @property
    def name(self) -> str:
        """Its id, less that of its workflow."""
        return self.id.removeprefix(f"{self.workflow.id}.") if self.workflow else self.id

    def calls_left_out(self, most: int) -> str:
        """For a workflow with over `most` calls: where they all stand."""
        if (count := len(self.calls.statuses)) <= most:
            return ""
        done = self.calls.counts["completed"] + self.calls.counts["reused"]
        return ", ".join([f"{done:,} of {count:,} calls done", *self.calls.remarks(), f"{most:,} shown"])

    @property
    def is_caught(self) -> bool:
        """Whether it is a call that failed, and its workflow has not."""
        return self.status == "failed" and self.workflow is not None and self.workflow.status != "failed"

    @property
    def remark(self) -> str:
        if self.is_caught and self.workflow and self.workflow.status == "completed":
            return "the workflow went on"
        return "" if self.status in _ENDED else self.note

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
        """Those of the plan's own steps."""
        self.calls: dict[str, Row] = {}
        """Those of workflows' calls, but for a workflow that is an item or an undo."""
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
    def is_waiting(self) -> bool:
        """Whether the task sleeps, or waits for a signal or a turn, and has nothing else to do meanwhile."""
        return self._progress.is_idle and bool(self.pauses)

    @property
    def is_paused(self) -> bool:
        """Whether the task sleeps or waits for a signal, and has nothing else to do meanwhile."""
        return self.is_waiting and not any(pause.queue for pause in self.pauses)

    def listed(self, most_calls: int, rows: Iterable[Row] | None = None) -> list[Row]:
        """Each row, and after a workflow, up to `most_calls` of its calls."""
        found = []
        for row in list(self.rows.values()) if rows is None else rows:
            calls = sorted((self.calls[name] for name in row.calls.telling(most_calls)), key=lambda row: row.position)
            found += [row, *self.listed(most_calls, calls)]
        return found

    def set_note(self, step: str, note: StepNote | ProgressNote) -> None:
        """A note of an item or of an undo shows on the row that stands for them all."""
        if row := self.rows.get(step) or self.calls.get(step):
            row.note = describe_note(note)
        elif row := self.rows.get(top_step(step) + UNDO_SUFFIX * self.is_undoing):
            row.note = f"{step}: {describe_note(note)}"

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
            elif self._has_row(step.shown):
                self._set_step(step, event)
        for note in notes_in(event):
            self.set_note(note.step, note)

    def end(self, result: Result) -> None:
        """The Result can arrive before the events do, and has the last word."""
        self.status = "undoing" if self.is_undoing and not result.finished else result.status
        self.rows = {name: row for name, row in self.rows.items() if name not in self._model_steps}
        pauses_of: dict[str, list[Pause]] = {}
        for pause in (each for each in result.pauses if each.task_id == result.task_id):
            pauses_of.setdefault(pause.step, []).append(pause)
        for step in result.plan:
            row = self._row(step)
            if outcome := result.results.get(step.id):
                self._set_outcome(row, step, outcome)
            elif pauses := pauses_of.get(step.id):
                row.status, row.message = "waiting", summarize_pauses(pauses)
            elif result.finished:
                row.status = "pending"
            self._count_call(row)
        for name, note in result.progress.items():
            self.set_note(name, note)
        for name, outcome in result.undone.items():
            undo = PlanStep(name, outcome.tool or "undo", {}, [])
            self._set_undo(name, undo, status_of(outcome), outcome.error, "").tool = outcome.tool or ""

    def _row(self, step: PlanStep) -> Row:
        rows = self.calls if step.workflow else self.rows
        if step.id not in rows:
            row = Row(step.id, kind_of(step), describe_input(step.input), calls_tool=bool(step.capability))
            if step.workflow:
                row.workflow, row.position = self.rows.get(step.workflow) or self.calls[step.workflow], len(rows)
            rows[step.id] = row
        return rows[step.id]

    def _has_row(self, step: PlanStep) -> bool:
        if step.workflow is None or step.workflow in self.calls:
            return True
        return step.workflow in self.rows and not self.rows[step.workflow].is_undo

    def _count_call(self, row: Row) -> None:
        """Count a call in its workflow, which is waiting while all its open calls are."""
        if row.status in ("running", "waiting") and row.calls.statuses and row.id not in self.waits:
            only_waits = 0 < row.calls.counts["waiting"] == len(row.calls.open)
            row.status = "waiting" if only_waits else "running"
        if workflow := row.workflow:
            workflow.calls.set(row.id, row.status)
            self._count_call(workflow)

    def _tally(self, row: Row) -> Tally:
        row.tally = row.tally or Tally()
        return row.tally

    def _set_step(self, step: StepProgress, event: Event) -> None:
        if step.role:
            self._model_steps.add(step.shown.id)
            name = ROLES.get(step.role, step.role)
            self.rows.setdefault(step.shown.id, Row(name, name))
        row = self._row(step.shown)
        row.status, row.tool = step.status, "" if step.shown.local else step.tool or ""
        row.code = step.error.code if step.error and step.status != "dropped" else ""
        if event["type"] == "taskyard.not_taken":
            row.message = why_not_taken(event["data"])
        elif step.status != "not_taken":
            row.message = _message(step)
        if event["type"] == "taskyard.revise" and event["data"]["action"] != "replay":
            row.revision, row.note = f"{event['data']['action']}: {event['data']['reason']}", ""
        if step.items:
            tally, (ended, row.total), row.not_taken = self._tally(row), step.items, step.items_not_taken
            row.done = ended - row.not_taken - tally.unfinished
            if step.status == "running" and tally.counts["waiting"] and not tally.counts["running"]:
                row.status = "waiting"
        self._count_call(row)

    def _set_outcome(self, row: Row, step: PlanStep, outcome: StepResult) -> None:
        was_not_taken = row.status == "not_taken"
        row.status, row.tool, row.code = status_of(outcome), "" if step.local else outcome.tool or "", ""
        if row.status == "dropped":
            row.message = _DROPPED
        elif outcome.error:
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
    if step.local is not None:
        return "local step" if step.local in step.id else f"local step {step.local!r}"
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
    if step.status == "dropped":
        return _DROPPED
    if (wait := step.wait) is None:
        return step.error.message if step.error else ""
    if wait.approvals:
        return "needs an operator's approval"
    return summarize_pauses(wait.pauses) if wait.pauses else f"waiting for {wait.reason}"
