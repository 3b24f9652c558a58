"""Tells a planner which runs an erasure covers, and where else their content is, also once their journals are gone."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct, field
from sqlalchemy import Connection, Engine

from taskyard.contract.messages.attempts import step_key
from taskyard.contract.messages.erasure import FindReply, FindRequest, Holders, Run, Survey, SurveyRequest, Why
from taskyard.journal import facts
from taskyard.journal.state import undo_run
from taskyard_auditor.chain.erasures import proof_in
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, storable
from taskyard_auditor.storage import heads, schema
from taskyard_auditor.storage.database import in_lists
from taskyard_auditor.storage.links import Kind, as_column, events_of, name, read_start, run_in
from taskyard_auditor.storage.schema import events, links

_RUNS = 200
_SCAN_ROWS = 100_000
_EVENTS = 1000
_THREAD_TASKS = 200
_DISPATCH, _OBSERVE, _FINISH = (facts.EVENT_TYPES[kind] for kind in (facts.Dispatch, facts.Observe, facts.Finish))
_PLAN = facts.EVENT_TYPES[facts.Plan]
_Row = sa.Row[*tuple[Any, ...]]


class _Tool(Struct):
    name: str = ""
    agent: str = ""


class _Route(Struct):
    tools: list[_Tool] = []


class _Data(Struct):
    step: str = ""
    attempt: int = 0
    agent: str | None = None
    subtask: str | None = None
    driver: str = ""
    status: str = ""
    queued_at: float = math.inf
    routes: dict[str, _Route] | None = None
    refs: dict[str, msgspec.Raw] = {}


class _Event(Struct):
    seq: int = 0
    subject: str = ""
    data: _Data = field(default_factory=_Data)


def find(engine: Engine, request: FindRequest) -> FindReply:
    """A page of the runs that match, oldest first."""
    before = round(request.before * 1e6)
    with engine.connect() as connection:
        if request.task_id is not None:
            names = [name("id", request.owner or "", request.task_id)]
        elif request.holders:
            return _find_holders(connection, request, request.holders, before)
        else:
            names = [name("label", *label) for label in request.labels.items()]
        first, *others = names
        matching = sa.select(links).where(links.c.name == first, links.c.position > request.cursor)
        for other in others:
            also = schema.links.alias()
            matching = matching.where(sa.exists().where(also.c.name == other, also.c.position == links.c.position))
        if request.owner is not None:
            matching = matching.where(links.c.caller == as_column(request.owner))
        if request.task_id is not None:
            matching = matching.where(links.c.time < before)
        rows = connection.execute(matching.order_by(links.c.position).limit(_RUNS)).all()
        runs = [run_in(row) for row in rows if row.time < before or _queued_at(connection, row) < request.before]
    return FindReply(runs=runs, cursor=rows[-1].position if len(rows) == _RUNS else None)


def _queued_at(connection: Connection, link: _Row) -> float:
    start = connection.scalar(sa.select(events.c.body).where(events.c.position == link.position))
    return _read(start or "").data.queued_at


def count_events(engine: Engine, run: Run) -> int:
    with engine.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).where(events_of(storable(run.run)))) or 0


def survey(engine: Engine, request: SurveyRequest) -> Survey:
    run, found = request.run, Survey()
    page = sa.select(events.c.id, events.c.type, events.c.body).where(events_of(storable(run.run)))
    page = page.where(events.c.id > request.cursor).order_by(events.c.id).limit(_EVENTS)
    with engine.connect() as connection:
        rows = connection.execute(page).all()
        for _, kind, body in rows:
            event = _read(body)
            found.is_erased &= proof_in(body) is not None
            if event.data.subtask and event.data.subtask not in found.subtasks:
                found.subtasks.append(event.data.subtask)
            if event.data.driver:
                found.message = max(found.message, (event.seq, event.data.driver))
            if event.seq == 1:
                found.first_message = event.data.driver
            if kind == _DISPATCH and event.data.agent:
                found.claims += _claims(run, event.data)
        for some in in_lists([name("id", run.caller, each) for each in found.subtasks]):
            found.children += map(run_in, connection.execute(sa.select(links).where(links.c.name.in_(some))))
        if not request.cursor:
            _add_related(connection, request, found)
    found.cursor = rows[-1].id if len(rows) == _EVENTS else None
    return found


def _claims(run: Run, dispatch: _Data) -> Iterator[str]:
    for sent_under in (run.run, undo_run(run.run)) if ".undo" in dispatch.step else (run.run,):
        yield f"{dispatch.agent}.{step_key(run.caller, run.task_id, sent_under, dispatch.step)}-{dispatch.attempt}"


def _add_related(connection: Connection, request: SurveyRequest, found: Survey) -> None:
    run = request.run

    def links_of(kind: Kind, value: str, *conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
        return sa.select(links).where(links.c.name == name(kind, run.caller, value), *conditions)

    def linked(kind: Kind, value: str, *conditions: sa.ColumnElement[bool], most: int | None = None) -> list[_Row]:
        return list(connection.execute(links_of(kind, value, *conditions).order_by(links.c.position).limit(most)))

    namesakes = linked("id", run.task_id)
    if (own := next((row for row in namesakes if row.run == run.run), None)) is None:
        return
    # An id can be used again once its task has expired. A task that names it means the last that began before it.
    its_time = [links.c.time < row.time for row in namesakes if row.time > own.time]
    its_time += [links.c.time >= own.time for row in namesakes if row.time < own.time]
    found.related += [("retry", run_in(row)) for row in linked("retry", run.task_id, *its_time)]
    body = connection.scalar(sa.select(events.c.body).where(events.c.id == f"{storable(run.run)}-1"))
    if body is None:  # The retention has cut its first events, which may have named some of its sub-tasks.
        found.children += map(run_in, linked("parent", run.task_id, *its_time, most=_EVENTS))
        return
    start = read_start(body)
    parent = start.parent.task_id if start.parent else None
    sources: dict[Why, str | None] = {"parent": parent, "retried": start.retry_of}
    for why, task_id in sources.items():
        if task_id is not None and (rows := linked("id", task_id)):
            earlier = [row for row in rows if row.time <= own.time] or rows[:1]
            found.related.append((why, run_in(earlier[-1])))
    if start.thread_id is not None and start.parent is None:
        found.thread_id = start.thread_id
        later = list(map(run_in, linked("thread", start.thread_id, links.c.time > own.time, most=_THREAD_TASKS)))
        # A yes or a follow-up runs with the inputs of an earlier task, which still has them.
        before = links_of("thread", start.thread_id, links.c.time <= own.time, links.c.run != run.run)
        nearest = connection.execute(before.order_by(links.c.position.desc()).limit(_THREAD_TASKS))
        found.related += [("thread", each) for each in (*map(run_in, nearest), *later)]
        if request.holders:
            found.copies = [each for each in later if _is_copy(connection, each.run, request.holders)]


def _find_holders(connection: Connection, request: FindRequest, holders: Holders, before: int) -> FindReply:
    cut = heads.stored_cut(connection)
    after = max(request.cursor, cut.position if cut else 0)
    is_dispatch = sa.and_(events.c.type == _DISPATCH, events.c.tool.in_(list(map(storable, holders.tools))))
    # A step that was denied or never reached has no dispatch, and its input is in the plan all the same.
    is_plan = sa.and_(events.c.type == _PLAN, events.c.body.contains(f'"{holders.agent}"', autoescape=True))
    rows = connection.execute(
        sa.select(events.c.position, events.c.id, events.c.body)
        .where(events.c.position > after, events.c.position <= after + _SCAN_ROWS)
        .where(events.c.caller == storable(request.owner or ""), is_dispatch | is_plan)
        .order_by(events.c.position)
        .limit(_RUNS)
    ).all()
    used = {row.id.partition("-")[0] for row in rows if proof_in(row.body) is None and _uses(row.body, holders)}
    began = sa.select(links).where(links.c.run.in_(used), links.c.kind == "id", links.c.time < before)
    reached = rows[-1].position if len(rows) == _RUNS else after + _SCAN_ROWS
    found = FindReply(cursor=reached if reached < heads.last_position(connection) else None)
    for run in map(run_in, connection.execute(began.order_by(links.c.position)).all()):
        if holders.holding is None or _holds(connection, run.run, holders):
            found.runs.append(run)
        elif not _has_completed(connection, run.run):
            found.unsure.append(run)
    return found


def _uses(body: str, holders: Holders) -> bool:
    """Whether a dispatch is to the agent, or a plan has one of its tools as a step's first choice."""
    data = _read(body).data
    first = (route.tools[0] for route in (data.routes or {}).values() if route.tools)
    return data.agent == holders.agent or any(
        each.agent == holders.agent and each.name in holders.tools for each in first
    )


def _holds(connection: Connection, run: str, holders: Holders) -> bool:
    """Whether a run has the text. An output that was too large for its event cannot be read, so it counts as a yes."""
    assert holders.holding is not None
    has_text = events.c.body.contains(holders.holding, autoescape=True)
    if connection.scalar(sa.select(sa.exists().where(events_of(run), has_text))):
        return True
    outputs = sa.select(events.c.body).where(events_of(run), events.c.type == _OBSERVE)
    outputs = outputs.where(events.c.tool.in_(list(map(storable, holders.tools))))
    return any("output" in _read(body).data.refs for body in connection.scalars(outputs).all())


def _is_copy(connection: Connection, run: str, holders: Holders) -> bool:
    """With no text to look for, that is a task which completed and ran nothing, so its answer is from its thread."""
    if holders.holding is not None:
        return _holds(connection, run, holders)
    if connection.scalar(sa.select(sa.exists().where(events_of(run), events.c.type == _DISPATCH))):
        return False
    return _has_completed(connection, run)


def _has_completed(connection: Connection, run: str) -> bool:
    finish = connection.scalar(sa.select(events.c.body).where(events_of(run), events.c.type == _FINISH))
    return finish is not None and _read(finish).data.status == "completed"


def _read(body: str) -> _Event:
    try:
        return msgspec.json.decode(body, type=_Event)
    except UNREADABLE_ERRORS:
        return _Event()
