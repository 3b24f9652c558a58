"""Reads the table `workflow_runs`, for the verb `workflows` and for a gauge."""

import re

import sqlalchemy as sa
from sqlalchemy import Engine

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.runs import OpenRun, RunCount, RunsPage, RunsRequest
from taskyard_auditor.chain.records import storable
from taskyard_auditor.query.messages import PAGE_BYTES
from taskyard_auditor.storage.schema import tasks
from taskyard_auditor.storage.schema import workflow_runs as runs
from taskyard_auditor.storage.summary import exact_id

_CURSOR = re.compile(r"([^\0-]*)-([^\0]*)")


def list_runs(engine: Engine, request: RunsRequest) -> RunsPage:
    def matching(column: sa.Column[str], value: str | None, *, by_index: bool = False) -> list[sa.ColumnElement[bool]]:
        # SQLite has no statistics, and would take a column's index though every row matched. An expression has none.
        compared = column if by_index or engine.dialect.name != "sqlite" else column + ""
        return [] if value is None else [compared == storable(value)]

    of_agent = matching(runs.c.agent, request.agent)
    of_owner = matching(runs.c.caller, request.owner, by_index=not request.waiting_for_code)
    listed = (
        sa.select(runs, tasks.c.task_id, tasks.c.progress)
        .join_from(runs, tasks, runs.c.run == tasks.c.run)
        .where(*of_agent, *of_owner, *_conditions(request))
        .order_by(runs.c.run, runs.c.step)
    )
    page = RunsPage(owner=request.owner)
    with engine.connect() as connection:
        rows = connection.execute(listed.limit(request.limit + 1)).all()
        if not request.cursor:
            page.counts = _counts(connection, [*of_agent, *matching(runs.c.caller, request.owner)])
    size = len(encode(page))
    for row in rows[: request.limit]:
        run = OpenRun(
            caller=row.caller,
            task_id=exact_id(row.task_id, row.progress),
            step=row.step,
            agent=row.agent,
            workflow=row.workflow,
            version=row.version,
            differs=row.differs,
        )
        size += len(encode(run)) + 1
        if page.runs and size > PAGE_BYTES:
            break
        page.runs.append(run)
    if len(page.runs) < len(rows):
        last = rows[len(page.runs) - 1]
        page.cursor = f"{last.run}-{last.step}"
    return page


def read_gauges(engine: Engine) -> dict[str, float]:
    waiting = sa.select(sa.func.count(runs.c.run.distinct())).where(runs.c.waits_for_code == sa.true())
    with engine.connect() as connection:
        return {"tasks_waiting_for_code": connection.scalar(waiting) or 0}


def _counts(connection: sa.Connection, own: list[sa.ColumnElement[bool]]) -> list[RunCount]:
    group = (runs.c.agent, runs.c.workflow, runs.c.version)
    counted = sa.select(*group, sa.func.count(), sa.func.count().filter(runs.c.waits_for_code))
    return [
        RunCount(agent=agent, workflow=workflow, version=version, open=count, waiting_for_code=waiting)
        for agent, workflow, version, count, waiting in connection.execute(
            counted.where(*own).group_by(*group).order_by(*group)
        )
    ]


def _conditions(request: RunsRequest) -> list[sa.ColumnElement[bool]]:
    conditions: list[sa.ColumnElement[bool]] = []
    if request.waiting_for_code:
        conditions.append(runs.c.waits_for_code == sa.true())
    if request.cursor:
        if not (cursor := _CURSOR.fullmatch(request.cursor)):
            raise TaskyardError("invalid_input", "cursor is not one that a page gave. Leave it out to start again.")
        conditions.append(sa.tuple_(runs.c.run, runs.c.step) > (cursor[1], cursor[2]))
    return conditions
