"""The folder's tables: a CSV file is one, and a SQLite file has several. Nothing here writes."""

import contextlib
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from taskyard import TaskyardError, ToolError
from taskyard.providers import decode_text, did_you_mean
from taskyard_knowledge.folder import DATABASES, SHEETS, File, scan
from taskyard_knowledge.tables.fields import Field, Table, as_json
from taskyard_knowledge.tables.sheets import MAX_CELLS, read_sheet

_MAX_BYTES = 32 * 1024 * 1024
_MAX_FIELDS = 200
_READ_SECONDS = 10
_EXAMPLES = 5


class Summary(NamedTuple):
    rows: int
    fields: list[dict[str, Any]]
    notices: list[str]


class _Source(NamedTuple):
    file: File
    inner: str | None = None
    """The table's name within a database."""


class Tables:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._summaries: dict[_Source, Summary | str] = {}

    def summaries(self) -> tuple[dict[str, Summary], dict[str, str]]:
        """Each table's fields, which are kept until its file changes, and the reason for each that cannot be read."""
        sources, skipped = self._sources()
        with self._lock:
            found = self._summaries = {
                each: self._summaries[each] for each in self._summaries.keys() & sources.values()
            }
            for name, source in sources.items():
                if source not in found:
                    found[source] = _summary(name, source)
        read = {name: found[source] for name, source in sources.items()}
        skipped |= {name: why for name, why in read.items() if isinstance(why, str)}
        return {name: summary for name, summary in read.items() if isinstance(summary, Summary)}, skipped

    def open(self, name: str) -> Table:
        """Read a table, given its full name, or its last part if no other table has that."""
        sources, skipped = self._sources()
        short = {each: source.inner or Path(each).stem for each, source in sources.items()}
        found = [each for each in sources if name.casefold() in (each.casefold(), short[each].casefold())]
        found = [name] if name in sources else found
        if len(found) != 1:
            cause = (
                skipped.get(name.partition(":")[0]) or f"The tables are: {', '.join((found or list(sources))[:50])}."
            )
            problem = "Several tables are called" if found else "There is no table"
            hint = "" if found else did_you_mean(name, sources)
            raise ToolError("invalid_input", f"{problem} {name[:200]!r}.{hint} {cause if sources else ''}".strip())
        try:
            return _read(found[0], sources[found[0]])
        except TaskyardError as error:
            code: Any = "invalid_input" if error.code == "invalid_task" else error.code
            raise ToolError(code, f"{found[0]} cannot be read. {error.message}") from None

    def _sources(self) -> tuple[dict[str, _Source], dict[str, str]]:
        files, skipped = scan(self._folder)
        skipped = {name: why for name, why in skipped.items() if name.lower().endswith((*SHEETS, *DATABASES, "xlsx"))}
        sources = {}
        for file in files:
            if file.suffix in SHEETS:
                sources[file.name] = _Source(file)
            elif file.suffix in DATABASES:
                try:
                    with _database(file) as database:
                        names = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
                        inner = sorted(name for (name,) in names if not name.startswith("sqlite_"))
                    sources |= {f"{file.name}:{name}": _Source(file, name) for name in inner}
                except TaskyardError as error:
                    skipped[file.name] = error.message
        return sources, skipped


def _summary(name: str, source: _Source) -> Summary | str:
    try:
        table = _read(name, source)
    except TaskyardError as error:
        if error.code == "unavailable":
            raise
        return error.message
    return Summary(len(table.rows), [_describe(table.read_field(each)) for each in table.headings], table.notices)


def _describe(field: Field) -> dict[str, Any]:
    values = Counter(value for value in field.values if value is not None)
    if field.kind == "text":
        holds = ", ".join(str(value)[:40] for value, _ in values.most_common(_EXAMPLES))
        holds += f" and {len(values) - _EXAMPLES:,} more" if len(values) > _EXAMPLES else ""
    else:
        holds = f"{as_json(min(values))} to {as_json(max(values))} {field.unit}".strip()
    doubt = f" (text, since {field.doubt})" if field.doubt else ""
    return {"field": field.name, "type": field.kind, "values": holds + doubt}


def _read(name: str, source: _Source) -> Table:
    if source.inner is not None:
        table = _read_database(name, source.file, source.inner)
    elif source.file.size > _MAX_BYTES:
        raise ToolError("too_large", f"It is over {_MAX_BYTES // 1024**2} MiB.")
    else:
        try:
            table = read_sheet(name, decode_text(source.file.path.read_bytes(), "It"))
        except OSError as error:
            raise ToolError("tool_failed", f"{error.strerror}.") from None
    if len(table.headings) > _MAX_FIELDS:
        raise ToolError("too_large", f"It has over {_MAX_FIELDS} fields.")
    return table


def _read_database(name: str, file: File, inner: str) -> Table:
    with _database(file) as database:
        quoted = inner.replace('"', '""')  # The name is the database's own, never the caller's.
        cursor = database.execute(f'SELECT * FROM "{quoted}"')
        table, size = Table(name, [column[0] for column in cursor.description], []), 0
        for row in cursor:
            cells = ["" if v is None else f"({len(v)} bytes)" if isinstance(v, bytes) else str(v).strip() for v in row]
            table.rows.append(cells)
            size += sum(map(len, cells))
            if size > _MAX_BYTES or len(table.rows) * len(cells) > MAX_CELLS:
                raise ToolError("too_large", f"It has over {MAX_CELLS:,} cells or {_MAX_BYTES // 1024**2} MiB.")
    return table


@contextlib.contextmanager
def _database(file: File) -> Iterator[sqlite3.Connection]:
    until = time.monotonic() + _READ_SECONDS
    try:
        with contextlib.closing(sqlite3.connect(f"{file.path.as_uri()}?mode=ro", uri=True, timeout=2)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            database.set_progress_handler(lambda: time.monotonic() > until, 10_000)
            database.execute("PRAGMA trusted_schema = OFF")
            yield database
    except sqlite3.Error as error:
        if time.monotonic() > until:
            raise ToolError("too_large", f"It takes over {_READ_SECONDS} s to read.") from None
        raise ToolError("unavailable" if "locked" in str(error) else "tool_failed", f"SQLite says: {error}.") from None
