"""The catalog: each agent's manifests, kept in a bucket so that they outlive the agent."""

import asyncio
import logging
import time

import msgspec
from nats.aio.msg import Msg

from taskyard import subjects
from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError, persist
from taskyard.errors import TaskyardError
from taskyard.manifest import CATALOG_FORMAT, CatalogEntry, Manifest, oversized
from taskyard.messages import encode

log = logging.getLogger(__name__)

_STREAM = streams.bucket_stream(streams.CATALOG)
_TRUST_SECONDS = 5.0
"""How long a copy is used without asking, in case a notice of a change was lost."""


async def register(bus: Bus, agent: str, tools: list[Manifest]) -> None:
    if problem := oversized(tools):
        raise TaskyardError("too_large", f"{agent} cannot join the catalog. {problem}")
    subject = streams.bucket_subject(streams.CATALOG, agent)

    async def store() -> None:
        try:
            await jetstream.store(bus, subject, encode(CatalogEntry(CATALOG_FORMAT, tools)))
        except UnavailableError as error:
            hint = " No planner has started on this NATS yet." if error.no_responders else ""
            raise UnavailableError(f"Cannot add {agent} to the catalog.{hint or ' ' + error.message}") from None

    await persist(store)


class Catalog:
    """A copy of the catalog that follows changes."""

    def __init__(self, bus: Bus) -> None:
        self.changed = asyncio.Event()
        """Set when the bucket has changed. For its one waiter to clear."""
        self.revision = 0
        """Two copies with the same revision hold the same tools."""
        self._bus = bus
        self._agents: dict[str, list[Manifest]] = {}
        self._tools: list[Manifest] = []
        self._trusted_until = 0.0
        self._notices = 0
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        await self._bus.nats.subscribe(f"{subjects.CATALOG_CHANGED}.>", cb=self._on_change)

    async def tools(self) -> list[Manifest]:
        """Every tool. It is the same list object until the catalog changes, so work on it can be cached."""
        if time.monotonic() >= self._trusted_until:
            async with self._lock:
                if time.monotonic() >= self._trusted_until:
                    await self._read()
        return self._tools

    async def _on_change(self, _: Msg) -> None:
        self._notices += 1
        self._trusted_until = 0.0
        self.changed.set()

    async def _read(self) -> None:
        notices = self._notices
        every_key = streams.bucket_subject(streams.CATALOG, "*")
        while entry := await jetstream.get_next(self._bus, _STREAM, every_key, self.revision):
            self.revision = entry.sequence
            agent = entry.subject.rpartition(".")[2]
            self._agents[agent] = _manifests(agent, entry.body)
            tools = [tool for name in sorted(self._agents) for tool in self._agents[name]]
            if tools != self._tools:
                self._tools = tools
        if notices == self._notices:
            self._trusted_until = time.monotonic() + _TRUST_SECONDS


def _manifests(agent: str, body: bytes) -> list[Manifest]:
    if not body or not subjects.NAME.fullmatch(agent):
        return []
    try:
        tools = msgspec.json.decode(body, type=CatalogEntry).tools
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        log.warning("The catalog entry of %s cannot be read, so its tools are left out: %s", agent, error)
        return []
    for tool in tools:
        tool.agent = agent  # NATS vouches for the key, and not for the body.
    if problem := oversized(tools):
        log.warning("The tools of %s are left out of the catalog. %s", agent, problem)
        return []
    return tools
