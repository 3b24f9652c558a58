"""Starting a task, for every route that does."""

import asyncio
import contextlib
import uuid
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Header, Query, Request, Response

from taskyard import Client, subjects
from taskyard.contract import MAX_ID_CHARS, Result
from taskyard.errors import TaskyardError
from taskyard.tasks import parse_task
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.rest.bodies import answer

Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the task to end or need an approval.")]
IdempotencyKey = Annotated[
    str, Header(max_length=MAX_ID_CHARS, description="Becomes the task's id, so that sending it again runs nothing.")
]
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
        result = await _asked(gateway, client, task, wait, about) if wait else None
        if result is None:
            # An ask is stored only once a planner has it. With the same id, this is the same task.
            await client.submit(task, **about)
            result = await _so_far(client, task, task_id, may_exist=bool(named or key))
    check_accepted(result)
    location = {"Location": f"{urlsplit(gateway.settings.public_url).path}/job/{subjects.encode_id(task_id)}"}
    return answer(result, 200 if wait and result.finished else 202, location)


def check_accepted(result: Result) -> None:
    if result.status == "rejected" and result.error:
        raise TaskyardError(result.error.code, result.error.message)


async def _asked(gateway: Gateway, client: Client, task: str, wait: float, about: dict[str, Any]) -> Result | None:
    asking = asyncio.create_task(client.ask(task, **about))
    stopping = asyncio.create_task(gateway.draining.wait())
    try:
        await asyncio.wait([asking, stopping], timeout=wait, return_when=asyncio.FIRST_COMPLETED)
        return asking.result() if asking.done() else None
    finally:
        asking.cancel()
        stopping.cancel()


async def _so_far(client: Client, task: str, task_id: str, *, may_exist: bool) -> Result:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CONFLICT_SECONDS if may_exist else _LOOK_SECONDS):
            try:
                return await client.get(task_id, sent=task if may_exist else None)
            except TaskyardError as error:
                if error.code not in ("not_found", "unavailable"):
                    raise
    return Result(task_id=task_id, status="running", waiting_for="planner")
