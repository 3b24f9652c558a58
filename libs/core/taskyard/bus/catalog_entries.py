"""What the catalog's bucket holds of one agent, and the versions that this makes.

A replica writes its tools to its agent's own key, over those of whichever replica started before it. So planners keep
each version in a numbered slot too, which also says when it was retired. The number of slots bounds what is stored.
"""

import logging
import math
from typing import NamedTuple

import msgspec

from taskyard.bus import streams
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import CATALOG_FORMAT, Manifest, VersionId, VersionLabel, oversized
from taskyard.contract.messages import encode
from taskyard.contract.versions import Version, newest_first

log = logging.getLogger(__name__)

SLOTS = streams.bucket_subject(streams.CATALOG, "version.")
MOST_VERSIONS = 32
_KEPT_RETIRED = 4


class Record(msgspec.Struct, omit_defaults=True):
    """A `CatalogEntry`, with its tools as they were sent and what a planner adds in a slot."""

    format: int
    tools: msgspec.Raw
    id: VersionId = ""
    version: VersionLabel = ""
    since: float | None = None
    retired_at: float | None = None


class _Held(NamedTuple):
    sequence: int
    record: Record | None = None
    """None for a key that is empty or cannot be read."""
    tools: dict[str, Manifest] = {}  # noqa: RUF012


class Write(NamedTuple):
    """A write to a slot, which holds only if the slot is still at the sequence `after`."""

    subject: str
    body: bytes
    after: int


def read_entry(agent: str, body: bytes) -> tuple[Record, dict[str, Manifest]]:
    """An entry, and its tools by name. It raises TaskyardError for one that the catalog cannot take."""
    try:
        record = msgspec.json.decode(body, type=Record)
        tools = msgspec.json.decode(record.tools, type=list[Manifest])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise TaskyardError("invalid_input", f"Its catalog entry cannot be read: {error}") from None
    for tool in tools:
        tool.agent = agent  # NATS vouches for the key, and not for the body.
    if problem := oversized(tools):
        raise TaskyardError("too_large", problem)
    return record, {tool.name: tool for tool in tools}


class AgentEntries:
    def __init__(self, agent: str) -> None:
        self.is_forgotten = False
        self._agent = agent
        self._own = _Held(0)
        self._slots: dict[int, _Held] = {}

    def apply(self, slot: int | None, sequence: int, body: bytes) -> None:
        """Take in a write to a slot, or with None, to the agent's own key."""
        held = _Held(sequence)
        try:
            held = _Held(sequence, *read_entry(self._agent, body)) if body else held
        except TaskyardError as error:
            log.warning("The tools of %s are left out of the catalog. %s", self._agent, error.message)
        if slot is not None:
            self._slots[slot] = held
        else:
            if held.record:
                held.record.since = held.record.retired_at = None  # These are for a planner to say.
            self._own, self.is_forgotten = held, not body

    def versions(self) -> list[Version]:
        """Newest first, with those that are retired. One that has no slot yet is the newest."""
        return newest_first(
            Version(record.id, record.version, tools, record.since or math.inf, record.retired_at)
            for record, tools in self._latest().values()
        )

    def has_slot(self, id: str) -> bool:
        """Whether a slot says that a version is offered."""
        held = self._slots.get(self._slot_of(id))
        return held is not None and held.record is not None and held.record.retired_at is None

    def unkept(self) -> Record | None:
        """The entry under the agent's own key, if the next replica to start would erase the only record of it."""
        record = self._own.record
        if record is None or not (record.id or self._own.tools):
            return None
        held = self._slots.get(self._slot_of(record.id))
        if held is None or held.record is None:
            return record
        is_same = held.record.retired_at is None and (record.id or held.tools == self._own.tools)
        return None if held.sequence > self._own.sequence or is_same else record

    def record_of(self, id: str) -> Record:
        return self._latest()[id][0]

    def write(self, record: Record, now: float, *, is_retired: bool = False) -> Write:
        """The write that puts a version in its slot. It keeps its place in the order if it has joined before."""
        slot = self._slot_of(record.id)
        known = self._slots[slot].record if slot >= 0 else None
        slot = slot if known else self._free_slot()
        since = known.since if known else now
        kept = Record(CATALOG_FORMAT, record.tools, record.id, record.version, since, now if is_retired else None)
        return Write(f"{SLOTS}{self._agent}.{slot}", encode(kept), self._slots.get(slot, _Held(0)).sequence)

    def _latest(self) -> dict[str, tuple[Record, dict[str, Manifest]]]:
        """The last that was written of each version."""
        found: dict[str, tuple[Record, dict[str, Manifest]]] = {}
        for _, record, tools in sorted([self._own, *self._slots.values()], key=lambda held: held.sequence):
            if record is not None:
                if record.since is None and record.id in found:
                    record = msgspec.structs.replace(record, since=found[record.id][0].since)
                found[record.id] = record, tools
        return found

    def _slot_of(self, id: str) -> int:
        """-1 if the version has none."""
        mine = [(held.sequence, slot) for slot, held in self._slots.items() if held.record and held.record.id == id]
        return max(mine)[1] if mine else -1

    def _free_slot(self) -> int:
        """An empty slot, or that of the version which was retired longest ago."""
        # Without its slot, the version under the agent's own key would count as offered again.
        last = self._own.record.id if self._own.record else None
        retired = sorted(
            (held.sequence, slot)
            for slot, held in self._slots.items()
            if held.record and held.record.retired_at is not None and held.record.id != last
        )
        empty = [slot for slot in range(MOST_VERSIONS) if self._slots.get(slot, _Held(0)).record is None]
        if retired and (len(retired) >= _KEPT_RETIRED or not empty):
            return retired[0][1]
        if not empty:
            raise TaskyardError(
                "too_large",
                f"{MOST_VERSIONS} versions of it are up, which is the limit. Replicas are of one version only if they "
                "declare the same tools, so keep host names and times out of descriptions and defaults.",
            )
        return empty[0]
