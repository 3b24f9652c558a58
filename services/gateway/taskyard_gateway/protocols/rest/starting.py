"""Starts a task, for the REST routes that do."""

import asyncio
import contextlib
import time
import uuid
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from fastapi import Header, Query, Request, Response

from taskyard.client.admin import AdminClient
from taskyard.client.sending import identified
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_ID_CHARS
from taskyard_gateway.gateway import DrainingError, Gateway
from taskyard_gateway.http.bodies import json_response
from taskyard_gateway.http.waiting import unless_rejected, while_connected
from taskyard_gateway.protocols.pauses import may_need_person
from taskyard_gateway.protocols.steps import look

Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the task to end or need a person.")]
IdempotencyKey = Annotated[
    str, Header(max_length=MAX_ID_CHARS, description="Becomes the task's id, so that sending it again runs nothing.")
]
DOTS = "%FF"
"""Goes before the ids `.` and `..`, which browsers take out of a path even when escaped. No text encodes to it."""
_GET_SECONDS = 2
_CONFLICT_SECONDS = 8
"""The longer wait for a planner when the id may be taken, since only a planner can tell."""


async def start(gateway: Gateway, request: Request, task: str, wait: float, key: str) -> Response:
    # This rejects a bad task at once. A planner takes a second to report that it rejected a submitted one.
    named = parse_task(task.encode(), gateway.settings).task_id
    key = unquoted(key)
    if named and key and named != key:
        raise TaskyardError("invalid_input", "The Idempotency-Key becomes the task's id, and task_id gives another.")
    task_id = named or key or uuid.uuid4().hex
    give_up = time.monotonic() + wait
    about: dict[str, Any] = {
        "task_id": task_id,
        "traceparent": request.state.traceparent,
        "correlation_id": request.headers.get(subjects.CORRELATION_ID),
    }
    async with gateway.client(request.state.caller) as client:
        result, may_exist = None, bool(named or key)
        # A planner holds a repeated ask until its task ends, which may be in a year. So only a new task is asked.
        if wait and not may_exist:
            result = await while_connected(request.receive, client.ask(task, **about), gateway.draining, wait)
        if result is None:
            # The ask, if any, may not have been stored yet. The id is the same, so the task runs only once.
            await client.submit(task, **about)
            result = await _result_so_far(client, task, task_id, may_exist=may_exist)
        if may_exist and result.status == "running" and (left := give_up - time.monotonic()) > 0:
            await while_connected(request.receive, _until_settled(client, task_id), gateway.draining, left)
            result = await _result_so_far(client, task, task_id, may_exist=True)
    unless_rejected(result)
    name = DOTS * (task_id in (".", "..")) + subjects.encode_id(task_id)
    location = {"Location": f"{urlsplit(gateway.settings.public_url).path}/job/{name}"}
    return json_response(result, 200 if wait and result.finished else 202, location)


def unquoted(key: str) -> str:
    """An Idempotency-Key without the quotes that the header's draft standard puts round it."""
    return key[1:-1] if len(key) > 2 and key[0] == key[-1] == '"' else key


async def _until_settled(client: AdminClient, task_id: str) -> None:
    """Wait until the task ends or needs a person."""
    stored = 0
    with contextlib.suppress(DrainingError):
        async for event in client.events(task_id):
            if event["seq"] > stored and may_need_person(event):
                result, stored = await look(client, task_id, event["seq"])
                if result.status != "running":
                    return


async def _result_so_far(client: AdminClient, task: str, task_id: str, *, may_exist: bool) -> Result:
    # Given the body that was sent, the planner reports a conflict if another task has the id.
    sent = msgspec.Raw(identified(task, task_id)[1]) if may_exist else None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CONFLICT_SECONDS if may_exist else _GET_SECONDS):
            try:
                return await client.connection.request_as(Result, "get", task_id=task_id, sent=sent)
            except TaskyardError as error:
                if error.code not in ("not_found", "unavailable"):
                    raise
    return Result(task_id=task_id, status="running", waiting_for="planner")
