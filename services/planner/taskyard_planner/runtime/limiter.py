"""Gives queued steps their turns. One planner at a time does this, under a lease, while any step has a ticket.

The tickets are its only state, so another planner goes on from them. If two overlap, replicas still hold each limit.
"""

import asyncio
import contextlib
import logging
import math
from collections import Counter
from functools import partial

import msgspec

from taskyard.contract import limits
from taskyard.contract.errors import TaskyardError
from taskyard.journal.store import NewerReleaseError
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.engine.lines import Lines, Ticket, ToolId
from taskyard_planner.engine.planning.preflight import ToolIndex
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)

_STAND_BY_SECONDS = 0.5
"""How often a planner asks for the lease while another has it."""
_IDLE_LEASES = 3
"""After this long with no ticket it gives up the lease, so that an idle mesh writes nothing."""
_READ_AT_ONCE = 64


class Limiter:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._tickets = context.tickets
        self._lease_seconds = context.settings.lease_seconds
        self._wakeup = Wakeup()
        self._has_news = False
        self._lines = Lines()
        self._revisions: dict[str, int] = {}
        self._is_leading = False

    def waiting(self) -> Counter[ToolId]:
        """The steps that wait for each tool. It is empty on all planners but one."""
        return self._lines.waiting()

    async def run(self) -> None:
        await self._tickets.on_change(self._notice)
        while True:
            self._has_news = False
            try:
                if not await self._tickets.has_any():
                    await self._wait(self._lease_seconds)
                elif await self._lease(self._lease_seconds):
                    await self._lead()
                else:
                    await asyncio.sleep(_STAND_BY_SECONDS)
            except TaskyardError as error:
                log.debug("The limiter starts again. %s", error.message)
                await asyncio.sleep(_STAND_BY_SECONDS)

    async def resign(self) -> None:
        """Let another planner go on at once. Cancel `run` first."""
        if self._is_leading:
            with contextlib.suppress(TimeoutError, TaskyardError):
                async with asyncio.timeout(1):
                    await self._lease(-self._lease_seconds)

    async def _lease(self, seconds: float) -> bool:
        self._is_leading = await self._tickets.lease(self._context.node.instance, seconds) and seconds > 0
        return self._is_leading

    async def _lead(self) -> None:
        work = [asyncio.create_task(each()) for each in (self._serve, self._keep_lease, self._check_served)]
        try:
            done, _ = await asyncio.wait(work, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in work:
                task.cancel()
            self._lines, self._revisions = Lines(), {}
        await self.resign()

    async def _keep_lease(self) -> None:
        while self._is_leading:
            await asyncio.sleep(self._lease_seconds / 4)
            await self._lease(self._lease_seconds)

    async def _serve(self) -> None:
        context, read_to, busy_at, most = self._context, 0, monotonic(), math.inf
        while monotonic() - busy_at < _IDLE_LEASES * self._lease_seconds:
            self._has_news = False
            # At first it reads them all, since the last may hold a key. Later, a flood must not hold up the turns.
            read_to, most = await self._read(read_to, most), _READ_AT_ONCE
            pauses, index = await context.pauses.read(), await context.catalog.index()
            turns = self._lines.turns(now(), partial(_interval_of, index), lambda tool: pauses.holds(*tool))  # noqa: B023
            for ticket in turns.tickets:
                await self._send_turn(ticket)
            if self._lines.tickets:
                busy_at = monotonic()
            await self._wait(self._lease_seconds / 4, turns.next_at)

    async def _read(self, after: int, most: float) -> int:
        closed, count = [], 0
        async for after, ticket in self._tickets.read(after):  # noqa: B020
            if ticket:
                self._lines.put(ticket, now())
                self._revisions[ticket.id] = after
                if not ticket.is_open:
                    closed.append(self._revisions.pop(ticket.id))
            if (count := count + 1) >= most:
                self._has_news = True
                break
        for first in range(0, len(closed), _READ_AT_ONCE):
            await asyncio.gather(*map(self._tickets.delete, closed[first : first + _READ_AT_ONCE]))
        return after

    async def _send_turn(self, ticket: Ticket) -> None:
        turn = wakes.Turn(task_id=ticket.task_id, step=ticket.step, number=ticket.number)
        await self._context.queues.send_wake(ticket.caller, turn)

    async def _check_served(self) -> None:
        """Compare the tickets whose turn was long ago with their journals, so that no dead task holds a key."""
        while True:
            await asyncio.sleep(self._lease_seconds)
            long_ago = now() - self._lease_seconds
            for ticket_id in [each for each, at in self._lines.served.items() if at <= long_ago]:
                if ticket := self._lines.tickets.get(ticket_id):
                    with contextlib.suppress(NewerReleaseError):
                        await self._check(ticket, self._revisions[ticket_id])

    async def _check(self, ticket: Ticket, revision: int) -> None:
        journal = await self._context.recent.view(ticket.caller, ticket.task_id)
        await journal.read()
        state, due = journal.latest(), msgspec.structs.replace(ticket, waits=False, holds_key=False)
        self._context.recent.keep(journal)
        if (
            state
            and ticket.id.startswith(state.start.run)
            and (step := state.tool_steps.get(ticket.step))
            and step.place
        ):
            due = await self._tickets.ticket_of(state, step)
        if due != ticket:
            await self._tickets.put(due, revision)
        elif ticket.waits and ticket.id in self._lines.served:
            await self._send_turn(ticket)

    def _notice(self) -> None:
        self._has_news = True
        self._wakeup.set()

    async def _wait(self, seconds: float, until: float = math.inf) -> None:
        if not self._has_news:
            await self._wakeup.wait(seconds, until if until < math.inf else None)


def _interval_of(index: ToolIndex, tool: ToolId) -> float:
    """By the catalog as it is now, so that a new rate holds for the steps that already wait."""
    rate = next((each.rate for each in index.by_name.get(tool, ())), None)
    return limits.interval_of(rate) if rate else 0.0
