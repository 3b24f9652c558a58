"""ListTasks. The auditor's rows are filtered, counted and sorted, and only the page's tasks are read in full.

It lists only the caller's own tasks, even for an operator, from whatever protocol, with the latest status first.
Queued and rejected tasks are left out. A page has 50 tasks by default and at most 100, and its token works on any
replica.
"""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from a2a.types import ListTasksRequest, ListTasksResponse, Task, TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import (
    ListTasksCursor,
    apply_history_length,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_history_length,
    validate_page_size,
)

from taskyard.client.admin import AdminClient
from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import TaskPage, TaskSummary
from taskyard_gateway.protocols.a2a.chain import CANCEL, TaskChain, later_id
from taskyard_gateway.protocols.a2a.views import STATES, task_view

_MOST_ROWS = 20_000
_ROWS_AT_ONCE = 500
_READS_AT_ONCE = 8
_PAGE_BYTES = 4 * 1024 * 1024
"""A page ends early once it has this much, since each task's artifacts may be large."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Entry(NamedTuple):
    """An A2A task, as the auditor knows it. The first two fields are its place in the order."""

    timestamp_ns: int
    id: str
    context_id: str
    state: int | None
    length: int
    """How many tasks its chain has."""


async def list_tasks(client: AdminClient, asked: ListTasksRequest) -> ListTasksResponse:
    validate_history_length(asked)
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    if asked.status not in TaskState.values():
        raise TaskyardError("invalid_input", f"status is {asked.status}, which is no TaskState.")
    after = _place_in(asked.page_token)
    entries = [each for each in _entries(await _rows(client, asked)) if _matches(each, asked)]
    left = sorted((each for each in entries if after is None or each[:2] < after), reverse=True)
    page, read = ListTasksResponse(page_size=size, total_size=len(entries)), 0
    while read < min(size, len(left)) and page.ByteSize() < _PAGE_BYTES:
        batch = left[read : min(read + _READS_AT_ONCE, size)]
        page.tasks.extend(filter(None, await asyncio.gather(*(_read(client, each, asked) for each in batch))))
        read += len(batch)
    if read < len(left):
        page.next_page_token = encode_list_tasks_cursor(ListTasksCursor(*left[read - 1][:2]))
    return page


def _place_in(token: str) -> tuple[int, str] | None:
    if not token:
        return None
    if not token.isascii() or (cursor := decode_list_tasks_cursor(token)) is None or cursor.timestamp_ns is None:
        raise TaskyardError("invalid_input", "pageToken is not one that ListTasks gave. Leave it out to start again.")
    return cursor.timestamp_ns, cursor.task_id


async def _rows(client: AdminClient, asked: ListTasksRequest) -> dict[str, TaskSummary]:
    """The caller's tasks that the request may be about, by id."""
    filters: list[dict[str, str]] = [{}]
    if asked.HasField("status_timestamp_after"):
        # A chain that has changed since then may begin with tasks that ended long before.
        filters = [{"active_since": asked.status_timestamp_after.ToJsonString()}, {"status": "needs_input"}]
    rows: dict[str, TaskSummary] = {}
    for each in filters:
        page = TaskPage([], "")
        while page.cursor is not None:
            page = await client.connection.request_as(TaskPage, "list", cursor=page.cursor, limit=_ROWS_AT_ONCE, **each)
            for row in page.tasks:
                rows.setdefault(row.task_id, row)
            if len(rows) > _MOST_ROWS:
                advice = "Narrow it with statusTimestampAfter, or use GET /job."
                raise TaskyardError("too_large", f"ListTasks looks through up to {_MOST_ROWS:,} tasks. {advice}")
    return rows


def _entries(rows: dict[str, TaskSummary]) -> list[_Entry]:
    """One entry for each chain. A sub-task is only a part of its parent."""
    entries, chained = [], set()
    for first in (row for row in rows.values() if row.parent_id is None):
        last = first
        for length in itertools.count(1):
            if last.status != "needs_input" or (later := rows.get(later_id(first.task_id, length))) is None:
                break
            chained.add((last := later).task_id)
        if last.updated_at is None:
            raise TaskyardError("unavailable", "ListTasks needs an auditor of this release. Upgrade it.")
        timestamp_ns = (datetime.fromisoformat(last.updated_at) - _EPOCH) // timedelta(microseconds=1) * 1000
        state = STATES.get("cancelled" if last.correlation_id == CANCEL else last.status)
        entries.append(_Entry(timestamp_ns, first.task_id, first.thread_id or first.task_id, state, length))
    return [each for each in entries if each.id not in chained]


def _matches(entry: _Entry, asked: ListTasksRequest) -> bool:
    return (
        asked.context_id in ("", entry.context_id)
        and asked.status in (TaskState.TASK_STATE_UNSPECIFIED, entry.state)
        and entry.timestamp_ns >= asked.status_timestamp_after.ToNanoseconds()
    )


async def _read(client: AdminClient, entry: _Entry, asked: ListTasksRequest) -> Task | None:
    """The task as it is now. None if it has just expired, or left the state that was asked for."""
    chain = TaskChain(client, entry.id)
    try:
        for _ in range(entry.length):
            await chain.read_next()
    except TaskyardError as error:
        if error.code != "not_found":
            raise
        return None
    task = task_view(chain)
    if not asked.include_artifacts:
        task.ClearField("artifacts")
    is_wanted = asked.status in (TaskState.TASK_STATE_UNSPECIFIED, task.status.state)
    return apply_history_length(task, asked) if is_wanted else None
