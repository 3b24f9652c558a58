"""Keeps in the catalog the versions of each agent that are up, or the last that were.

A replica can write only its agent's one key in the catalog. So planners keep each version in a slot beside it, and
retire a version once only others are up.
"""

import asyncio
import contextlib
import logging

from nats.aio.msg import Msg

from taskyard.bus import jetstream
from taskyard.bus.catalog import Catalog
from taskyard.bus.catalog_entries import AgentEntries, Write, read_entry
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.replicas import Joined
from taskyard.contract.versions import NO_ID, Version
from taskyard.runtime.service import Node
from taskyard_planner.adapters.agents.inbox import is_inbox_of
from taskyard_planner.adapters.agents.roll_call import RollCalls
from taskyard_planner.adapters.clock import monotonic, now

log = logging.getLogger(__name__)

_GONE_SECONDS = 1.0
"""How long to wait for NATS to say that a version has no replica. It says so at once, if at all."""


async def serve(node: Node, catalog: Catalog, roll_calls: RollCalls) -> None:
    keeper = _Keeper(node, catalog, roll_calls)
    await node.listen(subjects.join("*"), keeper.answer_join)
    node.spawn(keeper.watch())


class _Keeper:
    def __init__(self, node: Node, catalog: Catalog, roll_calls: RollCalls) -> None:
        self._bus = node.bus
        self._lease = node.settings.lease_seconds
        self._catalog = catalog
        self._roll_calls = roll_calls
        self._silent_since: dict[tuple[str, str], float] = {}

    async def answer_join(self, message: Msg) -> None:
        agent, joined = message.subject.split(".")[2], Joined()
        if not (subjects.NAME.fullmatch(agent) and is_inbox_of(agent, message.reply)):
            return
        try:
            await self._join(agent, message.data)
        except TaskyardError as error:
            joined.error = error.error
        with contextlib.suppress(UnavailableError):
            await self._bus.publish(message.reply, encode(joined))

    async def watch(self) -> None:
        """Retire each version that has had no replica for a lease, while another of its agent has one."""
        changed = asyncio.Event()
        self._catalog.on_change.add(changed.set)
        self._bus.on_reconnect.add(self._silent_since.clear)  # The replicas may have been cut off too.
        while True:
            changed.clear()
            try:
                await self._catalog.tools()
                several = [agent for agent in self._catalog.versions if len(self._offered(agent)) > 1]
                for key in [key for key in self._silent_since if key[0] not in several]:
                    del self._silent_since[key]
                if not several:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(self._lease):
                            await changed.wait()
                    continue
                await asyncio.gather(*map(self._retire_silent, several), asyncio.sleep(self._lease / 4))
            except TaskyardError as error:
                log.log(
                    logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Versions: %s", error
                )
                await asyncio.sleep(self._lease / 4)

    async def _join(self, agent: str, body: bytes) -> None:
        record, _ = read_entry(agent, body)
        while True:
            await self._catalog.refresh()
            entries = self._catalog.entries.get(agent) or AgentEntries(agent)
            is_new = not entries.has_slot(record.id)
            if (unkept := entries.unkept()) and unkept.id != record.id:
                await self._store(entries.write(unkept, now()))
            # It is written even if it is there, which stops a planner that is about to retire it.
            elif await self._store(entries.write(record, now())):
                break
        self._silent_since.pop((agent, record.id), None)
        if is_new:
            await self._retire_replaced(agent, record.id)

    async def _retire_replaced(self, agent: str, new: str) -> None:
        """A version that had stopped before a new one started is not restarting, so it is given no time."""
        await self._catalog.refresh()
        others = [version for version in self._offered(agent) if version.id not in (NO_ID, new)]
        writes = [self._retirement(agent, version) for version in others]
        found = await asyncio.gather(*(self._roll_calls.is_up(agent, each.id, _GONE_SECONDS) for each in others))
        for version, write, is_up in zip(others, writes, found, strict=True):
            if is_up is False:
                await self._retire(agent, version, write)

    async def _retire_silent(self, agent: str) -> None:
        versions, asked = self._offered(agent), monotonic()
        due = {
            version.id: self._retirement(agent, version)
            for version in versions
            if asked - self._silent_since.get((agent, version.id), asked) >= self._lease * 0.75
        }
        found = await asyncio.gather(*(self._roll_calls.is_up(agent, each.id, self._lease / 4) for each in versions))
        for version, is_up in zip(versions, found, strict=True):
            if is_up or not any(found):
                self._silent_since.pop((agent, version.id), None)
            elif version.id in due and self._silent_since.pop((agent, version.id), None) is not None:
                await self._retire(agent, version, due[version.id])
            else:
                self._silent_since.setdefault((agent, version.id), monotonic())

    def _offered(self, agent: str) -> list[Version]:
        return [version for version in self._catalog.versions.get(agent, ()) if version.is_offered]

    def _retirement(self, agent: str, version: Version) -> Write:
        """Make it before asking whether the version is up, so that it fails if a replica joins meanwhile."""
        entries = self._catalog.entries[agent]
        return entries.write(entries.record_of(version.id), now(), is_retired=True)

    async def _retire(self, agent: str, version: Version, write: Write) -> None:
        if await self._store(write):
            log.info("Version %s of %s has no replica left, so it has left the catalog.", version.name, agent)
            if version.id != NO_ID:  # One that was only frozen will read this, and join again.
                await self._bus.publish(subjects.version(agent, version.id))

    async def _store(self, write: Write) -> bool:
        """False if another planner wrote first."""
        try:
            await jetstream.store(self._bus, write.subject, write.body, after=write.after)
        except jetstream.ConflictError:
            return False
        return True
