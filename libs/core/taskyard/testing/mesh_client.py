"""A test mesh's Client, which raises where a real one would wait for days."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from datetime import timedelta

from taskyard.client.client import Client
from taskyard.contract.errors import TaskyardError
from taskyard.contract.events import Event
from taskyard.contract.limits import interval_of
from taskyard.contract.result import Pause, Result
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard.testing.timekeeper import Timekeeper, only_waits
from taskyard.testing.virtual_clock import VirtualClock

IDLE_SECONDS = 3.0
"""How long nothing may happen on the mesh before a wait with no timeout gives up on a task that only waits."""
_SOON_SECONDS = 3.0
"""A timer that is due within this time is waited for."""


class MeshClient(Client):
    def __init__(self, url: str, caller: str, clock: VirtualClock, timekeeper: Timekeeper) -> None:
        super().__init__(url, caller=caller)
        self._clock = clock
        self._timekeeper = timekeeper

    async def wait(self, task_id: str, *, owner: str | None = None, timeout: float | None = None) -> Result:
        if timeout is not None or owner is None:
            return await super().wait(task_id, owner=owner, timeout=timeout)
        async with self._unless_stuck(owner, task_id):
            return await super().wait(task_id, owner=owner, timeout=math.inf)

    async def events(self, task_id: str, *, owner: str | None = None) -> AsyncIterator[Event]:
        async with self._connection.follow(task_id, owner=owner, text=False) as updates:
            while True:
                async with self._unless_stuck(owner or self.caller, task_id):
                    event = await anext((update async for update in updates if isinstance(update, dict)), None)
                if event is None:
                    return
                yield event

    @contextlib.asynccontextmanager
    async def _deadline(self, seconds: float | None, task_id: str) -> AsyncIterator[None]:
        async with self._unless_stuck(self.caller, task_id) if seconds is None else super()._deadline(seconds, task_id):
            yield

    @contextlib.asynccontextmanager
    async def _unless_stuck(self, owner: str, task_id: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as limit:
                watch = asyncio.create_task(self._until_stuck(Journal(self._bus, owner, task_id), limit))
                try:
                    yield
                finally:
                    watch.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
            raise TaskyardError("timeout", watch.result()) from None

    async def _until_stuck(self, journal: Journal, limit: asyncio.Timeout) -> str:
        """End the wait once only the test can help the task, and say why."""
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            await journal.read()
            state = journal.latest()
            is_idle = time.monotonic() - self._timekeeper.last_event_at >= IDLE_SECONDS * 0.9
            if state and (state.paused_at or only_waits(state)) and is_idle and (reason := self._why_stuck(state)):
                limit.reschedule(0)
                return f"Task {state.task_id!r} {reason} Or pass `timeout=` to wait in real time."

    def _why_stuck(self, state: State) -> str | None:
        if differs := next((each.code for each in state.pauses if each.code), None):
            return f"waits for code that matches its history. {differs} Call `mesh.crash(agent, restart_as=...)`."
        if queued := [each for each in state.pauses if each.queue]:
            return _why_stuck_in_queue(state, queued)
        waits = [
            (each.expires_at, f"waits for an approval of step {each.step!r}", "`client.approve`, or ")
            for each in state.approvals
        ]
        waits += [
            (each.expires_at, f"waits for the signal {each.signal!r}", "`client.signal`, or ")
            if each.signal
            else (each.expires_at, f"sleeps in step {each.step!r}", "")
            for each in state.pauses
        ]
        waits = waits or [(each.until, f"waits for {each.reason}", "") for each in state.waits.values() if each.until]
        if not waits:
            return f"waits for {', '.join(sorted({wait.reason for wait in state.waits.values()}))}."
        until, what, remedy = min(waits)
        if (left := until - self._clock.now()) <= _SOON_SECONDS:
            return None
        seconds = math.ceil(left)
        advance = f"`await mesh.advance(seconds={seconds})`"
        return f"{what}, for another {timedelta(seconds=seconds)}. Call {remedy}{advance}."


def _why_stuck_in_queue(state: State, queued: list[Pause]) -> str | None:
    """None if a turn may come soon by itself, as when another call holds the key."""
    if all(each.queue == "paused" for each in queued):
        return f"waits for {queued[0].queued_for}, which is paused. Call `client.resume`."
    for step in state.tool_steps.values():
        if step.is_queued and step.tool and step.tool.rate and interval_of(step.tool.rate) > _SOON_SECONDS:
            return f"waits for its turn at {step.tool.name}, whose rate is {step.tool.rate}. Call `mesh.advance`."
    return None
