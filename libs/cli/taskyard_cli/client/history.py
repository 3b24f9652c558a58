"""Gets a task's rows from its stored events, which hold what a Result lacks."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from taskyard import Client, Event, Result, TaskyardError
from taskyard_cli.display.output import say
from taskyard_cli.display.rows import PlanRows, Reader


async def look_up(client: Client, task_id: str, owner: str | None) -> tuple[Result, PlanRows]:
    """A task's Result so far, and its rows."""
    history = await client.history(task_id, owner=owner)
    result = msgspec.convert(history, Result)
    read = client.read if owner in (None, client.caller) else _refuse_to_read
    return result, await rows_of(result, history.get("events", ()), read)


def needs_events(result: Result) -> bool:
    """Only events say how many items a loop has, why a step was not taken, and what is under way."""
    return not result.finished or any(step.if_ or step.for_each is not None for step in result.plan)


async def rows_of(result: Result, events: Iterable[Event], read: Reader) -> PlanRows:
    plan = PlanRows(read)
    try:
        for event in events if needs_events(result) else ():
            await plan.add(event)
    except TaskyardError as error:
        say(f"warning: Only the steps that have ended or are paused show their state. {error.message}")
        plan.rows.clear()  # Half a history would mislead.
    plan.end(result)
    return plan


async def _refuse_to_read(_: Mapping[str, Any]) -> bytes:
    """On a secure mesh NATS would not answer, and the read would be tried for ever."""
    raise TaskyardError("denied", "The task's events hold large values, which only its caller can read.")
