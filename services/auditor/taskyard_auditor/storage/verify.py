"""Verifies a database or an export. Each gives the head that it ends at, or raises `BrokenError`."""

from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection, Engine

from taskyard_auditor.chain.lines import read_line
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, read_event
from taskyard_auditor.chain.seals import BrokenError, Seal, check_signature, read_seal
from taskyard_auditor.chain.verifier import Verifier
from taskyard_auditor.storage import heads
from taskyard_auditor.storage.folder import Folder
from taskyard_auditor.storage.schema import blocks, events

_DERIVED = ("id", "time", "caller", "task_id", "type", "tool")
_ON_FIRST_LINE = "The head on the first line"


def sealed_events(*seals: sa.ColumnElement[bool]) -> "sa.Select[*tuple[Any, ...]]":
    """Conditions on `blocks` spare PostgreSQL a walk through that table from its start."""
    columns = [events.c.position, events.c.body, events.c.hash, blocks.c.seal, *(events.c[name] for name in _DERIVED)]
    return (
        sa.select(*columns)
        .outerjoin_from(events, blocks, sa.and_(blocks.c.position == events.c.position, *seals))
        .order_by(events.c.position)
        .execution_options(stream_results=True)
    )


def verify_database(
    engine: Engine, folder: Folder, key: Ed25519PublicKey, reached: Callable[[int], None] = lambda _: None
) -> Seal:
    """Reads one snapshot, so the auditor can go on writing."""
    kept = folder.read_head()
    verifier = Verifier(key)
    with engine.connect() as connection:
        if stored := heads.stored_head(connection):
            check_signature(stored, key, heads.IN_DATABASE)  # The wrong key should not look like a forged block.
        try:
            with connection.execute(sealed_events()) as rows:
                for row in rows:
                    position, body, stated_hash, seal = row[:4]
                    verifier.add(position, str(body), stated_hash, seal)
                    check_columns(row)
                    reached(position)
        except sa.exc.DBAPIError as error:
            problem = f"The database cannot be read after event {verifier.position}: {str(error.orig)[:100]}."
            raise BrokenError(problem, verifier.position + 1) from None
        head = heads.check_end(connection, folder, kept, key)
        verifier.finish(head)
        check_counts(connection, head)
    return head


def verify_lines(lines: Iterable[str], key: Ed25519PublicKey) -> Seal:
    verifier = Verifier(key)
    head = None
    for number, text in enumerate(lines, 1):
        if not (text := text.rstrip("\r\n")):
            continue
        line = read_line(text, number)
        if head is None and line.head is not None:
            head = read_seal(line.head, "head", _ON_FIRST_LINE)
            check_signature(head, key, _ON_FIRST_LINE)
        elif line.head is not None:
            raise BrokenError(f"Line {number} has a head, which only the first line of an export has.", line.position)
        try:
            verifier.add(line.position, line.body, line.hash, line.seal)
        except BrokenError as error:
            raise BrokenError(f"{error} Found at line {number}.", error.position) from None
        if head is None:
            raise BrokenError(f"Line {number} has lost its head, so the tail may have been cut off.", line.position)
    if head is None:
        raise BrokenError("There are no events, so there is nothing to verify.")
    if verifier.position < head.position:
        raise heads.cut_off(verifier.position, head, _ON_FIRST_LINE)
    verifier.finish(head)
    return head


def check_columns(row: "sa.Row[*tuple[Any, ...]]") -> None:
    """The chain covers an event's body. The columns that filters use must say what the body says."""
    position, body, _, _, *columns = row
    try:
        record = read_event(str(body))
    except UNREADABLE_ERRORS:
        raise BrokenError(f"Event {position} was changed: its body is not an event.", position) from None
    if columns != [record.id, record.time, record.caller, record.task_id, record.type, record.tool]:
        name = next(name for name in _DERIVED if getattr(row, name) != getattr(record, name))
        raise BrokenError(f"Event {position} ({record.id}) was changed: its column `{name}` is wrong.", position)


def check_counts(connection: Connection, head: Seal) -> None:
    """Finds rows that a walk along the chain would not come to."""
    first = connection.scalar(sa.select(sa.func.min(events.c.position)))
    if first is not None and first < 1:
        raise BrokenError(f"Event {first} was added: it lies before the start of the chain.", first)
    seals = connection.scalar(sa.select(sa.func.count()).select_from(blocks))
    if seals != head.block:
        raise BrokenError(f"The table `blocks` has {seals} rows, but the head is at block {head.block}.")
