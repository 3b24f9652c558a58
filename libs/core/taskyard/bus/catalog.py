"""The catalog: each agent's manifests, kept in a bucket so that they outlive the agent.

The bucket also holds what each agent owns, and the policy's pins. Those keys have a dot in them, and an agent's
account can write only the key that is its own name.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import ownership, subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import CATALOG_FORMAT, CatalogEntry, Manifest, oversized
from taskyard.contract.messages import encode
from taskyard.contract.ownership import KeptOut

log = logging.getLogger(__name__)

_STREAM = streams.bucket_stream(streams.CATALOG)
_TRUST_SECONDS = 5.0
"""How long a copy is used without asking, in case a notice of a change was lost."""
_OWNED = streams.bucket_subject(streams.CATALOG, "owned.")
PINS = streams.bucket_subject(streams.CATALOG, "policy.pins")


class _Owned(msgspec.Struct):
    format: int
    capabilities: list[str]


class _Pins(msgspec.Struct):
    format: int
    pins: dict[str, list[str]]


class _Record(NamedTuple):
    sequence: int
    names: list[str]


async def register(bus: Bus, agent: str, tools: list[Manifest]) -> None:
    """Put an agent's tools in the catalog, in place of those that it offered before."""
    if problem := oversized(tools):
        raise TaskyardError("too_large", f"{agent} cannot join the catalog. {problem}")
    subject = streams.bucket_subject(streams.CATALOG, agent)

    async def store() -> None:
        try:
            await jetstream.store(bus, subject, encode(CatalogEntry(CATALOG_FORMAT, tools)))
        except UnavailableError as error:
            hint = " No planner has started on this NATS yet." if error.no_responders else ""
            raise UnavailableError(f"Cannot add {agent} to the catalog.{hint or ' ' + error.message}") from None

    await retry(store)


async def warn_if_kept_out(bus: Bus, agent: str) -> None:
    """Log each of an agent's tools that the catalog keeps out, and why. With no planner to ask, it logs nothing."""
    with contextlib.suppress(TaskyardError):
        for tool in msgspec.json.decode((await bus.request(subjects.kept_out(agent))).data, type=list[KeptOut]):
            log.warning("%s", tool)


async def forget(bus: Bus, agent: str) -> None:
    """Take an agent's tools out, and free its capabilities. Registering no tools would leave it their owner."""
    await retry(lambda: jetstream.store(bus, streams.bucket_subject(streams.CATALOG, agent), b""))


async def store_pins(bus: Bus, pins: dict[str, list[str]]) -> None:
    """Store the policy's pins, which say which agents may offer a capability."""
    await jetstream.store(bus, PINS, encode(_Pins(CATALOG_FORMAT, pins)))


def is_ownership(subject: str) -> bool:
    """Whether a subject of the bucket records what an agent owns."""
    return subject.startswith(_OWNED)


async def clear_ownership(bus: Bus) -> None:
    """Empty every record of what an agent owns, so that a backup's records can take their place."""
    sequence = 0
    while entry := await jetstream.get_next(bus, _STREAM, f"{_OWNED}*", sequence):
        sequence = entry.sequence
        if entry.body:
            await jetstream.store(bus, entry.subject, b"")


class Catalog:
    """A copy of the catalog that is kept up to date."""

    def __init__(self, bus: Bus) -> None:
        self.changed = asyncio.Event()
        """Set when the bucket has changed. Its waiter clears it, so any other must use `on_change`."""
        self.on_change: set[Callable[[], None]] = {self.changed.set}
        self.revision = 0
        """Two copies with the same revision hold the same tools."""
        self.kept_out: list[KeptOut] = []
        """The tools that are offered and not in the catalog, as of the last call of `tools`."""
        self._bus = bus
        self._read_to = 0
        self._offers: dict[str, list[Manifest]] = {}
        self._forgotten: set[str] = set()
        self._recorded: dict[str, _Record] = {}
        self._pins: dict[str, list[str]] = {}
        self._owners: dict[str, str] = {}
        self._tools: list[Manifest] = []
        self._trusted_until = 0.0
        self._notices = 0
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        await self._bus.subscribe(f"{subjects.CATALOG_CHANGED}.>", self._on_change)

    async def tools(self) -> list[Manifest]:
        """Every tool. It is the same list object until the catalog changes, so work on it can be cached."""
        if self._bus.now() >= self._trusted_until:
            async with self._lock:
                if self._bus.now() >= self._trusted_until:
                    await self._read()
        return self._tools

    async def agents(self) -> list[str]:
        """Every agent that offers a tool, even one that is kept out: a task that was routed earlier may need it."""
        await self.tools()
        return sorted(agent for agent, tools in self._offers.items() if tools)

    def kept_out_of(self, agent: str) -> list[KeptOut]:
        """The first few of an agent's tools that are kept out, starting with those that no pin explains."""
        return sorted((tool for tool in self.kept_out if tool.agent == agent), key=lambda tool: tool.pinned)[:20]

    async def record_owners(self) -> None:
        """Store what each agent owns, where that has changed. Only a planner may."""
        await self.tools()
        owned: dict[str, list[str]] = {agent: [] for agent in self._recorded}
        for name, agent in sorted(self._owners.items()):
            owned.setdefault(agent, []).append(name)
        too_large: TaskyardError | None = None
        for agent, names, known in [(a, names, self._recorded.get(a, _Record(0, []))) for a, names in owned.items()]:
            if names == known.names:
                continue
            body = encode(_Owned(CATALOG_FORMAT, names))
            try:
                await jetstream.store(self._bus, f"{_OWNED}{agent}", body, after=known.sequence)
            except jetstream.ConflictError:
                return  # Another planner is recording them, and the notice of its change calls this again.
            except TaskyardError as error:
                if error.code != "too_large":
                    raise
                too_large = TaskyardError("too_large", f"{agent} has offered more capabilities than can be recorded.")
        if too_large:
            raise too_large

    def _on_change(self, _: Msg) -> None:
        self._notices += 1
        self._trusted_until = 0.0
        for listener in self.on_change:
            listener()

    async def _read(self) -> None:
        notices = self._notices
        every_key = streams.bucket_subject(streams.CATALOG, ">")
        while entry := await jetstream.get_next(self._bus, _STREAM, every_key, self._read_to):
            self._read_to = entry.sequence
            self._apply(entry)
        if self.revision != self._read_to:
            kept = {agent: record.names for agent, record in self._recorded.items() if agent not in self._forgotten}
            self._owners = ownership.find_owners(self._offers, kept)
            tools, self.kept_out = ownership.admit(self._offers, self._owners, self._pins)
            if tools != self._tools:
                self._tools = tools
            self.revision = self._read_to
        if notices == self._notices:
            self._trusted_until = self._bus.now() + _TRUST_SECONDS

    def _apply(self, entry: jetstream.Stored) -> None:
        """Add an entry to this copy. The dicts keep the bucket's order, so that every copy finds the same owners."""
        agent = entry.subject.rpartition(".")[2]
        if entry.subject == PINS:
            self._pins = msgspec.json.decode(entry.body, type=_Pins).pins if entry.body else {}
        elif is_ownership(entry.subject):
            names = msgspec.json.decode(entry.body, type=_Owned).capabilities if entry.body else []
            self._recorded.pop(agent, None)
            self._recorded[agent] = _Record(entry.sequence, names)
        elif entry.subject == streams.bucket_subject(streams.CATALOG, agent):
            self._offers.pop(agent, None)
            self._offers[agent] = _manifests(agent, entry.body)
            (self._forgotten.discard if entry.body else self._forgotten.add)(agent)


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
