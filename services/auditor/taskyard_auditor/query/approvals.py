"""Gauges of the approvals that wait. No planner holds a parked task, so only the audit knows them all."""

import contextlib

import msgspec
import sqlalchemy as sa
from sqlalchemy import Engine

from taskyard_auditor import times
from taskyard_auditor.chain.records import UNREADABLE_ERRORS
from taskyard_auditor.storage.database import in_lists
from taskyard_auditor.storage.schema import events, tasks
from taskyard_auditor.storage.summary import FoldState

_waiting = sa.select(tasks.c.run, tasks.c.progress).where(tasks.c.status == "waiting")
_requests = sa.select(events.c.id, events.c.time, events.c.body).where(
    events.c.id.in_(sa.bindparam("ids", expanding=True))
)
_decode_progress = msgspec.json.Decoder(FoldState).decode


class ApprovalGauges:
    def __init__(self) -> None:
        self._asked_at: dict[str, int | None] = {}
        """When each approval was asked for, by event id. None for a step that only passes on its sub-task's."""

    def read(self, engine: Engine) -> dict[str, float]:
        known = self._asked_at
        with engine.connect() as connection:
            ids = [
                f"{run}-{request.seq}"
                for run, progress in connection.execute(_waiting).all()
                if (asking := _decode_progress(progress).asking)
                for request in asking.open_approvals()
            ]
            asked_at = {name: known[name] for name in ids if name in known}
            for some in in_lists([name for name in ids if name not in known]):
                for name, time, body in connection.execute(_requests, {"ids": some}):
                    asked_at[name] = time if _is_own(body) else None
        self._asked_at = asked_at
        now = times.now()
        ages = [max(0, now - time) / 1e6 for time in asked_at.values() if time is not None]
        return {"approvals_waiting": len(ages), "approval_age_seconds": max(ages, default=0)}


def _is_own(body: str) -> bool:
    # Approvals with large inputs are in a blob, which the auditor cannot read.
    with contextlib.suppress(*UNREADABLE_ERRORS, LookupError, TypeError):
        event = msgspec.json.decode(body)
        return bool(event["data"]["approvals"][0]["task_id"] == event["subject"])
    return True
