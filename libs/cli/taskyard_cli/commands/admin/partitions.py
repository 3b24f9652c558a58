"""`taskyard partitions`: shows a mesh's partitions, or grows it to more."""

from typing import Any

import uvloop

from taskyard.bus import partitions
from taskyard.config.settings import Settings
from taskyard_cli.admin import partitioning
from taskyard_cli.admin.backups import access
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.display.text import counted
from taskyard_cli.exits import SUCCESS


def main(argv: list[str]) -> int:
    parser = Parser("partitions", caller=False)
    parser.epilog = (
        "It reads NATS_URL as the planner. To grow a mesh, stop its planners and leave NATS up, as "
        "`taskyard up --scale planner=0` does. No task is moved: each stays where it began, and new ones are "
        "spread over the new partitions."
    )
    parser.add_argument("size", metavar="N", type=int, nargs="?", help=f"grow to this many, at most {partitions.MOST}")
    parser.add_data("the mesh's folder")
    options = parser.parse_args(argv)
    shown = uvloop.run(_run(settings_of(options), options.size))
    if options.json:
        print_json(shown)
        return SUCCESS
    print(f"New tasks are spread over {counted(shown['partitions'], 'partition')}.")
    for stream in shown["streams"]:
        leader = f", led by {stream['leader']}" if stream["leader"] else ""
        print(f"  {stream['name']}: {counted(stream['messages'], 'message')}{leader}")
    if options.size is not None:
        say("Start any planners that you stopped.")
    return SUCCESS


async def _run(settings: Settings, size: int | None) -> dict[str, Any]:
    async with access.as_planner(settings) as bus:
        bus.require_supported_server()
        if size is not None:
            await partitioning.grow(bus, settings, size)
        await partitioning.first_journal(bus)
        layout, infos = await partitions.read_settled(bus), await access.stream_infos(bus)
    streams = [
        {
            "name": name,
            "messages": infos[name]["state"]["messages"],
            "leader": infos[name].get("cluster", {}).get("leader") if bus.is_clustered else None,
        }
        for partition in layout.partitions
        for name in (partition.journal, partition.tasks, partition.wakes)
    ]
    return {"partitions": layout.size, "streams": streams}
