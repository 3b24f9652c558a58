"""Finds the task that a new one retries."""

from taskyard.bus.connection import Bus
from taskyard.contract import Task
from taskyard.errors import TaskyardError
from taskyard.journal import facts
from taskyard.journal.store import Journal
from taskyard_planner.arrival import Arrival
from taskyard_planner.core import retry, signals

_RETRIES_BACK = 100


async def inherit(bus: Bus, arrival: Arrival, task: Task) -> tuple[Task, signals.Inheritance, facts.Start | None]:
    """The task to run, what it takes over, and the start of the task that it retries, if any."""
    if task.retry_of is None:
        return task, signals.Inheritance(), None
    earlier = task.retry_of
    for _ in range(_RETRIES_BACK):
        journal = Journal(bus, arrival.caller, earlier)
        await journal.read()
        if (old := journal.state()) is None:
            break
        # A retry that ended before it had a plan holds nothing, but the task before it does.
        if old.plan or old.finish is None or old.start.retry_of is None:
            return *retry.inherit(task, old), old.start
        earlier = old.start.retry_of
    if arrival.subtask:
        return task, signals.Inheritance(), None  # It was cancelled before it started.
    raise TaskyardError("not_found", f"There is no task {task.retry_of!r} to retry. It may have expired.")
