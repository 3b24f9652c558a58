"""How a task's cost grows with its steps."""

import statistics
import time
import uuid

from taskyard import Client
from taskyard_cli.bench.scenario import Bench, Figure, wrong_result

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
    """The seconds of a small task and of a large one. Both run as many steps, so a busy machine slows them alike."""
    small = [await _run(client, shape, _SMALL) for _ in range(_LARGE // _SMALL)]
    return statistics.mean(small), await _run(client, shape, _LARGE)


async def _run(client: Client, shape: str, size: int) -> float:
    """The seconds of one task. In a chain each step reads the one before, and in a fan-out all read the first."""
    value = uuid.uuid4().hex
    inputs = [value, *(f"${{s{before if shape == 'chain' else 0}.value}}" for before in range(size - 1))]
    plan = [{"id": f"s{n}", "capability": "echo", "input": {"value": given}} for n, given in enumerate(inputs)]
    started = time.perf_counter()
    result = await client.ask({"steps": plan, "parallel": True}, timeout=_TASK_SECONDS)
    seconds = time.perf_counter() - started
    if [outcome.output for outcome in result.results.values()] != [{"value": value}] * size:
        raise wrong_result(result)
    return seconds
