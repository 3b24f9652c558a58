"""A SQLite file's tables and views. Nothing here writes."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from taskyard import ToolError
from taskyard_knowledge.tables.fields import MAX_BYTES, MAX_CELLS, MAX_FIELDS, Table

_READ_SECONDS = 10


def table_names(path: Path) -> list[str]:
    with _database(path) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        return sorted(name for (name,) in names if not name.startswith("sqlite_"))


def read_table(name: str, path: Path, inner: str) -> Table:
    with _database(path) as database:
        quoted = inner.replace('"', '""')  # The name is the database's own, never the caller's.
        cursor = database.execute(f'SELECT * FROM "{quoted}"')
        table, size = Table(name, [column[0] for column in cursor.description], []), 0
        if len(table.headings) > MAX_FIELDS:
            raise ToolError("too_large", f"It has over {MAX_FIELDS} fields.")
        for row in cursor:
            cells = ["" if v is None else f"({len(v)} bytes)" if isinstance(v, bytes) else str(v).strip() for v in row]
            table.rows.append(tuple(cells))
            size += sum(map(len, cells))
            if size > MAX_BYTES or len(table.rows) * len(cells) > MAX_CELLS:
                raise ToolError("too_large", f"It has over {MAX_CELLS:,} cells or {MAX_BYTES // 1024**2} MiB.")
    return table


@contextlib.contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    until = time.monotonic() + _READ_SECONDS
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=2)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            database.set_progress_handler(lambda: time.monotonic() > until, 10_000)
            database.execute("PRAGMA trusted_schema = OFF")
            yield database
    except sqlite3.Error as error:
        if time.monotonic() > until:
            raise ToolError("too_large", f"It takes over {_READ_SECONDS} s to read.") from None
        raise ToolError("unavailable" if "locked" in str(error) else "tool_failed", f"SQLite says: {error}.") from None
