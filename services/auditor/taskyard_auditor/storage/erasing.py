"""Erases runs from the database, and then has the database clear the space that their content took.

In `list`, an erased task is then found only by its id, caller, status and times. SQLite cannot be compacted while
`audit verify` or a backup reads it, and the erasure is pending until then.
"""

import threading
import time

import sqlalchemy as sa
from sqlalchemy import Connection

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.erasure import AuditErasure, Run
from taskyard_auditor.chain import erasures
from taskyard_auditor.chain.erasures import Place
from taskyard_auditor.chain.records import UNREADABLE, read_event, storable
from taskyard_auditor.chain.remains import Remains
from taskyard_auditor.chain.seals import ORIGIN, BrokenError, link
from taskyard_auditor.storage import database, heads, links
from taskyard_auditor.storage.schema import blocks, events, uncompacted
from taskyard_auditor.storage.search import index
from taskyard_auditor.storage.store import Store, Writer

_REST_PER_COMPACTION = 10
"""The pause after a compaction is this many times its length, so that erasures cannot keep the auditor from sealing."""
_FREE_SECONDS = 1.0
"""One that is quicker than this needs no pause."""

_rewrite = events.update().where(events.c.position == sa.bindparam("at"))


def erase(store: Store, request: AuditErasure) -> int:
    """Erase these runs in one transaction, and give how many still had content. It is safe to repeat."""
    asked = {"by": request.by} | ({"through": request.through} if request.through else {})
    with store.writing() as writer:
        found = {run: places for run in request.runs if (places := positions_with_content(writer.connection, run))}
        found |= {run: [] for run in request.rejected}
        records = [
            erasures.own_record(
                erasures.ERASURE,
                position,
                asked | {"run": run.run, "events": len(places)},
                subject=run.task_id,
                caller=run.caller,
            )
            for position, (run, places) in enumerate(found.items(), writer.head.position + 1)
        ]
        if not records:
            return 0
        for (run, places), record in zip(found.items(), writer.append(records), strict=True):
            _reduce(writer, places, record)
            links.remove_content(writer.connection, storable(run.run))
        index.erase(writer.connection, [storable(run.run) for run in found])
        writer.connection.execute(uncompacted.insert().values(position=writer.head.position))
    return len(found)


def positions_with_content(connection: Connection, run: Run) -> list[int]:
    """Those of a run's events that are not erased, and of its task's messages that could not be read."""
    unreadable = sa.and_(
        links.events_of("unreadable"),
        events.c.type == UNREADABLE,
        events.c.caller == storable(run.caller),
        events.c.task_id == storable(run.task_id),
    )
    found = []
    for condition in (links.events_of(storable(run.run)), unreadable):
        rows = sa.select(events.c.position, events.c.body).where(condition).execution_options(stream_results=True)
        with connection.execute(rows) as result:
            found += [position for position, body in result if erasures.proof_in(body) is None]
    return sorted(found)


def _reduce(writer: Writer, positions: list[int], record: Place) -> None:
    connection, remains = writer.connection, Remains()
    for some in database.in_lists(positions):
        hashes = _hashes_before(connection, list(some))
        rows = sa.select(events.c.position, events.c.hash, events.c.body).where(events.c.position.in_(some))
        changes = []
        for position, stated_hash, body in connection.execute(rows.order_by(events.c.position)).all():
            # A proof would vouch for what is left of the change, and so hide it for good.
            if link(before := hashes.get(position, ""), body) != stated_hash:
                problem = f"Event {position} does not match the chain, so it is not erased."
                raise BrokenError(f"{problem} Run `taskyard audit verify`.", position)
            left = erasures.erased_body(writer.key, remains.of(body), before, Place(position, stated_hash), record)
            changes.append({"at": position, "body": left, "tool": read_event(left).tool})
        connection.execute(_rewrite, changes)


def _hashes_before(connection: Connection, positions: list[int]) -> dict[int, str]:
    """The chain's hash as it comes to each of these events."""
    cut = heads.stored_cut(connection)
    found = {cut.position + 1: cut.hash} if cut else {1: ORIGIN}
    earlier = [position - 1 for position in positions]
    rows = (
        sa.select(events.c.position, events.c.hash, blocks.c.seal)
        .outerjoin_from(events, blocks, sa.and_(blocks.c.position == events.c.position, blocks.c.position.in_(earlier)))
        .where(events.c.position.in_(earlier))
    )
    for position, digest, seal in connection.execute(rows):
        found[position + 1] = link(digest, seal) if seal else digest
    return found


class Compactor:
    """Clears the old copies of erased rows. That goes through the whole database, so erasures share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._busy = threading.Lock()
        self._due = 0.0

    def compact(self) -> None:
        """Return once nothing that has been erased is left uncompacted, or raise `unavailable` if it must wait."""
        if not self._busy.acquire(timeout=_FREE_SECONDS):
            raise TaskyardError("unavailable", "The audit's database is being compacted.")
        try:
            self._compact()
        finally:
            self._busy.release()

    def _compact(self) -> None:
        store, began = self._store, time.monotonic()
        with database.plain_errors(store.folder), store.engine.connect() as connection:
            through = connection.scalar(sa.select(sa.func.max(uncompacted.c.position)))
        if through is None:
            return
        if began < self._due:
            raise TaskyardError("unavailable", f"The audit's database is next compacted in {self._due - began:.0f} s.")
        try:
            store.compact()
        finally:
            if (took := time.monotonic() - began) > _FREE_SECONDS:
                self._due = time.monotonic() + _REST_PER_COMPACTION * took
        with store.writing() as writer:
            writer.connection.execute(uncompacted.delete().where(uncompacted.c.position <= through))
