"""Each service's backlog: the messages in its queue, and for an agent, the steps that planners hold back from it."""

import asyncio
import contextlib
from collections import Counter

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import jetstream, partitions
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus
from taskyard.clock import monotonic
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard_planner.adapters.caps import Caps

_SHARE_SECONDS = 1.0
_SILENT_SECONDS = 5.0
"""After this long without a word from a planner, its figures are dropped. Its successor will hold those steps."""


class _HeldBack(msgspec.Struct):
    planner: str
    steps: dict[str, int]
    """By agent."""


class Backlogs:
    def __init__(self, bus: Bus, catalog: Catalog, planner: str, max_sent_steps: int) -> None:
        """`planner` tells this one apart from all others."""
        self.attempts_out: Caps[tuple[str, str, int, int]] = Caps(max_sent_steps)
        """By caller, agent and depth. A step that waits for a place here is in no queue."""
        self.passed_on: Counter[str] = Counter()
        """By agent: the steps that pause between one replica and the next, and so are in no queue either."""
        self._bus = bus
        self._catalog = catalog
        self._planner = planner
        self._others: dict[str, tuple[float, dict[str, int]]] = {}

    async def share(self) -> None:
        """Tell the other planners what this one holds back, and hear from them. It is silent while there is none."""
        await self._bus.subscribe(subjects.HELD_BACK, self._receive)
        told: Counter[str] = Counter()
        while True:
            await asyncio.sleep(_SHARE_SECONDS)
            if (held := self._held_here()) or told:
                with contextlib.suppress(TaskyardError):
                    await self._bus.publish(subjects.HELD_BACK, encode(_HeldBack(self._planner, dict(held))))
                told = held

    def held_back(self) -> Counter[str]:
        """By agent, for all planners."""
        since = monotonic() - _SILENT_SECONDS
        self._others = {planner: heard for planner, heard in self._others.items() if heard[0] > since}
        return sum((Counter(steps) for _, steps in self._others.values()), self._held_here())

    async def queued(self, stream: str, consumer: str) -> int | None:
        """The messages that wait or are being handled. None if the consumer does not exist yet."""
        try:
            info = await jetstream.call(self._bus, f"CONSUMER.INFO.{stream}.{consumer}")
        except jetstream.RefusedError:
            return None
        return int(info["num_pending"] + info["num_ack_pending"])

    async def of_service(self, service: str) -> int | None:
        """The planners' backlog of tasks, or the auditors' of journal messages, in all partitions."""
        layout = await partitions.in_use(self._bus)
        names = [each.tasks if service == "planner" else each.journal for each in layout.partitions]
        found = await asyncio.gather(*(self.queued(name, service) for name in names))
        known = [count for count in found if count is not None]
        return sum(known) if known else None

    async def queued_steps(self, agent: str) -> int | None:
        try:
            return await self.queued((await self._catalog.step_queue(agent)).stream, agent)
        except jetstream.NoStreamError:  # It was in memory, and a planner is about to make it again.
            return None

    async def of_agent(self, agent: str) -> int | None:
        queued = await self.queued_steps(agent) if subjects.NAME.fullmatch(agent) else None
        return None if queued is None else queued + self.held_back()[agent]

    def _held_here(self) -> Counter[str]:
        held = self.passed_on.copy()
        for (_, agent, *_), count in self.attempts_out.waiting().items():
            held[agent] += count
        return +held

    def _receive(self, message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            heard = msgspec.json.decode(message.data, type=_HeldBack)
            if heard.planner != self._planner:
                self._others[heard.planner] = monotonic(), heard.steps
