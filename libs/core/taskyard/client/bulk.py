"""Chooses many tasks by the filters of `list`, and cancels or retries exactly those.

It sends the ordinary request for each task, so that the policy and the audit see each one.
"""

import asyncio
import heapq
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict

from taskyard.client.connection import Connection
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages.queued import QueuedPage
from taskyard.contract.result import UNFINISHED, Result, Selection, TaskOutcome, TaskPage, TaskSummary

Action = Literal["cancel", "retry"]

MOST_TASKS = 10_000
_PAGE_ROWS = 500
_AT_ONCE = 16
_START_SECONDS = 20
"""How long a retry is given to be accepted or refused, beyond any wait for its end."""
_NEVER = "9999-12-31"
_FAILED = ("failed", "partial")


class Filters(TypedDict, total=False):
    """A task must pass them all."""

    labels: Mapping[str, str] | None
    text: str | None
    """Words, or an id."""
    capability: str | None
    status: str | None
    parent: str | None
    since: str | None
    until: str | None
    owner: str | None


class Named(Protocol):
    """A task that was chosen, such as a row of a Selection."""

    @property
    def task_id(self) -> str: ...
    @property
    def caller(self) -> str: ...
    @property
    def parent(self) -> str | None: ...
    @property
    def queued(self) -> bool: ...


class _Client(Protocol):
    caller: str

    async def submit(self, task: Mapping[str, Any]) -> str: ...
    async def get(self, task_id: str) -> Result: ...
    async def cancel(self, task_id: str, *, owner: str | None = None) -> Result: ...


class Chooser:
    """Works out which tasks an action would touch."""

    def __init__(self, connection: Connection, most: int = MOST_TASKS) -> None:
        self._connection = connection
        self._caller = connection.caller
        self._most = most
        self._is_behind = False
        self._warnings: list[str] = []

    async def choose(self, action: Action, filters: Filters, limit: int | None) -> Selection:
        if action not in ("cancel", "retry"):
            raise TaskyardError("invalid_input", f"The action is {action!r}. Use cancel or retry.")
        if unknown := filters.keys() - Filters.__annotations__.keys():
            known = ", ".join(Filters.__annotations__)
            raise TaskyardError("invalid_input", f"There is no filter {min(unknown)!r}. Use: {known}.")
        if limit is not None and not 1 <= limit <= self._most:
            raise TaskyardError("invalid_input", f"limit is {limit}. Give a number from 1 to {self._most:,}.")
        count = limit or self._most + 1
        filters = {**filters, "labels": dict(filters.get("labels") or {})}
        tasks = await (self._to_cancel if action == "cancel" else self._to_retry)(filters, count)
        if len(tasks) > self._most:
            advice = "Narrow the filters, or give a limit to take the oldest ones first."
            raise TaskyardError("too_large", f"Over {self._most:,} tasks match, and that is the most at once. {advice}")
        return Selection(tasks, self._is_behind, self._warnings)

    async def _to_cancel(self, filters: Filters, count: int) -> list[TaskSummary]:
        if (status := filters.get("status")) not in (None, *UNFINISHED):
            raise TaskyardError("invalid_input", f"Only running and waiting tasks can be cancelled, not {status!r}.")
        # The queue comes first, so that a task which leaves it meanwhile is in the listing.
        queued = await self._queued(filters, count) if status != "waiting" and filters.get("parent") is None else []
        # One listing, since between two a task could go from one status to the other, and be missed.
        return _oldest([*await _first(self._rows(filters, active_since=_NEVER), count), *queued], count)

    async def _queued(self, filters: Filters, count: int) -> list[TaskSummary]:
        """The oldest tasks that match and have not begun. The auditor knows nothing of these."""
        asked = {name: value for name, value in filters.items() if name not in ("status", "parent")}
        page, undecided = QueuedPage([], ""), 0
        found: list[TaskSummary] = []
        while page.cursor is not None:
            try:
                page = await self._connection.request_as(QueuedPage, "queued", **asked, cursor=page.cursor)
            except TaskyardError as error:
                if error.code != "not_found":
                    raise
                self._warnings.append("Queued tasks may be missing, since a planner of an earlier release answered.")
                break
            found += page.tasks
            undecided += page.undecided
            if len(found) >= count and len(found := _oldest(found, count)) == count:
                asked["until"] = found[-1].started_at  # No later task is needed, so no queue is read beyond this.
        if undecided:
            tasks = f"{undecided:,} queued task{'s' if undecided > 1 else ''}"
            advice = "Choose them by label, caller or time, or try again later."
            self._warnings.append(f"{tasks} may match too, which shows only once a task has begun. {advice}")
        return found

    async def _to_retry(self, filters: Filters, count: int) -> list[TaskSummary]:
        if (status := filters.get("status")) in UNFINISHED:
            raise TaskyardError("invalid_input", f"A task that is {status} cannot be retried. Wait, or cancel it.")
        if filters.get("owner") not in (None, self._caller):
            raise TaskyardError("invalid_input", "Only a task's own caller can retry it: it runs with their scopes.")
        retries = self._rows({"since": filters.get("since")}, retries=True)
        retried = {row.retry_of: row.started_at async for row in retries if row.status != "planned"}

        def is_wanted(row: TaskSummary) -> bool:
            # An id can be used again, so a retry counts only if it came later. A parent's retry covers its sub-tasks.
            is_open = retried.get(row.task_id, "") < row.started_at and row.parent == filters.get("parent")
            return is_open and not row.erased

        found: list[TaskSummary] = []
        for each in _FAILED if status is None else [status]:
            found += await _first(
                (row async for row in self._rows({**filters, "status": each}) if is_wanted(row)), count
            )
        return sorted(found, key=lambda row: row.started_at)[:count]

    async def _rows(self, filters: Filters, **more: Any) -> AsyncIterator[TaskSummary]:
        page = TaskPage([], "")
        while page.cursor is not None:
            paging = {"order": "oldest", "limit": _PAGE_ROWS, "cursor": page.cursor}
            page = await self._connection.request_as(TaskPage, "list", **filters, **more, **paging)
            self._is_behind |= page.is_behind
            for row in page.tasks:
                yield row


async def cancel_each(client: _Client, tasks: Sequence[Named], report: Callable[[TaskOutcome], None]) -> None:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def cancel(task: Named) -> None:
        try:
            async with slots:
                result = await client.cancel(task.task_id, owner=task.caller)
        except TaskyardError as error:
            report(_outcome(task, False, error=error.error))
        else:
            report(_outcome(task, result.status in ("cancelled", *UNFINISHED), result))

    chosen = unique(tasks)
    # Each task that ends makes room for a queued one to begin, so those are cancelled first.
    await asyncio.gather(*(cancel(task) for task in chosen if task.queued))
    for generation in _parents_first([task for task in chosen if not task.queued]):
        await asyncio.gather(*map(cancel, generation))


async def retry_each(
    client: _Client, tasks: Sequence[Named], report: Callable[[TaskOutcome], None], *, force: bool, wait: float
) -> None:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def follow(retry_id: str) -> Result:
        """The retry's Result once it has ended or needs a person, or once it has begun and the wait is over."""
        until, pause = time.monotonic() + wait, 0.02
        result = Result(task_id=retry_id, status="running", waiting_for="planner")
        while True:
            try:
                async with slots:
                    result = await client.get(retry_id)
            except TaskyardError as error:
                if error.code not in ("not_found", "unavailable"):  # It is stored, so a planner will come to it.
                    raise
            if result.status != "running" or time.monotonic() >= until + (0 if result.trace_id else _START_SECONDS):
                return result
            await asyncio.sleep(pause := min(2 * pause, 1))

    async def retry(task: Named) -> None:
        try:
            if task.caller != client.caller:
                raise TaskyardError("denied", f"Only {task.caller} can retry it, since it runs with their scopes.")
            async with slots:
                retry_id = await client.submit({"task_id": uuid.uuid4().hex, "retry_of": task.task_id, "force": force})
            result = await follow(retry_id)
        except TaskyardError as error:
            report(_outcome(task, False, error=error.error))
        else:
            is_refused = result.status == "rejected"
            report(_outcome(task, False, error=result.error) if is_refused else _outcome(task, True, result, retry_id))

    await asyncio.gather(*map(retry, unique(tasks)))


def unique(tasks: Sequence[Named]) -> list[Named]:
    try:
        found = list({(task.caller, task.task_id): task for task in tasks}.values())
    except (AttributeError, TypeError):
        raise TaskyardError("invalid_input", "Give the `tasks` of a preview or of a page of `list`, not ids.") from None
    if len(found) > MOST_TASKS:
        raise TaskyardError("too_large", f"There are {len(found):,} tasks, and the most at once is {MOST_TASKS:,}.")
    return found


def in_order(outcomes: Iterable[TaskOutcome], tasks: Sequence[Named]) -> list[TaskOutcome]:
    by_task = {(outcome.caller, outcome.task_id): outcome for outcome in outcomes}
    return [by_task[key] for task in unique(tasks) if (key := (task.caller, task.task_id)) in by_task]


def _parents_first(tasks: list[Named]) -> Iterable[list[Named]]:
    """A parent whose sub-task was cancelled first would take that for a failure, and might run further steps."""
    yield [task for task in tasks if task.parent is None]
    left = [task for task in tasks if task.parent is not None]
    while left:
        names = {(task.caller, task.task_id) for task in left}
        later = [task for task in left if (task.caller, task.parent) in names]
        if len(later) == len(left):  # Only made-up rows can be each other's parents.
            break
        yield [task for task in left if (task.caller, task.parent) not in names]
        left = later
    yield left


def _oldest(rows: list[TaskSummary], count: int) -> list[TaskSummary]:
    """The oldest tasks, each by the first of its rows."""
    by_task = {(row.caller, row.task_id): row for row in reversed(rows)}
    return heapq.nsmallest(count, reversed(by_task.values()), key=lambda row: row.started_at)


async def _first(rows: AsyncIterator[TaskSummary], count: int) -> list[TaskSummary]:
    found: list[TaskSummary] = []
    while len(found) < count and (row := await anext(rows, None)):
        found.append(row)
    return found


def _outcome(
    task: Named, done: bool, result: Result | None = None, retry_id: str | None = None, error: Error | None = None
) -> TaskOutcome:
    outcome = TaskOutcome(task_id=task.task_id, caller=task.caller, done=done, retry_id=retry_id, error=error)
    if result:
        outcome.status, outcome.error, outcome.warnings = result.status, result.error, result.warnings
    return outcome
