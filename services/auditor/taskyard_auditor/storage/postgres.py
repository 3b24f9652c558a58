"""All that is particular to PostgreSQL. The driver is imported only once a URL names it.

The URL is libpq's, so `postgres://`, `?sslmode=verify-full`, `PGPASSWORD` and `~/.pgpass` work. Any `@`, `/`, `?`, `%`
or space in the password must be percent-encoded.

Replicas divide the journal's partitions by the `roster`, and may share a data folder. Each block is one transaction
that locks the head and skips the events that are already stored. If a replica freezes with the lock, the server or
another replica ends its session after a lease, which is why they need one database user.
A wrong login, database name or encoding stops the auditor from starting, and so does another key than the audit's.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, Engine

from taskyard.contract.errors import TaskyardError
from taskyard_auditor.storage import schema

SETTING = "TASKYARD_AUDIT_DATABASE"

# With a stray @, / or ?, the driver would take a part of the password for the host, and quote it in its errors.
_URL = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@]*")
_DEFAULTS = {
    "application_name": "taskyard-auditor",
    "connect_timeout": "5",
    # A server that vanishes from the network must not hold a connection for the system's two hours.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_REFUSED = re.compile(r"authentication failed|no password supplied|pg_hba\.conf|does not exist|invalid .* value")
_LOCK_NOT_AVAILABLE = "55P03"
_LOCK_CLASS, _LOCK_ID = 0x7461736B, 0x79617264  # "task", "yard"

# A writer must see what was committed while it waited for the lock, and its own commit must reach the disk.
_TAKE_LOCK = f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = {{milliseconds}};
    SET LOCAL lock_timeout = {{milliseconds}};
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {_LOCK_ID})"""
_END_STALLED_HOLDER = sa.text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objid = {_LOCK_ID} AND objsubid = 2 AND granted
        AND datname = current_database() AND wait_event_type = 'Client'
        AND state_change < clock_timestamp() - make_interval(secs => :seconds)""")


class PostgresServer:
    """A PostgreSQL database that several auditors share. Its `str` leaves out the password."""

    def __init__(self, url: str, lock_seconds: float) -> None:
        """`lock_seconds` is how many seconds a writer that has gone silent may keep the lock."""
        problem = f"{SETTING} is not a URL such as postgresql://user:password@host:5432/name."
        problem += " Percent-encode any @ / ? % or space in the password."
        if not _URL.fullmatch(url):
            raise TaskyardError("invalid_input", problem)
        try:
            import psycopg
        except ImportError:
            message = f"{SETTING} needs PostgreSQL's driver. Install it with: pip install 'taskyard[postgres]'"
            raise TaskyardError("unavailable", message) from None
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise TaskyardError("invalid_input", problem) from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        self._lock_seconds = max(lock_seconds, 1)

    def __str__(self) -> str:
        host, port, name = (self._options.get(part, "") for part in ("host", "port", "dbname"))
        return f"postgresql://{host}{port and f':{port}'}/{name}"

    def engine(self) -> Engine:
        import psycopg

        return sa.create_engine(
            "postgresql+psycopg://",
            # A plan that was prepared while the tables were empty would go on reading the whole of them.
            creator=lambda: psycopg.connect(**self._options, prepare_threshold=None),
            isolation_level="REPEATABLE READ",  # A reader sees one snapshot, as it does in SQLite.
            pool_pre_ping=True,
            pool_size=2,
            max_overflow=8,
        )

    def lock(self, connection: Connection) -> None:
        """Start a transaction as the only writer. Unlike a row's lock, this one can be had before there are tables."""
        try:
            connection.exec_driver_sql(_TAKE_LOCK.format(milliseconds=min(int(self._lock_seconds * 1000), 2**31 - 1)))
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                # The server ends a holder that is idle, but not one that froze in the middle of a statement.
                connection.rollback()
                connection.execute(_END_STALLED_HOLDER, {"seconds": self._lock_seconds})
            raise

    def check_encoding(self, connection: Connection) -> None:
        """Refuse an encoding that lacks some characters, since the first event with one would block the audit."""
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise TaskyardError("conflict", f"{self} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")


def is_transient(error: sa.exc.DBAPIError) -> bool:
    """Whether waiting may help. The driver gives no code for a failure to connect, so its message must tell."""
    if error.connection_invalidated:
        return True
    return isinstance(error, sa.exc.OperationalError) and not _REFUSED.search(str(error.orig))


def upsert_rows(
    connection: Connection, table: sa.Table, rows: Sequence[tuple[str | int | None, ...]], on_conflict: str
) -> None:
    """One statement with one parameter, since the driver's work for each value would cost more than the server's."""
    values = ", ".join(
        f"(given ->> {index})::{column.type.compile(connection.dialect)}" for index, column in enumerate(table.c)
    )
    statement = f"INSERT INTO {table.name} SELECT {values} FROM jsonb_array_elements(%s::jsonb) AS given {on_conflict}"
    connection.exec_driver_sql(statement, (msgspec.json.encode(rows).decode(),))


def vacuum(engine: Engine) -> None:
    """Remove dead rows, and take the planner's statistics again, since those hold samples of the old values."""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        tables = ", ".join(table.name for table in schema.metadata.sorted_tables)
        connection.exec_driver_sql(f"VACUUM (ANALYZE, INDEX_CLEANUP ON) {tables}")


def copy_rows(connection: Connection, table: sa.Table, rows: Sequence[tuple[str | int | None, ...]]) -> None:
    import psycopg

    driver: Any = connection.connection.driver_connection
    statement = f"COPY {table.name} ({', '.join(table.c.keys())}) FROM STDIN"
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        if driver.broken:
            connection.invalidate()
        raise sa.exc.OperationalError(statement, None, error) from None
