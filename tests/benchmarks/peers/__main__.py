"""Run the same work on Taskyard and its peers, one at a time. docs/benchmark.md gives the method.

Each repeat gives every system a turn, so that a slow minute falls on all alike. A figure is the median of the repeats,
with the least and the most beside it. A missed target does not fail the command. bench.json has the machine, the
versions, the summary, the settings that each database read back, and every run with each task's latency.

Peers are installed under .outside/bench, and the last release under .releases. The systems inherit none of your keys or
settings. TASKYARD_NATS_SERVER chooses the server, as it does for `taskyard up`. Data goes under TMPDIR, or else
/var/tmp, which must be on a disk.

To try a design on the floor, add its settings to the name: floor-fsync:journals=8:queues=4:batch=8:remove=0.
apps/floor_storage.py says what they mean. taskyard-partitioned has 4 partitions, or N with :partitions=N.
"""

import argparse
import dataclasses
import json
import os
import platform
import shutil
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil

from tests.benchmarks.peers import install, report
from tests.benchmarks.peers.chart import chart
from tests.benchmarks.peers.options import among, positive, run, systems
from tests.benchmarks.peers.stage import DISK, BenchError
from tests.benchmarks.peers.systems import OURS, SYSTEMS, system
from tests.benchmarks.peers.turn import take_turn
from tests.benchmarks.peers.work import KILL, WORKLOADS

FORMAT = 2


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--peers", type=systems, default=[*SYSTEMS], help=f"of {', '.join(SYSTEMS)}. {OURS} always runs")
    add(
        "--disks",
        type=among(["normal", "slow"]),
        default=["normal", "slow"],
        help="of normal, slow. The slow one runs the chain",
    )
    add("--workloads", type=among([*WORKLOADS, KILL]), help=f"of {', '.join(WORKLOADS)}, {KILL}")
    add("--repeats", type=positive(int), help="default: 3")
    add("--scale", type=positive(float), help="multiplies the length of every phase")
    add("--quick", action="store_true", help="one repeat, a tenth as long, and no kill")
    add("--out", type=Path, default=install.HOME / "results", help="the folder for bench.json and bench.svg")
    options = parser.parse_args(argv)
    options.systems = [*dict.fromkeys([OURS, *options.peers])]
    options.workloads = options.workloads or ([*WORKLOADS] if options.quick else [*WORKLOADS, KILL])
    options.repeats = options.repeats or (1 if options.quick else 3)
    options.scale = options.scale or (0.1 if options.quick else 1)
    return options


def turns(options: argparse.Namespace) -> list[tuple[str, str, list[str]]]:
    """The system, the disk and the workloads of each turn in a repeat. Turns that are compared lie close together."""
    normal = [(name, "normal", options.workloads) for name in options.systems if "normal" in options.disks]
    slow = [(name, disk, ["chain"]) for name in options.systems for disk in ("traced", "slow")]
    return normal + slow if "slow" in options.disks else normal


def machine() -> dict:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    mounts = [each for each in psutil.disk_partitions(all=True) if Path(DISK).resolve().is_relative_to(each.mountpoint)]
    return {
        "cpu": models[0].partition(": ")[2] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_mb": psutil.virtual_memory().total // 10**6,
        "system": platform.platform(),
        "file_system": max(mounts, key=lambda each: len(each.mountpoint)).fstype,
        "load_at_start": os.getloadavg()[0],
    }


def bench(options: argparse.Namespace) -> None:
    if sys.platform != "linux":
        raise BenchError("The benchmark needs Linux, to count memory.")
    if "slow" in options.disks and not shutil.which("strace"):
        raise BenchError('The slow disk needs strace on PATH. Or leave it out, with ARGS="--disks normal".')
    options.out.mkdir(parents=True, exist_ok=True)
    record = {"format": FORMAT, "started": datetime.now(UTC).isoformat(timespec="seconds"), "machine": machine()}
    if record["machine"]["file_system"] == "tmpfs":
        raise BenchError(f"{DISK} is in memory, where a sync costs nothing. Set TMPDIR to a folder on a disk.")
    server = install.nats_server()
    versions = {"python": platform.python_version(), "nats-server": server.version, **install.own_versions()}
    for need in dict.fromkeys(need for name in options.systems for need in system(name).needs):
        versions |= install.install(need)
    workloads = {name: dataclasses.asdict(work) for name, work in WORKLOADS.items() if name in options.workloads}
    record |= {"versions": versions, "scale": options.scale, "workloads": workloads}
    runs = []
    for repeat in range(1, options.repeats + 1):
        for name, disk, chosen in turns(options):
            print(f"Repeat {repeat} of {options.repeats}: {name}, {disk} disk...", end=" ", file=sys.stderr, flush=True)
            began = time.monotonic()
            runs.append({"repeat": repeat} | take_turn(name, disk, chosen, options.scale, server.path))
            print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
            # After every turn, so that a failure does not lose those before it.
            summary = report.summarize(runs)
            record |= {"summary": summary, "targets": report.targets(summary), "runs": runs}
            (options.out / "bench.json").write_text(json.dumps(record, indent=1) + "\n")
            (options.out / "bench.svg").write_text(chart(summary))
    print(f"\n{report.text(summary)}\n\nWrote bench.json and bench.svg in {options.out}.")


if __name__ == "__main__":
    run(lambda: bench(parse(sys.argv[1:])))
