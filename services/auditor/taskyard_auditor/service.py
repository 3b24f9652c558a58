"""The auditor: seals the journal into a signed hash chain, and answers queries on it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

from taskyard.bus import streams
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.listing import ExpiredReply, ExpiredRequest, ListRequest
from taskyard.contract.messages.runs import RunsPage, RunsRequest
from taskyard.contract.result import TaskPage
from taskyard.runtime.requests import respond
from taskyard.runtime.service import Node, Service
from taskyard_auditor import erasure
from taskyard_auditor.intake.sealing import Intake
from taskyard_auditor.query import export, tasks, workflows
from taskyard_auditor.query.approvals import ApprovalGauges
from taskyard_auditor.query.chain_check import ChainCheck, Verdict
from taskyard_auditor.query.messages import Page, Query
from taskyard_auditor.storage import database
from taskyard_auditor.storage.folder import AuditFolder, public_pem
from taskyard_auditor.storage.lock import sole_writer
from taskyard_auditor.storage.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")


@contextlib.asynccontextmanager
async def serve(node: Node) -> AsyncIterator[None]:
    folder = AuditFolder.of(node.settings)
    async with contextlib.AsyncExitStack() as stack:
        try:
            if not folder.server:
                await stack.enter_async_context(sole_writer(folder, node.replica, node.settings.lease_seconds))
            store = await _open(folder)
        except OSError as error:
            message = f"The auditor cannot use {error.filename or folder.path}: {error.strerror}. Set TASKYARD_DATA."
            raise TaskyardError("unavailable", message) from None
        stack.push_async_callback(asyncio.to_thread, store.close)
        node.notes["events"] = store.head.position
        await streams.create_streams(node.bus, node.settings)
        intake = Intake(node, store)
        await intake.start()
        stack.push_async_callback(intake.stop)
        chain_check = ChainCheck(store)
        stack.push_async_callback(chain_check.stop)
        await _answer_requests(node, store, intake, chain_check)
        await erasure.answer_planners(node, store, intake)
        if days := node.settings.audit_retention_days:
            node.spawn(erasure.keep_to_retention(node, store, days))
        yield


async def _open(folder: AuditFolder) -> Store:
    """Open the store. If its database is down, wait for it, however long that takes."""
    said = None
    while True:
        try:
            return await asyncio.to_thread(Store, folder)
        except database.DatabaseDownError as error:
            if error.message != said:
                said = error.message
                log.warning("%s Waiting for it.", said)
        await asyncio.sleep(0.5)


async def _answer_requests(node: Node, store: Store, intake: Intake, chain_check: ChainCheck) -> None:
    async def read(work: Callable[..., T], *arguments: Any) -> T:
        with database.plain_errors(store.folder):
            return await asyncio.to_thread(work, store.engine, *arguments)

    async def list_tasks(request: ListRequest) -> TaskPage:
        is_behind = not (request.cursor or await intake.catch_up())
        with node.metrics.search_seconds.time() if node.metrics else contextlib.nullcontext():
            page = await read(tasks.list_tasks, request)
        page.is_behind = is_behind
        return page

    async def list_runs(request: RunsRequest) -> RunsPage:
        is_behind = not (request.cursor or await intake.catch_up())
        page = await read(workflows.list_runs, request)
        page.is_behind = is_behind
        return page

    async def expired(request: ExpiredRequest) -> ExpiredReply:
        reply = await read(tasks.expired, store.folder, request)
        # NATS takes the deletion of a delivered message as an acknowledgement of all before it. An erased task's
        # tombstone may be such a message, and a planner of an earlier release deletes it without looking.
        if reply.tasks and not await intake.catch_up():
            reply.tasks = []
        return reply

    async def query(request: Query) -> Page | Verdict:
        if request.verify:
            if request != Query(verify=True, again=request.again):
                raise TaskyardError("invalid_input", "verify covers the whole chain, so it takes no filter.")
            verdict, problem = await asyncio.gather(chain_check.verdict(again=request.again), intake.problem())
            return verdict.despite(problem) if problem else verdict
        if request.again:
            raise TaskyardError("invalid_input", "again asks for a new verdict, so it goes with verify.")
        if request.cursor:
            return await read(export.read_page, store.folder, request)
        await intake.catch_up()
        if request.check:
            await read(export.check_whole, store.folder, store.public_key)
        page = await read(export.read_page, store.folder, request)
        page.public_key = public_pem(store.public_key)
        return page

    await respond(node, subjects.AUDIT_LIST, ListRequest, list_tasks, counted=False)
    await respond(node, subjects.AUDIT_WORKFLOWS, RunsRequest, list_runs, counted=False)
    await respond(node, subjects.AUDIT_EXPIRED, ExpiredRequest, expired, counted=False)
    await respond(node, subjects.AUDIT_QUERY, Query, query, counted=False)
    if node.metrics:
        node.metrics.readers += [partial(read, ApprovalGauges().read), partial(read, workflows.read_gauges)]


service = Service("auditor", serve)
