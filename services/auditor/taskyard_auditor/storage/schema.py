"""The tables as they stand at `REVISION`. A change here needs a migration, and a test holds the two equal.

Times are microseconds since 1970. The table `alembic_version` has the layout's revision. An auditor migrates an older
layout as it starts, and refuses a newer one. `audit`, `backup` and `restore` take an older one too.
"""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text

REVISIONS = ("1", "2", "3", "4")
"""Oldest first. Listed here so that Alembic, which is slow to import, is not needed to tell that there is no work."""
REVISION = REVISIONS[-1]

# Only a key declared INTEGER is SQLite's own row id, which has 64 bits and needs no index.
_POSITION = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()

# `body` is the CloudEvent as the journal had it, and `hash` is the chain's after it. The rest is copied from the body.
events = Table(
    "events",
    metadata,
    Column("position", _POSITION, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("caller", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("tool", Text),
    Column("hash", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("events_by_id", "id", unique=True),
)

# Each block's seal, by the position of its last event.
blocks = Table(
    "blocks",
    metadata,
    Column("position", _POSITION, primary_key=True, autoincrement=False),
    Column("seal", Text, nullable=False),
)

# One row, with the newest head.
head = Table(
    "head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("seal", Text, nullable=False),
)

# Each run of a task that has not expired, for `list` and expiry. Nothing from here to `links` is sealed or exported.
tasks = Table(
    "tasks",
    metadata,
    Column("run", Text, primary_key=True),
    Column("caller", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("text", Text),
    Column("trace_id", Text, nullable=False),
    Column("started_at", BigInteger),
    Column("finished_at", BigInteger),
    Column("sealed", Boolean, nullable=False),
    Column("progress", Text, nullable=False),
    Index("tasks_by_start", "started_at", "run"),
    Index("tasks_by_caller", "caller", "started_at", "run"),
    Index("tasks_by_status", "status", "started_at", "run"),
)

# Each run of a workflow that has not ended, with the version that it began under and any wait for other code.
workflow_runs = Table(
    "workflow_runs",
    metadata,
    Column("run", Text, primary_key=True),
    Column("step", Text, primary_key=True),
    Column("caller", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("workflow", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("waits_for_code", Boolean, nullable=False),
    Column("differs", Text),
    Index("workflow_runs_by_version", "agent", "workflow", "version", "waits_for_code", "caller"),
    Index("workflow_runs_by_caller", "caller", "run", "step"),
    Index("workflow_runs_by_wait", "waits_for_code", "run", "step"),
)

# For each row of `tasks`: its number in the search index, and what `list` shows of it.
listings = Table(
    "listings",
    metadata,
    Column("number", _POSITION, primary_key=True, autoincrement=False),
    Column("run", Text, nullable=False),
    Column("started_at", BigInteger),
    Column("title", Text),
    Column("title_seq", BigInteger),
    Column("labels", Text),
    Column("error", Text),
    Index("listings_by_run", "run", unique=True),
)

# For each term in a segment: the tasks that have it, as a bitmap in hex that starts at `first_bit`.
search_terms = Table(
    "search_terms",
    metadata,
    Column("segment", BigInteger, primary_key=True, autoincrement=False),
    Column("term", BigInteger, primary_key=True, autoincrement=False),
    Column("first_bit", Integer, nullable=False),
    Column("bits", Text, nullable=False),
    sqlite_with_rowid=False,
)

# The span of the times of each segment's tasks.
search_segments = Table(
    "search_segments",
    metadata,
    Column("segment", Integer, primary_key=True, autoincrement=False),
    Column("first_start", BigInteger, nullable=False),
    Column("last_start", BigInteger, nullable=False),
    Column("last_finish", BigInteger, nullable=False),
)

# One row, with the position of the last event that is indexed, and how many numbers are given out.
search_progress = Table(
    "search_progress",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("position", BigInteger, nullable=False),
    Column("numbers", BigInteger, nullable=False),
)

# Finds a run by `name`, which is the hash of its id, a label, its parent, the task that it retries, or its thread.
links = Table(
    "links",
    metadata,
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("run", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Index("links_by_position", "position"),
    Index("links_by_run", "run"),
)

# The position of the record of each erasure whose old rows the database has yet to clear.
uncompacted = Table("uncompacted", metadata, Column("position", BigInteger, primary_key=True, autoincrement=False))

# One row, with the cut's seal, once the retention has removed blocks.
cut = Table(
    "cut",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("seal", Text, nullable=False),
)

_ADDED_IN = {workflow_runs: "2", listings: "3", search_terms: "3", search_segments: "3", search_progress: "3"}
_ADDED_IN |= {links: "4", uncompacted: "4", cut: "4"}


def tables_at(revision: str) -> list[Table]:
    """Those that a layout has. A later one has only added tables, so each of these reads the same in both."""
    reached = REVISIONS[: REVISIONS.index(revision) + 1]
    return [table for table in metadata.sorted_tables if _ADDED_IN.get(table, "1") in reached]
