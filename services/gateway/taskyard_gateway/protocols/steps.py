"""Follows a task's steps, for the protocols whose calls end when the task ends or needs a person: AG-UI and MCP."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import NamedTuple

import msgspec

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.client.following import notes_in
from taskyard.contract.result import Approval, Question, Result, StepNote
from taskyard.journal.progress import Progress, StepProgress
from taskyard_gateway.protocols.pauses import needs_person

_ALWAYS_SHOWN = ("taskyard.dispatch", "taskyard.observe", "taskyard.loop", "taskyard.wait")


class StepEvent(NamedTuple):
    """An event that begins or ends an attempt, a loop, a wait or a step, and where that step then stands.

    A step that is not taken ends with no error, so look at `step.status`. A workflow's replays are no attempts here,
    and its `suspend` is given only if it then waits for code.
    """

    event: Event
    step: StepProgress
    capability: str | None
    """None for a step that was never routed to a tool."""
    loop: StepProgress | None = None
    """For an item: where its loop then stands."""

    @property
    def name(self) -> str:
        return self.capability or self.step.shown.local or self.step.shown.id


async def follow_steps(
    client: AdminClient,
    task_id: str,
    submit: Callable[[], Awaitable[object]] | None,
    decided: Collection[Approval | Question] = (),
    *,
    stops_at: Callable[[Result], bool] = needs_person,
    notes_after: int = 0,
) -> AsyncGenerator[StepEvent | StepNote | str | Result | None]:
    """The events of the task's own steps, their notes, pieces of the answer, None while quiet, and last the Result.

    That is the final Result, or one in which no step is at work and of which `stops_at` is true. A parent shows its
    sub-task's approvals and questions for a moment after they are `decided`, so those are no reason to stop.
    The notes that workflows recorded up to the event `notes_after` are left out.
    """
    progress = Progress(client.read)
    capabilities: dict[str, str] = {}
    suspended: set[str] = set()
    stored = 0
    idle: Result | None = None
    async with client.connection.follow(task_id, notes=True) as updates:
        if submit:
            await submit()
        async for update in updates:
            if not isinstance(update, dict):
                if update is None and idle and stops_at(result := idle):  # A wait for a turn has become long.
                    break
                yield update
                continue
            idle = None
            if update["type"] == "taskyard.route":
                capabilities[update["data"]["step"]] = update["data"]["capability"]
            is_shown = update["type"] in _ALWAYS_SHOWN
            if update["type"] == "taskyard.suspend":
                suspended.add(update["data"]["step"])
                is_shown = update["data"]["reason"] == "code"
            elif update["type"] == "taskyard.dispatch" and update["data"]["step"] in suspended:
                suspended.remove(update["data"]["step"])
                is_shown = False
            for note in notes_in(update) if update["seq"] > notes_after else ():
                yield note
            if (steps := await progress.add(update)) and "step" in update["data"]:
                step, *loop = steps
                if step.role is None and (step.just_ended or is_shown):
                    yield StepEvent(update, step, capabilities.get(step.loop or step.shown.id), *loop)
            # A long history has many pauses that are over, and each look makes a planner read the whole journal.
            parks = update["type"] == "taskyard.park"
            if update["seq"] >= stored and (parks or progress.waits_for_a_person):
                result, stored = await look(client, task_id, update["seq"])
                is_idle = (parks and stored == update["seq"]) or progress.is_paused_at(result)
                is_stale = any(each in decided for each in (*result.approvals, *result.questions))
                idle = result if is_idle and not is_stale else None
                if idle and stops_at(result):
                    break
        else:
            result = await client.get(task_id)
    yield result


def without_calls(result: Result) -> Result:
    """The Result with only the task's own steps. A workflow answers for its calls."""
    calls = {step.id for step in result.plan if step.workflow}
    plan = [step for step in result.plan if step.id not in calls]
    results = {name: each for name, each in result.results.items() if name not in calls}
    return msgspec.structs.replace(result, plan=plan, results=results)


async def look(client: AdminClient, task_id: str, seen: int) -> tuple[Result, int]:
    """The Result so far, and the `seq` of the last event in it."""
    history = await client.connection.request("get", task_id=task_id, events=True, after=seen)
    return msgspec.convert(history, Result), history["events"][-1]["seq"] if history["events"] else seen
