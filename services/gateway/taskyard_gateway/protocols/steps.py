"""Follows a task's steps, for the protocols whose calls end when the task ends or needs a person: AG-UI and MCP."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import NamedTuple

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.contract.result import Approval, Result
from taskyard.journal.progress import Progress, StepProgress


class StepEvent(NamedTuple):
    """An event that begins or ends an attempt or a step, and where that step then stands."""

    event: Event
    step: StepProgress
    capability: str | None
    """None for a step that was never routed to a tool."""

    @property
    def name(self) -> str:
        return self.capability or self.step.shown.id


async def follow_steps(
    client: AdminClient, task_id: str, submit: Callable[[], Awaitable[object]], decided: Collection[Approval] = ()
) -> AsyncGenerator[StepEvent | str | Result | None]:
    """The events of the task's own steps, pieces of the answer, None while all is quiet, and last the Result.

    A parent shows its sub-task's approvals for a moment after they are `decided`, so those are no reason to stop.
    """
    progress = Progress(client.read)
    capabilities: dict[str, str] = {}
    async with client.connection.follow(task_id) as updates:
        await submit()
        async for update in updates:
            if not isinstance(update, dict):
                yield update
                continue
            if update["type"] == "taskyard.route":
                capabilities[update["data"]["step"]] = update["data"]["capability"]
            for step in await progress.add(update):
                is_attempt = update["type"] in ("taskyard.dispatch", "taskyard.observe")
                if step.role is None and (is_attempt or (step.just_ended and "step" in update["data"])):
                    yield StepEvent(update, step, capabilities.get(step.shown.id))
            if progress.waits_for_a_person:
                result = await client.get(task_id)
                if progress.is_paused_at(result) and not any(approval in decided for approval in result.approvals):
                    break
        else:
            result = await client.get(task_id)
    yield result
