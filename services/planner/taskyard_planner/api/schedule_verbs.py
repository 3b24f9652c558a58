"""The control verbs for schedules."""

import uuid
from functools import partial
from typing import Any

import msgspec

from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.schedules import NamedSchedule, Schedule, Schedules
from taskyard.contract.result import Result
from taskyard.contract.task import Id
from taskyard_planner.adapters.clock import now
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.schedules import jobs, runs, ticking
from taskyard_planner.schedules.listing import all_described, described
from taskyard_planner.schedules.record import Record
from taskyard_planner.schedules.store import ScheduleStore, key_of
from taskyard_planner.schedules.timing import is_same, read_timing
from taskyard_planner.templates.template import refuse

verbs = Verbs()


class ListSchedules(msgspec.Struct):
    name: str | None = None
    owner: str | None = None


class AboutSchedule(msgspec.Struct):
    name: str
    owner: str | None = None


class RunSchedule(AboutSchedule):
    request_id: Id | None = None
    """The same one again gives the same run."""


@verbs.add("schedule-set")
async def set_schedule(request: Request[NamedSchedule]) -> Schedule:
    asked, owner, name = request.body, request.caller, _proper_name(request.body.name)
    read_timing(asked, now())
    job = await jobs.read_job(request.context, owner, name, asked)

    async def replace(record: Record | None, moment: float) -> Record:
        timing = read_timing(asked, moment)
        if record is None:
            await ScheduleStore(request.context.node).require_room(owner)
            record = Record(owner=owner, name=name, timing=timing, job=job, overlap=asked.overlap, handled=moment)
        elif not is_same(record.timing, timing):
            record.timing, record.handled = timing, max(record.handled, moment)
        record.job, record.overlap = job, asked.overlap
        record.paused = record.paused if asked.paused is None else asked.paused
        return record

    return await described(request.context, await _change(request, owner, name, replace))


@verbs.add("schedule-list")
async def list_schedules(request: Request[ListSchedules]) -> Schedules:
    asked, store = request.body, ScheduleStore(request.context.node)
    owner = await request.owner(asked.owner, everyone=asked.name is None)
    if asked.name is None:
        records = await store.of_owner(owner)
    elif record := await store.get(key_of(owner, name := _proper_name(asked.name))):
        records = [record]
    else:
        raise await store.not_found(owner, name)
    return Schedules(await all_described(request.context, records))


@verbs.add("schedule-pause")
async def pause(request: Request[AboutSchedule]) -> Schedule:
    return await _set_paused(request, paused=True)


@verbs.add("schedule-resume")
async def resume(request: Request[AboutSchedule]) -> Schedule:
    return await _set_paused(request, paused=False)


@verbs.add("schedule-run")
async def run_now(request: Request[RunSchedule]) -> Result:
    context, request_id = request.context, request.body.request_id or uuid.uuid4().hex

    async def add_run(record: Record | None, moment: float) -> Record | None:
        if record and request_id not in record.requests:
            if obstacle := record.obstacle():
                raise TaskyardError("conflict", f"The schedule {record.name} cannot run now. {obstacle}")
            record.run_now(request_id, moment)
        return record

    record = await _change(request, *await _named(request), add_run)
    if (task_id := record.requests.get(request_id)) is None:
        raise TaskyardError("conflict", f"The run was skipped. `taskyard schedule list {record.name}` says why.")
    # The planner that took an earlier copy of this request may have died before it queued the run.
    if (run := record.run(task_id)) and run.copy is None and (refusal := await runs.queue(context, record, run)):
        raise refusal
    request.task_id = task_id
    return Result(task_id=task_id, status="running", waiting_for="planner")


@verbs.add("schedule-remove")
async def remove(request: Request[AboutSchedule]) -> dict[str, Any]:
    store, (owner, name) = ScheduleStore(request.context.node), await _named(request)
    if not await store.remove(key := key_of(owner, name)):
        raise await store.not_found(owner, name)
    await store.announce(key)
    return {"removed": name}


async def _set_paused(request: Request[AboutSchedule], *, paused: bool) -> Schedule:
    async def set_paused(record: Record | None, _: float) -> Record | None:
        if record:
            record.paused = paused
        return record

    return await described(request.context, await _change(request, *await _named(request), set_paused))


async def _change(request: Request[Any], owner: str, name: str, change: ticking.Change) -> Record:
    store, key = ScheduleStore(request.context.node), key_of(owner, name)
    record = await retry(partial(ticking.advance, request.context, key, change), wait_for_room=False)
    if record is None:
        raise await store.not_found(owner, name)
    await store.announce(key)
    return record


async def _named(request: Request[Any]) -> tuple[str, str]:
    return await request.owner(request.body.owner), _proper_name(request.body.name)


def _proper_name(name: str) -> str:
    if not subjects.NAME.fullmatch(name := name.strip()):
        refuse(f"{name[:100]!r} cannot name a schedule. Use up to 64 letters, digits, - and _.")
    return name.lower()
