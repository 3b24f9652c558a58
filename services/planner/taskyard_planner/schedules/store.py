"""Where schedules are kept: one key each, changed by compare-and-set. An outage raises `UnavailableError`."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.messages import encode
from taskyard.journal.store import NewerReleaseError
from taskyard.runtime.service import Node
from taskyard_planner.schedules.record import FORMAT, Record

MOST_OF_A_CALLER = 100
MOST_OF_A_MESH = 10_000
_AT_ONCE = 32


class _Versioned(msgspec.Struct):
    format: int
    name: str = ""


class ScheduleStore:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._bucket = Bucket(node.bus, streams.SCHEDULES, msgspec.Raw)

    async def get(self, key: str) -> Record | None:
        return read((await self._bucket.get(key)).value)

    async def of_owner(self, owner: str) -> list[Record]:
        """A caller's, or with `*` everyone's."""
        keys = sorted(await self._bucket.keys(">" if owner == "*" else key_of(owner, "*")))
        found: list[Record | None] = []
        for first in range(0, len(keys), _AT_ONCE):
            found += await asyncio.gather(*map(self.get, keys[first : first + _AT_ONCE]))
        return list(filter(None, found))

    async def update(self, key: str, change: Callable[[Record | None], Awaitable[Record | None]]) -> Record | None:
        """Store what `change` makes of a record, which it may alter. It is called again if another planner wrote."""
        record: Record | None = None
        totals: dict[str, int] = {}

        async def change_stored(stored: msgspec.Raw | None) -> msgspec.Raw | None:
            nonlocal record, totals
            totals = dict(before.totals) if (before := read(stored)) else {}
            unchanged = encode(before)
            record = await change(before)
            return None if record is None or (body := encode(record)) == unchanged else msgspec.Raw(body)

        await self._bucket.update(key, change_stored)
        if record and (metrics := self._node.metrics):
            for outcome, total in record.totals.items():
                metrics.schedule_ticks.labels(outcome).inc(max(0, total - totals.get(outcome, 0)))
        return record

    async def remove(self, key: str) -> bool:
        """False if there was none."""
        existed = False
        while (entry := await self._bucket.get(key)).value:  # A tick may have replaced the revision that was deleted.
            await self._bucket.delete(entry.revision)
            existed = True
        return existed

    async def require_room(self, owner: str) -> None:
        for pattern, most, whose in ((key_of(owner, "*"), MOST_OF_A_CALLER, owner), (">", MOST_OF_A_MESH, "The mesh")):
            if len(await self._bucket.keys(pattern)) >= most:
                message = f"{whose} has {most:,} schedules, which is the limit. Remove one first."
                raise TaskyardError("overloaded", message)

    async def not_found(self, owner: str, name: str) -> TaskyardError:
        known = (key.partition(".")[2] for key in await self._bucket.keys(key_of(owner, "*")))
        hint = did_you_mean(name, known) or " `taskyard schedule list` shows them."
        return TaskyardError("not_found", f"{owner} has no schedule {name!r}.{hint}")

    async def announce(self, key: str) -> None:
        """Tell every planner that a schedule's times may have changed. One that misses it finds out within a lease."""
        await self._node.bus.publish(subjects.SCHEDULE_CHANGED, key.encode())


def key_of(owner: str, name: str) -> str:
    return f"{subjects.encode_id(owner)}.{name}"


def read(stored: bytes | msgspec.Raw | None) -> Record | None:
    if not stored:
        return None
    if (found := msgspec.json.decode(stored, type=_Versioned)).format > FORMAT:
        raise NewerReleaseError(f"The schedule {found.name} is in format {found.format}, which is new to this release.")
    return msgspec.json.decode(stored, type=Record)
