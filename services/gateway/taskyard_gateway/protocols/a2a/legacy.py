"""The REST paths of legacy A2A clients (before 0.3), which choose a task's `id` and call its context `sessionId`.

With no `messageId`, a repeated answer is taken for a new one, so such a client should name its question.
"""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from a2a.compat.v0_3 import conversions
from a2a.helpers import new_data_part
from a2a.server.routes.common import create_event_source_response
from a2a.types import Message, Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from taskyard.contract.errors import TaskyardError
from taskyard.contract.references import nested_deeper
from taskyard_gateway.http.bodies import json_of
from taskyard_gateway.protocols.a2a.handler import Handler
from taskyard_gateway.protocols.a2a.updates import Update, is_settled
from taskyard_gateway.protocols.a2a.views import DATA_DEPTH


class _Part(msgspec.Struct):
    text: str | None = None
    data: dict[str, Any] | None = None


class _Message(msgspec.Struct, rename="camel"):
    parts: list[_Part]
    message_id: str | None = None
    task_id: str | None = None
    context_id: str | None = None


class _Send(msgspec.Struct, rename="camel"):
    message: _Message
    id: str | int | None = None
    session_id: str | None = None


def routes(handler: Handler) -> APIRouter:
    router = APIRouter(prefix="/a2a/tasks", include_in_schema=False)

    @router.post("/send")
    async def send(request: Request) -> Response:
        body = await json_of(request, dict[str, Any])
        try:
            sent = msgspec.convert(body.get("params", body), _Send)
            message = _message(sent)
        except (msgspec.ValidationError, OverflowError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"The request cannot be read: {error}.") from None
        task = _legacy_form(await handler.send(request, message, may_start=not sent.message.task_id))
        return JSONResponse({"jsonrpc": "2.0", "id": body.get("id"), "result": task} if "params" in body else task)

    @router.api_route("/{task_id:path}/resubscribe", methods=["GET", "POST"])
    async def resubscribe(task_id: str, request: Request) -> Response:
        updates = handler.subscribe(request, task_id)
        first = await anext(updates)  # Once the stream has begun, it is too late for a 404.
        return create_event_source_response(_frames(first, updates))

    @router.get("/{task_id:path}")
    async def get(task_id: str, request: Request) -> Response:
        return JSONResponse(_legacy_form(await handler.get(request, task_id)))

    return router


def _message(sent: _Send) -> Message:
    if any(part.text is None and part.data is None for part in sent.message.parts):
        raise TaskyardError("invalid_input", "Each part needs `text` or `data`. Files are not read.")
    if any(nested_deeper(part.data, DATA_DEPTH) for part in sent.message.parts):
        raise TaskyardError("invalid_input", f"A data part may be nested {DATA_DEPTH} deep. Send the JSON as text.")
    return Message(
        message_id=sent.message.message_id or uuid.uuid4().hex,
        task_id=sent.message.task_id or ("" if sent.id is None else str(sent.id)),
        context_id=sent.session_id or sent.message.context_id,
        parts=[Part(text=part.text) if part.data is None else new_data_part(part.data) for part in sent.message.parts],
    )


async def _frames(first: Update, rest: AsyncGenerator[Update]) -> AsyncGenerator[dict[str, str]]:
    async with aclosing(rest):
        yield {"data": msgspec.json.encode(_legacy_form(first) | {"final": is_settled(first)}).decode()}
        async for update in rest:
            yield {"data": msgspec.json.encode(_legacy_form(update) | {"final": is_settled(update)}).decode()}


def _legacy_form(update: Update) -> dict[str, Any]:
    """An update in 0.3's form, with the legacy names beside the new ones."""
    options: dict[str, Any] = {"mode": "json", "by_alias": True, "exclude_none": True}
    match update:
        case Task():
            shown = conversions.to_compat_task(update).model_dump(**options)
        case TaskStatusUpdateEvent():
            shown = conversions.to_compat_task_status_update_event(update).model_dump(**options)
        case TaskArtifactUpdateEvent():
            shown = conversions.to_compat_task_artifact_update_event(update).model_dump(**options)
            shown["artifact"] |= {"append": update.append, "lastChunk": update.last_chunk}
    messages = [shown.get("status", {}).get("message"), *shown.get("history", ())]
    for holder in filter(None, [*messages, shown.get("artifact"), *shown.get("artifacts", ())]):
        for part in holder["parts"]:
            part["type"] = part["kind"]
    for index, artifact in enumerate(shown.get("artifacts", ())):
        artifact["index"] = index
    return shown | {"id": shown.get("id") or shown["taskId"], "sessionId": shown["contextId"]}
