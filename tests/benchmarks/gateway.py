"""What the gateway adds to a task, and what open streams cost: python -m tests.benchmarks.gateway [TASKS] [STREAMS]

A task is one `echo` step on a secure mesh. It is sent in turn by the Client, and as `POST /job?wait=` with an API key
on one open connection. Each stream follows a task of its own, which waits on a slow step.
"""

import asyncio
import http.client
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.gateway import RunningGateway, open_stream
from tests.mesh import Mesh
from tests.probing import plan, step


async def measure(mesh, gateway, tasks, streams):
    connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))

    def post(path, task):
        connection.request("POST", path, json.dumps(task).encode(), gateway.headers("alice"))
        return json.load(connection.getresponse())

    task, direct, through = plan(step("a", "echo", value=1)), [], []
    async with mesh.client() as client:
        for _ in range(tasks + 20):
            start = time.perf_counter()
            assert (await client.ask(task)).status == "completed"
            middle = time.perf_counter()
            assert post("/job?wait=30", task)["status"] == "completed"
            through.append(time.perf_counter() - middle)
            direct.append(middle - start)
    direct, through = (statistics.median(times[20:]) * 1000 for times in (direct, through))
    print(
        f"Median task: {direct:.1f} ms by NATS, {through:.1f} ms by REST. Added: {through - direct:.1f} ms (target 5)"
    )

    process = psutil.Process(gateway.process.pid)
    idle, held = process.memory_info().rss / 1e6, []
    for _ in range(streams):
        task_id = post("/job", plan(step("a", "echo", value=1, delay_ms=600_000)))["task_id"]
        held.append(await open_stream(gateway.url, f"/job/{task_id}/stream", gateway.key("alice")))
    full = process.memory_info().rss / 1e6
    assert len(process.net_connections()) > streams
    print(f"Gateway: {idle:.0f} MB idle, {full:.0f} MB with {streams:,} open streams (target 300 for 1,000)")


def main(tasks=500, streams=1000):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (streams + 256, hard))
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder), secure=True) as mesh:
        mesh.serve_each("planner", "router", "scoper", "auditor", "utility-agent")
        asyncio.run(measure(mesh, RunningGateway(mesh, env={"TASKYARD_HTTP_RATE": "10000"}), tasks, streams))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
