"""What tasks that wait for a person cost the rest of the mesh."""

import asyncio
import statistics
import time

from taskyard import TaskyardError
from taskyard.bus import catalog, jetstream, streams
from taskyard.client.admin import AdminClient
from taskyard.contract.manifest import Manifest
from taskyard_cli.bench.chain import run_many
from taskyard_cli.bench.memory import service_megabytes
from taskyard_cli.bench.scenario import Bench, Figure

_TASKS = 10_000
_CHAINS = 200
_TASK_SECONDS = 60
_SETTLE_SECONDS = 5
# No agent serves it, since nobody approves it.
_TOOL = Manifest(name="bench-hold", capabilities=["bench-hold"], scope="bench:hold", risk="high", text="never")


async def parked(bench: Bench) -> list[Figure]:
    client, tasks = bench.client, bench.tasks or _TASKS
    await catalog.register(client.bus, "bench-parking", [_TOOL])
    figures = await _beside(client, 0, min(tasks, _CHAINS))
    turns = iter(range(tasks))

    async def take_turns() -> None:
        for _ in turns:
            result = await client.ask({"steps": [{"capability": _TOOL.name}]}, timeout=_TASK_SECONDS)
            if result.status != "waiting":
                problem = f"Task {result.task_id} did not park, so nothing is reported. It is {result.status}"
                raise TaskyardError("tool_failed", f"{problem}: {result.answer[:500]}")

    await asyncio.gather(*(take_turns() for _ in range(bench.in_flight)))
    for queue, stream in (("task", streams.TASKS), ("step", streams.STEPS)):
        figures.append(
            Figure(f"unacknowledged in the {queue} queue", await _unacknowledged(client, stream), "messages")
        )
    return figures + await _beside(client, tasks, min(tasks, _CHAINS))


async def _beside(client: AdminClient, count: int, chains: int) -> list[Figure]:
    median = statistics.median(await run_many(client, chains, 1))
    return [
        Figure(f"median chain, {count:,} parked", median * 1000, "ms"),
        Figure(f"planner, {count:,} parked", await service_megabytes(client, "planner"), "MB"),
    ]


async def _unacknowledged(client: AdminClient, stream: str) -> int:
    """A work queue keeps a message until it is acknowledged, which comes a moment after the reply."""
    give_up = time.monotonic() + _SETTLE_SECONDS
    while True:
        left = int((await jetstream.call(client.bus, f"STREAM.INFO.{stream}"))["state"]["messages"])
        if not left or time.monotonic() > give_up:
            return left
        await asyncio.sleep(0.05)
