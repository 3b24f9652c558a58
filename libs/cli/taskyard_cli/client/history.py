"""Gets a task's rows from its stored events, which hold what a Result lacks."""

from collections.abc import Iterable

import msgspec

from taskyard import Client, Event, Result, TaskyardError
from taskyard_cli.display.rows import PlanRows


async def look_up(client: Client, task_id: str, owner: str | None) -> tuple[Result, PlanRows]:
    """A task's Result so far, and its rows."""
    history = await client.history(task_id, owner=owner)
    result = msgspec.convert(history, Result)
    return result, await rows_of(client, result, history.get("events", ()))


def needs_events(result: Result) -> bool:
    """Only events say how many items a loop has, why a step was not taken, and what is under way."""
    return not result.finished or any(step.if_ or step.for_each is not None for step in result.plan)


async def rows_of(client: Client, result: Result, events: Iterable[Event]) -> PlanRows:
    plan = PlanRows(client.read)
    try:
        for event in events if needs_events(result) else ():
            await plan.add(event)
    except TaskyardError:
        # On a secure mesh, an operator cannot read another caller's large values. Half a history would mislead.
        plan.rows.clear()
    plan.end(result)
    return plan
