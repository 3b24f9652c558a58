"""The routes of a Foundry hosted agent: `/readiness`, `/invocations` and `/responses`."""

import contextlib
import re
import uuid
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response

from taskyard import TaskyardError
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard.contract.manifest import Manifest
from taskyard.contract.result import Result
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response, task_in, text_of
from taskyard_gateway.http.problems import status_of
from taskyard_gateway.http.sse import event_stream
from taskyard_gateway.http.waiting import unless_rejected, while_connected
from taskyard_gateway.protocols.foundry import responses
from taskyard_gateway.protocols.hosting import router_with_errors

_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_INVOCATION, _SESSION = "x-agent-invocation-id", "x-agent-session-id"


class _StoppingError(TaskyardError):
    def __init__(self, task_id: str) -> None:
        super().__init__("unavailable", f"This gateway is stopping. The task goes on, so retrieve {task_id}.")


class _RepeatedError(TaskyardError):
    def __init__(self) -> None:
        message = (
            "The client sent this request again by itself. The first may have started a task, and you may use tools "
            "that are not safe to repeat, so this one was not run. Look in GET /job before you send it anew."
        )
        super().__init__("conflict", message)


async def install(app: FastAPI, gateway: Gateway) -> None:
    routes = router_with_errors(_error_response)

    @routes.get("/readiness")
    async def readiness() -> Response:
        gateway.check_ready()
        return json_response({"status": "healthy"})

    _add_invocations(routes, gateway)
    _add_responses(routes, gateway)
    app.include_router(routes)


def _error_response(error: TaskyardError) -> Response:
    status = status_of(error)
    body = {
        "message": error.message,
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": error.param if isinstance(error, responses.UnsupportedError) else None,
        "code": error.code,
    }
    # The `openai` client would send the request again, and that would be a second task.
    is_final = isinstance(error, _StoppingError | _RepeatedError)
    return json_response({"error": body}, status, {"x-should-retry": "false"} if is_final else None)


async def _ask(gateway: Gateway, client: AdminClient, request: Request, task: dict[str, Any], task_id: str) -> Result:
    asking = client.ask(task, task_id=task_id, traceparent=request.state.traceparent)
    if result := await while_connected(request.receive, asking, gateway.draining):
        return unless_rejected(result)
    await client.submit(task, task_id=task_id, traceparent=request.state.traceparent)  # It may not have been sent.
    if gateway.draining.is_set():
        raise _StoppingError(task_id)
    return Result(task_id=task_id, status="running")


def _add_invocations(routes: APIRouter, gateway: Gateway) -> None:
    def result_response(result: Result, headers: dict[str, str] | None = None) -> Response:
        return json_response(unless_rejected(result), 200 if result.finished else 202, headers)

    @routes.post("/invocations")
    async def invoke(request: Request) -> Response:
        task_id = _checked_id(_INVOCATION, request.headers.get(_INVOCATION) or str(uuid.uuid4()))
        # The same invocation must give the same task, so a new session is named after it.
        session = _checked_id("agent_session_id", request.query_params.get("agent_session_id") or task_id)
        task = task_in(await text_of(request))
        for name in ("message", "input"):
            if "text" not in task and isinstance(task.get(name), str):
                task["text"] = task.pop(name)
        async with gateway.client(request.state.caller) as client:
            result = await _ask(gateway, client, request, {"thread_id": session} | task, task_id)
        return result_response(result, {_INVOCATION: task_id, _SESSION: session})

    @routes.get("/invocations/{task_id}")
    async def invocation(task_id: str, request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return result_response(await client.get(task_id))

    @routes.post("/invocations/{task_id}/cancel")
    async def cancel_invocation(task_id: str, request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return result_response(await client.cancel(task_id))


def _checked_id(name: str, value: str) -> str:
    if not _ID.fullmatch(value):
        raise TaskyardError("invalid_input", f"{name} may have up to 128 letters, digits and any of _ . : -")
    return value


async def _refuse_unsafe_retry(client: AdminClient, request: Request) -> None:
    """Refuse a request that an OpenAI client has retried by itself, if this caller's tools could repeat an effect.

    Those clients count their tries, but send no id by which to find the first try's task.
    """
    if request.headers.get("x-stainless-retry-count", "0") != "0":
        tools = (
            tool for each in await client.capabilities() for tool in msgspec.convert(each["tools"], list[Manifest])
        )
        if any(tool.writes or not tool.idempotent for tool in tools):
            raise _RepeatedError


def _add_responses(routes: APIRouter, gateway: Gateway) -> None:
    async def events(
        request: Request, response_id: str, task: dict[str, Any] | None = None, after: int = -1
    ) -> AsyncGenerator[bytes]:
        async with gateway.client(request.state.caller) as client:
            trace = request.state.traceparent
            submit = partial(client.submit, task, task_id=response_id, traceparent=trace) if task else None
            async with contextlib.aclosing(responses.events(client, response_id, submit, after)) as frames:
                async for frame in frames:
                    yield frame

    @routes.post("/responses")
    async def create(request: Request) -> Response:
        body = await responses.CreateResponse.read(request)
        response_id = responses.new_id(background=bool(body.background))
        async with gateway.client(request.state.caller) as client:
            await _refuse_unsafe_retry(client, request)
            task = await body.task(client, response_id)
            if body.stream:
                return await event_stream(events(request, response_id, task))
            if not body.background:
                return json_response(responses.response_of(await _ask(gateway, client, request, task, response_id)))
            await client.submit(task, task_id=response_id, traceparent=request.state.traceparent)
            try:
                result = await client.get(response_id)
            except UnavailableError:
                result = Result(task_id=response_id, status="running", waiting_for="planner")
        return json_response(responses.response_of(result))

    @routes.get("/responses/{response_id}")
    async def retrieve(
        response_id: str, request: Request, *, stream: bool = False, starting_after: int = -1
    ) -> Response:
        responses.checked_id(response_id)
        if starting_after >= 0 and not responses.in_background(response_id):
            raise responses.UnsupportedError("starting_after", "Only a background response's stream can be resumed.")
        if stream:
            return await event_stream(events(request, response_id, after=starting_after))
        async with gateway.client(request.state.caller) as client:
            return json_response(responses.response_of(await client.get(response_id)))

    @routes.post("/responses/{response_id}/cancel")
    async def cancel(response_id: str, request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(responses.response_of(await client.cancel(responses.checked_id(response_id))))

    @routes.delete("/responses/{response_id}")
    @routes.get("/responses/{response_id}/input_items")
    async def unsupported() -> Response:
        message = "A response cannot be deleted, nor its input listed. It expires with its task, and the audit stays."
        raise TaskyardError("invalid_input", message)
