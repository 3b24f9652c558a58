"""Counts the replicas that share a PostgreSQL database, so that they can divide the partitions among themselves.

Each holds a shared lock on a connection of its own. A dead replica's lock goes with its connection, and a frozen one
is passed over once its connection has been silent for a lease. Two may briefly read one partition, which is safe.
"""

import sqlalchemy as sa
from sqlalchemy import Connection, Engine

from taskyard.contract.errors import TaskyardError
from taskyard_auditor.storage import database
from taskyard_auditor.storage.folder import AuditFolder

_LOCK_CLASS, _LOCK_ID = 0x7461736B, 0x726F7374  # "task", "rost"

_join = sa.text(f"SELECT pg_advisory_lock_shared({_LOCK_CLASS}, {_LOCK_ID})")
_present = sa.text(f"""
    SELECT pid = pg_backend_pid() FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objid = {_LOCK_ID} AND objsubid = 2
        AND datname = current_database() AND (pid = pg_backend_pid()
            OR coalesce(state_change > clock_timestamp() - make_interval(secs => :seconds), true))
    ORDER BY pid""")


class Roster:
    def __init__(self, engine: Engine, folder: AuditFolder, lease_seconds: float) -> None:
        self._engine = engine
        self._folder = folder
        self._seconds = lease_seconds
        self._connection: Connection | None = None

    def answer(self) -> tuple[int, int]:
        """Say that this replica is present, and give its place, from 0, and the number of replicas."""
        try:
            with database.plain_errors(self._folder):
                if self._connection is None:
                    self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
                    self._connection.execute(_join)
                present = list(self._connection.scalars(_present, {"seconds": self._seconds}))
            if True not in present:
                problem = f"{self._folder.database_name} did not keep this replica's session."
                raise TaskyardError("unavailable", f"{problem} A connection pooler must be in session mode.")
        except TaskyardError:
            self.leave()
            raise
        return present.index(True), len(present)

    def leave(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.invalidate()  # Back in the pool, it would keep the lock.
            connection.close()
