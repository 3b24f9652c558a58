"""What workflows cost: python -m tests.benchmarks.workflows [--calls N] [--parked N] [NAME]...

The mesh is secure, and syncs. A run of 1,000 calls comes between four of 100, and each output is checked. CPU is that
of all processes. Each signal is sent once its wait has begun.
"""

import argparse
import time
from collections import Counter
from functools import partial
from pathlib import Path

import uvloop

from taskyard_cli.client.concurrency import map_concurrently
from tests.benchmarks.costs import IN_FLIGHT, cpu_seconds, secure_mesh
from tests.benchmarks.flows import megabytes
from tests.probing import plan, step

AGENT = Path(__file__).with_name("workflows_agent.py")
SMALL_RUNS = 2
"""Before the large run, and as many after it, so that both sizes meet the same moods of the machine."""


def usage(mesh):
    cpu = cpu_seconds(mesh)
    parts = {"planner CPU s": cpu["planner"], "agent CPU s": cpu[str(AGENT)]}
    return Counter({"s": time.monotonic(), "CPU s": cpu.total(), **parts})


def listed(spent):
    return ", ".join(f"{what} {value:.2f}" for what, value in spent.items())


def check(result, count):
    assert result.status == "completed", result.answer
    assert result.results["w"].output == sum(range(count))


async def run(client, shape, count):
    """Run one workflow. Each signal is sent once its wait has begun. Gives how often the function began."""
    task_id = await client.submit(plan(step("w", f"bench-{shape}", count=count)))
    seen = Counter()
    async for event in client.events(task_id):
        if event["type"] == "taskyard.wait":
            await client.signal(task_id, "next", seen[event["type"]])
        seen[event["type"]] += 1
    check(await client.get(task_id), count)
    return seen["taskyard.execution"]


async def compare_sizes(shape, mesh, client, options):
    small, large = options.calls, options.calls * 10
    await run(client, shape, 20)
    spent = {small: Counter(), large: Counter()}
    for count in (*[small] * SMALL_RUNS, large, *[small] * SMALL_RUNS):
        before = usage(mesh)
        executions = await run(client, shape, count)
        spent[count] += usage(mesh) - before + Counter(executions=executions)
    for what, many in spent[large].items():
        few = spent[small][what] / (2 * SMALL_RUNS)
        print(f"  {what}: {few:.2f} for {small:,} and {many:.2f} for {large:,}, which is {many / few:.1f} times")
    print(
        f"  Each takes {spent[large]['s'] * 1000 / large:.1f} ms, and {spent[large]['CPU s'] * 1000 / large:.1f} of CPU"
    )


async def park(client, count):
    """Start a workflow that makes its calls and then waits. Gives its task's id, once that has parked."""
    task_id = await client.submit(plan(step("w", "bench-calls", count=count, then_wait=True)))
    async for event in client.events(task_id):
        if event["type"] == "taskyard.park":
            return task_id
    raise AssertionError(f"It ended with {event}.")


async def replay(mesh, client, options):
    """The planner is replaced first, so that the time holds the reading of the journal too."""
    tasks = {count: await park(client, count) for count in (1, options.calls, options.calls * 10)}
    mesh.services["planner"].terminate()
    mesh.serve("planner")
    for count, task_id in tasks.items():
        before = usage(mesh)
        await client.signal(task_id, "go")
        check(await client.wait(task_id), count)
        spent = usage(mesh) - before
        if count > 1:  # The first warms the planner up.
            print(f"  {count:,} calls: {listed(spent)}")


async def parked(mesh, client, options):
    mesh.services[str(AGENT)].terminate()  # A new one, whose memory no earlier measure has grown.
    agent = mesh.serve(AGENT)
    print(f"  With none, the agent has {megabytes(agent):.0f} MB")
    tasks = []
    for share in (options.parked // 10, options.parked - options.parked // 10):
        tasks += await map_concurrently(partial(park, client), [1] * share, IN_FLIGHT)
        print(f"  With {len(tasks):,}, it has {megabytes(agent):.0f} MB")
    before = usage(mesh)
    await map_concurrently(lambda task_id: client.signal(task_id, "go"), tasks, IN_FLIGHT)
    for result in await map_concurrently(client.wait, tasks, IN_FLIGHT):
        check(result, 1)
    print(f"  Waking them all: {listed(usage(mesh) - before)}. The agent's peak: {megabytes(agent, 'VmHWM'):.0f} MB")


MEASURES = {shape: partial(compare_sizes, shape) for shape in ("calls", "steps", "signals", "map")}
MEASURES |= {"replay": replay, "parked": parked}


async def measure(options):
    with secure_mesh() as mesh:
        mesh.admit("agent", "bench-workflows")
        mesh.serve(AGENT)
        async with mesh.client() as client:
            for name in options.names or MEASURES:
                print(name, flush=True)
                await MEASURES[name](mesh, client, options)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.workflows")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MEASURES)} (default: all)")
    parser.add_argument("--calls", type=int, default=100, help="in the smaller run (default: 100)")
    parser.add_argument("--parked", type=int, default=1000, help="workflows (default: 1000)")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASURES.keys():
        parser.error(f"there is no measure {unknown.pop()!r}. They are: {', '.join(MEASURES)}")
    uvloop.run(measure(options))


if __name__ == "__main__":
    main()
