"""From raw runs to figures, targets and the text that shows them."""

import itertools
import math
from collections.abc import Callable, Iterator
from operator import ge, le
from statistics import median

from tests.benchmarks.peers.disks import DELAY_MS
from tests.benchmarks.peers.systems import OURS
from tests.benchmarks.peers.work import KILL, WORKLOADS

COLUMNS = {
    "tasks_a_second": "Tasks a second",
    "alone_ms": "One at a time, ms",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "cpu_ms": "CPU ms a task",
    "peak_mb": "Peak MB",
}
SLOW = "slow disk"
_SLOW_COLUMNS = {
    "traced": "Tasks a second, under strace",
    "slow": "Tasks a second, slow",
    "kept": "Kept, %",
    "alone_ms": "One at a time, slow, ms",
}
# All on the chain of three.
_TIMES_AS_FAST = {"restate-calls": 1.4, "dbos": 3}
_LOCAL_STEPS_AS_FAST = 0.7
_PERCENT_KEPT = 70
_SECONDS_TO_RECOVER = 3


def percentile(values: list[float], share: float) -> float:
    """By nearest rank, so it is a time that some task took."""
    return sorted(values)[math.ceil(len(values) * share) - 1]


def kept_up(measured: dict, rate: float) -> bool:
    """Not if the rate is above its throughput, or if its latency climbs as it does behind a growing queue."""
    latencies = measured["fixed_rate_ms"]
    third = math.ceil(len(latencies) / 3)
    return measured["tasks_a_second"] > rate and median(latencies[-third:]) < 2 * median(latencies[:third]) + 100


def summarize(runs: list[dict]) -> dict:
    """By workload, then by system, then by measure: the median, least and most of the repeats."""
    repeats: dict[str, dict[str, list[dict]]] = {}
    for run in (run for run in runs if run["disk"] == "normal"):
        for workload, measured in run["workloads"].items():
            figures = measured | {
                "alone_ms": median(measured["one_at_a_time_ms"]),
                "p50_ms": percentile(measured["fixed_rate_ms"], 0.5),
                "p99_ms": percentile(measured["fixed_rate_ms"], 0.99),
            }
            repeats.setdefault(workload, {}).setdefault(run["system"], []).append(figures)
        if KILL in run:
            repeats.setdefault(KILL, {}).setdefault(run["system"], []).append(run[KILL])
    for system, figures in _on_the_slow_disk(runs):
        repeats.setdefault(SLOW, {}).setdefault(system, []).append(figures)
    return {
        workload: {system: _row(workload, each) for system, each in systems.items()}
        for workload, systems in repeats.items()
    }


def _on_the_slow_disk(runs: list[dict]) -> Iterator[tuple[str, dict]]:
    """Each slow turn is compared with the same system's traced turn, which came just before it."""
    for traced, slow in itertools.pairwise(runs):
        if slow["disk"] == "slow":
            before, after = (run["workloads"]["chain"] for run in (traced, slow))
            figures = {"traced": before["tasks_a_second"], "slow": after["tasks_a_second"]}
            kept = 100 * figures["slow"] / figures["traced"]
            yield slow["system"], figures | {"kept": kept, "alone_ms": median(after["one_at_a_time_ms"])}


def _row(workload: str, repeats: list[dict]) -> dict:
    def spread(measure: str) -> dict:
        values = [each[measure] for each in repeats]
        return {"median": median(values), "min": min(values), "max": max(values)}

    if workload == KILL:
        return {"seconds": spread("seconds")}
    if workload == SLOW:
        return {measure: spread(measure) for measure in _SLOW_COLUMNS}
    return {measure: spread(measure) for measure in COLUMNS} | {
        "kept_up": all(kept_up(each, WORKLOADS[workload].rate) for each in repeats),
        "arrivals": len(repeats[0]["fixed_rate_ms"]),
    }


def targets(summary: dict) -> list[dict]:
    """Those whose systems were measured."""
    found = []

    def figure(workload: str, system: str, measure: str) -> float:
        return summary[workload][system][measure]["median"] if system in summary.get(workload, {}) else math.nan

    def add(target: str, value: float, meets: Callable[[float, float], bool], goal: float) -> None:
        if not math.isnan(value):
            found.append({"target": target.format(goal), "figure": value, "met": meets(value, goal)})

    def compare(ours: str, theirs: str, goal: float) -> None:
        ratio = figure("chain", ours, "tasks_a_second") / figure("chain", theirs, "tasks_a_second")
        add(f"{ours}: at least {{}} times the tasks a second of {theirs}", ratio, ge, goal)

    measured = dict.fromkeys(name for systems in summary.values() for name in systems)
    for ours in (OURS, *(name for name in measured if name.startswith("taskyard-partitioned"))):
        for theirs, goal in _TIMES_AS_FAST.items():
            compare(ours, theirs, goal)
        add(f"{ours}: at least {{}}% of its throughput on the slow disk", figure(SLOW, ours, "kept"), ge, _PERCENT_KEPT)
        ratio = figure("chain", ours, "alone_ms") / figure("chain", "last-release", "alone_ms")
        add(f"{ours}: a lone task takes at most {{}} times as long as on last-release", ratio, le, 1)
        seconds = figure(KILL, ours, "seconds")
        add(f"{ours}: at most {{}} s from a kill to the answers", seconds, le, _SECONDS_TO_RECOVER)
    compare("taskyard-steps", "restate-steps", _LOCAL_STEPS_AS_FAST)
    return found


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def text(summary: dict) -> str:
    parts = []
    for workload, systems in summary.items():
        if workload == KILL:
            rows = [[system, _cell(row["seconds"])] for system, row in systems.items()]
            parts.append(table("Recovery from SIGKILL", ["System", "Seconds"], rows))
            continue
        if workload == SLOW:
            rows = [[system, *(_cell(row[measure]) for measure in _SLOW_COLUMNS)] for system, row in systems.items()]
            title = f"The chain of three, with {DELAY_MS} ms added to each sync"
            parts.append(table(title, ["System", *_SLOW_COLUMNS.values()], rows))
            continue
        work, rows = WORKLOADS[workload], []
        for system, row in systems.items():
            rows.append([system + " *" * (not row["kept_up"]), *(_cell(row[measure]) for measure in COLUMNS)])
        paced = f"p50 and p99 of {row['arrivals']} arrivals a run, at {work.rate:g} a second"
        parts.append(table(f"{work.title}: {work.in_flight} in flight; {paced}", ["System", *COLUMNS.values()], rows))
        if not all(row["kept_up"] for row in systems.values()):
            parts.append("* It did not keep up with that rate, so its p50 and p99 grow with the length of the run.")
    if found := targets(summary):
        rows = [[each["target"], number(each["figure"]), "met" if each["met"] else "missed"] for each in found]
        parts.append(table("Targets. The ratios are on the chain of three", ["Target", "Figure", "Verdict"], rows))
    return "\n\n".join(parts)


def _cell(spread: dict) -> str:
    middle, least, most = (number(spread[key]) for key in ("median", "min", "max"))
    return middle if least == most else f"{middle} ({least}-{most})"


def table(title: str, head: list[str], rows: list[list[str]]) -> str:
    """In Markdown, lined up for a terminal."""
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join([title, "", *(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)])
