"""Throughput and latency of a chain of three `echo` steps, each of which reads the one before."""

import math
import statistics
import time
import uuid

from taskyard import Client
from taskyard_cli.bench.scenario import Bench, Figure, wrong_result
from taskyard_cli.client.concurrency import map_concurrently

_TASK_SECONDS = 60
_WARM_UP = 20
_TASKS = 2000


async def latency(bench: Bench) -> list[Figure]:
    tasks = bench.tasks or _TASKS
    await run_many(bench.client, min(_WARM_UP, tasks), 1)
    seconds = sorted(await run_many(bench.client, math.ceil(tasks / 4), 1))
    return [
        Figure("median, one at a time", statistics.median(seconds) * 1000, "ms"),
        Figure("p99, one at a time", seconds[math.ceil(len(seconds) * 0.99) - 1] * 1000, "ms"),
    ]


async def throughput(bench: Bench) -> list[Figure]:
    tasks = bench.tasks or _TASKS
    await run_many(bench.client, min(bench.in_flight, tasks), bench.in_flight)
    started = time.perf_counter()
    await run_many(bench.client, tasks, bench.in_flight)
    return [Figure(f"{bench.in_flight} in flight", tasks / (time.perf_counter() - started), "tasks/s")]


async def run_chain(client: Client) -> float:
    """Run one chain, check its Result, and give the seconds that it took."""
    value = uuid.uuid4().hex
    inputs = {"a": value, "b": "${a.value}", "c": "${b.value}"}
    steps = [{"id": step, "capability": "echo", "input": {"value": given}} for step, given in inputs.items()]
    started = time.perf_counter()
    result = await client.ask({"steps": steps}, timeout=_TASK_SECONDS)
    seconds = time.perf_counter() - started
    outputs = {step: outcome.output for step, outcome in result.results.items()}
    if result.status != "completed" or outputs != {step: {"value": value} for step in inputs}:
        raise wrong_result(result)
    return seconds


async def run_many(client: Client, count: int, in_flight: int) -> list[float]:
    return await map_concurrently(lambda _: run_chain(client), range(count), in_flight)
