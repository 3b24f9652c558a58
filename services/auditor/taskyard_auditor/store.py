"""Seals journal messages into the database. Every call blocks, so none belongs on the event loop."""

import logging
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from taskyard_auditor import chain, database, heads, schema, tasks, times
from taskyard_auditor.chain import BrokenError, Seal
from taskyard_auditor.folder import Folder
from taskyard_auditor.records import UNREADABLE, JournalMessage, Record, read_message

log = logging.getLogger(__name__)

# A write that changes nothing is the one row lock that every database has.
_lock_head = schema.head.update().values(id=schema.head.c.id)
_move_head = schema.head.update()
_stored_ids = sa.select(schema.events.c.id).where(schema.events.c.id.in_(sa.bindparam("ids", expanding=True)))
_insert_block = schema.blocks.insert()


class Store:
    def __init__(self, folder: Folder) -> None:
        """Raises `BrokenError` rather than seal on top of a database that has lost its tail."""
        self.folder = folder
        self.engine = database.open_for_writing(folder.database)
        try:
            with database.explained(folder.database), self.engine.begin() as connection:
                self.head = self._resume(connection)
            folder.write_head(self.head)
        except BrokenError as error:
            self.close()
            way_out = f"Restore them, or move {folder.database.name}* and {folder.head.name} away to start a new chain."
            refusal = f"The auditor will not add to the audit's files in {folder.path}."
            raise BrokenError(f"{error} {refusal} {way_out}", error.position) from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.engine.dispose()

    def seal(self, messages: Sequence[JournalMessage]) -> None:
        """Store what is new as one block. It is on the disk when this returns, and it is safe to repeat."""
        records: dict[str, Record] = {}
        for message in messages:
            for record in read_message(message):
                records.setdefault(record.id, record)
        with database.explained(self.folder.database), self.engine.begin() as connection:
            head = self._lock(connection)
            for ids in database.in_lists(list(records)):
                for stored in connection.scalars(_stored_ids, {"ids": ids}):
                    del records[stored]
            if records:
                head = self._append(connection, head, list(records.values()))
        if head != self.head:
            self.folder.write_head(head)
            self.head = head

    def _resume(self, connection: Connection) -> Seal:
        kept = self.folder.read_head()
        stored = heads.stored_head(connection)
        unused = not heads.last_position(connection) and not any(head and head.block for head in (kept, stored))
        self._key = self.folder.signing_key(create=unused)
        self.public_key = self._key.public_key()
        if not unused:
            return heads.check_end(connection, self.folder, kept, self.public_key)
        head = chain.first_head(self._key, times.now())
        connection.execute(schema.head.delete())
        connection.execute(schema.head.insert().values(id=1, seal=head.text))
        return head

    def _lock(self, connection: Connection) -> Seal:
        connection.execute(_lock_head)
        if heads.stored_head(connection) == self.head:
            return self.head
        # Not as this process last saw it. It may have gone on, as after a commit whose head could not be written.
        return heads.check_end(connection, self.folder, self.head, self.public_key)

    def _append(self, connection: Connection, head: Seal, records: list[Record]) -> Seal:
        bodies = [record.body for record in records]
        block = chain.seal_block(self._key, head, bodies, times.now())
        positions = range(head.position + 1, block.head.position + 1)
        rows = [
            (position, record.id, record.time, record.caller, record.task_id, record.type, record.tool, digest, body)
            for position, record, digest, body in zip(positions, records, block.hashes, bodies, strict=True)
        ]
        database.insert_rows(connection, schema.events, rows)
        connection.execute(_insert_block, {"position": block.seal.position, "seal": block.seal.text})
        connection.execute(_move_head, {"seal": block.head.text})
        tasks.fold(connection, records)
        for record in records:
            if record.type == UNREADABLE:
                log.warning("A journal message cannot be read. Its bytes are kept in the event %s.", record.id)
        return block.head
