"""Starting a task, for every route that does."""

import asyncio
import contextlib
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
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response
from taskyard_gateway.http.waiting import unless_rejected, while_connected

Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the task to end or need an approval.")]
IdempotencyKey = Annotated[
    str, Header(max_length=MAX_ID_CHARS, description="Becomes the task's id, so that sending it again runs nothing.")
]
DOTS = "%FF"
"""Goes before the ids `.` and `..`, which browsers take out of a path even when escaped. No text encodes to it."""
_LOOK_SECONDS = 2
_CONFLICT_SECONDS = 8
"""A busy planner gets longer when only it can say that the id is taken."""


async def start(gateway: Gateway, request: Request, task: str, wait: float, key: str) -> Response:
    # The planner would say the same, but a submitted task's rejection takes it a second to find.
    named = parse_task(task.encode(), gateway.settings).task_id
    if len(key) > 2 and key[0] == key[-1] == '"':  # As the header's draft standard writes it.
        key = key[1:-1]
    if named and key and named != key:
        raise TaskyardError("invalid_input", "The Idempotency-Key becomes the task's id, and task_id gives another.")
    task_id = named or key or uuid.uuid4().hex
    about: dict[str, Any] = {
        "task_id": task_id,
        "traceparent": request.state.traceparent,
        "correlation_id": request.headers.get(subjects.CORRELATION_ID),
    }
    async with gateway.client(request.state.caller) as client:
        result = None
        if wait:
            result = await while_connected(request.receive, client.ask(task, **about), gateway.draining, wait)
        if result is None:
            # An ask is stored only once a planner has it. With the same id, this is the same task.
            await client.submit(task, **about)
            result = await _so_far(client, task, task_id, may_exist=bool(named or key))
    unless_rejected(result)
    name = DOTS * (task_id in (".", "..")) + subjects.encode_id(task_id)
    location = {"Location": f"{urlsplit(gateway.settings.public_url).path}/job/{name}"}
    return json_response(result, 200 if wait and result.finished else 202, location)


async def _so_far(client: AdminClient, task: str, task_id: str, *, may_exist: bool) -> Result:
    sent = msgspec.Raw(identified(task, task_id)[1]) if may_exist else None  # Another task under the id is a conflict.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CONFLICT_SECONDS if may_exist else _LOOK_SECONDS):
            try:
                return await client.connection.request_as(Result, "get", task_id=task_id, sent=sent)
            except TaskyardError as error:
                if error.code not in ("not_found", "unavailable"):
                    raise
    return Result(task_id=task_id, status="running", waiting_for="planner")
