"""How a task's cost grows with its steps."""

import statistics
import time
import uuid

from taskyard import Client, TaskyardError
from taskyard_cli.bench.scenario import Bench, Figure

_SMALL, _LARGE = 100, 1000
_ROUNDS = 3
_TASK_SECONDS = 300


async def steps(bench: Bench) -> list[Figure]:
    figures = []
    for shape in ("chain", "fan-out"):
        await _run(bench.client, shape, _SMALL)
        rounds = [await _round(bench.client, shape) for _ in range(_ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        figures += [
            Figure(f"{shape} of {_SMALL:,}", small * 1000, "ms"),
            Figure(f"{shape} of {_LARGE:,}", large * 1000, "ms"),
            Figure(f"{shape}, {_LARGE:,} against {_SMALL:,}", large / small, "times"),
        ]
    return figures


async def _round(client: Client, shape: str) -> tuple[float, float]:
    """As many steps in small tasks as in the large one, so that a busy machine slows both alike."""
    small = [await _run(client, shape, _SMALL) for _ in range(_LARGE // _SMALL)]
    return statistics.mean(small), await _run(client, shape, _LARGE)


async def _run(client: Client, shape: str, size: int) -> float:
    """In a chain each step reads the one before, and in a fan-out they all read the first."""
    value = uuid.uuid4().hex
    inputs = [value, *(f"${{s{before if shape == 'chain' else 0}.value}}" for before in range(size - 1))]
    plan = [{"id": f"s{n}", "capability": "echo", "input": {"value": given}} for n, given in enumerate(inputs)]
    started = time.perf_counter()
    result = await client.ask({"steps": plan, "parallel": True}, timeout=_TASK_SECONDS)
    seconds = time.perf_counter() - started
    if [outcome.output for outcome in result.results.values()] != [{"value": value}] * size:
        problem = f"Task {result.task_id} did not echo its value, so nothing is reported. It is {result.status}"
        raise TaskyardError("tool_failed", f"{problem}: {result.answer[:500]}")
    return seconds
