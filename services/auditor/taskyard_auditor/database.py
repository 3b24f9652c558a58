"""Opens the database and keeps its layout current. All that is particular to SQLite is here."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection, Engine

from taskyard.errors import TaskyardError
from taskyard_auditor import schema

T = TypeVar("T")

_IN_LIST = 500

_version = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def open_for_writing(path: Path) -> Engine:
    path.touch(mode=0o600)  # It holds what callers typed. SQLite gives its other files the same mode.
    # Readers never block the writer in WAL mode, and FULL puts a commit on the disk before it returns.
    engine = _engine(path, "mode=rw", "journal_mode=WAL", "synchronous=FULL", "journal_size_limit=16777216")
    with explained(path), engine.begin() as connection:
        revision = _revision(connection, path)
        if revision is None:
            schema.metadata.create_all(connection, checkfirst=False)
            _version.create(connection)
            connection.execute(_version.insert().values(version_num=schema.REVISION))
        elif revision != schema.REVISION:
            upgrade(connection)
    return engine


@contextmanager
def reading(path: Path) -> Iterator[Engine]:
    """Changes nothing, and works beside a running auditor."""
    if not path.is_file():
        raise TaskyardError("not_found", f"There is no audit database at {path}. Name its folder with --data.")
    # SQLite wants to make files beside a WAL database even to read it, which a copy on read-only media forbids.
    frozen = not os.access(path.parent, os.W_OK) and not path.with_name(f"{path.name}-wal").exists()
    engine = _engine(path, "immutable=1" if frozen else "mode=ro")
    try:
        with explained(path):
            with engine.connect() as connection:
                if _revision(connection, path) != schema.REVISION:
                    message = f"{path} is empty, or from an earlier release. Start the auditor on it once."
                    raise TaskyardError("conflict", message)
            yield engine
    finally:
        engine.dispose()


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    configuration = Config(attributes={"connection": connection})
    configuration.set_main_option("script_location", "taskyard_auditor:migrations")
    command.upgrade(configuration, "head")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """SQLAlchemy's own message would quote the statement and its values."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise TaskyardError("unavailable", f"The audit database {path} cannot be used: {error.orig}.") from None


def insert_rows(connection: Connection, table: sa.Table, rows: Sequence[tuple[str | int | None, ...]]) -> None:
    """Rows in the table's own column order. SQLAlchemy's work on each would cost as much as the insert itself."""
    if connection.dialect.positional:
        connection.exec_driver_sql(_insert_statement(table, connection.dialect), list(rows))
    else:
        connection.execute(table.insert(), [dict(zip(table.c.keys(), row, strict=True)) for row in rows])


@lru_cache(maxsize=8)
def _insert_statement(table: sa.Table, dialect: sa.Dialect) -> str:
    return str(table.insert().compile(dialect=dialect))


def in_lists(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Pieces short enough for any database's `IN`."""
    return (values[start : start + _IN_LIST] for start in range(0, len(values), _IN_LIST))


def _revision(connection: Connection, path: Path) -> str | None:
    if not sa.inspect(connection).has_table(_version.name):
        return None
    revision: str | None = connection.scalar(sa.select(_version.c.version_num))
    if revision not in schema.REVISIONS:
        found = f"{path} has the layout {revision!r}, and this release knows up to {schema.REVISION!r}"
        raise TaskyardError("conflict", f"{found}. Use the release that wrote it, or a later one.")
    return revision


def _engine(path: Path, options: str, *pragmas: str) -> Engine:
    def connect() -> sqlite3.Connection:
        uri = f"{path.resolve().as_uri()}?{options}"
        connection = sqlite3.connect(uri, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, pool_size=2, max_overflow=-1)
    # Left to itself, the driver starts no transaction for a read or for DDL.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine
