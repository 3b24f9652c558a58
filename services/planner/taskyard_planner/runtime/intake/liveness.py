"""Notices a planner that has died, and hands back what it held, so that its tasks need not wait out their lease.

A planner is dead once NATS has said for a moment that nobody listens on its subject. One that is only busy or frozen is
still connected, so nothing is taken from it. Whenever this cannot tell, the lease decides.

It cannot tell when a machine vanishes without closing its socket, while another planner is frozen, for a planner of an
earlier release, or while some client subscribes to `>` in the planners' account.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from functools import partial

from taskyard.contract.errors import TaskyardError
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.roster import Held
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)

ABSENT_SECONDS = 0.5
"""How long a planner may be without a connection. It takes half of that to make a new one."""
_ABSENT_IN_CLUSTER_SECONDS = 1.0
"""There it may have to find another server, which then has to tell the rest."""
_LOOK_SECONDS = 0.25
_PROBE_SECONDS = 1.0
_ANSWER_SECONDS = 5.0
"""For a planner to say what it holds. It may be busy with the tasks that have just been handed back."""


class Liveness:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._roster = context.roster
        self._me = context.node.instance
        self._lease_seconds = context.settings.lease_seconds
        self._members: dict[str, int] = {}
        self._read_again_at = 0.0
        self._dead_at: dict[str, float] = {}
        """For each planner that may be absent: from when that means that it has died."""
        self._wakeup = Wakeup()

    @contextlib.asynccontextmanager
    async def watching(self, held: Held) -> AsyncIterator[None]:
        """Be on the roster, and watch the others on it."""
        node = self._context.node
        async with self._roster.answering(held, self._notice_change):
            with contextlib.suppress(TaskyardError):  # With a full store, it must still run tasks. It joins later.
                await self._read_roster()
            node.bus.on_reconnect.add(self._excuse_all)
            watch = node.spawn(self._watch())
            try:
                yield
            finally:
                watch.cancel()
                node.bus.on_reconnect.discard(self._excuse_all)
                if revision := self._members.get(self._me):
                    with contextlib.suppress(TimeoutError, TaskyardError):
                        async with asyncio.timeout(1):
                            await self._roster.remove(revision)

    async def _watch(self) -> None:
        while True:
            try:
                if monotonic() >= self._read_again_at:
                    await self._read_roster()
                if dead := await self._find_dead():
                    await self._clear_up_after(dead)
            except TaskyardError as error:
                log.debug("Cannot tell whether a planner has died. %s", error.message)
            is_alone = self._members.keys() == {self._me}
            await self._wakeup.wait(max(self._read_again_at - monotonic() if is_alone else 0, _LOOK_SECONDS))

    async def _read_roster(self) -> None:
        """Read it, and join it if this planner is new or was taken for dead."""
        self._read_again_at = monotonic() + self._lease_seconds
        try:
            self._members = await self._roster.read()
            if self._me not in self._members:
                for subject in self._context.offers:  # It may have missed the news that its tasks were taken over.
                    self._context.journals.nudge_here(subject)
                self._members[self._me] = await self._roster.join()
        except TaskyardError:
            self._read_again_at = monotonic() + _PROBE_SECONDS
            raise
        self._dead_at = {planner: at for planner, at in self._dead_at.items() if planner in self._members}

    def _notice_change(self) -> None:
        self._read_again_at = 0.0
        self._wakeup.set()

    def _excuse_all(self) -> None:
        """NATS may have restarted, and so each planner gets a lease in which to come back."""
        self._dead_at = dict.fromkeys(self._members, monotonic() + self._lease_seconds)
        self._notice_change()

    async def _find_dead(self) -> list[str]:
        """The planners that have died, if it is for this one to act. Only the oldest that is connected does."""
        if self._me not in self._members:
            return []
        planners = list(self._members)
        older, newer = planners[: (place := planners.index(self._me))], planners[place + 1 :]
        for planner in older:
            if not await self._is_absent(planner):
                return []
        are_absent = await asyncio.gather(*map(self._is_absent, newer))
        absent = [*older, *(planner for planner, is_absent in zip(newer, are_absent, strict=True) if is_absent)]
        return absent if all(self._dead_at.get(planner, math.inf) <= monotonic() for planner in absent) else []

    async def _is_absent(self, planner: str) -> bool:
        """Whether NATS says that a planner is not connected. It raises if there is no word either way."""
        if await self._roster.ask(planner, seconds=_PROBE_SECONDS) is None:
            patience = _ABSENT_IN_CLUSTER_SECONDS if self._context.node.bus.is_clustered else ABSENT_SECONDS
            self._dead_at.setdefault(planner, monotonic() + patience)
            return True
        self._dead_at.pop(planner, None)
        return False

    async def _clear_up_after(self, dead: list[str]) -> None:
        context, lease = self._context, self._lease_seconds
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(lease):  # By then, NATS has delivered the rest again.
                for planner in dead:
                    await context.tickets.end_lease(planner)
                await context.queues.hand_back_orphans(partial(self._find_unheld, dead), timers_until=now() + lease)
        for planner in dead:
            log.info("The planner %s has died. What it held has been handed back.", planner)
            await self._roster.remove(self._members[planner])
            del self._members[planner]

    async def _find_unheld(self, dead: list[str], stream: str, sequences: list[int]) -> list[int]:
        """Those of a queue's messages that no planner holds. It raises unless all but the dead have answered."""

        async def held_by(planner: str) -> list[int]:
            held = await self._roster.ask(planner, stream, sequences, seconds=_ANSWER_SECONDS)
            if held is None and planner not in dead:
                raise TaskyardError("unavailable", f"The planner {planner} is not connected, and may come back.")
            return held or []

        # The roster is read afresh, since a planner that has just joined may hold some.
        answers = await asyncio.gather(*map(held_by, await self._roster.read()))
        return sorted(set(sequences).difference(*answers))
