"""Says which streams hold a task's journal and its wakes, in a mesh that has been split into partitions.

A mesh starts with one partition. Growing it adds a whole new set of streams and moves nothing: a task stays where it
began, and new ones are spread over the newest set by a hash of their caller and id. The counts that a mesh has had are
in the metadata of its first journal stream.

A partition also has a task queue. Planners pull from every one, so a task may be put in any.
"""

import asyncio
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from taskyard.bus import jetstream
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError

MOST = 256

_FORMAT = "1"
_FORMAT_KEY = "taskyard.partitions.format"
_COUNTS_KEY = "taskyard.partitions"
_GROWING_KEY = "taskyard.partitions.growing-to"
_REFRESH_SECONDS = 600
"""How soon a process notices that an earlier set of streams has emptied, and stops looking there."""


class Partition(NamedTuple):
    """One of the `of` that a mesh had, or has, for new tasks. They are numbered from 0."""

    number: int
    of: int

    @property
    def journal(self) -> str:
        """The name of its journal's stream."""
        return self._stream("JOURNAL")

    @property
    def tasks(self) -> str:
        """The name of its task queue's stream."""
        return self._stream("TASKS")

    @property
    def wakes(self) -> str:
        """The name of its wake queue's stream."""
        return self._stream("WAKE")

    def queue_address(self, subject: str) -> str:
        """Where to publish, for one of its queues to store a message under `taskyard.<queue>.<caller>`."""
        queue, _, caller = subject.rpartition(".")
        return subject if self.of == 1 else f"{queue}-{self.of}.{self.number}.{caller}"

    def _stream(self, kind: str) -> str:
        return f"TASKYARD_{kind}" if self.of == 1 else f"TASKYARD_{kind}_{self.number}_OF_{self.of}"


FIRST = Partition(0, 1)
FIRST_JOURNAL = FIRST.journal


class Layout(NamedTuple):
    counts: tuple[int, ...] = (1,)
    """Each number of partitions that the mesh has had, oldest first."""
    growing_to: int = 0
    """Set while `taskyard partitions` is at work, or was cut short."""
    emptied: frozenset[int] = frozenset()
    """The earlier counts whose journal streams were found empty. They never get another task."""

    @classmethod
    def of(cls, configuration: dict[str, Any]) -> "Layout":
        """Read it from the configuration of the first journal stream."""
        metadata = configuration.get("metadata") or {}
        if (found := metadata.get(_FORMAT_KEY, _FORMAT)) != _FORMAT:
            problem = f"The mesh's partitions are in format {found}, and this release reads {_FORMAT}."
            raise TaskyardError("unavailable", f"{problem} Upgrade Taskyard.")
        return cls(tuple(map(int, metadata.get(_COUNTS_KEY, "1").split(","))), int(metadata.get(_GROWING_KEY, 0)))

    @property
    def metadata(self) -> dict[str, str]:
        growing = {_GROWING_KEY: str(self.growing_to)} if self.growing_to else {}
        return {_FORMAT_KEY: _FORMAT, _COUNTS_KEY: ",".join(map(str, self.counts)), **growing}

    @property
    def size(self) -> int:
        """How many partitions take new tasks."""
        return self.counts[-1]

    @property
    def partitions(self) -> list[Partition]:
        """All of them, the earlier sets first."""
        return [Partition(number, count) for count in self.counts for number in range(count)]

    def places(self, subject: str) -> list[Partition]:
        """Where the task whose journal has this subject belongs, and then where it did before each growth."""
        hashed = zlib.crc32(subject.encode())
        return [Partition(hashed % count, count) for count in reversed(self.counts)]

    def address(self, partition: Partition, subject: str) -> str:
        """Where to publish, for a partition's journal to store a message under this subject.

        It has the mesh's size in it, so that no stream hears a planner which missed the last growth.
        """
        if self.size == 1:
            return subject
        rest = subject.removeprefix(subjects.JOURNAL_PREFIX)
        return f"taskyard.journal-{self.size}.{partition.number}-of-{partition.of}.{rest}"


@dataclass
class _Known:
    layout: Layout = field(default_factory=Layout)
    reconnects: int = -1
    until: float = 0.0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def holds_for(self, bus: Bus) -> bool:
        # A mesh grows only while no planner is connected, so a planner's copy is right until it reconnects.
        return self.reconnects == bus.reconnects and (len(self.layout.counts) == 1 or bus.now() < self.until)


async def read(bus: Bus) -> Layout:
    """The mesh's layout, as it is stored now."""
    return Layout.of((await jetstream.call(bus, f"STREAM.INFO.{FIRST_JOURNAL}"))["config"])


async def read_settled(bus: Bus) -> Layout:
    """Like `read`, but it raises `UnavailableError` while the mesh is being grown."""
    layout = await read(bus)
    if layout.growing_to:
        problem = f"The mesh is being grown to {layout.growing_to} partitions."
        advice = f"If that was cut short, stop the planners and run `taskyard partitions {layout.growing_to}` again."
        raise UnavailableError(f"{problem} {advice}")
    return layout


async def in_use(bus: Bus) -> Layout:
    """The layout, with the earlier journals that have emptied. It is read once, and then kept."""
    known = bus.own(_Known)
    if not known.holds_for(bus):
        async with known.reading:
            if not known.holds_for(bus):
                reconnects, layout = bus.reconnects, await read_settled(bus)
                emptied = frozenset([count for count in layout.counts[:-1] if not await _holds_tasks(bus, count)])
                known.layout, known.reconnects = layout._replace(emptied=emptied), reconnects
                known.until = bus.now() + _REFRESH_SECONDS
    return known.layout


async def _holds_tasks(bus: Bus, count: int) -> bool:
    for partition in Layout((count,)).partitions:
        # Only the stream's leader answers this. Any copy may answer for the stream's count of messages.
        if await jetstream.get_next(bus, partition.journal, subjects.JOURNALS, after=0):
            return True
    return False
