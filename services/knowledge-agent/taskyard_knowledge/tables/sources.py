"""The folder's tables: a CSV file is one, and a workbook or a SQLite file has several."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache

from taskyard import TaskyardError, ToolError
from taskyard.providers import did_you_mean
from taskyard_knowledge.bounded import BoundedProcess
from taskyard_knowledge.folder import DATABASES, SHEETS, WORKBOOKS, File, scan
from taskyard_knowledge.tables import databases
from taskyard_knowledge.tables.cells import fold
from taskyard_knowledge.tables.fields import MAX_BYTES, MAX_CELLS, Field, Table, as_json
from taskyard_knowledge.tables.sheets import read_sheet
from taskyard_knowledge.tables.workbooks import Problem, read_workbook

_SUFFIXES = (*SHEETS, *WORKBOOKS, *DATABASES)
_WORKBOOK_SECONDS = 40
_LARGE_BYTES = 4 * 1024**2
_EXAMPLES = 5


class Summary(NamedTuple):
    rows: int
    fields: list[dict[str, Any]]
    notices: list[str]


class Tables:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reading = threading.Lock()
        """One file is read at a time, which bounds the memory."""
        self._contents: dict[File, dict[str, Summary | Problem]] = {}
        self._kept = threading.Lock()
        self._recent: LRUCache[tuple[File, str], Table] = LRUCache(MAX_CELLS, _size)

    def summaries(self) -> tuple[dict[str, Summary], dict[str, str]]:
        """Each table's fields, which are kept until its file changes, and the reason for each that cannot be read."""
        files, skipped = self._scan()
        found = {name: each for name, (_, each) in self._index(files).items()}
        skipped |= {name: each[1] for name, each in found.items() if not isinstance(each, Summary)}
        return {name: each for name, each in found.items() if isinstance(each, Summary)}, skipped

    def open(self, name: str) -> Table:
        """Read a table, given its full name, its file's or its last part, if no other table has that."""
        files, skipped = self._scan()
        index = self._index(file for file in files if name.startswith(file.name))
        if name not in index:
            index = self._index(files)
            readable = [each for each, (_, summary) in index.items() if isinstance(summary, Summary)]
            found = [each for each, (file, _) in index.items() if fold(name) in _short_names(each, file)]
            found = [each for each in found if each in readable] or found
            if len(found) != 1:
                listed = f"The tables are: {', '.join((found or readable)[:50])}." if index else ""
                problem = "Several tables are called" if found else "There is no table"
                hint = "" if found else did_you_mean(name, readable)
                cause = skipped.get(name.partition(":")[0]) or listed
                raise ToolError("invalid_input", f"{problem} {name[:200]!r}.{hint} {cause}".strip())
            (name,) = found
        file, summary = index[name]
        table = self._table(file, name) if isinstance(summary, Summary) else summary
        if isinstance(table, Table):
            return table
        code: Any = "invalid_input" if table[0] == "invalid_task" else table[0]
        raise ToolError(code, f"{name} cannot be read. {table[1]}")

    def _scan(self) -> tuple[list[File], dict[str, str]]:
        files, skipped = scan(self._folder)
        files = [file for file in files if file.suffix in _SUFFIXES]
        for gone in set(self._contents).difference(files):
            self._contents.pop(gone, None)
        return files, {name: why for name, why in skipped.items() if name.lower().endswith(_SUFFIXES)}

    def _index(self, files: Iterable[File]) -> dict[str, tuple[File, Summary | Problem]]:
        return {name: (file, each) for file in files for name, each in self._summarized(file).items()}

    def _summarized(self, file: File) -> dict[str, Summary | Problem]:
        if (found := self._contents.get(file)) is None:
            with self._reading:
                if (found := self._contents.get(file)) is None:
                    found = {name: _summary(t) if isinstance(t, Table) else t for name, t in self._load(file)}
                    self._contents[file] = found
        return found

    def _table(self, file: File, name: str) -> Table | Problem:
        with self._kept:
            table = self._recent.get((file, name))
        if table:
            return table
        with self._reading:
            found = dict(self._load(file, name))
        return found.get(name) or found.get(file.name) or ("unavailable", "Its file has just changed.")

    def _load(self, file: File, only: str | None = None) -> Iterator[tuple[str, Table | Problem]]:
        """Read a file's tables, and keep the latest of them for the queries that follow."""
        if file.size > _LARGE_BYTES:
            with self._kept:
                self._recent.clear()  # Reading it needs the memory.
        for name, table in _read(file, only):
            if isinstance(table, Table):
                with self._kept:
                    self._recent[file, name] = table
            yield name, table


def _size(table: Table) -> int:
    """A table's share of the cache, in cells. A long cell counts as several."""
    characters = sum(sum(map(len, row)) for row in table.rows)
    return min(max(len(table.rows) * len(table.headings), characters * MAX_CELLS // MAX_BYTES, 100), MAX_CELLS)


def _short_names(name: str, file: File) -> set[str]:
    inner = name.removeprefix(file.name)
    whole = () if inner.startswith(" ") else (file.name, Path(file.name).stem)
    return set(map(fold, (name, inner.removeprefix(":") or name, *whole)))


def _read(file: File, only: str | None) -> Iterator[tuple[str, Table | Problem]]:
    """A file's tables, or why one or all cannot be read. With `only`, a database's other tables are passed over."""
    try:
        if file.suffix in DATABASES:
            for inner in databases.table_names(file.path):
                if only in (None, name := f"{file.name}:{inner}"):
                    try:
                        yield name, databases.read_table(name, file.path, inner)
                    except TaskyardError as error:
                        yield name, _problem(error)
        elif file.size > MAX_BYTES:
            raise ToolError("too_large", f"It is over {MAX_BYTES // 1024**2} MiB.")
        elif file.suffix in WORKBOOKS:
            with BoundedProcess(seconds=_WORKBOOK_SECONDS) as process:
                tables = process.call(read_workbook, file.name, file.path)
            yield from tables.items()
        else:
            yield from ((table.name, table) for table in read_sheet(file.name, file.path.read_bytes()))
    except OSError as error:
        yield file.name, ("tool_failed", f"{error.strerror}.")
    except TaskyardError as error:
        yield file.name, _problem(error)


def _problem(error: TaskyardError) -> Problem:
    if error.code == "unavailable":  # It may pass, so it is not kept.
        raise error
    return error.code, error.message


def _summary(table: Table) -> Summary:
    fields, notices = [], list(table.notices)
    for field in map(table.read_field, table.headings):
        fields.append(_describe(field))
        notices += field.notices
    return Summary(len(table.rows), fields, notices)


def _describe(field: Field) -> dict[str, Any]:
    values = Counter(value for value in field.values if value is not None)
    if field.kind == "text":
        holds = ", ".join(str(value)[:40] for value, _ in values.most_common(_EXAMPLES))
        holds += f" and {len(values) - _EXAMPLES:,} more" if len(values) > _EXAMPLES else ""
    else:
        holds = f"{as_json(min(values))} to {as_json(max(values))} {field.unit}".strip()
    doubt = f" (text, since {field.doubt})" if field.doubt else ""
    return {"field": field.name, "type": field.kind, "values": holds + doubt}
