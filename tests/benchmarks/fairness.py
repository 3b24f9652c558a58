"""How long one caller's quick tasks take while another has 10,000 queued: python -m tests.benchmarks.fairness

The other caller asks "What is 6 * 7?" for 20 s, on a mesh that does not sync.
"""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.mesh import SERVICES, Mesh
from tests.probing import plan, step

BACKLOG = 10_000
SECONDS = 20
LOADS = {
    "quick steps at the same agent": json.dumps(plan(step("a", "echo", value=1))),
    "plain words": "What is the stock price of AAPL?",
    "steps for an agent with no replica": json.dumps(plan(step("a", "wikipedia", query="London"))),
}


async def measure(mesh, body):
    async with await mesh.connect() as hog, mesh.client("other") as other:
        await other.ask("What is 6 * 7?")

        async def flood():
            for _ in range(BACKLOG // 500):
                await asyncio.gather(*(hog.request("taskyard.submit.hog", body.encode(), 30) for _ in range(500)))

        flooding, end, waits = asyncio.create_task(flood()), time.monotonic() + SECONDS, []
        while (began := time.monotonic()) < end:
            assert (await other.ask("What is 6 * 7?")).status == "completed"
            waits.append(time.monotonic() - began)
        await flooding
    memory = psutil.Process(mesh.services["planner"].pid).memory_info().rss / 1e6
    return f"median {statistics.median(waits):.2f} s, worst {max(waits):.2f} s, planner {memory:.0f} MB"


if __name__ == "__main__":
    for name, body in LOADS.items():
        with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
            mesh.serve_each(*SERVICES)
            mesh.services["websearch-agent"].kill()
            print(f"{name}: {asyncio.run(measure(mesh, body))}", flush=True)
