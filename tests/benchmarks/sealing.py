"""Measure how many tasks a second the auditors can seal, with the machine to themselves.

A secure mesh runs chains of three with no auditor, and every service is then stopped. nats-server is started again
so that it syncs, and the auditors are started on that backlog. The time runs from their first delivery until they have
acknowledged the whole journal, so it includes nats-server's work and the search index, and leaves out their imports.
The audit must then verify, and have the end of every task.
"""

import argparse
import asyncio
import contextlib
import json
import tempfile
import time
from pathlib import Path

import uvloop

from taskyard.bus.partitions import Layout
from taskyard_auditor.intake.consumer import CONSUMER
from taskyard_auditor.storage.postgres import SETTING
from taskyard_cli.bench.chain import run_many
from tests.benchmarks.costs import IN_FLIGHT, cpu_seconds, set_syncing
from tests.benchmarks.peers.options import positive
from tests.benchmarks.peers.stage import DISK
from tests.mesh import Mesh
from tests.postgres import running_postgres

POLL_SECONDS = 0.05
PATIENCE_SECONDS = 600


def succeed(mesh, *arguments):
    done = mesh.command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def fill(mesh, tasks, partitions):
    if partitions > 1:
        mesh.serve("planner").terminate()  # It makes the streams, and must be down while they grow.
        succeed(mesh, "partitions", str(partitions))
    services = mesh.serve_each("planner", "router", "scoper", "utility-agent")
    async with mesh.client() as client:
        await run_many(client, tasks, IN_FLIGHT)
    for process in reversed(services):
        process.terminate()
    mesh.services.clear()


async def seal(mesh, auditors, partitions):
    """Give the seconds that the backlog took, and each program's CPU seconds meanwhile."""
    async with await mesh.connect("auditor", kind="") as bus, asyncio.timeout(PATIENCE_SECONDS):

        async def info(subject):
            return json.loads((await bus.request(f"$JS.API.{subject}", timeout=30)).data)

        async def reached(stream, mark):
            return (await info(f"CONSUMER.INFO.{stream}.{CONSUMER}")).get(mark, {}).get("stream_seq", 0)

        async def pause():
            await asyncio.sleep(POLL_SECONDS)
            for process in mesh.services.values():
                assert process.alive, process.log()

        journals = [partition.journal for partition in Layout((partitions,)).partitions]
        ends = {stream: (await info(f"STREAM.INFO.{stream}"))["state"]["last_seq"] for stream in journals}
        mesh.services = {f"auditor {number + 1}": mesh.serve("auditor", wait=False) for number in range(auditors)}
        while not any([await reached(stream, "delivered") for stream in journals]):
            await pause()
        before, began = cpu_seconds(mesh), time.monotonic()
        for stream, end in ends.items():
            while await reached(stream, "ack_floor") < end:
                await pause()
        return time.monotonic() - began, cpu_seconds(mesh) - before


async def main(options):
    with tempfile.TemporaryDirectory(dir=DISK) as folder, contextlib.ExitStack() as stack:
        database = {SETTING: stack.enter_context(running_postgres()).new_database()} if options.postgres else {}
        mesh = stack.enter_context(Mesh(Path(folder), database, secure=True))
        await fill(mesh, options.tasks, options.partitions)
        set_syncing(mesh)
        seconds, cpu = await seal(mesh, options.auditors, options.partitions)
        succeed(mesh, "audit", "verify", "--data", mesh.data)
        exported = succeed(mesh, "audit", "export", "--data", mesh.data).splitlines()
    sealed = sum(json.loads(line).get("type") == "taskyard.finish" for line in exported)
    assert sealed == options.tasks, f"The audit has the end of {sealed:,} tasks, and {options.tasks:,} ran."
    print(f"{sealed / seconds:,.0f} tasks a second: {sealed:,} chains in {seconds:.1f} s")
    spent = (f"{name} {used * 1000 / sealed:.2f}" for name, used in cpu.items() if name != "client")
    print(f"CPU ms a task: {', '.join(spent)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.sealing", description=__doc__)
    parser.add_argument("--tasks", type=positive(int, 100_000), default=10_000, help="default: 10000")
    parser.add_argument("--partitions", type=positive(int, 256), default=1, help="of the journal (default: 1)")
    parser.add_argument("--auditors", type=positive(int, 64), default=1, help="processes (default: 1)")
    parser.add_argument("--postgres", action="store_true", help="on a PostgreSQL of its own, and not on SQLite")
    uvloop.run(main(parser.parse_args()))
