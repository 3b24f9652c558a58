"""Count the NATS messages and the syncs that a task costs, under load and alone.

Syncs are the `fsync` and `fdatasync` calls of all of a system's processes, as strace sees them. Messages are read from
nats-server's own trace. One that passes from client to client counts once, and so does each delivery from a stream and
each answer that the server gives itself. Counting runs on until the system is idle, so the audit is included.

Both traces slow the system. Whatever it does by the clock, such as sealing a block, is then shared among fewer tasks.
"""

import argparse
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tests.benchmarks.peers import install, options
from tests.benchmarks.peers.disks import DELAY_MS, strace
from tests.benchmarks.peers.report import table
from tests.benchmarks.peers.stage import Stage
from tests.benchmarks.peers.systems import OURS, SYSTEMS, system
from tests.benchmarks.peers.turn import warm_up
from tests.benchmarks.peers.work import WORKLOADS

# `taskyard up` must still see the server's other lines.
_TRACING_SERVER = """#!/bin/sh
[ "$1" = --version ] && exec {server} --version
tail --follow --sleep-interval=0.2 --lines=+1 --pid=$$ {log} | grep --line-buffered --invert-match -F '[TRC]' &
exec {server} "$@" --trace --log {log}
"""
_MESSAGE = re.compile(r"(?:<<- \[(H?)PUB|->> \[(H?)MSG) ([^]]*)]")
_SYNC = re.compile(r"sync\(\d+<([^>]*)>")
_SERVER_ANSWERS = re.compile(r"taskyard\.(submit|journal|step|wake|blob|dead)|\$KV\.|.*\bAPI\.(?!CONSUMER.MSG.NEXT)")
_LAST_WRITES_SECONDS = 1
"""An auditor and a consumer's state each wait a moment before they write."""


def count_messages(trace: Iterable[str]) -> Counter[str]:
    """Count the messages in nats-server's trace, by what they are for."""
    counts: Counter[str] = Counter()
    asked: dict[str, str] = {}
    for found in filter(None, map(_MESSAGE.search, trace)):
        published, words = found[1] is not None, found[3].split()
        # A line is the subject, a subscription's id if it is delivered, any reply subject, and one size or two.
        subject, reply = words[0], "".join(words[1 if published else 2 : -2 if found[1] or found[2] else -1])
        if published:
            counts[kind := _kind(subject)] += 1
            if reply and _SERVER_ANSWERS.match(subject):
                asked[reply] = kind
        elif reply.startswith("$JS.ACK."):
            counts[f"delivered from {_stream(reply)}"] += 1
        elif subject in asked:
            counts[f"{asked.pop(subject)}, confirmed"] += 1
        elif subject.startswith("taskyard.events."):
            counts["taskyard.events"] += 1
    return counts


def _kind(subject: str) -> str:
    if subject.startswith("$JS.ACK."):
        return f"acknowledged to {_stream(subject)}"
    if "CONSUMER.MSG.NEXT." in subject:
        return f"pull from {_stream(subject)}"
    if "API." in subject:
        return ".".join(subject[subject.index("API.") :].split(".")[:3])
    return "reply" if subject.startswith("_") else _any_number(".".join(subject.split(".")[:2]))


def _stream(subject: str) -> str:
    found = re.search(r"(TASKYARD|KV)_[^./]+", subject)
    return _any_number(found[0]) if found else "a stream"


def _any_number(name: str) -> str:
    """Partitions, blocks and log segments are counted together."""
    return re.sub(r"\d+", "N", name)


def count_syncs(trace: Iterable[str]) -> Counter[str]:
    """Count the syncs in strace's output, by file."""
    return Counter(_file(Path(found[1])) for found in filter(None, map(_SYNC.search, trace)))


def _file(path: Path) -> str:
    if "streams" not in path.parts[:-1]:
        # A file that is replaced whole is first written under a hidden name with a random end.
        return _any_number(path.stem.lstrip(".") if path.name.startswith(".") else path.name)
    inside = path.parts[path.parts.index("streams") + 1 :]
    # Each atomic batch has a folder of its own.
    return _any_number(re.sub(r"batches/[^/]+", "batches/ID", "/".join(inside)))


def count(name: str, chosen: argparse.Namespace, server: Path) -> dict[str, dict[str, dict[str, float]]]:
    """Give the figures for one task, by measure, then by phase, then by kind."""
    figures: dict[str, dict[str, dict[str, float]]] = {"Messages": {}, "Syncs": {}}
    with Stage() as stage:
        messages, syncs, script = (stage.folder / file for file in ("messages", "syncs", "nats-server"))
        messages.touch()
        syncs.touch()
        syncs.chmod(0o666)  # PostgreSQL may run as another user.
        script.write_text(_TRACING_SERVER.format(server=shlex.quote(str(server)), log=shlex.quote(str(messages))))
        script.chmod(0o755)
        stage.disk = strace(slow=chosen.slow, output=syncs)
        stage.environment["TASKYARD_NATS_SERVER"] = str(script)
        generator, _ = warm_up(stage, name)
        with messages.open(errors="replace") as sent, syncs.open(errors="replace") as synced:

            def read_on() -> dict[str, Counter[str]]:
                stage.settle()
                time.sleep(_LAST_WRITES_SECONDS)
                return {"Messages": count_messages(sent), "Syncs": count_syncs(synced)}

            read_on()
            in_flight = WORKLOADS[chosen.workload].in_flight
            for lanes, tasks in ((in_flight, chosen.tasks), (1, max(1, chosen.tasks // 10))):
                generator.order("run_all", chosen.workload, tasks, lanes)
                for measure, counts in read_on().items():
                    figures[measure][f"{lanes} in flight"] = {kind: many / tasks for kind, many in counts.items()}
    return figures


def text(name: str, measure: str, phases: dict[str, dict[str, float]]) -> str:
    kinds = sorted({kind for counts in phases.values() for kind, many in counts.items() if many >= 0.005})
    rows = [[kind, *(f"{counts.get(kind, 0):.2f}" for counts in phases.values())] for kind in kinds]
    rows.append(["All", *(f"{sum(counts.values()):.2f}" for counts in phases.values())])
    return table(f"{name}: {measure.lower()} for each task", [measure, *phases], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}.counts", description=__doc__)
    add = parser.add_argument
    add("--systems", type=options.systems, default=[OURS], help=f"of {', '.join(SYSTEMS)}")
    add("--workload", choices=WORKLOADS, default="chain")
    add("--tasks", type=options.positive(int, 100_000), default=1000, help="under load. A tenth as many run alone")
    add("--slow", action="store_true", help=f"add {DELAY_MS} ms to each sync")
    chosen = parser.parse_args()
    server = install.nats_server()
    for name in chosen.systems:
        for need in system(name).needs:
            install.install(need)
        for measure, phases in count(name, chosen, server.path).items():
            if any(phases.values()):
                print(f"{text(name, measure, phases)}\n", flush=True)


if __name__ == "__main__":
    options.run(main)
