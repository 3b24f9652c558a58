"""Cuts old blocks off the start of the chain, and signs where it now starts.

It verifies those blocks first. A task whose journal NATS lost before it ended holds nothing back: once it is older than
`TASKYARD_RETENTION_SECONDS`, a planner logs the loss and the task leaves `list`. Its events stay until they are cut.
"""

from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from taskyard_auditor import times
from taskyard_auditor.chain import erasures, seals
from taskyard_auditor.chain.seals import Seal
from taskyard_auditor.chain.verifier import Verifier
from taskyard_auditor.storage import database, heads, links, schema
from taskyard_auditor.storage.schema import blocks, events, tasks
from taskyard_auditor.storage.store import Store
from taskyard_auditor.storage.verify import sealed_events

_EVENTS_AT_ONCE = 20_000
_SKEW = 60 * 10**6
"""How far a planner's clock may be ahead of the auditor's."""


class Cut(NamedTuple):
    events: int
    held_by: tuple[str, str] | None
    """The caller and the id of a task that is still in the journal, and keeps older events from being cut."""


def cut(store: Store, days: float) -> Cut:
    """Remove some of the blocks that were sealed over `days` ago. Call it again if it removed any."""
    before = times.now() - round(days * 86400 * 1e6)
    with database.plain_errors(store.folder), store.engine.connect() as connection:
        horizon, held_by = _horizon(connection, before)
        if _last_block_before(connection, horizon) is None:
            return Cut(0, held_by)
    store.link_runs()  # A run that loses only its first events can then still be found and erased.
    with store.writing() as writer:
        connection = writer.connection
        if (last := _last_block_before(connection, horizon)) is None:
            return Cut(0, held_by)
        # A cut must not carry off the evidence of a change.
        verifier = Verifier(store.public_key, heads.stored_cut(connection))
        first = verifier.position + 1
        rows = sealed_events(blocks.c.position <= last.position).where(events.c.position <= last.position)
        with connection.execute(rows) as result:
            for row in result:
                verifier.add(*row[:4])
        start = seals.cut_after(writer.key, last, times.now())
        verifier.finish_at(start)
        data = {"first": first, "last": last.position, "sealed_before": times.rfc3339(horizon), "days": days}
        writer.append([erasures.own_record(erasures.RETENTION, writer.head.position + 1, data)])
        for table in (events, blocks):
            connection.execute(table.delete().where(table.c.position <= last.position))
        connection.execute(schema.cut.delete())
        connection.execute(schema.cut.insert().values(id=1, seal=start.text))
        _unlink(connection, last.position)
    return Cut(last.position - first + 1, held_by)


def _horizon(connection: Connection, before: int) -> tuple[int, tuple[str, str] | None]:
    """A task keeps all its events while it is in the journal, since they could otherwise be sealed a second time."""
    oldest = connection.execute(
        sa.select(tasks.c.started_at, tasks.c.caller, tasks.c.task_id)
        .where(tasks.c.started_at < before + _SKEW)
        .order_by(tasks.c.started_at)
        .limit(1)
    ).first()
    return (oldest.started_at - _SKEW, (oldest.caller, oldest.task_id)) if oldest else (before, None)


def _last_block_before(connection: Connection, horizon: int) -> Seal | None:
    start = heads.stored_cut(connection)
    most, last = (start.position if start else 0) + _EVENTS_AT_ONCE, None
    oldest = sa.select(blocks).order_by(blocks.c.position).limit(_EVENTS_AT_ONCE)
    for position, text in connection.execute(oldest).all():
        seal = seals.read_seal(text, "block", f"The seal at event {position}")
        if seal.sealed_at >= horizon or (last and position > most):
            break
        last = seal
    return last


def _unlink(connection: Connection, through: int) -> None:
    """Remove the links of the runs that have no events left."""
    table = schema.links
    runs = connection.scalars(sa.select(table.c.run).where(table.c.position <= through, table.c.kind == "id")).all()
    gone = [run for run in runs if not connection.scalar(sa.select(sa.exists().where(links.events_of(run))))]
    for some in database.in_lists(gone):
        connection.execute(table.delete().where(table.c.run.in_(some)))
