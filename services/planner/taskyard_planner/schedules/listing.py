"""A schedule as a caller sees it."""

import asyncio
import itertools

from taskyard.contract.messages.schedules import Schedule, ScheduledRun, Skip
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.schedules import jobs, runs
from taskyard_planner.schedules.record import Record
from taskyard_planner.schedules.timing import Cron, Interval

_NEXT_TICKS = 5
_AT_ONCE = 32


async def all_described(context: PlannerContext, records: list[Record]) -> list[Schedule]:
    found: list[Schedule] = []
    for first in range(0, len(records), _AT_ONCE):
        found += await asyncio.gather(*(described(context, record) for record in records[first : first + _AT_ONCE]))
    return found


async def described(context: PlannerContext, record: Record) -> Schedule:
    """Its times have the offset of its zone."""
    await runs.note_endings(context, record)
    job, timing, local = await jobs.shown(context, record), record.timing, record.timing.local
    return Schedule(
        name=record.name,
        owner=record.owner,
        cron=timing.expression if isinstance(timing, Cron) else None,
        zone=timing.zone if isinstance(timing, Cron) else None,
        every=timing.seconds if isinstance(timing, Interval) else None,
        task=job.task,
        template=job.template,
        parameters=job.parameters,
        overlap=record.overlap,
        paused=record.paused,
        next=[] if record.paused else list(map(local, itertools.islice(timing.ticks(record.handled), _NEXT_TICKS))),
        runs=[
            ScheduledRun(task_id=run.task_id, at=local(run.at), status=run.status or "running", manual=run.manual)
            for run in reversed(record.runs)
        ],
        skips=[
            Skip(
                reason=each.reason,
                message=each.message,
                at=local(each.first),
                until=local(each.last),
                count=each.count,
                manual=each.manual,
            )
            for each in reversed(record.skips)
        ],
        totals=record.totals,
    )
