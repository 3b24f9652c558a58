"""Throughput and latency of a chain of three `echo` steps, each of which reads the one before."""

import asyncio
import math
import statistics
import time
import uuid

from taskyard import Client, TaskyardError
from taskyard_cli.bench.scenario import Bench, Figure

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
        problem = f"Task {result.task_id} did not echo its value, so nothing is reported. It is {result.status}"
        raise TaskyardError("tool_failed", f"{problem}: {result.answer[:500]}")
    return seconds


async def run_many(client: Client, count: int, in_flight: int) -> list[float]:
    turns = iter(range(count))

    async def take_turns() -> list[float]:
        return [await run_chain(client) for _ in turns]

    lanes = await asyncio.gather(*(take_turns() for _ in range(in_flight)))
    return [seconds for lane in lanes for seconds in lane]
