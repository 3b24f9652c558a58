"""Takes out of the catalog each optional agent that this mesh has stopped running, or tasks would wait for it.

`optional.json` in the data folder records the ones that ran last time.
"""

import asyncio
from collections.abc import Iterable
from pathlib import Path

import msgspec

from taskyard.bus import catalog, jetstream, streams
from taskyard.bus.retry import retry
from taskyard.config.settings import Settings
from taskyard.security.keys import write_whole
from taskyard_cli.admin.backups.access import as_planner
from taskyard_cli.display.output import say
from taskyard_cli.plugins import OPTIONAL


class _LastRun(msgspec.Struct):
    format: int
    agents: list[str]


def forget_absent(data: Path, services: Iterable[str], settings: Settings) -> None:
    """Forget the agents that ran last time and are not among `services`. Call it before any task can be planned."""
    path, running = data / "optional.json", sorted(OPTIONAL.keys() & set(services))
    try:
        before = msgspec.json.decode(path.read_bytes(), type=_LastRun).agents
    except FileNotFoundError:
        before = []
    except msgspec.DecodeError:
        before = list(OPTIONAL)  # Any may have run, and one that runs elsewhere joins again when it starts.
    if gone := [name for name in before if name in OPTIONAL and name not in running]:
        asyncio.run(_forget(gone, settings))
        say(f"This mesh no longer runs {' or '.join(gone)}, whose tools are now out of the catalog.")
    if running != before:
        write_whole(path, msgspec.json.encode(_LastRun(1, running)) + b"\n")


async def _forget(agents: list[str], settings: Settings) -> None:
    async with as_planner(settings) as bus:
        names = await retry(lambda: jetstream.call(bus, "STREAM.NAMES"))
        if streams.bucket_stream(streams.CATALOG) in (names["streams"] or ()):
            for agent in agents:
                await catalog.clear_versions(bus, agent)
                await catalog.register(bus, agent, [])
