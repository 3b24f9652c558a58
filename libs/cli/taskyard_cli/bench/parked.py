"""What tasks that wait for a person cost the rest of the mesh."""

import asyncio
import statistics
import time

from taskyard.bus import catalog, jetstream, partitions, step_queues
from taskyard.client.admin import AdminClient
from taskyard.contract.manifest import Manifest
from taskyard_cli.bench.chain import run_many
from taskyard_cli.bench.memory import service_megabytes
from taskyard_cli.bench.scenario import Bench, Figure, wrong_result
from taskyard_cli.client.concurrency import map_concurrently

_TASKS = 10_000
_CHAINS = 200
_TASK_SECONDS = 60
_SETTLE_SECONDS = 5
# Each step of this tool waits for an approval that never comes, so no agent has to serve it.
_TOOL = Manifest(name="bench-hold", capabilities=["bench-hold"], scope="bench:hold", risk="high", text="never")


async def parked(bench: Bench) -> list[Figure]:
    client, tasks = bench.client, bench.tasks or _TASKS
    await catalog.register(client.bus, "bench-parking", [_TOOL])
    figures = await _measure_beside_parked(client, 0, min(tasks, _CHAINS))

    async def park_one(_: int) -> None:
        result = await client.ask({"steps": [{"capability": _TOOL.name}]}, timeout=_TASK_SECONDS)
        if result.status != "waiting":
            raise wrong_result(result, "park")

    await map_concurrently(park_one, range(tasks), bench.in_flight)
    task_streams = [partition.tasks for partition in (await partitions.in_use(client.bus)).partitions]
    for queue, names in (("task", task_streams), ("step", await step_queues.all_streams(client.bus))):
        left = sum([await _unacknowledged(client, stream) for stream in names])
        figures.append(Figure(f"unacknowledged in the {queue} queue", left, "messages"))
    return figures + await _measure_beside_parked(client, tasks, min(tasks, _CHAINS))


async def _measure_beside_parked(client: AdminClient, count: int, chains: int) -> list[Figure]:
    median = statistics.median(await run_many(client, chains, 1))
    return [
        Figure(f"median chain, {count:,} parked", median * 1000, "ms"),
        Figure(f"planner, {count:,} parked", await service_megabytes(client, "planner"), "MB"),
    ]


async def _unacknowledged(client: AdminClient, stream: str) -> int:
    """How many messages stay in a work queue. It waits a little, since an acknowledgement comes after the reply."""
    give_up = time.monotonic() + _SETTLE_SECONDS
    while True:
        left = int((await jetstream.call(client.bus, f"STREAM.INFO.{stream}"))["state"]["messages"])
        if not left or time.monotonic() > give_up:
            return left
        await asyncio.sleep(0.05)
