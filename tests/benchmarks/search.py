"""Loads a million tasks into an audit, and times each filter of `list`. Run it as `python -m tests.benchmarks.search`.

The tasks go through the auditor's own folds and index, in large batches. Only the chain is left out: no hash is
made, and of a task's events only the first is stored, which is the one that `list` reads.

It times 34 searches on each database, 11 times each, and fails if a median is over 100 ms. The tasks span 30 days and
200 callers. Each has three labels, and two in three have a text with words from 20,000. A time runs from the auditor's
request to its encoded page of up to 100 rows, so it leaves out NATS and the wait for the latest events to be sealed.
PostgreSQL has its default settings, but for `fsync`. The databases take about 5 GB. The cost of indexing is measured in
blocks of 225 events of short tasks, and one of these tasks takes about 120 µs to index.
"""

import argparse
import contextlib
import gc
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.messages.listing import ListRequest
from taskyard.contract.result import PlanStep
from taskyard.journal import facts
from taskyard_auditor import times
from taskyard_auditor.chain.records import read_message
from taskyard_auditor.query import tasks
from taskyard_auditor.storage import database, schema
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import PostgresServer
from taskyard_auditor.storage.search import index, listing
from taskyard_auditor.storage.summary import update_tasks
from tests.postgres import running_postgres
from tests.unit.auditor.journal import NOON, Run, message

LIMIT_MS = 100
DAYS = 30
BATCH = 4096
VOCABULARY = [f"word{number}" for number in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def task_id(number: int) -> str:
    return f"{random.Random(number).getrandbits(128):032x}"


def events_of(number: int, count: int, chance: random.Random) -> list:
    """Even tasks are refunds in the EU and odd ones quotes in the US, so some common values never meet."""
    caller = "web" if chance.random() < 0.6 else f"team-{chance.randrange(200)}"
    minute = (number + chance.uniform(-50, 50)) / count * DAYS * 1440  # Tasks are not sealed quite in order.
    run = Run(task_id(number), "rare" if number % 100_000 == 7 else caller, minute=minute)
    verb, capability, region = ("Quote", "stock-quote", "us") if number % 2 else ("Refund", "refund", "eu")
    customer = f"C-{chance.randrange(50_000)}"
    text = f"{verb} the order of {customer}: {' '.join(chance.choices(VOCABULARY, cum_weights=ZIPF, k=4))}"
    steps = [PlanStep("a", capability, {"customer": customer, "amount": chance.randrange(500)}, [])]
    steps += [PlanStep("b", "close-account", {}, [])] if number % 50_000 == 3 else []
    parent = facts.Parent(task_id=task_id(number - 2), step="a", depth=1) if number % 20 == 2 else None
    labels = {"env": "prod", "region": region, "customer": customer}
    events = run.start(text if number % 3 else None, steps, labels=labels, parent=parent)
    if number % 20_000 == 11:
        return events + run.require("a")
    if chance.random() < 0.05:
        return events + run.finish("failed", Error("timeout", "The provider did not answer within 30 s."))
    return events + run.finish()


def load(engine: sa.Engine, folder: AuditFolder, count: int) -> None:
    """It goes on from where an earlier load stopped."""
    with database.writing(engine, folder) as connection:
        database.migrate(connection, folder)
        loaded = connection.scalar(sa.select(sa.func.max(schema.events.c.position))) or 0
    start = time.perf_counter()
    for first in range(loaded, count, BATCH):
        chance = random.Random(first)
        numbers = range(first, min(first + BATCH, count))
        each = [read_message(message(events_of(number, count, chance))) for number in numbers]
        starts = [
            (number + 1, own.id, own.time, own.caller, own.task_id, own.type, None, "", own.body)
            for number, (own, *_) in zip(numbers, each, strict=True)
        ]
        with database.writing(engine, folder) as connection:
            if not folder.server:
                connection.exec_driver_sql("PRAGMA cache_size = -500000")
            database.insert_rows(connection, schema.events, starts)
            records = list(itertools.chain(*each))
            index.add(connection, update_tasks(connection, records), listing.entries_of(records), numbers.stop)
    engine.dispose()  # What is timed has the auditor's own settings, and no warm connection.
    print(f"Loaded {count - loaded:,} in {time.perf_counter() - start:.0f} s.", flush=True)


def cases(count: int) -> dict[str, dict]:
    def day(number: float) -> str:
        return (NOON + timedelta(days=number)).isoformat()

    def cursor(number: float) -> str:
        return f"{times.parse_time('cursor', day(number))}.0"

    eu = {"labels": {"region": "eu"}}
    every = eu | {"owner": "web", "status": "failed", "text": "refund order", "capability": "refund"}
    return {
        "no filter": {},
        "no filter, oldest first": {"order": "oldest"},
        "no filter, 500 rows": {"limit": 500},
        "label, common": {"labels": {"env": "prod"}},
        "label, rare": {"labels": {"customer": "C-4"}},
        "label, no match": {"labels": {"env": "test"}},
        "word, common": {"text": "order"},
        "word, in one task of 10,000": {"text": "word3000"},
        "word, no match": {"text": "zebra"},
        "words, rare": {"text": "refund C-4"},
        "words, six common ones": {"text": "refund the order of word0 word1"},
        "id, of the oldest task": {"text": task_id(0)},
        "id, no match": {"text": task_id(count)},
        "capability, common": {"capability": "refund"},
        "capability, rare": {"capability": "close-account"},
        "capability, no match": {"capability": "launch"},
        "status, common": {"status": "completed"},
        "status, rare": {"status": "waiting"},
        "status, no match": {"status": "cancelled"},
        "caller, common": {"owner": "web"},
        "caller, rare": {"owner": "rare"},
        "caller, no match": {"owner": "nobody"},
        "parent": {"parent": task_id(0)},
        "time, an hour in the middle": {"since": day(15), "until": day(15 + 1 / 24)},
        "time, no match": {"until": day(-1)},
        "time, still active": {"active_since": day(DAYS + 1)},
        "common label and rare caller": {"labels": {"env": "prod"}, "owner": "rare"},
        "caller, status and rare word": {"owner": "web", "status": "completed", "text": "word3000"},
        "two common values that never meet": eu | {"capability": "stock-quote"},
        "seven that never meet": every | {"labels": {"env": "prod", "region": "eu"}, "capability": "stock-quote"},
        "every filter": every | {"since": day(5), "until": day(25)},
        "last page": {"cursor": cursor(0.01)},
        "last page, oldest first": {"cursor": cursor(DAYS - 0.01), "order": "oldest"},
        "middle page, every filter": every | {"cursor": cursor(15)},
    }


def measure(engine: sa.Engine, count: int, repeats: int) -> bool:
    print(f"{'':36}{'rows':>5}{'first':>8}{'median':>8}{'slowest':>8}{'CPU':>8}  (ms)")
    medians = []
    for name, fields in cases(count).items():
        took, cpu = [], time.process_time()
        for _ in range(repeats):
            start = time.perf_counter()
            encode(page := tasks.list_tasks(engine, ListRequest(**fields)))
            took.append((time.perf_counter() - start) * 1000)
        medians.append(statistics.median(took))
        figures = (took[0], medians[-1], max(took), (time.process_time() - cpu) * 1000 / repeats)
        print(f"{name:36}{len(page.tasks):5}{''.join(f'{each:8.1f}' for each in figures)}", flush=True)
    print(f"The slowest median is {max(medians):.0f} ms, and the limit {LIMIT_MS}.")
    return max(medians) < LIMIT_MS


@contextlib.contextmanager
def opened(kind: str, path: Path) -> Iterator[tuple[sa.Engine, AuditFolder]]:
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(running_postgres(path)).url("postgres") if kind == "postgres" else None
        folder = AuditFolder(path, PostgresServer(url, 600) if url else None)
        stack.callback((engine := database.open_for_writing(folder)).dispose)
        yield engine, folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--database", choices=("sqlite", "postgres"), help="only this one")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the databases here, and use them again")
    parser.add_argument("--repeats", type=int, default=11)
    arguments = parser.parse_args()
    passed = []
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary).chmod(0o755)  # PostgreSQL may run as another user.
        for kind in [arguments.database] if arguments.database else ["sqlite", "postgres"]:
            print(f"\n{kind}, {arguments.tasks:,} tasks", flush=True)
            with opened(kind, Path(arguments.keep or temporary).resolve() / f"{kind}-{arguments.tasks}") as (
                engine,
                folder,
            ):
                gc.disable()  # A batch has many objects, and no cycles.
                load(engine, folder, arguments.tasks)
                gc.enable()
                passed.append(measure(engine, arguments.tasks, arguments.repeats))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
