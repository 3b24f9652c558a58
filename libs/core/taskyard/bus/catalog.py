"""The catalog: each agent's manifests, kept in a bucket so that they outlive the agent.

The bucket also holds each agent's versions, what it owns, whether it can use a step queue of its own, and the policy's
pins. Those keys have a dot in them, and an agent's account can write only the key that is its own name.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import jetstream, streams
from taskyard.bus.catalog_entries import SLOTS, AgentEntries
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.bus.step_queues import StepQueue
from taskyard.contract import ownership, subjects, versions
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import CATALOG_FORMAT, CatalogEntry, Manifest, oversized
from taskyard.contract.messages import encode
from taskyard.contract.ownership import KeptOut
from taskyard.contract.versions import Version

log = logging.getLogger(__name__)

_STREAM = streams.bucket_stream(streams.CATALOG)
_TRUST_SECONDS = 5.0
"""How long a copy is used without asking, in case a notice of a change was lost."""
_SPARE_BYTES = 512
"""Room in a message for what a planner adds to an entry, and for its headers."""
_OWNED = streams.bucket_subject(streams.CATALOG, "owned.")
_PROVED = streams.bucket_subject(streams.CATALOG, "own-queue.")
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
    """Put tools that have no version in the catalog, in place of any such that the agent offered before."""
    await store_entry(bus, agent, encode_entry(bus, agent, CatalogEntry(CATALOG_FORMAT, tools)))


def encode_entry(bus: Bus, agent: str, entry: CatalogEntry) -> bytes:
    """It raises TaskyardError, with the limit, if the catalog could not take the entry."""
    if problem := oversized(entry.tools):
        raise TaskyardError("too_large", f"{agent} cannot join the catalog. {problem}")
    body = encode(entry)
    if len(body) > (limit := bus.room(None) - _SPARE_BYTES):
        raise TaskyardError(
            "too_large",
            f"{agent} cannot join the catalog. Its {len(entry.tools):,} tools take {len(body):,} bytes, and one "
            f"agent's may take {limit:,}, which is about {len(entry.tools) * limit // len(body):,} such tools. Share "
            "them among several agents, shorten their descriptions and schemas, or raise max_payload in NATS.",
        )
    return body


async def store_entry(bus: Bus, agent: str, body: bytes) -> None:
    """Write an agent's own key. It needs no planner, once one has made the bucket."""

    async def store() -> None:
        try:
            await jetstream.store(bus, streams.bucket_subject(streams.CATALOG, agent), body)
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
    await clear_versions(bus, agent)
    await store_entry(bus, agent, b"")


async def clear_versions(bus: Bus, agent: str) -> None:
    """Take out each version of an agent, but for the one under its own key."""
    await retry(lambda: _empty(bus, f"{SLOTS}{agent}.*"))


def agent_of(subject: str) -> str | None:
    """The agent whose tools a subject of the bucket holds, if it holds any."""
    match subject.removeprefix(streams.bucket_subject(streams.CATALOG, "")).split("."):
        case [agent]:
            pass
        case [_, agent, slot] if subject.startswith(SLOTS) and slot.isdecimal():
            pass
        case _:
            return None
    return agent if subjects.NAME.fullmatch(agent) else None


async def store_pins(bus: Bus, pins: dict[str, list[str]]) -> None:
    """Store the policy's pins, which say which agents may offer a capability."""
    await jetstream.store(bus, PINS, encode(_Pins(CATALOG_FORMAT, pins)))


def is_ownership(subject: str) -> bool:
    """Whether a subject of the bucket records what an agent owns."""
    return subject.startswith(_OWNED)


def is_proof(subject: str) -> bool:
    """Whether a subject of the bucket records that an agent can use a step queue of its own."""
    return subject.startswith(_PROVED)


async def clear_ownership(bus: Bus) -> None:
    """Empty every record of what an agent owns, so that a backup's records can take their place."""
    await _empty(bus, f"{_OWNED}*")


async def _empty(bus: Bus, pattern: str) -> None:
    sequence = 0
    while entry := await jetstream.get_next(bus, _STREAM, pattern, sequence):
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
        self.versions: dict[str, list[Version]] = {}
        """Each agent's, newest first, as of the last call of `tools`."""
        self.entries: dict[str, AgentEntries] = {}
        self.proved: set[str] = set()
        """The agents whose replicas could all use a step queue of their own, when a planner last checked."""
        self.own_queues: set[str] = set()
        """Those of them whose steps go there, as of the last call of `tools`."""
        self._bus = bus
        self._read_to = 0
        self._offers: dict[str, list[Manifest]] = {}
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

    async def refresh(self) -> None:
        """Read on now, without waiting for the notice of a change."""
        async with self._lock:
            await self._read()

    async def agents(self) -> list[str]:
        """Every agent that offers a tool, even one that is kept out: a task that was routed earlier may need it."""
        await self.tools()
        return sorted(agent for agent, tools in self._offers.items() if tools)

    async def step_queue(self, agent: str) -> StepQueue:
        await self.tools()
        return StepQueue(agent, agent in self.own_queues)

    async def store_proved(self, agent: str, is_proved: bool) -> None:
        """Record whether an agent can use a step queue of its own. Only a planner may."""
        await jetstream.store(self._bus, f"{_PROVED}{agent}", encode({"format": CATALOG_FORMAT}) if is_proved else b"")

    def is_forgotten(self, agent: str) -> bool:
        return agent not in self.entries or self.entries[agent].is_forgotten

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
            forgotten = {agent for agent, entries in self.entries.items() if entries.is_forgotten}
            kept = {agent: record.names for agent, record in self._recorded.items() if agent not in forgotten}
            stored = {agent: entries.versions() for agent, entries in self.entries.items()}
            self._offers = versions.all_offers(stored)
            self._owners = ownership.find_owners(self._offers, kept)
            self.versions, self.kept_out = versions.admit(stored, self._owners, self._pins)
            tools = [tool for agent in sorted(self.versions) for tool in versions.tools_of(self.versions[agent])]
            if tools != self._tools:
                self._tools = tools
            self.own_queues = {agent for agent in self.proved if self._knows_own_queues(agent)}
            self.revision = self._read_to
        if notices == self._notices:
            self._trusted_until = self._bus.now() + _TRUST_SECONDS

    def _knows_own_queues(self, agent: str) -> bool:
        """False from the moment that a replica of the first release joins, and once the agent is forgotten."""
        offered = {version.id for version in self.versions.get(agent, ()) if version.is_offered}
        return versions.NO_ID not in offered and not self.is_forgotten(agent)

    def _apply(self, entry: jetstream.Stored) -> None:
        """Add an entry to this copy. The dicts keep the bucket's order, so that every copy finds the same owners."""
        last = entry.subject.rpartition(".")[2]
        if entry.subject == PINS:
            self._pins = msgspec.json.decode(entry.body, type=_Pins).pins if entry.body else {}
        elif is_proof(entry.subject):
            (self.proved.add if entry.body else self.proved.discard)(last)
        elif is_ownership(entry.subject):
            names = msgspec.json.decode(entry.body, type=_Owned).capabilities if entry.body else []
            self._recorded.pop(last, None)
            self._recorded[last] = _Record(entry.sequence, names)
        elif agent := agent_of(entry.subject):
            self.entries[agent] = self.entries.pop(agent, AgentEntries(agent))
            self.entries[agent].apply(
                int(last) if entry.subject.startswith(SLOTS) else None, entry.sequence, entry.body
            )
