"""From raw runs to figures, targets and the text that shows them."""

import math
from statistics import median

from tests.benchmarks.peers.work import KILL, WORKLOADS

COLUMNS = {
    "tasks_a_second": "Tasks a second",
    "alone_ms": "One at a time, ms",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "cpu_ms": "CPU ms a task",
    "peak_mb": "Peak MB",
}
# All on the chain of three.
_TIMES_AS_FAST = (
    ("taskyard-fsync", "temporal", 8),
    ("taskyard-fsync", "dbos", 2.5),
    ("taskyard-fsync", "langgraph-postgres", 2),
    ("taskyard-fsync", "langgraph-sqlite", 1.3),
    ("taskyard-fsync", "floor-fsync", 1 / 3),
    ("taskyard", "floor", 1 / 3),
)
_MS_ALONE = {"taskyard-fsync": 20, "taskyard": 12}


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
    for run in runs:
        for workload, measured in run["workloads"].items():
            figures = measured | {
                "alone_ms": median(measured["one_at_a_time_ms"]),
                "p50_ms": percentile(measured["fixed_rate_ms"], 0.5),
                "p99_ms": percentile(measured["fixed_rate_ms"], 0.99),
            }
            repeats.setdefault(workload, {}).setdefault(run["system"], []).append(figures)
        if KILL in run:
            repeats.setdefault(KILL, {}).setdefault(run["system"], []).append(run[KILL])
    return {
        workload: {system: _row(workload, each) for system, each in systems.items()}
        for workload, systems in repeats.items()
    }


def _row(workload: str, repeats: list[dict]) -> dict:
    def spread(measure: str) -> dict:
        values = [each[measure] for each in repeats]
        return {"median": median(values), "min": min(values), "max": max(values)}

    if workload == KILL:
        return {"seconds": spread("seconds")}
    return {measure: spread(measure) for measure in COLUMNS} | {
        "kept_up": all(kept_up(each, WORKLOADS[workload].rate) for each in repeats),
        "arrivals": len(repeats[0]["fixed_rate_ms"]),
    }


def targets(summary: dict) -> list[dict]:
    """Those whose systems were measured."""
    chain, found = summary.get("chain", {}), []
    for ours, theirs, goal in _TIMES_AS_FAST:
        if ours in chain and theirs in chain:
            ratio = chain[ours]["tasks_a_second"]["median"] / chain[theirs]["tasks_a_second"]["median"]
            target = f"{ours}: at least {goal:.2g} times the tasks a second of {theirs}"
            found.append({"target": target, "figure": ratio, "met": ratio >= goal})
    for ours, goal in _MS_ALONE.items():
        if ours in chain:
            took = chain[ours]["alone_ms"]["median"]
            found.append({"target": f"{ours}: under {goal} ms, one at a time", "figure": took, "met": took < goal})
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
        work, rows = WORKLOADS[workload], []
        for system, row in systems.items():
            rows.append([system + " *" * (not row["kept_up"]), *(_cell(row[measure]) for measure in COLUMNS)])
        paced = f"p50 and p99 of {row['arrivals']} arrivals a run, at {work.rate:g} a second"
        parts.append(table(f"{work.title}: {work.in_flight} in flight; {paced}", ["System", *COLUMNS.values()], rows))
        if not all(row["kept_up"] for row in systems.values()):
            parts.append("* It did not keep up with that rate, so its p50 and p99 grow with the length of the run.")
    if found := targets(summary):
        rows = [[each["target"], number(each["figure"]), "met" if each["met"] else "missed"] for each in found]
        parts.append(table("Targets, on the chain of three", ["Target", "Figure", "Verdict"], rows))
    return "\n\n".join(parts)


def _cell(spread: dict) -> str:
    middle, least, most = (number(spread[key]) for key in ("median", "min", "max"))
    return middle if least == most else f"{middle} ({least}-{most})"


def table(title: str, head: list[str], rows: list[list[str]]) -> str:
    """In Markdown, lined up for a terminal."""
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join([title, "", *(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)])
