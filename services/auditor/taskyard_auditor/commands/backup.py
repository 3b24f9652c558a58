"""The audit's part of a backup: its key, its head, and its tables as JSON lines, which either database can take."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from zipfile import ZipFile

import msgspec

from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError
from taskyard.security.keys import read_key, write_whole
from taskyard_auditor.chain.seals import read_seal
from taskyard_auditor.storage import database, heads, postgres, schema
from taskyard_auditor.storage.folder import AuditFolder, parse_public_key, public_pem

_KEY, _STATE = "audit/audit.key", "audit/audit.json"
_ROWS = 500


class _State(msgspec.Struct):
    layout: str
    head: str
    public_key: str


def save(archive: ZipFile, settings: Settings) -> str:
    """Write one snapshot of the audit, even beside a running auditor, and describe what was saved."""
    folder = AuditFolder.of(settings)
    if not folder.server and not folder.database.exists():
        way_out = f"Name the auditor's folder with --data or its server in {postgres.SETTING}, or give --no-audit."
        raise TaskyardError("not_found", f"There is no audit at {folder.database}. {way_out}")
    key = folder.signing_key(create=False).public_key()
    in_file = folder.read_head()
    with database.reading(folder) as engine, engine.connect() as connection:
        if in_file is None and folder.server:
            in_file = heads.stored_head(connection)
        # Without this check, a backup and a restore would hide that the last events were cut off.
        head = heads.check_end(connection, folder, in_file, key)
        layout = database.revision_of(connection, folder) or schema.REVISION
        for table in schema.tables_at(layout):
            rows = connection.execute(table.select().order_by(*table.primary_key).execution_options(yield_per=_ROWS))
            with archive.open(f"audit/{table.name}.jsonl", "w", force_zip64=True) as file:
                for row in rows:
                    file.write(msgspec.json.encode(tuple(row)) + b"\n")
    with archive.open(_KEY, "w") as file:
        file.write(folder.private_key.read_bytes())
    archive.writestr(_STATE, msgspec.json.encode(_State(layout, head.text, public_pem(key))))
    return f"an audit of {head.position:,} events with its key"


@contextlib.contextmanager
def restore(archive: ZipFile, settings: Settings) -> Iterator[None]:
    """Restore the audit. Any refusal comes before the `with` block, and it commits only if the block succeeds."""
    folder = AuditFolder.of(settings)
    state = msgspec.json.decode(archive.read(_STATE), type=_State)
    if state.layout not in schema.REVISIONS:
        problem = f"The backup's audit has the layout {state.layout!r}, and the newest here is {schema.REVISION!r}."
        raise TaskyardError("conflict", f"{problem} Restore it with the release that wrote it.")
    head, key = read_seal(state.head, "head", "The backup's head"), parse_public_key(state.public_key.encode(), _STATE)
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.private_key.parent.mkdir(mode=0o700, exist_ok=True)
    has_key = folder.private_key.exists() and read_key(folder.private_key).public_key() == key
    places = (path for path in (folder.private_key, folder.private_key.parent) if path.exists())
    if not has_key and not all(os.access(path, os.W_OK) for path in places):
        problem = f"{folder.private_key} is not the key that signed the backup's audit, and cannot be replaced."
        raise TaskyardError("conflict", f"{problem} Mount the backup's own there: it is {_KEY} in the ZIP file.")
    engine = database.open_for_writing(folder)
    try:
        with database.writing(engine, folder) as connection:
            if folder.server:  # The transaction stays open while the streams are restored.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            database.migrate(connection, folder)
            if heads.last_position(connection) or ((in_file := folder.read_head()) and in_file.block):
                problem = f"{folder.database_name} or {folder.head} holds an audit, and a restore overwrites nothing."
                raise TaskyardError("conflict", f"{problem} Keep both as evidence, and restore to empty ones.")
            connection.execute(schema.head.delete())
            for table in schema.tables_at(state.layout):
                with archive.open(f"audit/{table.name}.jsonl") as lines:
                    while rows := [tuple(msgspec.json.decode(line)) for line in itertools.islice(lines, _ROWS)]:
                        database.insert_rows(connection, table, rows)
            heads.check_end(connection, folder, head, key)
            yield
            if not has_key:
                write_whole(folder.private_key, archive.read(_KEY))
                folder.write_public_key(key)
        folder.write_head(head)
    finally:
        engine.dispose()
