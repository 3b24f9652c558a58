"""Reads what a task's row does not hold from its events, which are found by their ids."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct, field

from taskyard.journal import facts
from taskyard_auditor.chain.erasures import proof_in
from taskyard_auditor.chain.records import UNREADABLE_ERRORS
from taskyard_auditor.storage.database import in_lists
from taskyard_auditor.storage.schema import events

_HANDOVERS = (facts.EVENT_TYPES[facts.Park], facts.EVENT_TYPES[facts.Takeover])


class _Parent(Struct):
    task_id: str


class Start(Struct):
    thread_id: str | None = None
    correlation_id: str | None = None
    parent: _Parent | None = None
    retry_of: str | None = None
    is_erased: bool = False


class _StartEvent(Struct):
    data: Start = field(default_factory=Start)


def starts(connection: sa.Connection, runs: Iterable[str]) -> dict[str, Start]:
    """What each run's first event says."""
    found = {}
    for run, row in _events(connection, dict.fromkeys(runs, 1), events.c.body).items():
        try:
            found[run] = msgspec.json.decode(row.body, type=_StartEvent).data
            found[run].is_erased = proof_in(row.body) is not None
        except UNREADABLE_ERRORS:
            continue
    return found


def last_changes(connection: sa.Connection, last_seqs: Mapping[str, int]) -> dict[str, int]:
    """The time of each run's last event up to that `seq`, but for those that only move it between planners."""
    found: dict[str, int] = {}
    while rows := _events(connection, last_seqs, events.c.type, events.c.time):
        found |= {run: row.time for run, row in rows.items() if row.type not in _HANDOVERS}
        last_seqs = {run: last_seqs[run] - 1 for run in rows if run not in found}
    return found


def _events(connection: sa.Connection, seqs: Mapping[str, int], *columns: sa.Column[Any]) -> dict[str, Any]:
    """One event of each run, by its `seq`."""
    runs = {f"{run}-{seq}": run for run, seq in seqs.items()}
    return {
        runs[row.id]: row
        for ids in in_lists(list(runs))
        for row in connection.execute(sa.select(events.c.id, *columns).where(events.c.id.in_(ids)))
    }
