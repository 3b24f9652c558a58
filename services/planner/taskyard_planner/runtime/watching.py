"""Reading a task that this planner does not run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import nats.errors
from nats.aio.msg import Msg

from taskyard.contract import subjects
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.runtime.context import PlannerContext


@contextlib.asynccontextmanager
async def following(context: PlannerContext, journal: Journal) -> AsyncIterator[Callable[[], Awaitable[State | None]]]:
    """Yields a call that gives the task's state: at once the first time, and then after a change or a pause."""
    changed = asyncio.Event()
    changed.set()
    state = journal.state()

    async def on_events(_: Msg) -> None:
        changed.set()

    async def look() -> State | None:
        nonlocal state
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(context.settings.lease_seconds / 2):
                await changed.wait()
        changed.clear()
        known = len(journal.entries)
        await journal.read()
        if state is None:
            state = journal.state()
        else:
            for entry in journal.entries[known:]:
                state.apply(*entry)
        return state

    subscription = await context.bus.nats.subscribe(subjects.events(journal.caller, journal.task_id), cb=on_events)
    try:
        yield look
    finally:
        with contextlib.suppress(nats.errors.Error):
            await subscription.unsubscribe()


async def wait_until(context: PlannerContext, journal: Journal, condition: Callable[[State], object]) -> State:
    async with following(context, journal) as look:
        while True:
            state = await look()
            if state is not None and (state.finish or condition(state)):
                return state
