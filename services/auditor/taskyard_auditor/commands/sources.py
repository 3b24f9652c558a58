"""Where the command gets the lines of an export: a database, a mesh, or a file."""

import asyncio
import codecs
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from taskyard.client.admin import AdminClient
from taskyard_auditor.query import export
from taskyard_auditor.query.messages import Page, Query
from taskyard_auditor.storage import database
from taskyard_auditor.storage.folder import AuditFolder

Fetch = Callable[[Query], Page]


@contextmanager
def from_database(folder: AuditFolder) -> Iterator[Fetch]:
    with database.reading(folder) as engine:
        yield lambda query: export.read_page(engine, folder, query)


@contextmanager
def from_mesh(url: str) -> Iterator[Fetch]:
    """Fetch pages from a running auditor. The next is asked for only once the output has taken the last."""
    with asyncio.Runner() as runner:
        client = runner.run(AdminClient(url).__aenter__())

        def fetch(query: Query) -> Page:
            return msgspec.convert(runner.run(client.audit(**msgspec.to_builtins(query))), Page)

        try:
            yield fetch
        finally:
            runner.run(client.__aexit__())


def lines_of(first: Page, fetch: Fetch, query: Query) -> Iterator[str]:
    page = first
    unfinished = ""
    while True:
        lines = list(page.lines)
        if lines:
            lines[0] = unfinished + lines[0]
            unfinished = lines.pop() if page.continued else ""
        yield from lines
        if page.cursor is None:
            return
        page = fetch(msgspec.structs.replace(query, cursor=page.cursor))


def lines_in(name: str) -> Iterator[str]:
    """The lines of an exported file, also as Windows saves it: with a byte order mark, or in UTF-16."""
    with open(sys.stdin.fileno(), "rb", closefd=False) if name == "-" else Path(name).open("rb") as file:
        wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        # Bytes that are not text become a character that JSON never holds, so they cannot pass for the original.
        codecs.register_error("taskyard-nul", lambda error: ("\0", getattr(error, "end", 0)))
        yield from io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", errors="taskyard-nul", newline="\n")
