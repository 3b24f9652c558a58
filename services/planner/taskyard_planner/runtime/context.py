"""What all the tasks in one planner share."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable, Iterator

from nats.aio.msg import Msg

from taskyard.bus.catalog import Catalog
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import Route
from taskyard.runtime.service import Node
from taskyard_planner.adapters.health_store import HealthStore
from taskyard_planner.adapters.ledger_store import LedgerStore
from taskyard_planner.adapters.queues import Queues
from taskyard_planner.engine.inputs import Limits
from taskyard_planner.engine.planning.preflight import ToolIndex
from taskyard_planner.runtime.fairness import Admission, Caps

_LARGE_INPUTS_AT_ONCE = 2


def now() -> float:
    """The time, as exactly as an event stores it."""
    return time.time_ns() // 1000 / 1e6


class PlannerContext:
    def __init__(self, node: Node) -> None:
        settings = node.settings
        self.node = node
        self.bus = node.bus
        self.settings = settings
        self.limits = Limits(
            settings.max_value_bytes,
            settings.max_outputs_bytes,
            settings.retry_wait_seconds,
            settings.approval_seconds,
            settings.max_inputs_bytes,
        )
        self.catalog = Catalog(node.bus)
        self.routes: dict[tuple[int, str], Route] = {}
        """What the router has said, by the catalog's revision and a capability."""
        self.queues = Queues(node.bus)
        self.large_inputs = asyncio.Semaphore(_LARGE_INPUTS_AT_ONCE)
        """Held while a large input is filled in and sent, so that memory does not grow with the number of steps."""
        self._index = ToolIndex([])
        self.admission = Admission()
        self.caps = Caps(settings.max_sent_steps)
        self.health = HealthStore(node.bus, settings.cool_seconds)
        self.ledgers = LedgerStore(node.bus)
        self.inbox = uuid.uuid4().hex[:16]
        self._listeners: dict[str, Callable[[Msg], None]] = {}
        self._watchers: dict[str, set[Callable[[], None]]] = {}

    async def start(self) -> None:
        await self.catalog.start()
        await self.bus.subscribe(subjects.reply("*", self.inbox, "*"), self._on_reply)
        await self.bus.nats.subscribe(subjects.NUDGE, cb=self._on_nudge)

    async def tool_index(self) -> ToolIndex:
        if (tools := await retry(self.catalog.tools)) is not self._index.catalog:
            self._index = ToolIndex(tools)
        return self._index

    def listen(self, subject: str, listener: Callable[[Msg], None]) -> None:
        """Take the replies on one subject. It names the service, so no agent can answer for another."""
        self._listeners[subject] = listener

    def stop_listening(self, subject: str, listener: Callable[[Msg], None]) -> None:
        if self._listeners.get(subject) == listener:
            del self._listeners[subject]

    def _on_reply(self, message: Msg) -> None:
        if listener := self._listeners.get(message.subject):
            listener(message)

    @contextlib.contextmanager
    def watching(self, journal: str, watcher: Callable[[], None]) -> Iterator[None]:
        """Be told when any planner nudges this task."""
        watchers = self._watchers.setdefault(journal, set())
        watchers.add(watcher)
        try:
            yield
        finally:
            watchers.discard(watcher)
            if not watchers:
                del self._watchers[journal]

    def holds(self, journal: str) -> bool:
        return journal in self._watchers

    async def nudge(self, journal: str) -> None:
        """Tell whichever planner has this task to read its journal, or to start it ahead of its turn."""
        await self.bus.publish(subjects.NUDGE, journal.encode())

    async def _on_nudge(self, message: Msg) -> None:
        for watcher in list(self._watchers.get(message.data.decode(), ())):
            watcher()
