"""Orka's `orka.harness.v1`, in observed mode. Orka's turn is a task, and a frame's `seq` is its event's."""

import hashlib
from collections.abc import AsyncGenerator, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

import msgspec
from fastapi import FastAPI, Request, Response

from taskyard import Event, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_SECONDS, Id
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http import sse
from taskyard_gateway.http.bodies import json_of, json_response, task_in
from taskyard_gateway.http.problems import status_of
from taskyard_gateway.http.waiting import unless_rejected
from taskyard_gateway.protocols.hosting import router_with_errors, start_data

_VERSION = "orka.harness.v1"
_OBSERVED_ONLY = "Brokered mode is not supported: Taskyard runs its own tools. Use toolExecutionMode observed."
_CAPABILITIES = {
    "protocolVersion": _VERSION,
    "transport": "http+sse",
    "runtimeName": "taskyard",
    "providerKind": "kubernetes-service",
    "toolExecutionModes": ["observed"],
    "supportsCancel": True,
    "supportsRuntimeSessions": True,
}


class _Turn(msgspec.Struct):
    version: Literal["orka.harness.v1"]
    session: Id = msgspec.field(name="runtimeSessionID")
    turn: Annotated[str, msgspec.Meta(pattern=r"\A(?!\.\.?\Z)[^/]{1,1024}\Z")] = msgspec.field(name="turnID")
    correlation: Id = msgspec.field(name="correlationID")

    @property
    def ids(self) -> dict[str, Any]:
        return {"runtimeSessionID": self.session, "turnID": self.turn, "correlationID": self.correlation}


class _Input(msgspec.Struct):
    prompt: str


class _StartTurn(_Turn, kw_only=True):
    deadline: Annotated[datetime, msgspec.Meta(tz=True)]
    input: _Input
    mode: Literal["", "observed", "brokered"] = msgspec.field(default="", name="toolExecutionMode")

    def task(self) -> dict[str, Any]:
        if self.mode == "brokered":
            raise TaskyardError("invalid_input", _OBSERVED_ONLY)
        if (seconds := (self.deadline - datetime.now(UTC)).total_seconds()) <= 0:
            raise TaskyardError("invalid_input", "The turn's deadline has passed.")
        task = task_in(self.input.prompt)
        if isinstance(budget := task.get("budget") or {}, dict):
            own = budget.get("seconds")
            task["budget"] = budget | {"seconds": min(seconds, own if isinstance(own, int | float) else MAX_SECONDS)}
        return task | {"thread_id": self.session}


async def install(app: FastAPI, gateway: Gateway) -> None:
    if not gateway.settings.orka:
        return
    routes = router_with_errors(lambda error: _reply({"error": error.message, "code": error.code}, status_of(error)))

    @routes.get("/v1/health")
    async def health() -> Response:
        gateway.check_ready()
        return _reply({"status": "ok", "ready": True, "checkedAt": datetime.now(UTC)})

    @routes.get("/v1/capabilities")
    async def capabilities() -> Response:
        return _reply(_CAPABILITIES | {"maxConcurrentTurns": gateway.settings.max_queued_tasks})

    @routes.post("/v1/turns")
    async def start(request: Request) -> Response:
        turn = await json_of(request, _StartTurn)
        task, task_id = turn.task(), _task_id(turn.turn)
        async with gateway.client(request.state.caller) as client:
            if await _exists(client, task_id):
                raise TaskyardError("conflict", "turn already exists")  # Orka looks for these words.
            correlation, trace = quote(turn.correlation, safe=":/"), request.state.traceparent
            try:
                await client.submit(task, task_id=task_id, correlation_id=correlation, traceparent=trace)
                unless_rejected(await client.get(task_id))
            except TaskyardError as error:
                if error.code != "overloaded":
                    raise
                raise TaskyardError("rate_limited", error.message) from None
        path = f"/v1/turns/{quote(turn.turn, safe='')}/events"
        return _reply(turn.ids | {"accepted": True, "eventStreamPath": path}, 202)

    @routes.get("/v1/turns/{turn_id}/events")
    async def events(turn_id: str, request: Request) -> Response:
        if not (after := request.query_params.get("afterSeq") or "0").isdecimal() or len(after) > 19:
            raise TaskyardError("invalid_input", "afterSeq must be a frame's seq, or 0.")
        return await sse.event_stream(_stream(gateway, request.state.caller, turn_id, int(after)))

    @routes.post("/v1/turns/{turn_id}/cancel")
    async def cancel(turn_id: str, request: Request) -> Response:
        turn = await json_of(request, _Turn)
        async with gateway.client(request.state.caller) as client:
            if turn.ids != await _ids(client, turn_id):
                raise TaskyardError("invalid_input", "The ids in the body are not those of this turn.")
            await client.cancel(_task_id(turn_id))
        return _reply(turn.ids | {"accepted": True}, 202)

    @routes.post("/v1/turns/{turn_id}/continue")
    async def resume() -> Response:
        raise TaskyardError("invalid_input", _OBSERVED_ONLY)

    @routes.get("/v1/turns/{turn_id}/output")
    async def output() -> Response:
        raise TaskyardError("not_found", "No output is kept apart: the last frame holds the whole result.")

    app.include_router(routes)


def _reply(body: dict[str, Any], status: int = 200) -> Response:
    return json_response({"version": _VERSION, **body}, status)


def _task_id(turn_id: str) -> str:
    return f"orka-{turn_id if len(turn_id) <= 100 else hashlib.sha512(turn_id.encode()).hexdigest()[:120]}"


async def _ids(client: AdminClient, turn_id: str) -> dict[str, Any]:
    start = await start_data(client, _task_id(turn_id))
    return _Turn("orka.harness.v1", start.get("thread_id", ""), turn_id, unquote(start["correlation_id"])).ids


async def _exists(client: AdminClient, task_id: str) -> bool:
    try:
        return (await client.get(task_id)).status != "rejected"
    except TaskyardError as error:
        if error.code != "not_found":
            raise
        return False


async def _stream(gateway: Gateway, caller: str, turn_id: str, after: int) -> AsyncGenerator[bytes]:
    """A turn's frames. If the mesh or this replica goes away they end early, and Orka resumes with `afterSeq`."""
    task_id = _task_id(turn_id)
    async with gateway.client(caller) as client:
        common = {"version": _VERSION, **await _ids(client, turn_id), "severity": "info"}
        yield sse.KEEP_ALIVE
        # Start one event early, since `finish` gives two frames.
        async with client.connection.follow(task_id, after=max(after - 1, 0), text=False) as updates:
            async for event in updates:
                if not isinstance(event, dict):
                    yield sse.KEEP_ALIVE
                    continue
                last = event["type"] == "taskyard.finish"
                frames = _last_frames(await client.get(task_id), event["seq"] + 1) if last else [_frame(event)]
                for seq, frame in enumerate(frames, event["seq"]):
                    if seq > after:
                        yield sse.frame(common | {"seq": seq, "createdAt": event["time"]} | frame)


def _frame(event: Event) -> dict[str, Any]:
    kind, step = event["type"].removeprefix("taskyard."), event["data"].get("step")
    frame: dict[str, Any] = {"type": "RuntimeLog", "summary": f"{kind} {step}" if step else kind}
    if event["type"] == "taskyard.start":
        return frame | {"type": "TurnStarted", "content": {"task_id": event["subject"]}}
    if event["type"] == "taskyard.approval_required":
        asked = {"approvalID": f"{step}:{event['seq']}", "content": {"approvals": event["data"]["approvals"]}}
        return frame | {"type": "ApprovalRequested", "severity": "warning"} | asked
    if (event["type"] == "taskyard.dispatch" or event["type"] == "taskyard.observe") and event["data"].get("tool"):
        frame |= {"toolName": event["data"]["tool"], "toolCallID": f"{step}:{event['data']['attempt']}"}
        if event["type"] == "taskyard.dispatch":
            return frame | {"type": "ToolCallRequested", "content": event["data"].get("input")}
        frame |= {"type": "ToolResultReceived", "content": event["data"].get("output")}
    return frame | ({"severity": "warning", "error": error} if (error := event["data"].get("error")) else {})


def _last_frames(result: Result, last: int) -> Iterator[dict[str, Any]]:
    about = {"status": result.status, "warnings": result.warnings, "trace_id": result.trace_id, "demo": result.demo}
    yield {"type": "RuntimeOutput", "summary": "answer", "contentText": result.answer, "content": about}
    if result.status == "cancelled":
        yield {"type": "TurnCancelled", "summary": result.status}
    elif result.status in ("partial", "failed") and result.error:
        failed = {"reason": result.error.code, "message": result.error.message}
        yield {"type": "TurnFailed", "summary": result.status, "severity": "error", "failed": failed}
    else:
        completed = {"result": result.answer, "finalEventSeq": last}
        yield {"type": "TurnCompleted", "summary": result.status, "completed": completed}
