"""Following the journal of a task that another planner may be running."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.runtime.context import PlannerContext


@contextlib.asynccontextmanager
async def following(context: PlannerContext, journal: Journal) -> AsyncIterator[Callable[[], Awaitable[State | None]]]:
    """Yields a call that gives the task's state: at once the first time, and then after a change or a pause."""
    changed = asyncio.Event()
    changed.set()

    async def look() -> State | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(context.settings.lease_seconds / 2):
                await changed.wait()
        changed.clear()
        await journal.read()
        return journal.latest()

    async with context.journals.on_append(journal, changed.set):
        yield look


async def wait_until(context: PlannerContext, journal: Journal, condition: Callable[[State], object]) -> State:
    """Wait for the task to meet a condition, or to finish."""
    async with following(context, journal) as look:
        while True:
            state = await look()
            if state is not None and (state.finish or condition(state)):
                return state
