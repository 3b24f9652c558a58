"""The routes under `/job`."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import FastAPI, Header, Path, Query, Request, Response
from pydantic import AfterValidator

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.parsing import is_json
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_ID_CHARS, Task
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of, json_response, text_of
from taskyard_gateway.http.sse import event_stream, update_frame
from taskyard_gateway.http.waiting import unless_rejected
from taskyard_gateway.protocols.rest.openapi import Decision, Retry, content, documented
from taskyard_gateway.protocols.rest.starting import DOTS, IdempotencyKey, Wait, start

UNESCAPED = AfterValidator(lambda raw: unquote(raw.removeprefix(DOTS)))
"""For every parameter in a path under `/job/`, since those are routed as they were sent."""
TaskId = Annotated[str, Path(description=f"Up to {MAX_ID_CHARS} characters."), UNESCAPED]
Owner = Annotated[str, Query(description="For an operator: the caller whose task it is.")]
Seq = Annotated[str, Header(pattern="^[0-9]{0,12}$", description="The `seq` of the last event that was read.")]

STARTED = {200: ("It ended within `wait`", content(Result)), 202: ("The Result so far", content(Result))}
_RESULT = {200: ("The Result so far", content(Result))}
_CANCELLED = {200: ("It has ended", content(Result)), 202: ("It is still being undone", content(Result))}
_EVENTS: dict[int, tuple[str, dict[str, Any]]] = {
    200: ("CloudEvents, and pieces of a model's answer as the event `text`", {"text/event-stream": {}}),
    204: ("The task has ended, and has no later event", {}),
}


def install(app: FastAPI, gateway: Gateway) -> None:
    @app.post("/job", **documented(STARTED, content(Task) | {"text/plain": {"schema": {"type": "string"}}}))
    async def start_task(request: Request, wait: Wait = 0, idempotency_key: IdempotencyKey = "") -> Response:
        """Start a task, given in plain words or as JSON.

        It answers 202 with a `Location` even while every planner is down. A sleep or a wait for a signal does not
        end `wait`. A used Idempotency-Key with another body is a 409, if a planner has started the first task and
        answers within 8 seconds. `Correlation-Id` and `traceparent` are continued.
        """
        task = await text_of(request)
        if "json" in request.headers.get("content-type", "").lower() and not is_json(task):
            raise TaskyardError("invalid_task", 'A JSON task is an object, such as {"text": "What is 6 * 7?"}.')
        return await start(gateway, request, task, wait, idempotency_key)

    @app.get("/job/{id}", **documented(_RESULT))
    async def get_task(request: Request, id: TaskId, owner: Owner = "", events: bool = False) -> Response:
        """The Result so far, and with `events=true`, its `events` too."""
        async with gateway.client_for_task(request.state.caller, id, owner) as client:
            return json_response(await (client.history if events else client.get)(id, owner=owner or None))

    @app.get("/job/{id}/stream", response_class=Response, **documented(_EVENTS))
    async def follow_task(request: Request, id: TaskId, owner: Owner = "", last_event_id: Seq = "") -> Response:
        """Every event from `start` to `finish`. If the stream ends sooner, resume it on any replica.

        Each event is an unnamed message whose id is its `seq`. The event `text` has a piece of a model's answer, and
        `progress` has `{step, text, fraction}`. A comment comes at least every 15 seconds while a planner is up. A
        rejected task gives 204.
        """

        async def frames() -> AsyncGenerator[bytes]:
            async with (
                gateway.client_for_task(request.state.caller, id, owner) as client,
                client.connection.follow(id, after=int(last_event_id or 0), owner=owner or None, notes=True) as updates,
            ):
                async for update in updates:
                    yield update_frame(update)

        return await event_stream(frames(), "text/event-stream")

    @app.delete("/job/{id}", **documented(_CANCELLED))
    async def cancel_task(request: Request, id: TaskId, owner: Owner = "") -> Response:
        """Stop a task, and run its undos. One that has ended keeps its Result.

        It answers 202 if its undos wait for an approval, or take over 12 seconds.
        """
        async with gateway.client_for_task(request.state.caller, id, owner) as client:
            result = await client.cancel(id, owner=owner or None)
        return json_response(result, 200 if result.finished else 202)

    @app.post("/job/{id}/approve", **documented(_RESULT, content(Decision)))
    async def approve_step(request: Request, id: TaskId, owner: Owner = "") -> Response:
        """For an operator: allow or refuse a step that waits. `id` is that approval's own `task_id`."""
        body = await json_of(request, Decision)
        owner = owner or body.owner or ""
        if body.task_id not in (None, id) or body.owner not in (None, owner):
            advice = "Send a decision to /job/{task_id}/approve, with the approval's own task_id."
            raise TaskyardError("invalid_input", f"The body names another task than the address does. {advice}")
        async with gateway.client_for_task(request.state.caller, id, owner) as client:
            result = await client.approve(
                id, body.step, approved=body.approved, reason=body.reason, approval=body.approval, owner=owner or None
            )
        return json_response(result)

    @app.post("/job/{id}/retry", **documented(STARTED, content(Retry), required=False))
    async def retry_task(
        request: Request, id: TaskId, owner: Owner = "", wait: Wait = 0, idempotency_key: IdempotencyKey = ""
    ) -> Response:
        """Start a new task that reuses a finished one's successful steps. Only its own caller can."""
        asked = await json_of(request, Retry)
        async with gateway.client_for_task(request.state.caller, id, owner) as client:
            unless_rejected(await client.get(id, owner=owner or None))
        if owner not in ("", request.state.caller):
            raise TaskyardError("invalid_input", f"Only {owner} can retry that task, since it runs with their scopes.")
        task = {"retry_of": id, "force": asked.force, "from": asked.from_, "set": asked.set_}
        body = encode({name: value for name, value in task.items() if value is not None})
        return await start(gateway, request, body.decode(), wait, idempotency_key)
