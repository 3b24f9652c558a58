"""What tracing, a full store, a cluster, many tasks and no tasks cost: python -m tests.benchmarks.costs [NAME]...

For a percentage, two meshes take turns over 20 rounds of 500 chains, and the figure is the median loss by CPU a task,
with the middle half of the rounds in brackets. The trace collector's own work is not counted. The tasks in flight have
all started, and wait for a frozen agent. Idle is ten processes over a minute. For `cluster`, both meshes are open and
neither syncs, and the cluster keeps three copies of each stream.
"""

import asyncio
import contextlib
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import uvloop

from taskyard.bus import streams
from taskyard_cli.bench.chain import run_many
from taskyard_cli.local.server.configuration import configuration
from taskyard_cli.local.server.nats_server import HOST
from tests.chaos.fleet import Fleet
from tests.mesh import SERVICES, Mesh, eventually, ready_url
from tests.probing import plan, step

ROUNDS, TASKS, IN_FLIGHT = 20, 500, 64
HELD = 10_000
STORED_EVENTS, EVENTS_A_TASK = 1_000_000, 15


@contextlib.contextmanager
def secure_mesh(env=None, fsync=True):
    """As `taskyard up --secure` runs it."""
    with tempfile.TemporaryDirectory() as folder:
        mesh = Mesh(Path(folder), env, secure=True)
        (mesh.data / "nats.conf").write_text(configuration(mesh.data, secure=True, fsync=fsync))
        with mesh:
            mesh.serve_each(*SERVICES)
            yield mesh


def set_syncing(mesh):
    """Start a mesh's NATS again, so that it syncs from now on."""
    mesh.nats.terminate()
    (mesh.data / "nats.conf").write_text(configuration(mesh.data, secure=True, fsync=True))
    mesh.start_nats()


def cpu_seconds(mesh):
    servers = getattr(mesh, "nodes", [mesh.nats])
    seconds = Counter(client=time.process_time())
    for name, process in [*mesh.services.items(), *(("nats-server", server) for server in servers)]:
        seconds[name] += sum(psutil.Process(process.pid).cpu_times()[:2])
    return seconds


async def compare(meshes, rounds=ROUNDS):
    """The meshes take turns at going first, so that the machine's moods fall on both. The first named is the base."""
    measured = {name: [] for name in meshes}
    async with contextlib.AsyncExitStack() as stack:
        clients = {name: await stack.enter_async_context(mesh.client()) for name, mesh in meshes.items()}
        for client in clients.values():
            await run_many(client, 200, IN_FLIGHT)
        for name, mesh in [*meshes.items(), *reversed(meshes.items())] * (rounds // 2):
            alone = statistics.median(await run_many(clients[name], 25, 1))
            await asyncio.sleep(1.5)  # Spans and the audit are a second behind.
            before, began = cpu_seconds(mesh), time.monotonic()
            await run_many(clients[name], TASKS, IN_FLIGHT)
            rate = TASKS / (time.monotonic() - began)
            await asyncio.sleep(1.5)
            spent = {part: seconds * 1000 / TASKS for part, seconds in (cpu_seconds(mesh) - before).items()}
            measured[name].append({"tasks/s": rate, "ms alone": alone * 1000, "CPU ms": sum(spent.values()), **spent})
    for name, found in measured.items():
        medians = {what: statistics.median(each.get(what, 0) for each in found) for what in found[0]}
        print(f"  {name}:", ", ".join(f"{what} {value:.2f}" for what, value in medians.items() if value >= 0.05))
    losses = [1 - base["CPU ms"] / other["CPU ms"] for base, other in zip(*measured.values(), strict=True)]
    low, middle, high = statistics.quantiles(losses)
    print(f"  Throughput lost, by CPU a task: {middle:.1%}. Half of the rounds lie from {low:.0%} to {high:.0%}.")


class Sink(BaseHTTPRequestHandler):
    """A collector that drops what it is sent, since a real one's work is not the mesh's."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


async def tracing():
    with ThreadingHTTPServer((HOST, 0), Sink) as sink:
        multiprocessing.get_context("fork").Process(target=sink.serve_forever, daemon=True).start()
        collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{sink.server_port}"}
        with secure_mesh() as plain, secure_mesh(collector) as traced:
            await compare({"untraced": plain, "traced": traced})


async def stored():
    with secure_mesh() as full:
        async with full.client() as client:
            await run_many(client, STORED_EVENTS // EVENTS_A_TASK + 1, IN_FLIGHT)
        with secure_mesh() as empty:
            await compare({"empty": empty, "full": full})


async def cluster():
    """Both are open meshes that do not sync, since a cluster's safety lies in its copies."""
    with contextlib.ExitStack() as stack:
        meshes = {}
        for name, nodes in (("one", 1), ("three", 3)):
            meshes[name] = mesh = Fleet(Path(stack.enter_context(tempfile.TemporaryDirectory())), nodes=nodes)
            stack.enter_context(mesh)
            await asyncio.gather(*map(mesh.start_node, range(nodes)))
            mesh.serve_each(*SERVICES, env={"TASKYARD_LEASE_SECONDS": None, "TASKYARD_CLAIM_SECONDS": None})
        await compare(meshes)


async def held():
    """Chains of three, all started and none finished, since their agent is frozen."""
    chain = plan(
        step("a", "echo", value=1), step("b", "echo", value="${a.value}"), step("c", "echo", value="${b.value}")
    )
    with secure_mesh() as mesh:
        planner, body = psutil.Process(mesh.services["planner"].pid), json.dumps(chain).encode()
        async with await mesh.connect() as caller, await mesh.connect("planner", kind="") as inside:

            async def messages(stream):
                return (await inside.jetstream().stream_info(stream)).state.messages

            async def all_started():
                info = await inside.request(f"$JS.API.STREAM.INFO.{streams.JOURNAL}", timeout=30)
                return json.loads(info.data)["state"].get("num_subjects") == HELD

            async def all_ended():
                sizes.append(planner.memory_info().rss / 1e6)
                await asyncio.sleep(0.5)
                return not await messages(streams.TASKS)

            mesh.services["utility-agent"].freeze()
            for _ in range(HELD // 500):
                await asyncio.gather(*(caller.request("taskyard.submit.tester", body, 30) for _ in range(500)))
            await eventually(all_started, 300)
            sizes = [planner.memory_info().rss / 1e6]
            mesh.services["utility-agent"].thaw()
            await eventually(all_ended, 600)
            appends = await messages(streams.JOURNAL)
    print(f"  The planner: {sizes[0]:.0f} MB, and at most {max(sizes):.0f} MB as they ran, in {appends:,} appends")


async def idle():
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder), {"NATS_URL": None}, nats=False) as mesh:
        up = mesh.start_command("up", "--secure", "--fsync", "--port", str(mesh.port))
        ready_url(up)
        processes = [psutil.Process(up.pid), *psutil.Process(up.pid).children(recursive=True)]
        await asyncio.sleep(15)  # The router is still learning the catalog.
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        await asyncio.sleep(60)
        spent = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        up.terminate()
    print(f"  {len(processes)} processes use {spent / 60:.1%} of a core")


MEASURES = {measure.__name__: measure for measure in (tracing, stored, cluster, held, idle)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - MEASURES.keys():
        sys.exit(f"There is no measure {unknown.pop()!r}. They are: {', '.join(MEASURES)}.")
    for name in sys.argv[1:] or MEASURES:
        print(name, flush=True)
        uvloop.run(MEASURES[name]())
