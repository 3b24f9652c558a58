"""The control verb `queued`. It reads the task queues themselves, one after another and a page at a time."""

import asyncio
import contextlib
import math
import re
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from taskyard.bus import jetstream, partitions
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.labels import composed
from taskyard.contract.messages.queued import QueuedPage, QueuedRequest
from taskyard.contract.parsing import named_id, named_labels, named_retry, parse_task
from taskyard.contract.result import TaskSummary
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.needs import steps_in
from taskyard.contract.task import Task
from taskyard.contract.times import read_time
from taskyard.journal.store import Journal
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.queues import QueuedTask, read_ahead
from taskyard_planner.api.request import Request, Verbs

verbs = Verbs()

_PAGE_SECONDS = 0.25
"""A page takes no more of the queue after this long, since a Client asks again after a second."""
_READ_SECONDS = 10
"""Indexing a long queue's ids can outlast a request. The next page then goes on with the same messages."""
_TITLE_CHARS = 200
_CURSOR = re.compile(r"[0-9]{1,3}(\.[0-9]{1,18}){2}")


class _Place(NamedTuple):
    """How far the pages have come."""

    partition: int = 0
    after: int = 0
    last: int = 0
    """The queue's last sequence when it was reached, so that a caller who goes on sending cannot keep the search up."""


class _Start(msgspec.Struct):
    labels: dict[str, str] | None = None


@verbs.add("queued")
async def queued(request: Request[QueuedRequest]) -> QueuedPage:
    asked, bus, end = request.body, request.bus, monotonic() + _PAGE_SECONDS
    subject = subjects.submit(await request.owner(asked.owner, everyone=True))
    if asked.cursor and not _CURSOR.fullmatch(asked.cursor):
        raise TaskyardError("invalid_input", "cursor is not one that `queued` gave. Leave it out to start again.")
    place = _Place(*map(int, asked.cursor.split("."))) if asked.cursor else _Place()
    search, streams = _Search(request), [each.tasks for each in (await partitions.in_use(bus)).partitions]
    while place.partition < len(streams) and not search.page.cursor:
        stream, search.is_past_until = streams[place.partition], False
        last = place.last or (await jetstream.call(bus, f"STREAM.INFO.{stream}"))["state"]["last_seq"]
        after = place.after
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                after = await read_ahead(bus, stream, subject, after, last, search.consider)
        has_more = after < last and (after == place.after or not search.is_past_until)
        place = _Place(place.partition, after, last) if has_more else _Place(place.partition + 1)
        if place.partition < len(streams) and (search.page.tasks or monotonic() > end):
            search.page.cursor = ".".join(map(str, place))
    return search.page


class _Search:
    """Gathers a page of the queued tasks that pass the filters."""

    def __init__(self, request: Request[QueuedRequest]) -> None:
        self.page = QueuedPage([], None)
        self.is_past_until = False
        """A queue is in order of time, so the rest of it need not be read."""
        self._asked = asked = request.body
        self._bus = request.bus
        self._queues = request.context.queues
        self._is_selective = bool(asked.labels or asked.capability or asked.since)
        self._settings = request.context.settings
        self._labels = composed(asked.labels)
        self._since = -math.inf if asked.since is None else read_time("since", asked.since, now()).timestamp()
        self._until = math.inf if asked.until is None else read_time("until", asked.until, now()).timestamp()

    async def consider(self, message: QueuedTask) -> None:
        self.is_past_until |= message.stored_at >= self._until
        if not (self._since <= message.stored_at < self._until and subjects.is_caller(message.caller)):
            return
        retry_of = named_retry(message.body)
        labels = await self._inherited_labels(message.caller, retry_of) | named_labels(message.body)
        if not self._labels <= composed(labels):
            return
        if await Journal(self._bus, message.caller, message.task_id).last_event():
            return  # A message stays in the queue while its task runs, and `list` has that task.
        if self._is_selective and named_id(message.body):
            first = await self._queues.find_task(message.caller, message.task_id)
            if first and first.id != message.id:
                return  # An id belongs to its first message, which the filters may not choose.
        try:
            task = parse_task(message.body, self._settings)
        except TaskyardError:
            task = Task()
        steps = [step for step, _ in steps_in(task.steps)]
        capabilities = list(dict.fromkeys(step.capability for step in steps if step.capability))
        wanted = self._asked.capability
        if wanted and normalize_name(wanted) not in map(normalize_name, capabilities):
            self.page.undecided += bool(task.text or retry_of or any(step.task and step.task.text for step in steps))
        elif self._asked.text is not None:
            self.page.undecided += 1
        else:
            title = task.text or task.template or ", ".join(capabilities) or message.task_id
            row = TaskSummary(
                task_id=message.task_id,
                caller=message.caller,
                status="running",
                text=task.text and task.text[:_TITLE_CHARS],
                started_at=f"{datetime.fromtimestamp(message.stored_at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
                finished_at=None,
                trace_id="",
                thread_id=task.thread_id,
                title=" ".join(title.split())[:_TITLE_CHARS],
                labels=labels,
                retry_of=retry_of,
                queued=True,
            )
            self.page.tasks.append(row)

    async def _inherited_labels(self, caller: str, retry_of: str | None) -> dict[str, str]:
        start = await Journal(self._bus, caller, retry_of).first_event() if retry_of else None
        return (msgspec.json.decode(start.data, type=_Start).labels if start and start.seq == 1 else None) or {}
