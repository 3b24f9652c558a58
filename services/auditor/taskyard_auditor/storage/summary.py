"""Folds a task's events into its row in `tasks`. The result is the same in whatever order they come.

That is why it cannot use the journal's fold, which needs every event in order. It keeps no step's status.
"""

import operator
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from taskyard.journal import facts
from taskyard.telemetry.tracing import parse_trace
from taskyard_auditor.chain.records import NUL_STAND_IN, UNREADABLE_ERRORS, Record, exact_subject, storable
from taskyard_auditor.storage.asking import Asking, Request, StepRequests
from taskyard_auditor.storage.database import in_lists, upsert_rows
from taskyard_auditor.storage.schema import tasks, workflow_runs
from taskyard_auditor.storage.workflow_runs import Run, WorkflowRuns, rows_of

_TEXT_CHARS = 200
_INDEXED_CHARS = 256
"""PostgreSQL refuses a row whose entry in an index is over 2,704 bytes."""

_START = facts.EVENT_TYPES[facts.Start]
_FINISH = facts.EVENT_TYPES[facts.Finish]

_columns = operator.itemgetter(*tasks.c.keys())
_known = sa.select(tasks).where(tasks.c.run.in_(sa.bindparam("runs", expanding=True)))


class FoldState(Struct, omit_defaults=True):
    """What the fold must remember between batches."""

    through: int = 0
    """Every event up to this `seq` is sealed."""
    ahead: set[int] = set()
    """The `seq` of each event that is sealed while an earlier one is still missing."""
    finish: int | None = None
    asking: Asking | None = None
    """None while the task asks nothing, and nothing must be kept for events that are late."""
    approvals: dict[str, tuple[int, bool]] = {}
    """What earlier releases stored in place of `asking`, by `<step>` or `<step>.<sub-task>`."""
    task_id: str | None = None
    """The exact id, if its column cannot hold it."""
    workflows: WorkflowRuns | None = None
    """None while no workflow is under way, and nothing must be kept for events that are late."""

    def __post_init__(self) -> None:
        for key, (seq, is_open) in self.approvals.items():
            step, _, subtask = key.partition(".")
            self.asking = self.asking or Asking()
            self.asking.steps.setdefault(step, StepRequests()).approvals[subtask] = Request(seq, is_open)
        self.approvals = {}


class _Data(Struct):
    text: str | None = None
    traceparent: str | None = None
    status: str = "failed"


class Summary(Struct):
    run: str
    caller: str
    task_id: str
    status: str = "running"
    text: str | None = None
    trace_id: str = ""
    started_at: int | None = None
    finished_at: int | None = None
    sealed: bool = False
    """Whether every event from `start` to `finish` is in the audit."""
    progress: FoldState = msgspec.field(default_factory=FoldState)

    @classmethod
    def begin(cls, run: str, record: Record) -> "Summary":
        summary = cls(run, record.caller[:_INDEXED_CHARS], record.task_id)
        if NUL_STAND_IN in record.task_id:
            summary.progress.task_id = exact_subject(record)
        return summary

    def add(self, *records: Record) -> None:
        progress = self.progress
        asking, workflows = progress.asking or Asking(), progress.workflows or WorkflowRuns()
        for record in records:
            self._add(record, asking, workflows)
        asking.forget(progress.through)
        workflows.forget(progress.through)
        progress.workflows = workflows if progress.finish is None and workflows != WorkflowRuns() else None
        if progress.finish is None:
            self.status = "waiting" if asking.is_waiting else "running"
        progress.asking = asking if progress.finish is None and asking != Asking() else None
        self.sealed = progress.finish is not None and progress.through >= progress.finish

    @property
    def open_runs(self) -> dict[str, Run]:
        return self.progress.workflows.open() if self.progress.workflows else {}

    def _add(self, record: Record, asking: Asking, workflows: WorkflowRuns) -> None:
        progress = self.progress
        progress.ahead.add(record.seq)
        while progress.through + 1 in progress.ahead:
            progress.through += 1
            progress.ahead.remove(progress.through)
        if record.type == _START:
            data = _read(record)
            trace = parse_trace(data.traceparent)
            self.text = data.text and shorten(storable(data.text))
            self.trace_id = trace.trace_id if trace else ""
            self.started_at = record.time
        elif record.type == _FINISH:
            self.status = storable(_read(record).status)[:_INDEXED_CHARS]
            self.finished_at, progress.finish = record.time, record.seq
        elif progress.finish is None:
            asking.add(record, progress.task_id or self.task_id, is_in_order=record.seq <= progress.through)
            workflows.add(record, is_in_order=record.seq <= progress.through)

    def to_row(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"progress": msgspec.json.encode(self.progress).decode()}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Summary":
        fields: dict[str, Any] = row | {"progress": msgspec.json.decode(row["progress"], type=FoldState)}
        return cls(**fields)


def exact_id(task_id: str, progress: str) -> str:
    """A task's id as its caller gave it, from the columns `task_id` and `progress`."""
    if NUL_STAND_IN not in task_id:
        return task_id
    return msgspec.json.decode(progress, type=FoldState).task_id or task_id


def sealed_through(progress: str) -> int:
    """The `seq` up to which every event of a task is in the audit, from the column `progress`."""
    return msgspec.json.decode(progress, type=FoldState).through


def summaries(connection: sa.Connection, runs: Sequence[str]) -> dict[str, Summary]:
    """Those of the runs that have a row."""
    return {
        row["run"]: Summary.from_row(dict(row))
        for some in in_lists(runs)
        for row in connection.execute(_known, {"runs": some}).mappings()
    }


def update_tasks(connection: sa.Connection, records: Sequence[Record]) -> list[tuple[Summary, list[Record]]]:
    """Bring the tables `tasks` and `workflow_runs` up to date with records that have not been stored before.

    It gives each task that they changed, with its records.
    """
    by_run: dict[str, list[Record]] = {}
    for record in records:
        if (run := _run_of(record)) is not None:
            by_run.setdefault(run, []).append(record)
    known = summaries(connection, list(by_run))
    updated = []
    stale: list[str] = []
    fresh: list[dict[str, Any]] = []
    for run, own in by_run.items():
        summary = known.get(run) or Summary.begin(run, own[0])
        updated.append((summary, own))
        before = summary.open_runs
        summary.add(*own)
        if (after := summary.open_runs) != before:
            stale.append(run)
            fresh += rows_of(run, summary.caller, after)
    upsert_rows(connection, tasks, [_columns(summary.to_row()) for summary, _ in updated])
    for runs in in_lists(stale):
        connection.execute(workflow_runs.delete().where(workflow_runs.c.run.in_(runs)))
    if fresh:
        connection.execute(workflow_runs.insert(), fresh)
    return updated


def _run_of(record: Record) -> str | None:
    """The run that a record belongs to. None if it is not one of a task's numbered events."""
    run, _, seq = record.id.partition("-")
    return run if 0 < record.seq < 2**63 and seq == str(record.seq) else None


def _read(record: Record) -> _Data:
    try:
        return msgspec.json.decode(record.data, type=_Data)
    except UNREADABLE_ERRORS:
        return _Data()


def shorten(text: str, most: int = _TEXT_CHARS) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
