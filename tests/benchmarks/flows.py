"""Measure what loops, waiting tasks and timers cost, on a secure mesh that syncs. It needs Linux.

loop     Runs `echo` for each item, 8 at a time, and checks every output. A round is five small loops and one of ten
         times the items, and a figure is the median of three rounds. CPU is that of all processes, and the planner's
         peak is its VmHWM.
waiting  Parks tasks, of which half sleep for a week and half wait for a signal. The planner's resident memory is read
         before them, after a tenth and after all. That mesh and an empty one then take turns over 10 rounds of 500
         chains, and the figure is the median loss by CPU a task. `timers` follows, beside the waiting tasks.
timers   Parks tasks that sleep until a set time: 50 over five seconds, and then bursts that share one time. Each is
         late by the time until a subscriber gets its stored `wait_ended`.
shapes   Runs one round of `loop`, with two small loops, for each kind of item: a plain tool, a priced one, one that
         gives a secret, one that is undone, one that needs an approval, a sub-task, and a sub-task that sleeps.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import psutil
import uvloop

from taskyard.bus import streams
from taskyard_cli.bench.chain import run_many
from taskyard_cli.client.concurrency import map_concurrently
from tests.benchmarks.costs import IN_FLIGHT, compare, cpu_seconds, secure_mesh, set_syncing
from tests.mesh import eventually

AGENT = Path(__file__).with_name("flows_agent.py")
OPERATOR = "local"
ITEM = {"input": {"value": "${item}"}}
ECHO = {"capability": "echo", **ITEM}
SHAPES = {
    "tool": ECHO,
    "priced": {"capability": "bench-priced", **ITEM},
    "secret": {"capability": "bench-secret", **ITEM},
    "undone": ECHO | {"undo": {"capability": "echo", "input": {"value": "${output.value}"}}},
    "approved": {"capability": "bench-risky", **ITEM},
    "sub-task": {"task": {"steps": [{"id": "inner", **ECHO}]}},
    "sleeping": {"task": {"steps": [{"id": "nap", "sleep": 0.05}, {"id": "inner", **ECHO}]}},
}
"""What a loop does for each item."""
WEEK = 7 * 86400


def megabytes(process, field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def usage(mesh):
    cpu, traffic = cpu_seconds(mesh), psutil.Process(mesh.services["planner"].pid).io_counters()
    return Counter(
        {
            "s": time.monotonic(),
            "CPU s": cpu.total(),
            "planner CPU s": cpu["planner"],
            "planner MB in and out": (traffic.read_chars + traffic.write_chars) / 1e6,
        }
    )


async def run_loop(client, shape, count):
    """Run one loop, and check its Result."""
    steps = [{"id": "loop", "for_each": list(range(count)), **SHAPES[shape]}]
    if shape == "undone":
        steps.append({"capability": "calculate", "input": {"expression": "1 / 0"}})
    if shape == "approved":
        task_id = await client.submit({"steps": steps})
        async with asyncio.TaskGroup() as approving:
            async for event in client.events(task_id):
                if event["type"] == "taskyard.approval_required":
                    approving.create_task(client.approve(task_id, event["data"]["step"]))
        result = await client.get(task_id)
    else:
        result = await client.ask({"steps": steps})
    assert result.status == ("failed" if shape == "undone" else "completed"), result.answer
    outputs = result.results["loop"].output["items"]
    if "task" in SHAPES[shape]:
        outputs = [each["results"]["inner"]["output"] for each in outputs]
    assert [each["value"] for each in outputs] == list(range(count))
    if shape == "undone":
        assert [result.undone[f"loop[{n}]"].output["value"] for n in range(count)] == list(range(count))


async def compare_loops(mesh, shape, small, rounds, runs_of_small):
    """Print what a loop costs, and how many times as much one of ten times its items does."""

    async def cost(count, runs):
        before = usage(mesh)
        for _ in range(runs):
            await run_loop(client, shape, count)
        return {what: value / runs for what, value in (usage(mesh) - before).items()}

    mesh.services["planner"].terminate()  # A new one, so that its peak is this shape's own.
    planner = mesh.serve("planner")
    async with mesh.client(OPERATOR) as client:
        await run_loop(client, shape, 50)
        found = [(await cost(small, runs_of_small), await cost(small * 10, 1)) for _ in range(rounds)]
    print(f"  {shape}, {small:,} items and {small * 10:,}. The planner's peak: {megabytes(planner, 'VmHWM'):.0f} MB")
    for what in found[0][0]:
        few, many = (statistics.median(pair[side][what] for pair in found) for side in (0, 1))
        print(f"    {what}: {few:.2f} and {many:.2f}, which is {many / few:.1f} times", flush=True)


async def loop(options):
    """The small loop runs five times a round, so that both sizes meet the same moods of the machine."""
    with secure_mesh() as mesh:
        await compare_loops(mesh, "tool", options.items, 1 if options.quick else 3, 5)


async def shapes(options):
    with secure_mesh() as mesh:
        mesh.admit("agent", "bench-flows")
        mesh.serve(AGENT)
        for shape in options.shapes:
            await compare_loops(mesh, shape, options.items // 5, 1, 2)


async def submit_all(caller, tasks):
    async def submit(task):
        reply = json.loads((await caller.request("taskyard.submit.tester", json.dumps(task).encode(), 60)).data)
        assert "error" not in reply, reply

    await map_concurrently(submit, tasks, IN_FLIGHT)


async def park(mesh, count):
    """Half of the tasks sleep for a week, and half wait that long for a signal."""
    steps = [{"sleep": WEEK}, {"wait": {"signal": "go", "timeout": WEEK}}]
    async with await mesh.connect() as caller, await mesh.connect("planner", kind="") as inside:

        async def at_most(queued):
            await asyncio.sleep(0.1)
            return (await inside.jetstream().stream_info(streams.TASKS)).state.messages <= queued

        for _ in range(count // 500):
            await submit_all(caller, ({"steps": [steps[n % 2]]} for n in range(500)))
            await eventually(lambda: at_most(250), 300)
        await eventually(lambda: at_most(0), 300)


async def settled(mesh):
    """Wait until the mesh has used under a tenth of a core for two seconds, and give the seconds before those."""
    began = time.monotonic()
    while time.monotonic() < began + 120:
        before = cpu_seconds(mesh).total()
        await asyncio.sleep(2)
        if cpu_seconds(mesh).total() - before < 0.2:
            return time.monotonic() - began - 2
    raise AssertionError("The mesh is still busy after two minutes.")


async def time_timers(mesh, count, spread):
    """Print how late `count` sleeps end, which are due evenly over `spread` seconds. Each has parked by then."""
    first = time.time() + 2 + count / 100
    due = {f"timer-{first:.0f}-{n}": first + spread * n / count for n in range(count)}
    parked, late = set(), []

    async def on_append(message):
        for event in json.loads(message.data):
            if event["subject"] in due and event["type"] == "taskyard.park":
                parked.add(event["subject"])
            elif event["subject"] in due and event["type"] == "taskyard.wait_ended":
                late.append(time.time() - due[event["subject"]])

    async with await mesh.connect() as caller:
        await caller.subscribe("taskyard.events.tester.>", cb=on_append)
        sleeps = {name: datetime.fromtimestamp(at, UTC).isoformat() for name, at in due.items()}
        await submit_all(caller, ({"task_id": name, "steps": [{"sleep": at}]} for name, at in sleeps.items()))
        await eventually(lambda: len(late) == count, 300)
    assert len(parked) == count, "Some sleeps were due before their tasks had parked. The machine is too busy."
    what = f"{count:,} timers " + (f"over {spread:g} s" if spread else "due together")
    print(
        f"  {what}: late by {min(late):.3f} s to {max(late):.3f} s, and at the median {statistics.median(late):.3f} s"
    )


async def time_all_timers(mesh, options):
    await time_timers(mesh, 50, 5)
    for count in options.bursts:
        await time_timers(mesh, count, 0)


async def timers(options):
    with secure_mesh() as mesh:
        await time_all_timers(mesh, options)
        print(f"  The planner's peak: {megabytes(mesh.services['planner'], 'VmHWM'):.0f} MB")


async def waiting(options):
    """The tasks are parked with no syncing, to save minutes. NATS is then started again, and syncs."""

    def report(when):
        planner, server = megabytes(full.services["planner"]), megabytes(full.nats)
        print(f"  {when}: the planner has {planner:.0f} MB, and nats-server {server:.0f} MB", flush=True)

    with secure_mesh(fsync=False) as full:
        async with full.client() as client:
            await run_many(client, 200, IN_FLIGHT)
        report("With none")
        for share in (options.waiting // 10, options.waiting - options.waiting // 10):
            await park(full, share)
            await settled(full)
            report(f"After {share:,} more")
        set_syncing(full)
        print(f"  After a restart of NATS, the mesh is idle again in {await settled(full):.0f} s")
        before = cpu_seconds(full)
        await asyncio.sleep(10)  # A lease, in which the server looks at its unacknowledged messages.
        print(f"  Idle, it uses {(cpu_seconds(full) - before).total() / 10:.1%} of a core")
        report("Then")
        with secure_mesh() as empty:
            await compare({"empty": empty, "waiting": full}, rounds=4 if options.quick else 10)
        await time_all_timers(full, options)


MEASURES = {measure.__name__: measure for measure in (loop, waiting, timers, shapes)}
DEFAULT = ("loop", "waiting")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks.flows",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MEASURES)} (default: the first two)")
    parser.add_argument("--quick", action="store_true", help="a tenth of each size or less. Too small to quote")
    parser.add_argument("--items", type=int, help="in the smaller loop. `shapes` takes a fifth (default: 1000)")
    parser.add_argument("--waiting", type=int, help="tasks, in steps of 5000 (default: 100000)")
    parser.add_argument("--bursts", type=int, nargs="+", help="timers that are due together (default: 100 1000)")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    if unknown := set(options.names) - MEASURES.keys():
        parser.error(f"there is no measure {unknown.pop()!r}. They are: {', '.join(MEASURES)}")
    options.items = options.items or (100 if options.quick else 1000)
    options.waiting = options.waiting or (5000 if options.quick else 100_000)
    options.bursts = options.bursts or ([100] if options.quick else [100, 1000])
    for name in options.names or DEFAULT:
        print(name, flush=True)
        uvloop.run(MEASURES[name](options))


if __name__ == "__main__":
    main()
