"""Reads the table `tasks`, for the verb `list` and for the planner's expiry of finished tasks."""

import re
from typing import get_args

import sqlalchemy as sa
from sqlalchemy import Engine

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.messages import ExpiredReply, ExpiredRequest, ExpiredTask, ListRequest, encode
from taskyard.contract.result import Status, TaskPage, TaskSummary
from taskyard_auditor import times
from taskyard_auditor.chain.records import storable
from taskyard_auditor.query import task_events
from taskyard_auditor.query.messages import PAGE_BYTES
from taskyard_auditor.storage.database import in_lists, writing
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.schema import tasks, workflow_runs
from taskyard_auditor.storage.summary import exact_id, sealed_through

_EXPIRED_TASKS = 256
_STATUSES = get_args(Status)
_CURSOR = re.compile(r"(-?[0-9]{1,18})\.([^\0]*)")


def list_tasks(engine: Engine, request: ListRequest) -> TaskPage:
    newest_first = sa.select(tasks).where(*_conditions(request)).order_by(tasks.c.started_at.desc(), tasks.c.run.desc())
    with engine.connect() as connection:
        rows = connection.execute(newest_first.limit(request.limit + 1)).all()
        starts = task_events.starts(connection, (row.run for row in rows))
        unfinished = {row.run: sealed_through(row.progress) for row in rows if row.finished_at is None}
        changes = task_events.last_changes(connection, unfinished)
    page: list[TaskSummary] = []
    size = 0
    for row in rows[: request.limit]:
        start = starts.get(row.run) or task_events.Start()
        task = TaskSummary(
            task_id=exact_id(row.task_id, row.progress),
            caller=row.caller,
            status=row.status,
            text=row.text,
            started_at=times.rfc3339(row.started_at),
            finished_at=None if row.finished_at is None else times.rfc3339(row.finished_at),
            trace_id=row.trace_id,
            updated_at=times.rfc3339(row.finished_at or changes.get(row.run, row.started_at)),
            thread_id=start.thread_id,
            correlation_id=start.correlation_id,
            parent_id=start.parent.task_id if start.parent else None,
        )
        size += len(encode(task)) + 1
        if page and size > PAGE_BYTES:
            break
        page.append(task)
    if len(page) == len(rows):
        return TaskPage(page, None)
    last = rows[len(page) - 1]
    return TaskPage(page, f"{last.started_at}.{last.run}")


def expired(engine: Engine, folder: AuditFolder, request: ExpiredRequest) -> ExpiredReply:
    """Drop the rows of the tasks that the planner has deleted, and name the next to delete. Their events stay."""
    before = int(min(max(request.before * 1e6, times.EARLIEST), times.LATEST))
    oldest = (
        sa.select(tasks.c.caller, tasks.c.task_id, tasks.c.run, tasks.c.progress)
        # A task starts before it finishes. Saying so lets the index end the search.
        .where(tasks.c.started_at < before, tasks.c.finished_at < before, tasks.c.sealed)
        .order_by(tasks.c.started_at)
        .limit(_EXPIRED_TASKS)
    )
    if request.deleted:
        with writing(engine, folder) as connection:
            for runs in in_lists([storable(task.run) for task in request.deleted]):
                connection.execute(tasks.delete().where(tasks.c.run.in_(runs), tasks.c.sealed))
                # An auditor of the first release may have sealed the task's end.
                connection.execute(workflow_runs.delete().where(workflow_runs.c.run.in_(runs)))
    with engine.connect() as connection:
        rows = connection.execute(oldest).all()
    return ExpiredReply(
        tasks=[ExpiredTask(caller=row.caller, task_id=exact_id(row.task_id, row.progress), run=row.run) for row in rows]
    )


def _conditions(request: ListRequest) -> list[sa.ColumnElement[bool]]:
    conditions: list[sa.ColumnElement[bool]] = [tasks.c.started_at.is_not(None)]
    if request.owner is not None:
        conditions.append(tasks.c.caller == storable(request.owner))
    if request.status is not None:
        if request.status not in _STATUSES:
            problem = f"status is {request.status[:100]!r}. Use one of: {', '.join(_STATUSES)}."
            raise TaskyardError("invalid_input", problem + did_you_mean(request.status, _STATUSES))
        conditions.append(tasks.c.status == request.status)
    if request.since is not None:
        conditions.append(tasks.c.started_at >= times.parse_time("since", request.since))
    if request.active_since is not None:
        earliest = times.parse_time("active_since", request.active_since)
        conditions.append(tasks.c.finished_at.is_(None) | (tasks.c.finished_at >= earliest))
    if request.cursor:
        if not (cursor := _CURSOR.fullmatch(request.cursor)):
            raise TaskyardError("invalid_input", "cursor is not one that `list` gave. Leave it out to start again.")
        conditions.append(sa.tuple_(tasks.c.started_at, tasks.c.run) < (int(cursor[1]), cursor[2]))
    return conditions
