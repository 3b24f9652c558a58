"""Brings a schedule up to the present. Any planner may do so at any time, and the first write wins.

A schedule has no leader: every planner keeps a timer for it, and one compare-and-set on its record decides a tick.
NATS's own message schedules are not used, since they skip or repeat a tick at a clock change.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from taskyard_planner.adapters.clock import now
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.schedules import runs
from taskyard_planner.schedules.record import RESEND_SECONDS, Record
from taskyard_planner.schedules.store import ScheduleStore

_TICKS_AT_ONCE = 5_000
"""After a long downtime, other work gets a turn each time that this many have been counted."""

Change = Callable[[Record | None, float], Awaitable[Record | None]]
"""Takes a record in which nothing is due, and the time for which that holds."""


async def advance(context: PlannerContext, key: str, change: Change | None = None) -> Record | None:
    """Decide the ticks that are due, make a change in the same write, and queue the runs that follow.

    So a change never reaches back: a tick that was due before a pause runs, and one before a resume does not.
    """
    store, moment = ScheduleStore(context.node), now()

    async def catch_up(record: Record | None) -> Record | None:
        nonlocal moment
        moment = now()
        if record:
            await runs.note_endings(context, record)
            await decide_ticks(record, moment)
        return await change(record, moment) if change else record

    if (record := await store.update(key, catch_up)) is None:
        return None
    # A run that another planner has just decided on is left to that one.
    waiting = [run for run in record.unqueued if not 0 < abs(moment - run.decided_at) < RESEND_SECONDS]
    for run in waiting:
        if (refusal := await runs.queue(context, record, run)) and run.manual and run.decided_at == moment:
            raise refusal
    return await store.get(key) if waiting else record


async def decide_ticks(record: Record, moment: float) -> None:
    """Make a run or a skip of each tick up to a moment. Only the latest can run."""
    record.drop_stale_runs(moment)
    for end in (min(record.restored_at, moment), moment):
        ticks = itertools.takewhile(float(end).__ge__, record.timing.ticks(record.handled))
        due = list(itertools.islice(ticks, _TICKS_AT_ONCE))
        while len(due) > 1:
            record.pass_over(due[0], due[-2], len(due) - 1)
            due = [due[-1], *itertools.islice(ticks, _TICKS_AT_ONCE)]
            await asyncio.sleep(0)
        if due:
            record.tick(due[0], moment)
