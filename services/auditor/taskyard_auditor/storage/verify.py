"""Verifies the database against the hash chain. Whatever is wrong raises `BrokenError`."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection, Engine

from taskyard_auditor.chain.records import UNREADABLE_ERRORS, read_event
from taskyard_auditor.chain.seals import BrokenError, Seal, check_signature
from taskyard_auditor.chain.verifier import Verified, Verifier
from taskyard_auditor.storage import heads
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.schema import blocks, events

_DERIVED = ("id", "time", "caller", "task_id", "type", "tool")


def sealed_events(*seals: sa.ColumnElement[bool]) -> "sa.Select[*tuple[Any, ...]]":
    """Select the events in order, with their seals. `seals` bounds `blocks`, which PostgreSQL would scan whole."""
    columns = [events.c.position, events.c.body, events.c.hash, blocks.c.seal, *(events.c[name] for name in _DERIVED)]
    return (
        sa.select(*columns)
        .outerjoin_from(events, blocks, sa.and_(blocks.c.position == events.c.position, *seals))
        .order_by(events.c.position)
        .execution_options(stream_results=True)
    )


def verify_database(
    engine: Engine, folder: AuditFolder, key: Ed25519PublicKey, on_progress: Callable[[int], None] = lambda _: None
) -> Verified:
    """Verify every event. It reads one snapshot, so the auditor can go on writing."""
    in_file = folder.read_head()
    with engine.connect() as connection:
        if stored := heads.stored_head(connection):
            check_signature(stored, key, heads.IN_DATABASE)  # The wrong key should not look like a forged block.
        verifier = Verifier(key, heads.stored_cut(connection))
        try:
            with connection.execute(sealed_events()) as rows:
                for row in rows:
                    position, body, stated_hash, seal = row[:4]
                    verifier.add(position, str(body), stated_hash, seal)
                    check_columns(row)
                    on_progress(position)
        except sa.exc.DBAPIError as error:
            problem = f"The database cannot be read after event {verifier.position}: {str(error.orig)[:100]}."
            raise BrokenError(problem, verifier.position + 1) from None
        head = heads.check_end(connection, folder, in_file, key)
        verified = verifier.finish(head)
        check_counts(connection, head)
    return verified


def check_columns(row: "sa.Row[*tuple[Any, ...]]") -> None:
    """Check that the columns that filters use agree with the event's body, since only the body is hashed."""
    position, body, _, _, *columns = row
    try:
        record = read_event(str(body))
    except UNREADABLE_ERRORS:
        raise BrokenError(f"Event {position} was changed: its body is not an event.", position) from None
    if columns != [record.id, record.time, record.caller, record.task_id, record.type, record.tool]:
        name = next(name for name in _DERIVED if getattr(row, name) != getattr(record, name))
        raise BrokenError(f"Event {position} ({record.id}) was changed: its column `{name}` is wrong.", position)


def check_counts(connection: Connection, head: Seal) -> None:
    """Check for added rows that a walk along the chain would not come to."""
    first = connection.scalar(sa.select(sa.func.min(events.c.position)))
    cut = heads.stored_cut(connection)
    if first is not None and first <= (cut.position if cut else 0):
        raise BrokenError(f"Event {first} was added: it lies before the start of the chain.", first)
    seals = connection.scalar(sa.select(sa.func.count()).select_from(blocks))
    if seals != head.block - (cut.block if cut else 0):
        raise BrokenError(f"The table `blocks` has {seals} rows, but the head is at block {head.block}.")
