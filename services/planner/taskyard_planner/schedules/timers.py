"""Each planner's timers, one for each schedule. None is the leader, so none has to be replaced when it dies."""

import asyncio
import contextlib
import contextvars
import logging
import math
from functools import partial

from taskyard import clock
from taskyard.bus import jetstream, streams
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.schedules import ticking

log = logging.getLogger(__name__)

_AT_ONCE = 32
_STREAM = streams.bucket_stream(streams.SCHEDULES)
_PREFIX = streams.bucket_subject(streams.SCHEDULES, "")
_AGAIN_SECONDS = 30.0
"""After a fault that is no outage."""


class Timers:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._node = context.node
        self._timers: dict[str, tuple[float, clock.Timer]] = {}
        self._busy: dict[str, bool] = {}
        """The schedules that are being looked at, and whether each must be looked at again after that."""
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._seen = ("", 0)
        """When the bucket was created, and the sequence up to which its changes have been seen."""

    async def start(self) -> None:
        """Keep a timer for each schedule, until the planner stops."""
        bus = self._node.bus
        subscription = await bus.subscribe(subjects.SCHEDULE_CHANGED, lambda message: self._look(message.data.decode()))
        self._node.subscriptions.append(subscription)
        self._node.spawn(self._watch())

    async def _watch(self) -> None:
        bus = self._node.bus
        bus.on_reconnect.add(self._forget_changes)
        try:
            while True:
                with contextlib.suppress(TaskyardError):
                    await self._find_changes()
                # The event loop's timers stand still while the machine sleeps, and do not follow a clock that is set.
                for key in [key for key, (due, _) in self._timers.items() if due <= clock.now()]:
                    self._look(key)
                await asyncio.sleep(self._context.settings.lease_seconds)
        finally:
            bus.on_reconnect.discard(self._forget_changes)
            for _, timer in self._timers.values():
                timer.cancel()

    def _forget_changes(self) -> None:
        self._seen = ("", 0)  # A server that lost its last writes gives their sequences out again.

    async def _find_changes(self) -> None:
        """Look at each schedule that was written since the last time, in case the news of that was lost."""
        bus = self._node.bus
        info = await jetstream.call(bus, f"STREAM.INFO.{_STREAM}")
        before = self._seen
        sequence, last = before[1] if before[0] == info["created"] else 0, info["state"]["last_seq"]
        while sequence < last and (stored := await jetstream.get_next(bus, _STREAM, f"{_PREFIX}>", sequence)):
            self._look(stored.subject.removeprefix(_PREFIX))
            sequence = stored.sequence
        if self._seen is before:
            self._seen = info["created"], last

    def _look(self, key: str) -> None:
        is_busy = key in self._busy
        self._busy[key] = is_busy
        if not is_busy:
            self._node.spawn(self._advance(key))

    async def _advance(self, key: str) -> None:
        try:
            async with self._places:
                record = await retry(partial(ticking.advance, self._context, key))
            due = record.due_at(clock.now()) if record else math.inf
        except Exception as error:
            log.warning("The schedule %s cannot tick. %s", key, self._node.explain(error).message)
            due = clock.now() + _AGAIN_SECONDS
        if timer := self._timers.pop(key, None):
            timer[1].cancel()
        if self._busy.pop(key):
            self._look(key)
        elif due < math.inf:
            # A test mesh's clock calls back in the context of the test, where the clock is the machine's.
            self._timers[key] = due, clock.call_at(due, partial(contextvars.copy_context().run, self._look, key))
