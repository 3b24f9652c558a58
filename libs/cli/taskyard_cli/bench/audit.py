"""How far the auditor falls behind a mesh at full speed."""

import asyncio
import time

from taskyard import TaskyardError
from taskyard.bus import jetstream, partitions
from taskyard.client.admin import AdminClient
from taskyard_cli.bench.chain import run_chain, run_many
from taskyard_cli.bench.scenario import Bench, Figure

_TASKS = 10_000
_SAMPLE_SECONDS = 0.1
_CATCH_UP_SECONDS = 600


async def audit(bench: Bench) -> list[Figure]:
    tasks = bench.tasks or _TASKS
    await run_chain(bench.client)
    await _caught_up(bench.client)
    started = ended = time.perf_counter()
    load = asyncio.create_task(run_many(bench.client, tasks, bench.in_flight))
    largest = 0
    try:
        while not load.done():
            await asyncio.wait([load], timeout=_SAMPLE_SECONDS)
            ended = time.perf_counter()
            largest = max(largest, await _backlog(bench.client))
        load.result()
    finally:
        load.cancel()
    await _caught_up(bench.client)
    return [
        Figure(f"{bench.in_flight} in flight", tasks / (ended - started), "tasks/s"),
        Figure("largest backlog", largest, "messages"),
        Figure("caught up after the last task", (time.perf_counter() - ended) * 1000, "ms"),
    ]


async def _backlog(client: AdminClient) -> int:
    """The journal messages that the auditor has yet to store. It acknowledges one only once that is on the disk."""
    layout = await partitions.read(client.bus)
    infos = [await jetstream.call(client.bus, f"CONSUMER.INFO.{each.journal}.auditor") for each in layout.partitions]
    return sum(info["num_pending"] + info["num_ack_pending"] for info in infos)


async def _caught_up(client: AdminClient) -> None:
    give_up = time.monotonic() + _CATCH_UP_SECONDS
    while left := await _backlog(client):
        if time.monotonic() > give_up:
            raise TaskyardError("timeout", f"The auditor is {left:,} messages behind after {_CATCH_UP_SECONDS} s.")
        await asyncio.sleep(0.01)
