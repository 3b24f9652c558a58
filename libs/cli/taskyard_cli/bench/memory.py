"""Each service's resident memory, at rest and over many tasks."""

from taskyard import Client, TaskyardError
from taskyard_cli.bench.chain import run_chain, run_many
from taskyard_cli.bench.processes import replica_pid, resident_bytes, server_pid
from taskyard_cli.bench.scenario import Bench, Figure
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.display.output import say

SOAK_TASKS = 100_000
_SAMPLES = 10


async def memory(bench: Bench) -> list[Figure]:
    await run_chain(bench.client)  # Some of what a service keeps is only built for its first task.
    return [Figure(name, _megabytes(name, pids), "MB") for name, pids in (await _services(bench.client)).items()]


async def soak(bench: Bench) -> list[Figure]:
    """A sample after each tenth of the tasks. Caches fill early on, so a leak is growth in the second half."""
    total = bench.tasks or SOAK_TASKS
    await run_chain(bench.client)
    processes = await _services(bench.client)
    if server := server_pid(bench.client):
        processes["nats-server"] = [server]
    else:
        say("warning: nats-server is not among this machine's processes, so its memory is not measured.")
    samples: dict[int, dict[str, float]] = {}
    done = 0
    for goal in sorted({total * sample // _SAMPLES for sample in range(_SAMPLES + 1)}):
        await run_many(bench.client, goal - done, bench.in_flight)
        done = goal
        samples[done] = {name: _megabytes(name, pids) for name, pids in processes.items()}
        say(f"{done:>9,} tasks, MB: " + ", ".join(f"{name} {size:.1f}" for name, size in samples[done].items()))
    figures = []
    for name in processes:
        figures += [Figure(f"{name} after {count:,}", sizes[name], "MB") for count, sizes in samples.items()]
        figures.append(Figure(f"{name}, growth in second half", samples[total][name] - samples[total // 2][name], "MB"))
    return figures


async def service_megabytes(client: Client, name: str) -> float:
    if not (pids := (await _services(client, name)).get(name)):
        raise TaskyardError("unavailable", f"{name} did not answer, so nothing is reported.")
    return _megabytes(name, pids)


async def _services(client: Client, only: str | None = None) -> dict[str, list[int]]:
    found = {}
    for service in (await mesh_status(client)).services:
        if only not in (None, service.name):
            continue
        if pids := [pid for each in service.replicas if (pid := replica_pid(each.replica)) and resident_bytes(pid)]:
            found[service.name] = pids
        else:
            say(f"warning: {service.name} has no replica on this machine, so its memory is not measured.")
    return found


def _megabytes(name: str, pids: list[int]) -> float:
    """The memory of the largest replica. It raises if one has ended, since a restart would hide a leak."""
    sizes = [size for pid in pids if (size := resident_bytes(pid))]
    if len(sizes) < len(pids):
        raise TaskyardError("unavailable", f"A process of {name} ended during the run, so nothing is reported.")
    return max(sizes) / 1e6
