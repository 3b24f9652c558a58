"""Opens the database and keeps its layout current. What is particular to PostgreSQL is in `postgres`."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, Engine

from taskyard.contract.errors import TaskyardError
from taskyard_auditor.storage import postgres, schema
from taskyard_auditor.storage.folder import AuditFolder

T = TypeVar("T")

_IN_LIST = 500
_ROWS_A_STATEMENT = 64

_version = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


class DatabaseDownError(TaskyardError):
    """The database cannot be used now, and may be later."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


def open_for_writing(folder: AuditFolder) -> Engine:
    if folder.server:
        return folder.server.engine()
    path = folder.database
    path.touch(mode=0o600)  # It holds what callers typed. SQLite gives its other files the same mode.
    # Readers never block the writer in WAL mode, and FULL puts a commit on the disk before it returns.
    pragmas = ("journal_mode=WAL", "synchronous=FULL", "journal_size_limit=16777216", "secure_delete=ON")
    # The cache holds a whole block, so that no page is written before the commit, and then again.
    return _sqlite(path, "mode=rw", *pragmas, "cache_size=-16384")


@contextmanager
def writing(engine: Engine, folder: AuditFolder) -> Iterator[Connection]:
    """A write transaction. Only one replica has one at a time."""
    with plain_errors(folder), engine.connect() as connection:
        if folder.server:
            folder.server.lock(connection)
        yield connection
        connection.commit()


def compact(engine: Engine, folder: AuditFolder) -> None:
    """Clear the old copies of rows that were changed or deleted."""
    with plain_errors(folder):
        if folder.server:
            return postgres.vacuum(engine)
        with closing(engine.raw_connection()) as connection:
            # Even with secure_delete, a page that was split keeps copies of rows. Only a rewrite leaves none.
            # It needs room for a second copy, which a container's /tmp does not have.
            place = str(folder.path.resolve())
            cursor = connection.cursor()
            try:
                cursor.execute("PRAGMA temp_store_directory")
                if cursor.fetchall() != [(place,)]:
                    cursor.execute("PRAGMA temp_store_directory = '{}'".format(place.replace("'", "''")))
                cursor.execute("VACUUM")
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                is_busy = (cursor.fetchone() or [True])[0]
            except sqlite3.Error as error:
                raise sa.exc.OperationalError(None, None, error) from None
    if is_busy:
        raise DatabaseDownError(f"A reader of {folder.database_name} keeps its write-ahead log from being emptied.")
    return None


def migrate(connection: Connection, folder: AuditFolder) -> None:
    if folder.server:
        folder.server.check_encoding(connection)
    revision = revision_of(connection, folder)
    if revision is None:
        schema.metadata.create_all(connection, checkfirst=False)
        _version.create(connection)
        connection.execute(_version.insert().values(version_num=schema.REVISION))
    elif revision != schema.REVISION:
        upgrade(connection)


@contextmanager
def reading(folder: AuditFolder) -> Iterator[Engine]:
    """Open the database for reading alone, which works beside a running auditor. Its layout may be an older one."""
    engine = folder.server.engine() if folder.server else _sqlite_for_reading(folder.database)
    try:
        with plain_errors(folder):
            with engine.connect() as connection:
                if revision_of(connection, folder) is None:
                    raise TaskyardError("conflict", f"{folder.database_name} is empty. Start the auditor on it once.")
            yield engine
    finally:
        engine.dispose()


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    configuration = Config(attributes={"connection": connection})
    configuration.set_main_option("script_location", "taskyard_auditor.storage:migrations")
    command.upgrade(configuration, "head")


@contextmanager
def plain_errors(folder: AuditFolder) -> Iterator[None]:
    """Turn database errors into ours. SQLAlchemy's own message would quote the statement and its values."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        reason = str(error.orig).partition("\n")[0].rstrip(".")  # PostgreSQL's further lines may quote a row.
        message = f"The audit database {folder.database_name} cannot be used: {reason}."
        if folder.server and postgres.is_transient(error):
            raise DatabaseDownError(message) from None
        raise TaskyardError("unavailable", message) from None
    except sa.exc.TimeoutError:
        raise DatabaseDownError(f"Every connection to the audit database {folder.database_name} is busy.") from None


def insert_rows(connection: Connection, table: sa.Table, rows: Sequence[tuple[str | int | None, ...]]) -> None:
    """Insert rows in the table's column order, past SQLAlchemy, whose work for each row would double the cost."""
    if connection.dialect.name == "postgresql":
        postgres.copy_rows(connection, table, rows)
    else:
        _insert_into_sqlite(connection, table, rows)


def upsert_rows(connection: Connection, table: sa.Table, rows: Sequence[tuple[str | int | None, ...]]) -> None:
    """Like `insert_rows`, but a row takes the place of one with its key."""
    if rows and connection.dialect.name == "postgresql":
        postgres.upsert_rows(connection, table, rows, _on_conflict(table))
    else:
        _insert_into_sqlite(connection, table, rows, _on_conflict(table))


def values_present(connection: Connection, column: "sa.Column[str]", values: Sequence[str]) -> list[str]:
    """Those of the values that the column has. This too goes past SQLAlchemy's work for each value."""
    select = f"SELECT {column.name} FROM {column.table.name} WHERE {column.name}"
    if values and connection.dialect.name == "postgresql":
        among = "= ANY(ARRAY(SELECT jsonb_array_elements_text(%s::jsonb)))"
        return list(connection.exec_driver_sql(f"{select} {among}", (msgspec.json.encode(values).decode(),)).scalars())
    return [
        value
        for some in in_lists(values)
        for value in connection.exec_driver_sql(f"{select} IN ({','.join('?' * len(some))})", tuple(some)).scalars()
    ]


def _insert_into_sqlite(
    connection: Connection, table: sa.Table, rows: Sequence[tuple[str | int | None, ...]], on_conflict: str = ""
) -> None:
    """Insert many rows a statement, since the driver gives up Python's lock for each, and waits to get it back.

    `OR FAIL` saves SQLite a journal with which to undo one statement. An error undoes the whole transaction anyway.
    """
    columns, marks = ", ".join(table.c.keys()), f"({','.join('?' * len(table.c))})"
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        statement = f"INSERT OR FAIL INTO {table.name} ({columns}) VALUES {','.join([marks] * len(some))} {on_conflict}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))


@lru_cache(maxsize=16)
def _on_conflict(table: sa.Table) -> str:
    changes = ", ".join(f"{column.name} = excluded.{column.name}" for column in table.c if not column.primary_key)
    return f"ON CONFLICT ({', '.join(column.name for column in table.primary_key)}) DO UPDATE SET {changes}"


def in_lists(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split values into lists that are short enough for any database's `IN`."""
    return (values[start : start + _IN_LIST] for start in range(0, len(values), _IN_LIST))


def revision_of(connection: Connection, folder: AuditFolder) -> str | None:
    if not sa.inspect(connection).has_table(_version.name):
        return None
    revision: str | None = connection.scalar(sa.select(_version.c.version_num))
    if revision not in schema.REVISIONS:
        found = f"{folder.database_name} has the layout {revision!r}, and this release knows up to {schema.REVISION!r}"
        raise TaskyardError("conflict", f"{found}. Use the release that wrote it, or a later one.")
    return revision


def _sqlite_for_reading(path: Path) -> Engine:
    if not path.is_file():
        way_out = f"Name its folder with --data, or its server in {postgres.SETTING}."
        raise TaskyardError("not_found", f"There is no audit database at {path}. {way_out}")
    # SQLite wants to make files beside a WAL database even to read it, which a copy on read-only media forbids.
    frozen = not os.access(path.parent, os.W_OK) and not path.with_name(f"{path.name}-wal").exists()
    return _sqlite(path, "immutable=1" if frozen else "mode=ro")


def _sqlite(path: Path, options: str, *pragmas: str) -> Engine:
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
