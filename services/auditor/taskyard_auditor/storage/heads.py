"""Checks that no events were cut off the end of the database, by its own head and the copy in `audit.head`.

That file is written after each commit, so after a crash it may be behind the database, and it is never ahead. Only the
newest head is kept, so an audit that was cut short holds nothing that could pass for its head.
"""

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection

from taskyard_auditor.chain.seals import BrokenError, Seal, check_signature, link, read_seal
from taskyard_auditor.chain.verifier import tail_cut_off
from taskyard_auditor.storage import schema
from taskyard_auditor.storage.folder import AuditFolder

IN_DATABASE = "The head in the database"

_stored = sa.select(schema.head.c.seal)


def stored_head(connection: Connection) -> Seal | None:
    text = connection.scalar(_stored)
    return None if text is None else read_seal(text, "head", IN_DATABASE)


def stored_cut(connection: Connection) -> Seal | None:
    """Where the retention has cut the chain, if it has. An older layout has no such table."""
    if not sa.inspect(connection).has_table(schema.cut.name):
        return None
    text = connection.scalar(sa.select(schema.cut.c.seal))
    return None if text is None else read_seal(text, "cut", "The cut in the database")


def last_position(connection: Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(schema.events.c.position))) or 0


def check_end(connection: Connection, folder: AuditFolder, in_file: Seal | None, key: Ed25519PublicKey) -> Seal:
    """Check that the database ends at its head and includes the head `in_file`, and give the database's head.

    Read `in_file` before the transaction starts. It is written after each commit, so it may lag, but never lead.
    """
    stored = stored_head(connection)
    last = last_position(connection)
    heads = {place: head for place, head in ((f"The head in {folder.head}", in_file), (IN_DATABASE, stored)) if head}
    for place, head in heads.items():
        check_signature(head, key, place)
        if last < head.position:
            raise tail_cut_off(last, head, place)
        if head.block and not _is_on_chain(connection, head, key):
            problem = f"Block {head.block}, which ends at event {head.position}, was removed or replaced."
            raise BrokenError(f"{problem} {place} does not match it.", head.position)
    if stored is None:
        raise BrokenError(f"{IN_DATABASE} was removed, so the tail may have been cut off after event {last}.")
    if last > stored.position:
        raise BrokenError(f"Event {last} lies beyond the head, which is at event {stored.position}.", last)
    if in_file is None and stored.block:
        raise BrokenError(f"{folder.head} is gone, so the tail may have been cut off after event {last}.")
    return stored


def _is_on_chain(connection: Connection, head: Seal, key: Ed25519PublicKey) -> bool:
    text = connection.scalar(sa.select(schema.blocks.c.seal).where(schema.blocks.c.position == head.position))
    if text is None:
        # The head of a replica that was stopped may be older than all that the retention has kept.
        cut = stored_cut(connection)
        return cut is not None and head.position <= cut.position and cut.is_signed_by(key)
    seal = read_seal(text, "block", f"The seal at event {head.position}")
    return link(seal.hash, seal.text) == head.hash
