"""Carries out an order to erase. It is stored first, so that another planner goes on with it if this one cannot.

The auditor says what an order covers, since the journal may have expired. So the audit is erased last.

An order that is pending at a backup goes on after the restore. One by id or by label also reads the task queues, and
one by label the last day's rejections. One from a tool reads the whole audit, and erases a task that is still running,
such as the tool's own, once it has ended.
"""

import asyncio
import contextlib
import itertools
import logging
import uuid
from datetime import UTC, datetime

import msgspec

from taskyard.bus import jetstream
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.labels import composed
from taskyard.contract.messages.erasure import AuditErased, AuditErasure, Erasure, FindRequest, NamedTask, Run, Why
from taskyard.contract.result import Erased
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.erasure import removal
from taskyard_planner.adapters.erasure.family import Family, Member, UnfinishedError, ask_auditor, family_of, find_runs
from taskyard_planner.adapters.erasure.removal import Stores
from taskyard_planner.adapters.stores.erasures import ErasureStore, Order

log = logging.getLogger(__name__)

_WAIT_SECONDS = 10
"""How long whoever asked waits, before it is told that the erasure is pending."""
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5)
"""Between tries while someone waits. A task that has just ended takes a moment to be closed and sealed."""
_LONGEST_PAUSE_SECONDS = 300
_RUNS_AT_ONCE = 25
_UNDER_WAY = "It is under way."
_MOST_NAMED = 500
_MISSED = ("unfinished", "late")
"""A task that is left for one of these reasons makes an erasure `partial`."""


class Job:
    """One planner's try at an order."""

    def __init__(self, stores: Stores, order: Order) -> None:
        self.order = order
        self._stores = stores
        self._bus = stores.node.bus
        self._store = ErasureStore(self._bus)
        self._covered: dict[Run, Why] = {}
        self._left: dict[Run, Why] = {}
        self._queued: dict[Run, Why] = {}
        self._has_walked = False
        self._waits_for = _UNDER_WAY

    def report(self, *, is_done: bool) -> Erasure:
        left = {run: why for run, why in self._left.items() if run not in self._covered}
        begun = {(run.caller, run.task_id) for run in left}
        left |= {run: why for run, why in self._queued.items() if (run.caller, run.task_id) not in begun}
        # Those that decide the status come first, so that the limit on names never hides them.
        left = dict(sorted(left.items(), key=lambda each: each[1] not in _MISSED))
        is_partial = any(why in _MISSED for why in left.values())
        return Erasure(
            status="pending" if not is_done else "partial" if is_partial else "erased",
            count=len(self._covered),
            tasks=_named(self._covered),
            left=_named(left),
            reason=None if is_done else self._waits_for,
            before=self.order.before,
        )

    async def preview(self, seconds: float = _WAIT_SECONDS) -> Erasure:
        """What it would erase, as far as can be seen in the time."""
        more = None
        try:
            async with asyncio.timeout(seconds):
                await self._walk(erase=False)
                if not self.order.holders:
                    await self._search_queues(erase=False)
                    await self._walk(erase=False)
        except TimeoutError:
            if not (self._covered or self._has_walked):
                raise UnavailableError(f"No auditor answered in {seconds:g} s.") from None
            more = f"These were found in {seconds:g} s, and there may be more."
        if self.order.task_id is not None and (queued := next(iter(self._queued), None)):
            why: Why = "asked" if queued.task_id == self.order.task_id else "retry"
            raise UnfinishedError(NamedTask(queued.caller, queued.task_id, why))
        return msgspec.structs.replace(self.report(is_done=True), status="planned", reason=more)

    async def begin(self) -> Erasure:
        """Store the order and start on it. Give its report once it is done, or must wait."""
        await self.defer(self._stores.node.settings.lease_seconds)
        ended: asyncio.Future[bool] = asyncio.Future()

        async def work() -> None:
            is_done = False
            try:
                for pause in _PAUSES:
                    if is_done := await self._try(is_first=True):
                        break
                    await asyncio.sleep(pause)
            finally:
                ended.set_result(is_done)

        self._stores.node.spawn(work())
        await asyncio.wait([ended], timeout=_WAIT_SECONDS)
        return self.report(is_done=ended.done() and ended.result())

    async def defer(self, seconds: float, revision: int | None = None) -> bool:
        """Store the order, and keep other planners off it for so long. False if one has taken it first."""
        self.order.due = now() + seconds
        return await self._store.put(self.order, revision) is not None

    async def resume(self, revision: int) -> None:
        lease = self._stores.node.settings.lease_seconds
        if await self.defer(lease, revision) and not await self._try(is_first=False):
            log.info("An erasure that %s asked for is pending. %s", self.order.by, self._waits_for)
            await self.defer(min((now() - self.order.asked_at) / 10, _LONGEST_PAUSE_SECONDS))

    async def _try(self, *, is_first: bool) -> bool:
        try:
            if is_first and not self.order.holders:
                await self._walk(erase=True)
                await self._search_queues(erase=True)
            # A retry may have copied a task just before it was erased, so look again until nothing is new.
            while await self._walk(erase=True):
                pass
            await self._erase_in_audit(AuditErasure(by=self.order.by, compact=True))
            # A tool's order is tried once more, for a task that had read the content and not yet stored it.
            if not (is_first and self.order.holders):
                await self._store.remove(self.order)
        except jetstream.ConflictError:
            self._waits_for = "Another planner is erasing the same task."
        except Exception as error:  # The order stays whatever went wrong, and holds up no other.
            self._waits_for = self._stores.node.explain(error).message
        else:
            return True
        return False

    async def _walk(self, *, erase: bool) -> bool:
        """Go through all that the order covers, and say whether any of it still had content."""
        order, had_content = self.order, False
        known = set() if erase else set(self._covered)
        batch: list[Member] = []
        request = FindRequest(
            owner=self._searched, task_id=order.task_id, labels=order.labels, holders=order.holders, before=order.before
        )
        async for run, is_sure in find_runs(self._bus, request):
            if not is_sure:
                self._left.setdefault(run, "unsure")
            elif order.owner not in (None, run.caller):
                self._left[run] = "other_caller"
            elif run not in known and (family := await self._family_of(run, known, erase=erase)):
                known.update(member.run for member in family.members)
                self._covered.update((member.run, member.why) for member in family.members)
                self._left |= {other: why for why, other in family.left if other not in self._left}
                batch += (member for member in family.members if erase and not member.is_erased)
                had_content |= bool(batch)
                if len(batch) >= _RUNS_AT_ONCE:
                    await self._erase(batch)
                    batch = []
        await self._erase(batch)
        if order.task_id is not None and order.owner is not None:
            await self._cover_rejection(order.owner, order.task_id, erase=erase)
        if order.labels:
            await self._cover_labelled_rejections(erase=erase)
        self._has_walked = True
        return had_content

    async def _search_queues(self, *, erase: bool) -> None:
        """Name the tasks that are still queued, of which the auditor knows nothing, and delete copies of ended ones.

        A walk must come before, since a retry has the labels of its task. Another must follow, for the tasks that have
        left the queue meanwhile.
        """
        order, covered = self.order, [(run.caller, run.task_id) for run in self._covered if run.run]
        self._queued, self._waits_for, unfinished = {}, "The task queue is being searched.", 0
        async for message in self._stores.queues.find_related(self._searched, order.labels, covered):
            run = Run(caller=message.caller, task_id=message.task_id, run="")
            if order.owner not in (None, run.caller):
                self._queued[run] = "other_caller"
            elif (ended := await self._if_ended(run)) is None:
                self._queued[run] = "unfinished"
                if (unfinished := unfinished + 1) == _MOST_NAMED:
                    break
            # A copy can never run, since its id is taken. The task's own message stays until a planner closes the task.
            elif erase and message.id != ended.message_id:
                await message.ack()
        self._waits_for = _UNDER_WAY

    async def _if_ended(self, run: Run) -> State | None:
        journal = Journal(self._bus, run.caller, run.task_id)
        if (last := await journal.last_event()) is None or last.type != facts.EVENT_TYPES[facts.Finish]:
            return None
        await journal.read()
        return journal.state()

    async def _family_of(self, run: Run, known: set[Run], *, erase: bool) -> Family | None:
        order = self.order
        try:
            return await family_of(self._bus, run, order.holders, known)
        except UnfinishedError:
            if order.task_id is not None:
                raise
        self._left[run] = "unfinished"
        if order.holders and erase:  # The note is gone, so nobody could ask again.
            await later(self._stores, order, run.task_id)
        return None

    async def _erase(self, members: list[Member]) -> None:
        for member in members:
            await removal.require_closed(self._stores, member)
        for end in range(len(members), 0, -_RUNS_AT_ONCE):
            some = members[max(0, end - _RUNS_AT_ONCE) : end]
            for member in reversed(some):
                await removal.remove_run(self._stores, member, self._erased)
            await removal.remove_mentions(self._bus, [(each.run.caller, each.run.task_id) for each in some])
            # The audit goes last, since it is what says where the content is.
            await self._erase_in_audit(AuditErasure(by=self.order.by, runs=[each.run for each in some]))
            await self.defer(self._stores.node.settings.lease_seconds)

    async def _cover_labelled_rejections(self, *, erase: bool) -> None:
        """A rejected task has no events, so the auditor cannot name it."""
        order, wanted = self.order, composed(self.order.labels)
        async for caller, rejection, kept_at in self._stores.callers.rejections(self._searched):
            if not wanted <= composed(rejection.labels):
                continue
            run = Run(caller=caller, task_id=rejection.task_id, run="")
            if order.owner not in (None, caller):
                self._left[run] = "other_caller"
            elif kept_at < order.before:
                await self._cover_rejection(caller, rejection.task_id, erase=erase)
            else:  # It may have been queued before, and nothing says when.
                self._left[run] = "late"

    async def _cover_rejection(self, caller: str, task_id: str, *, erase: bool) -> None:
        if (rejection := await self._stores.callers.find_rejection(caller, task_id)) is None:
            return
        run = Run(caller=caller, task_id=task_id, run="")
        if not any((each.caller, each.task_id) == (caller, task_id) for each in self._covered):
            self._covered[run] = "asked"
        if erase and rejection.erased is None:
            await removal.remove_mentions(self._bus, [(caller, task_id)])
            await self._erase_in_audit(AuditErasure(by=self.order.by, rejected=[run]))
            await removal.remove_rejection(self._stores, caller, rejection, self._erased)

    async def _erase_in_audit(self, request: AuditErasure) -> None:
        request.through = self.order.holders.agent if self.order.holders else None
        count = (await ask_auditor(self._bus, subjects.AUDIT_ERASE, request, AuditErased)).count
        if metrics := self._stores.node.metrics:
            metrics.tasks_erased.inc(count)

    @property
    def _searched(self) -> str | None:
        """Labels are looked for under every caller, so that an operator hears of those that `owner` leaves out."""
        return None if self.order.labels and self.order.sees_all else self.order.owner

    @property
    def _erased(self) -> Erased:
        return Erased(self.order.by, f"{datetime.fromtimestamp(now(), UTC):%Y-%m-%dT%H:%M:%SZ}")


async def later(stores: Stores, order: Order, task_id: str) -> None:
    """Leave an order for a task that has not ended, to be carried out once it has."""
    name = uuid.uuid5(uuid.UUID(order.id), task_id).hex
    waiting = msgspec.structs.replace(order, id=name, task_id=task_id)
    await Job(stores, waiting).defer(stores.node.settings.lease_seconds / 2)


async def finish_pending(stores: Stores) -> None:
    """Go on with the stored orders that no planner is at."""
    while True:
        await asyncio.sleep(stores.node.settings.lease_seconds / 2)
        with contextlib.suppress(TaskyardError):
            async for order, revision in ErasureStore(stores.node.bus).all():
                if order.due <= now():
                    await Job(stores, order).resume(revision)


def _named(runs: dict[Run, Why]) -> list[NamedTask]:
    return [NamedTask(run.caller, run.task_id, why) for run, why in itertools.islice(runs.items(), _MOST_NAMED)]
