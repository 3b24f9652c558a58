"""The systems that are measured, by name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from taskyard.bus.partitions import MOST
from tests.benchmarks.peers import servers
from tests.benchmarks.peers.apps.floor_storage import Design
from tests.benchmarks.peers.install import PYTHON, RELEASE
from tests.benchmarks.peers.stage import Stage


@dataclass(frozen=True)
class System:
    start: Callable[[Stage], list]
    """Starts its servers, and gives the command for its load generator."""
    driver: str | None
    """The process that is killed: the `planner`, Restate's `handler`, or the one with the load `generator` in it."""
    needs: tuple[str, ...] = ()
    generator_syncs: bool = False
    """Whether the database is in the load generator's process."""


_RESTATE = ("uvloop", "aiohttp", "restate-sdk[serve]", "restate-server")
SYSTEMS = {
    "taskyard-fsync": System(partial(servers.taskyard, fsync=True), "planner"),
    "taskyard-partitioned": System(partial(servers.taskyard, fsync=True, partitions=4), "planner"),
    "taskyard-steps": System(partial(servers.taskyard, fsync=True, form="workflow"), "planner"),
    "taskyard": System(partial(servers.taskyard, fsync=False), "planner"),
    "last-release": System(partial(servers.taskyard, fsync=True, release=RELEASE), "planner", ("last-release",)),
    "floor-fsync": System(partial(servers.floor, fsync=True), None),
    "floor": System(partial(servers.floor, fsync=False), None),
    "restate-calls": System(partial(servers.restate, form="calls"), "handler", _RESTATE),
    "restate-steps": System(partial(servers.restate, form="steps"), "handler", _RESTATE),
    "temporal": System(servers.temporal, "generator", ("uvloop", "temporalio", "temporalio-cli")),
    "dbos": System(partial(servers.on_postgres, app="on_dbos"), "generator", ("uvloop", "dbos", "postgresql")),
    "langgraph-postgres": System(
        partial(servers.on_postgres, app="on_langgraph"),
        "generator",
        ("uvloop", "langgraph", "langgraph-checkpoint-postgres", "psycopg[binary]", "postgresql"),
    ),
    "langgraph-sqlite": System(
        lambda stage: servers.app_command(PYTHON, "on_langgraph", stage.folder / "checkpoints.db"),
        "generator",
        ("uvloop", "langgraph", "langgraph-checkpoint-sqlite"),
        generator_syncs=True,
    ),
}
OURS = "taskyard-fsync"


def system(name: str) -> System:
    """One of `SYSTEMS`, a floor with a design, or `taskyard-partitioned:partitions=N`. Else it raises ValueError."""
    base, _, design = name.partition(":")
    if design and base in ("floor-fsync", "floor"):
        Design.parse(design)
        return System(partial(SYSTEMS[base].start, design=design), None)
    if (count := re.fullmatch(r"taskyard-partitioned:partitions=([1-9]\d*)", name)) and int(count[1]) <= MOST:
        return System(partial(SYSTEMS[base].start, partitions=int(count[1])), "planner")
    if name not in SYSTEMS:
        raise ValueError(f"{name!r} is not one of {', '.join(SYSTEMS)}")
    return SYSTEMS[name]
