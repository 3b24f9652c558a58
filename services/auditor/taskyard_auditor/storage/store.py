"""Seals journal messages into the database. Every call blocks, so none belongs on the event loop."""

import itertools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection

from taskyard.contract.errors import TaskyardError
from taskyard_auditor import times
from taskyard_auditor.chain import seals
from taskyard_auditor.chain.erasures import Place
from taskyard_auditor.chain.records import UNREADABLE, JournalMessage, Record, read_message
from taskyard_auditor.chain.seals import BrokenError, Seal
from taskyard_auditor.storage import database, heads, links, schema
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.search import index, listing
from taskyard_auditor.storage.summary import update_tasks

log = logging.getLogger(__name__)

# A write that changes nothing is the one row lock that every database has.
_lock_head = schema.head.update().values(id=schema.head.c.id)
_move_head = schema.head.update()
_insert_block = schema.blocks.insert()


class Writer:
    """A transaction that has locked the chain."""

    def __init__(self, connection: Connection, key: Ed25519PrivateKey, head: Seal) -> None:
        self.connection = connection
        self.key = key
        self.head = head

    def append(self, records: list[Record]) -> list[Place]:
        """Seal these as one block."""
        connection, bodies = self.connection, [record.body for record in records]
        block = seals.seal_block(self.key, self.head, bodies, times.now())
        positions = range(self.head.position + 1, block.head.position + 1)
        rows = [
            (position, record.id, record.time, record.caller, record.task_id, record.type, record.tool, digest, body)
            for position, record, digest, body in zip(positions, records, block.hashes, bodies, strict=True)
        ]
        database.insert_rows(connection, schema.events, rows)
        connection.execute(_insert_block, {"position": block.seal.position, "seal": block.seal.text})
        connection.execute(_move_head, {"seal": block.head.text})
        self.head = block.head
        return list(map(Place, positions, block.hashes))


class Store:
    def __init__(self, folder: AuditFolder) -> None:
        """Open and migrate the database. Raises `BrokenError` if it has lost its last events."""
        self.folder = folder
        self._turn = threading.Lock()
        """Held by the one thread that writes."""
        self.engine = database.open_for_writing(folder)
        try:
            with database.writing(self.engine, folder) as connection:
                database.migrate(connection, folder)
            with database.writing(self.engine, folder) as connection:
                self.head = self._starting_head(connection)
            folder.write_public_key(self.public_key)
            folder.write_head(self.head)
            self._index_earlier_events()
        except BrokenError as error:
            self.close()
            if folder.server:
                refusal = f"The auditor will not add to {folder.server}. Restore it, or name an empty database"
                refusal += f" and move every replica's {folder.head.name} away"
            else:
                refusal = f"The auditor will not add to the audit's files in {folder.path}. Restore them,"
                refusal += f" or move {folder.database.name}* and {folder.head.name} away"
            raise BrokenError(f"{error} {refusal} to start a new chain.", error.position) from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.engine.dispose()

    def seal(self, messages: Sequence[JournalMessage]) -> int:
        """Store what is new as one block. It is on the disk when this returns, and it is safe to repeat.

        It gives the number of events, new or not. With none, it still moves `head` up to what other replicas sealed.
        """
        records: dict[str, Record] = {}
        for message in messages:
            for record in read_message(message):
                records.setdefault(record.id, record)
        count, entries = len(records), listing.entries_of(records.values())  # Replicas do this much side by side.
        with self.writing(lock_head=bool(records)) as writer:
            for stored in database.values_present(writer.connection, schema.events.c.id, list(records)):
                del records[stored]
            if records:
                self._append(writer, list(records.values()), entries)
        return count

    @contextmanager
    def writing(self, *, lock_head: bool = True) -> Iterator[Writer]:
        with self._turn:
            with database.writing(self.engine, self.folder) as connection:
                if lock_head:
                    connection.execute(_lock_head)
                writer = Writer(connection, self._key, self._current_head(connection))
                while self.folder.server and not index.catch_up(connection, writer.head.position):
                    pass  # A replica of an earlier release seals, but does not index.
                yield writer
            self._save_head(writer.head)

    def compact(self) -> None:
        """Clear the old copies of rows that were changed or deleted. SQLite can take no write meanwhile."""
        with nullcontext() if self.folder.server else self._turn:
            database.compact(self.engine, self.folder)

    def link_runs(self) -> None:
        """Bring the table `links` up to date, in transactions that are short enough for sealing to go on."""
        has_more = True
        while has_more:
            with self.writing() as writer:
                has_more = links.add_some(writer.connection)

    def _index_earlier_events(self) -> None:
        """After a migration. Each part is a transaction, so other replicas seal meanwhile, and a restart goes on."""
        for part in itertools.count():
            with database.writing(self.engine, self.folder) as connection:
                if index.catch_up(connection, self.head.position):
                    return
            if not part:
                log.info(
                    "Indexing the tasks among %s events, for search. This is done once.", f"{self.head.position:,}"
                )

    def _save_head(self, head: Seal) -> None:
        # Replicas may share the folder. If one overwrites a newer head with an older, its next call mends that.
        in_file = self.folder.read_head() if self.folder.server else self.head
        if in_file is None or in_file.position < head.position:
            self.folder.write_head(head)
        self.head = head

    def _starting_head(self, connection: Connection) -> Seal:
        in_file = self.folder.read_head()
        stored = heads.stored_head(connection)
        if self.folder.server and stored:
            return self._shared_head(connection, stored, in_file)
        unused = not heads.last_position(connection) and not any(head and head.block for head in (in_file, stored))
        self._key = self.folder.signing_key(create=unused)
        self.public_key = self._key.public_key()
        if not unused:
            return heads.check_end(connection, self.folder, in_file, self.public_key)
        head = seals.first_head(self._key, times.now())
        connection.execute(schema.head.delete())
        connection.execute(schema.head.insert().values(id=1, seal=head.text))
        return head

    def _shared_head(self, connection: Connection, stored: Seal, in_file: Seal | None) -> Seal:
        """The head of a shared database. Even an empty chain is not restarted, as other replicas may be using it."""
        self._key = self.folder.signing_key(create=False)
        self.public_key = self._key.public_key()
        if (own := seals.fingerprint(self.public_key)) != stored.key:
            problem = f"{self.folder.server} is signed by the key {stored.key}, but {self.folder.private_key} is {own}."
            raise TaskyardError("conflict", f"{problem} Replicas share one key: copy it from the first.")
        if in_file is None and stored.block:
            log.warning("There is no %s, so this replica starts from the database's own head.", self.folder.head)
        return heads.check_end(connection, self.folder, in_file or stored, self.public_key)

    def _current_head(self, connection: Connection) -> Seal:
        known = self.head
        if self.folder.server and (in_file := self.folder.read_head()) and in_file.position > known.position:
            known = in_file
        if heads.stored_head(connection) == known == self.head:
            return known
        # The chain may have grown: by another replica, or by a commit whose head file could not be written.
        return heads.check_end(connection, self.folder, known, self.public_key)

    def _append(self, writer: Writer, records: list[Record], entries: dict[str, listing.Entry]) -> None:
        writer.append(records)
        index.add(writer.connection, update_tasks(writer.connection, records), entries, writer.head.position)
        for record in records:
            if record.type == UNREADABLE:
                log.warning("A journal message cannot be read. Its bytes are kept in the event %s.", record.id)
