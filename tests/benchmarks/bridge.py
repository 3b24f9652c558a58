"""What the mesh adds to an MCP call. Run it as `python -m tests.benchmarks.bridge`."""

import argparse
import asyncio
import json
import logging
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import mcp

from tests.mesh import Mesh
from tests.unit.bridge.remotes import MOCK, stdio

WARM_UP = 20
CHAIN = 11


async def timed(call, calls: int) -> tuple[float, float]:
    """The median and the 99th percentile, in milliseconds."""
    times = []
    for _ in range(WARM_UP + calls):
        start = time.perf_counter()
        await call()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[WARM_UP:]), statistics.quantiles(times[WARM_UP:], n=100)[98]


async def measure(mesh: Mesh, calls: int) -> None:
    async with mcp.Client(mcp.StdioServerParameters(command=MOCK[0], args=MOCK[1:])) as server:
        direct, tail = await timed(lambda: server.call_tool("say_back", {"n": 1}), calls)
    print(f"direct: median {direct:.2f} ms, p99 {tail:.2f} ms")
    async with mesh.client() as client:
        for name in ("idempotent", "claimed"):

            async def ask(length, name=name):
                result = await client.ask({"steps": [{"capability": f"{name}-say_back", "input": {"n": 1}}] * length})
                assert result.status == "completed", result.answer

            one, tail = await timed(partial(ask, 1), calls)
            chain, _ = await timed(partial(ask, CHAIN), calls // CHAIN + 2)
            step = (chain - one) / (CHAIN - 1)
            print(f"{name}: as one more step of a task, the mesh adds {step - direct:.2f} ms (target: under 10)")
            print(f"{name}: as a task of its own, it adds {one - direct:.2f} ms, and p99 is {tail:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    calls = parser.parse_args().calls
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # It reports the mock's banner.
    servers = {"idempotent": stdio(risk="low", idempotent=True), "claimed": stdio(risk="medium")}
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder), {"TASKYARD_MCP_CONFIG": "mcp.json"}) as mesh:
        Path(folder, "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        mesh.serve_each("planner", "router", "scoper", "auditor", "bridge-agent")
        asyncio.run(measure(mesh, calls))


if __name__ == "__main__":
    main()
