"""Sends the starts of a held task's long spans, so that its trace has a root and shows what the task is doing."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from taskyard.clock import now
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard.runtime.service import Node
from taskyard.telemetry import tracing
from taskyard_planner.adapters.stores import sent_spans
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.adapters.telemetry.span import Span

_MARGIN = 1.1
"""A start is sent a little late, in case another planner has just ended the span in one part."""


@contextlib.asynccontextmanager
async def sending(node: Node, journal: Journal, state: Callable[[], State]) -> AsyncIterator[None]:
    """Send starts while the block runs a task. If the task parks, send that of every open span."""
    exporter = spans.exporter_for(state()) if state().start.live_seconds else None
    if exporter is None:
        yield
        return
    starts = _Starts(exporter, node, journal, state, await _sent_until(node, journal, state()))
    starts.look_in(0 if journal.entries else state().start.live_seconds * _MARGIN)
    try:
        yield
    finally:
        starts.stop_looking()
    starts.send_last()


async def send_owed(node: Node, journal: Journal, state: State) -> None:
    """Send the starts that are missing from a task that was ended without being run."""
    if state.start.live_seconds and (exporter := spans.exporter_for(state)):
        sent_until = max(state.parked_at, await sent_spans.read(node.bus, state.start.run))
        _Starts(exporter, node, journal, lambda: state, sent_until).send_last()


async def _sent_until(node: Node, journal: Journal, state: State) -> float:
    """A task that is new, or just out of a park, needs no look at the store."""
    kinds = (type(entry.fact) for entry in reversed(journal.entries))
    if state.finish or (facts.Takeover in kinds and next(kinds) is not facts.Park):
        return max(state.parked_at, await sent_spans.read(node.bus, state.start.run))
    return state.parked_at


class _Starts:
    def __init__(
        self, exporter: tracing.Exporter, node: Node, journal: Journal, state: Callable[[], State], sent_until: float
    ) -> None:
        """Earlier planners have dealt with the spans that opened by `sent_until`."""
        self._exporter = exporter
        self._node = node
        self._journal = journal
        self._state = state
        self._seconds = state().start.live_seconds
        self._sent_until = sent_until
        self._sent: set[tuple[str | None, int | str | None]] = set()
        """The step and the part of each open span whose start this planner has sent."""
        self._unread = len(journal.entries)
        while self._unread and journal.entries[self._unread - 1].at > sent_until:
            self._unread -= 1
        self._settled = 0
        """The length of the fold at which every open span's start had been sent."""
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def look_in(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._begin_look)

    def stop_looking(self) -> None:
        if self._timer:
            self._timer.cancel()

    def send_last(self) -> None:
        state, moment = self._state(), now()
        if state.finish is None:
            self._send_ended(state)
            self._send_open(state, moment, state.parked_at)
        elif moment - state.started_at >= self._seconds:
            self._send_ended(state)

    def _begin_look(self) -> None:
        self._timer = self._node.spawn(self._look())

    async def _is_up_to_date(self) -> bool:
        """Another planner may have stored a cancel, and ended the open spans, before this one hears of it."""
        last = await self._journal.last_event()
        return last is not None and last.seq <= len(self._journal.entries) and not self._journal.is_reading

    async def _look(self) -> None:
        moment, patience, oldest = now(), self._seconds * _MARGIN, None
        # Until its first append, another copy may win. During a read, the journal is ahead of the state.
        if self._state().folded != self._settled and self._journal.entries and await self._is_up_to_date():
            state = self._state()
            count = self._send_ended(state)
            sent, oldest = self._send_open(state, moment, moment - patience)
            if count or sent:
                self._node.spawn(sent_spans.write(self._node.bus, state.start.run, moment - patience))
            self._settled = 0 if oldest else state.folded
        self.look_in(max((oldest or moment) + patience - now(), patience / 4))

    def _send_ended(self, state: State) -> int:
        """Send the starts of the spans that grew long enough, and ended, between two looks. Gives their number."""
        entries, count = self._journal.entries[self._unread :], 0
        self._unread += len(entries)
        for at, fact in entries:
            for span in spans.ended_by(self._node, state, at, fact):
                if (opened := self._unsent_since(state, span)) and at - opened >= self._seconds:
                    self._send(state, span, at)
                    count += 1
                self._sent.discard(_key(span))
        return count

    def _send_open(self, state: State, moment: float, opened_by: float) -> tuple[int, float | None]:
        """Gives the number of starts sent, and when the oldest span opened that is still too young."""
        count, young = 0, []
        for span in spans.open_spans(self._node, state):
            if (opened := self._unsent_since(state, span)) and opened > opened_by:
                young.append(opened)
            elif opened:
                self._send(state, span, moment)
                count += 1
        return count, min(young, default=None)

    def _unsent_since(self, state: State, span: Span) -> float | None:
        opened = spans.opened_at(state, span)
        return opened if opened and opened > self._sent_until and _key(span) not in self._sent else None

    def _send(self, state: State, span: Span, until: float) -> None:
        spans.record_start(self._exporter, self._node, state, span, until)
        self._sent.add(_key(span))
        self._exporter.flush_soon()  # No other planner will send it, so it must not wait here for a crash.


def _key(span: Span) -> tuple[str | None, int | str | None]:
    return (span.step.id if span.step else None), span.part
