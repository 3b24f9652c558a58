"""Tells an agent of a caller's urgent attempts, so that it passes on those that are ahead of them in its queue."""

import asyncio
import contextlib
from functools import partial

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.contract.errors import TaskyardError
from taskyard.contract.limits import LIMITS_FORMAT, Priorities, priorities_key
from taskyard.contract.task import MAX_SECONDS
from taskyard.runtime.service import Node
from taskyard_planner.adapters.clock import now

_USUAL_DELAY_SECONDS = 0.1
"""An attempt of priority 0 is told of only once it has been out for this long, so that most cost nothing.

One that has yielded is told of at once, since less urgent ones that yielded before it are now ahead of it again.
"""


class PriorityNotices:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._bucket = Bucket(node.bus, streams.CLAIMS, Priorities)
        self._unwritten: dict[tuple[str, str], dict[int, float]] = {}

    def sent(self, agent: str, caller: str, priority: int, *, at_once: bool) -> asyncio.TimerHandle:
        """Call this once an attempt is in its queue, or waits for a place there. Cancel the handle when it ends."""
        delay = 0.0 if priority or at_once else _USUAL_DELAY_SECONDS
        return asyncio.get_running_loop().call_later(delay, self._note, (agent, caller), priority, now())

    def _note(self, line: tuple[str, str], priority: int, sent_at: float) -> None:
        if line not in self._unwritten:
            self._unwritten[line] = {}
            self._node.spawn(self._write(line))
        self._unwritten[line][priority] = sent_at

    async def _write(self, line: tuple[str, str]) -> None:
        try:
            while news := self._unwritten[line]:
                self._unwritten[line] = {}
                with contextlib.suppress(TaskyardError, msgspec.DecodeError):  # Without it, only the order suffers.
                    before, after = await self._bucket.update(priorities_key(*line), partial(_merged, news))
                    if after is before:
                        await asyncio.sleep(_USUAL_DELAY_SECONDS)
        finally:
            del self._unwritten[line]


async def _merged(news: dict[int, float], stored: Priorities | None) -> Priorities | None:
    times = {priority: at for priority, at in (stored.last_sent if stored else {}).items() if at > now() - MAX_SECONDS}
    if news.keys() == {0} and min(times, default=0) >= 0:
        return None  # Nothing is less urgent.
    return Priorities(LIMITS_FORMAT, times | {each: max(at, times.get(each, 0.0)) for each, at in news.items()})
