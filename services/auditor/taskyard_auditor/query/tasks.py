"""Reads the table `tasks`, for the verb `list` and for the planner's expiry of finished tasks."""

import re
from typing import Any, get_args

import msgspec
import sqlalchemy as sa
from sqlalchemy import Engine

from taskyard.contract.errors import Error, TaskyardError, did_you_mean
from taskyard.contract.messages import encode
from taskyard.contract.messages.listing import ExpiredReply, ExpiredRequest, ExpiredTask, ListRequest
from taskyard.contract.result import Status, TaskPage, TaskSummary
from taskyard_auditor import times
from taskyard_auditor.chain.records import storable
from taskyard_auditor.query import task_events
from taskyard_auditor.query.messages import PAGE_BYTES
from taskyard_auditor.storage.database import in_lists, writing
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.schema import listings, tasks, workflow_runs
from taskyard_auditor.storage.search import index, terms
from taskyard_auditor.storage.search.finding import Place, Search, find
from taskyard_auditor.storage.summary import exact_id, sealed_through

_EXPIRED_TASKS = 256
_MOST_COUNTED = 10_000
_STATUSES = get_args(Status)
_CURSOR = re.compile(r"(-?[0-9]{1,18})\.([^\0]*)")
_rows = (
    sa.select(tasks, listings.c.title, listings.c.labels, listings.c.error)
    .join_from(tasks, listings, listings.c.run == tasks.c.run)
    .where(tasks.c.run.in_(sa.bindparam("runs", expanding=True)))
)


def list_tasks(engine: Engine, request: ListRequest) -> TaskPage:
    search = _search(request)
    with engine.connect() as connection:
        runs = [place.run for place in find(connection, search, request.limit + 1)]
        by_run = {row.run: row for some in in_lists(runs) for row in connection.execute(_rows, {"runs": some})}
        rows = [by_run[run] for run in runs]
        starts = task_events.starts(connection, (row.run for row in rows))
        unfinished = {row.run: sealed_through(row.progress) for row in rows if row.finished_at is None}
        changes = task_events.last_changes(connection, unfinished)
        from_first = msgspec.structs.replace(search, after=None)
        total = len(find(connection, from_first, _MOST_COUNTED)) if request.count else msgspec.UNSET
    page: list[TaskSummary] = []
    size = 0
    for row in rows[: request.limit]:
        start = starts.get(row.run) or task_events.Start()
        task_id, parent = exact_id(row.task_id, row.progress), start.parent.task_id if start.parent else None
        task = TaskSummary(
            task_id=task_id,
            caller=row.caller,
            status=row.status,
            text=row.text,
            started_at=times.rfc3339(row.started_at),
            finished_at=None if row.finished_at is None else times.rfc3339(row.finished_at),
            trace_id=row.trace_id,
            updated_at=times.rfc3339(row.finished_at or changes.get(row.run, row.started_at)),
            thread_id=start.thread_id,
            correlation_id=start.correlation_id,
            parent_id=parent,
            title="(erased)" if start.is_erased else row.title or task_id,
            labels=msgspec.json.decode(row.labels) if row.labels else {},
            error=Error(**msgspec.json.decode(row.error)) if row.error else None,
            parent=parent,
            retry_of=start.retry_of,
            erased=start.is_erased,
        )
        size += len(encode(task)) + 1
        if page and size > PAGE_BYTES:
            break
        page.append(task)
    if len(page) == len(rows):
        return TaskPage(page, None, total=total)
    last = rows[len(page) - 1]
    return TaskPage(page, f"{last.started_at}.{last.run}", total=total)


def expired(engine: Engine, folder: AuditFolder, request: ExpiredRequest) -> ExpiredReply:
    """Drop the rows of the tasks that are deleted or lost, and name the next to look at. Their events stay."""
    before = int(min(max(request.before * 1e6, times.EARLIEST), times.LATEST))
    oldest = (
        sa.select(tasks.c.caller, tasks.c.task_id, tasks.c.run, tasks.c.progress, tasks.c.started_at)
        # A task starts before it finishes. Saying so lets the index end the search.
        .where(tasks.c.started_at < before)
        .order_by(tasks.c.started_at, tasks.c.run)
        .limit(_EXPIRED_TASKS)
    )
    unsealed = oldest.where(~tasks.c.sealed)
    if request.cursor:
        unsealed = unsealed.where(sa.tuple_(tasks.c.started_at, tasks.c.run) > request.cursor)
    if request.deleted or request.lost:
        with writing(engine, folder) as connection:
            _drop(connection, request.deleted, tasks.c.sealed)
            _drop(connection, request.lost)
    with engine.connect() as connection:
        ended = connection.execute(oldest.where(tasks.c.finished_at < before, tasks.c.sealed)).all()
        unfinished = connection.execute(unsealed).all()
    return ExpiredReply(
        tasks=list(map(_named, ended)),
        unfinished=list(map(_named, unfinished)),
        cursor=(unfinished[-1].started_at, unfinished[-1].run) if len(unfinished) == _EXPIRED_TASKS else None,
    )


def _named(row: "sa.Row[*tuple[Any, ...]]") -> ExpiredTask:
    return ExpiredTask(caller=row.caller, task_id=exact_id(row.task_id, row.progress), run=row.run)


def _drop(connection: sa.Connection, gone: list[ExpiredTask], *conditions: sa.ColumnElement[bool]) -> None:
    for runs in in_lists([storable(task.run) for task in gone]):
        is_gone = sa.and_(tasks.c.run.in_(runs), *conditions)
        index.remove(connection, connection.scalars(sa.select(tasks.c.run).where(is_gone)).all())
        connection.execute(tasks.delete().where(is_gone))
        # An auditor of the first release may have sealed the task's end.
        connection.execute(workflow_runs.delete().where(workflow_runs.c.run.in_(runs)))


def _search(request: ListRequest) -> Search:
    search = Search(terms=_terms(request), status=request.status, is_newest_first=request.order == "newest")
    if request.owner is not None:
        search.caller = storable(request.owner)
    if request.status is not None and request.status not in _STATUSES:
        problem = f"status is {request.status[:100]!r}. Use one of: {', '.join(_STATUSES)}."
        raise TaskyardError("invalid_input", problem + did_you_mean(request.status, _STATUSES))
    if request.since is not None:
        search.since = times.parse_time("since", request.since)
    if request.until is not None:
        search.until = times.parse_time("until", request.until)
    if request.active_since is not None:
        search.active_since = times.parse_time("active_since", request.active_since)
    if request.cursor:
        if not (cursor := _CURSOR.fullmatch(request.cursor)):
            raise TaskyardError("invalid_input", "cursor is not one that `list` gave. Leave it out to start again.")
        search.after = Place(int(cursor[1]), cursor[2])
    return search


def _terms(request: ListRequest) -> list[terms.Term]:
    found = [] if request.parent is None else [terms.of_field("parent", request.parent)]
    found += [terms.RETRY] if request.retries else []
    found += [terms.THREADED] if request.threaded else []
    found += [] if request.thread is None else [terms.of_field("thread", request.thread)]
    found += [terms.of_label(name, value) for name, value in request.labels.items()]
    if request.text is not None:
        if not (words := terms.of_query(request.text)):
            raise TaskyardError("invalid_input", "text is blank. Give words or an id, or leave it out.")
        found += words
    return found if request.capability is None else [*found, terms.of_capability(request.capability)]
