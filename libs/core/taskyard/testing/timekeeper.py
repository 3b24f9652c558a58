"""Decides when a test mesh's clock may skip: it follows the journal, to tell work in progress from waiting."""

import asyncio
import time
from collections.abc import Iterator

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import streams
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.journal import facts
from taskyard.journal.event import Event
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase
from taskyard.journal.store import Journal
from taskyard.journal.waits import Reason
from taskyard.testing.memory.server import MemoryNats
from taskyard.testing.virtual_clock import VirtualClock

_QUIET_TURNS = 16
"""More turns of the event loop than any service takes to act on a message, unless it waits for something else."""
_ROLL_CALL_TURNS = 64
"""Enough for a roll call that began too soon to hear of a new replica to end."""
_POLL_SECONDS = 0.002
_SLACK_SECONDS = 0.005
"""A planner that holds a task sets its alarm a little late, so that it is sure to be due."""
_PLANNING_SECONDS = 30.0
"""The router may have its embedding model to load."""
_decode_events = msgspec.json.Decoder(list[Event]).decode


class Timekeeper:
    def __init__(self, server: MemoryNats, clock: VirtualClock, bus: Bus) -> None:
        self.last_event_at = time.monotonic()
        self._server = server
        self._clock = clock
        self._bus = bus
        self._held: dict[tuple[str, str], Journal] = {}
        """The tasks that have begun, and have neither parked nor ended."""
        self._retry_at = 0.0
        self._has_retry = asyncio.Event()
        self._has_new_replica = asyncio.Event()
        self._advancing = asyncio.Lock()
        server.on_subscribe = self._on_subscribe
        server.subscribe("taskyard.events.>", self._on_events)

    async def advance(self, seconds: float, patience: float) -> None:
        """Skip from timer to timer, and let the mesh come to rest before and after each."""
        async with self._advancing:
            left_running: set[tuple[str, int]] = set()
            await self._settle(patience, left_running)
            while (gap := self._clock.until_next_timer()) <= seconds + _SLACK_SECONDS:
                self._clock.skip(gap)
                seconds -= gap
                await self._settle(patience, left_running)
            self._clock.skip(seconds)

    async def skip_retry_pauses(self) -> None:
        """Until cancelled, skip each pause before another attempt as soon as it begins."""
        while True:
            await self._has_retry.wait()
            await self._until_quiet()
            if (left := self._retry_at - self._clock.now()) > 0:
                self._clock.skip(min(left, self._clock.until_next_timer()))
            else:
                self._has_retry.clear()

    async def announce_replicas(self) -> None:
        """Until cancelled, deliver the delayed wakes whenever a replica starts, for the workflows that wait for code.

        A timer that comes early is only handed back.
        """
        while True:
            await self._has_new_replica.wait()
            await self._until_quiet(_ROLL_CALL_TURNS)
            self._has_new_replica.clear()
            for consumer in self._server.streams[streams.WAKE].consumers.values():
                consumer.end_delays()

    async def _settle(self, patience: float, left_running: set[tuple[str, int]]) -> None:
        """Wait until every task only waits. Work that shows no progress for `patience` seconds is left running."""
        began = time.monotonic()
        while True:
            await self._until_quiet()
            if self._has_new_replica.is_set():
                continue
            if not (work := dict.fromkeys(self._unfinished_messages(), 0)):
                return
            seen, limit = self.last_event_at, patience
            for journal in list(self._held.values()):
                await journal.read()
                if (state := journal.latest()) and state.message_id in work:
                    work[state.message_id] = state.folded
                    if only_waits(state):
                        del work[state.message_id]
                    elif state.plan is None and (state.message_id, state.folded) not in left_running:
                        limit = max(patience, _PLANNING_SECONDS)
            if seen == self.last_event_at and not self._has_retry.is_set():
                if time.monotonic() - max(began, seen) >= limit:
                    left_running.update(work.items())
                if work.items() <= left_running:
                    return
            await asyncio.sleep(_POLL_SECONDS)

    async def _until_quiet(self, enough: int = _QUIET_TURNS) -> None:
        turns = 0
        while turns < enough:
            traffic = self._server.traffic
            await asyncio.sleep(0)
            turns = turns + 1 if traffic == self._server.traffic else 0

    def _unfinished_messages(self) -> Iterator[str]:
        """The id of each task and wake that is queued or held, but for timers that are not due."""
        for name in (streams.TASKS, streams.WAKE):
            stream = self._server.streams[name]
            delayed = stream.consumers["planner"].delayed
            if len(delayed) < len(stream.messages):
                for sequence in stream.messages.keys() - delayed:
                    yield f"{name}:{sequence}:{stream.messages[sequence].nanoseconds}"

    def _on_subscribe(self, subject: str) -> None:
        if subject == subjects.ROLL_CALL:
            self._has_new_replica.set()

    def _on_events(self, message: Msg) -> None:
        self.last_event_at = time.monotonic()
        events = _decode_events(message.data)
        for event in events:
            if event.type == facts.EVENT_TYPES[facts.Revise]:
                self._retry_at = max(self._retry_at, msgspec.json.decode(event.data).get("not_before", 0.0))
                self._has_retry.set()
        task = events[-1].caller, events[-1].subject
        if events[-1].type in (facts.EVENT_TYPES[facts.Park], facts.EVENT_TYPES[facts.Finish]):
            self._held.pop(task, None)
        elif task not in self._held:
            self._held[task] = Journal(self._bus, *task)


def only_waits(state: State) -> bool:
    """Whether a task has nothing to do until a timer, a signal or a person lets it. A tool may wait with a sub-task.

    A workflow that is loaded may be about to make another call, so it counts as work until it is let go.
    """
    if state.finish or not state.waits or any(wait.reason is Reason.RETRY for wait in state.waits.values()):
        return False
    waiting = {step for step, _ in state.waits}
    busy = (step for step in state.active.values() if step.phase in (Phase.READY, Phase.RUNNING, Phase.FAILING))
    return all(step.id in waiting for step in busy)
