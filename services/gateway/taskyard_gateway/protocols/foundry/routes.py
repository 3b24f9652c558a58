"""The routes of a Foundry hosted agent: `/readiness`, `/invocations` and `/responses`.

An invocation's body is text or a task in JSON, where `message` or `input` may stand for `text`, and the query
`agent_session_id` is its thread. It answers 200 once the task has ended, and 202 if it waits. Errors have OpenAI's
form, but for those that come before a route, such as a failed login. `x-agent-user-id` is ignored, since any client
can send it.
"""

import contextlib
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response

from taskyard import TaskyardError
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard.client.sending import identified
from taskyard.contract.manifest import Manifest
from taskyard.contract.result import Result
from taskyard_gateway.gateway import DrainingError, Gateway
from taskyard_gateway.http.bodies import json_response, task_in, text_of
from taskyard_gateway.http.problems import status_of
from taskyard_gateway.http.sse import event_stream
from taskyard_gateway.http.waiting import unless_rejected, while_connected
from taskyard_gateway.protocols.foundry import notes, responses
from taskyard_gateway.protocols.foundry.ids import ResponseId
from taskyard_gateway.protocols.foundry.requests import CreateResponse, UnsupportedError
from taskyard_gateway.protocols.foundry.sessions import SESSION_HEADER, checked_id, container_session, session_of
from taskyard_gateway.protocols.hosting import router_with_errors
from taskyard_gateway.protocols.pauses import is_long_pause, needs_person
from taskyard_gateway.protocols.steps import follow_steps

_INVOCATION = "x-agent-invocation-id"

_Begin = Callable[[AdminClient], Awaitable[object]]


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
        "param": error.param if isinstance(error, UnsupportedError) else None,
        "code": error.code,
    }
    # The `openai` client would send the request again, and that would be a second task.
    is_final = isinstance(error, _StoppingError | _RepeatedError)
    return json_response({"error": body}, status, {"x-should-retry": "false"} if is_final else None)


async def _settle(
    gateway: Gateway, client: AdminClient, request: Request, task_id: str, name: str, sent: dict[str, Any] | None = None
) -> Result:
    """Wait until a task ends, needs someone, or pauses for long. `name` is what the client would retrieve it by.

    With `sent`, it raises if the id turns out to belong to a task with another body.
    """

    async def follow() -> Result | None:
        unchecked = sent and msgspec.Raw(identified(sent, task_id)[1])
        async with contextlib.aclosing(follow_steps(client, task_id, None, stops_at=_is_settled)) as updates:
            async for item in updates:
                if item is not None and unchecked:
                    await client.connection.request("get", task_id=task_id, sent=unchecked)
                    unchecked = None
                if isinstance(item, Result):
                    return unless_rejected(item)
        return None

    with contextlib.suppress(DrainingError):
        if result := await while_connected(request.receive, follow(), gateway.draining):
            return result
    if gateway.draining.is_set():
        raise _StoppingError(name)
    return Result(task_id=task_id, status="running")


def _is_settled(result: Result) -> bool:
    return needs_person(result) or is_long_pause(result)


def _add_invocations(routes: APIRouter, gateway: Gateway) -> None:
    def result_response(result: Result, session: str) -> Response:
        headers = {_INVOCATION: quote(result.task_id, safe=":")} | ({SESSION_HEADER: session} if session else {})
        return json_response(unless_rejected(result), 200 if result.finished else 202, headers)

    def session_in(request: Request) -> str:
        session = request.query_params.get("agent_session_id")
        return checked_id("agent_session_id", session) if session else container_session()

    @routes.post("/invocations")
    async def invoke(request: Request) -> Response:
        task_id = checked_id(_INVOCATION, request.headers.get(_INVOCATION) or str(uuid.uuid4()))
        # The same invocation must give the same task, so a new session is named after it.
        session = session_in(request) or task_id
        task = task_in(await text_of(request))
        for name in ("message", "input"):
            if "text" not in task and isinstance(task.get(name), str):
                task["text"] = task.pop(name)
        task = {"thread_id": session} | task
        async with gateway.client(request.state.caller) as client:
            await client.submit(task, task_id=task_id, traceparent=request.state.traceparent)
            sent = task if request.headers.get(_INVOCATION) else None
            result = await _settle(gateway, client, request, task_id, task_id, sent)
        return result_response(result, session)

    @routes.get("/invocations/{task_id}")
    async def invocation(task_id: str, request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            return result_response(await client.get(task_id), session_in(request))

    @routes.post("/invocations/{task_id}/cancel")
    async def cancel_invocation(task_id: str, request: Request) -> Response:
        session = session_in(request)
        async with gateway.client(request.state.caller) as client:
            return result_response(await client.cancel(task_id), session)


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


async def _prepare(client: AdminClient, request: Request, body: CreateResponse) -> tuple[ResponseId, _Begin]:
    """The id of the response that a request asks for, and the call that sets its task going."""
    trace = request.state.traceparent
    if body.answers_calls:  # This is safe to repeat, since the ids of the calls name their task.
        answered = await body.answered_response(client)
        response_id = body.applied_to(answered.next(background=bool(body.background)))
        if response_id.given:
            await notes.point_to(client, response_id, trace)
        return response_id, partial(body.send_outputs, answered=answered)
    await _refuse_unsafe_retry(client, request)
    response_id, task = await body.new_task(client)
    return response_id, partial(notes.submit, response_id=response_id, task=task, traceparent=trace)


def _in_session(response_id: ResponseId, response: Response) -> Response:
    response.headers[SESSION_HEADER] = session_of(response_id)
    return response


def _add_responses(routes: APIRouter, gateway: Gateway) -> None:
    async def events(
        request: Request, response_id: ResponseId, begin: _Begin | None = None, after: int = -1
    ) -> AsyncGenerator[bytes]:
        async with gateway.client(request.state.caller) as client:
            stream = responses.events(client, response_id, partial(begin, client) if begin else None, after)
            async with contextlib.aclosing(stream) as frames:
                async for frame in frames:
                    yield frame

    @routes.post("/responses")
    async def create(request: Request) -> Response:
        body = await CreateResponse.read(request)
        async with gateway.client(request.state.caller) as client:
            response_id, begin = await _prepare(client, request, body)
            if body.stream:
                return _in_session(response_id, await event_stream(events(request, response_id, begin)))
            await begin(client)
            if not body.background:
                result = await _settle(gateway, client, request, response_id.task_id, str(response_id))
                if not response_id.has_tools:
                    return _in_session(response_id, json_response(responses.response_of(response_id, result)))
            try:
                response = await responses.retrieve(client, response_id)
            except UnavailableError:
                result = Result(task_id=response_id.task_id, status="running", waiting_for="planner")
                response = responses.response_of(response_id, result)
        return _in_session(response_id, json_response(response))

    @routes.get("/responses/{response_id}")
    async def retrieve(
        response_id: str, request: Request, *, stream: bool = False, starting_after: int = -1
    ) -> Response:
        async with gateway.client(request.state.caller) as client:
            wanted = await notes.find(client, response_id)
            if starting_after >= 0 and not wanted.in_background:
                raise UnsupportedError("starting_after", "Only a background response's stream can be resumed.")
            if wanted.round or not stream:  # Only the journal tells whether a task has had so many responses.
                response = await responses.retrieve(client, wanted)
                if not stream:
                    return _in_session(wanted, json_response(response))
        return _in_session(wanted, await event_stream(events(request, wanted, after=starting_after)))

    @routes.post("/responses/{response_id}/cancel")
    async def cancel(response_id: str, request: Request) -> Response:
        async with gateway.client(request.state.caller) as client:
            wanted = await notes.find(client, response_id)
            await client.cancel(wanted.task_id)
            return _in_session(wanted, json_response(await responses.retrieve(client, wanted)))

    @routes.delete("/responses/{response_id}")
    @routes.get("/responses/{response_id}/input_items")
    async def unsupported() -> Response:
        message = "A response cannot be deleted, nor its input listed. It expires with its task, and the audit stays."
        raise TaskyardError("invalid_input", message)
