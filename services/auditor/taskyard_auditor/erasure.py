"""Answers a planner that erases tasks, and applies the audit's retention."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.erasure import AuditErased, AuditErasure, FindReply, FindRequest, Survey, SurveyRequest
from taskyard.runtime.requests import respond
from taskyard.runtime.service import Node
from taskyard_auditor.intake.sealing import Intake
from taskyard_auditor.query import erasure
from taskyard_auditor.storage import database, erasing, retention
from taskyard_auditor.storage.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

_BEHIND = "The auditor has yet to seal the newest events."
_LONGEST_PAUSE_SECONDS = 3600


async def answer_planners(node: Node, store: Store, intake: Intake) -> None:
    compactor = erasing.Compactor(store)

    async def read(work: Callable[..., T], *arguments: Any) -> T:
        with database.plain_errors(store.folder):
            return await asyncio.to_thread(work, store.engine, *arguments)

    async def catch_up() -> None:
        if not await intake.catch_up():
            raise TaskyardError("unavailable", _BEHIND)
        await asyncio.to_thread(store.link_runs)

    async def find(request: FindRequest) -> FindReply:
        if not request.cursor:
            await catch_up()
        return await read(erasure.find, request)

    async def survey(request: SurveyRequest) -> Survey:
        if not request.cursor and await read(erasure.count_events, request.run) < request.events:
            await catch_up()
            # Once the journal is erased, the audit is the only evidence of what ran.
            if await read(erasure.count_events, request.run) < request.events:
                problem = f"The audit lacks events of task {request.run.task_id!r} that it has acknowledged."
                raise TaskyardError("unavailable", f"{problem} Delete its consumer, so that it reads them again.")
        return await read(erasure.survey, request)

    async def erase(request: AuditErasure) -> AuditErased:
        count = await asyncio.to_thread(erasing.erase, store, request) if request.runs or request.rejected else 0
        if request.compact:
            await asyncio.to_thread(compactor.compact)
        return AuditErased(count=count)

    await respond(node, subjects.AUDIT_FIND, FindRequest, find, counted=False)
    await respond(node, subjects.AUDIT_SURVEY, SurveyRequest, survey, counted=False)
    await respond(node, subjects.AUDIT_ERASE, AuditErasure, erase, counted=False)


async def keep_to_retention(node: Node, store: Store, days: float) -> None:
    said = None
    while True:
        try:
            while (cut := await asyncio.to_thread(retention.cut, store, days)).events:
                log.info("Removed %d events that are over %g days old.", cut.events, days)
                if node.metrics:
                    node.metrics.audit_events_cut.inc(cut.events)
            warning = cut.held_by and "The task {1!r} of {0} is still in the journal.".format(*cut.held_by)
        except (TaskyardError, OSError) as error:
            warning = str(error)
        if warning and warning != said:
            log.warning("The audit keeps events for longer than TASKYARD_AUDIT_RETENTION_DAYS. %s", warning)
        said = warning
        await asyncio.sleep(min(max(days * 86400 / 10, 0.1), _LONGEST_PAUSE_SECONDS))
