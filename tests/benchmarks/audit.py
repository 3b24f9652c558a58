"""Seals a million events, then times `taskyard audit verify`. Run it as `python -m tests.benchmarks.audit`.

This calls the store directly. `tests.benchmarks.sealing` measures running auditors, in tasks a second.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import SETTING, PostgresServer
from taskyard_auditor.storage.store import Store
from tests.postgres import running_postgres
from tests.unit.auditor.journal import Run, message

EVENTS_A_TASK = 15


def seal(folder: AuditFolder, events: int, tasks_a_block: int) -> None:
    store = Store(folder)
    number = 0
    cpu = wall = 0.0
    while store.head.position < events:
        batch = []
        for _ in range(tasks_a_block):
            number += 1
            run = Run(f"task-{number}", minute=number / 1000)
            appends = (run.start() + run.step("a"), run.step("b"), run.step("c"), run.finish())
            batch += map(message, appends)
        cpu, wall = cpu - time.process_time(), wall - time.perf_counter()
        store.seal(batch)
        cpu, wall = cpu + time.process_time(), wall + time.perf_counter()
    store.close()
    count = store.head.position
    cost = f"{cpu / count * 1e6:.0f} µs of CPU"
    cost += " an event" if folder.server else f" and {folder.database.stat().st_size / count:.0f} bytes an event"
    print(f"seal: {count:,} events in {store.head.block:,} blocks, {wall:.1f} s, {cost}", flush=True)


def measure(name: str, *arguments: str | Path, output: Path) -> None:
    start = time.perf_counter()
    peak = cpu = 0.0
    with output.open("wb") as file:
        process = psutil.Popen([sys.executable, "-m", "taskyard_cli", "audit", *arguments], stdout=file)
        while process.poll() is None:
            peak, cpu = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    print(f"{name}: {time.perf_counter() - start:.1f} s, {cpu:.1f} s of CPU, {peak / 1e6:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--tasks-a-block", type=int, default=15, help=f"of {EVENTS_A_TASK} events each")
    parser.add_argument("--postgres", action="store_true", help="on a PostgreSQL of its own, and not on SQLite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        url = os.environ[SETTING] = stack.enter_context(running_postgres()).new_database() if arguments.postgres else ""
        folder = AuditFolder(Path(name), PostgresServer(url, 10) if url else None)
        report, export = folder.path / "report", folder.path / "audit.jsonl"
        seal(folder, arguments.events, arguments.tasks_a_block)
        measure("verify the database", "verify", "--data", folder.path, output=report)
        measure("export", "export", "--data", folder.path, output=export)
        measure("verify the export", "verify", export, "--key", folder.public_key, output=report)


if __name__ == "__main__":
    main()
