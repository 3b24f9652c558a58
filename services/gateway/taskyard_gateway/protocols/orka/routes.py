"""Orka's `orka.harness.v1`. Orka's turn is a task, and a frame's `seq` is its event's.

A turn that exists is a 409, and making sure that one is new takes about a second. Its deadline may be seven days
off, and time spent in a wait does not count. Its `authIdentity`, `input.env` and policy references are neither used
nor stored. In brokered mode, a tool whose `brokeredClass` is `read` is read-only, and results are sent to `continue`
on any replica.
"""

import hashlib
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

import msgspec
from fastapi import FastAPI, Request, Response

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.caller_tools import ToolResult
from taskyard.contract.errors import Error
from taskyard.contract.task import MAX_SECONDS, Id
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http import sse
from taskyard_gateway.http.bodies import json_of, json_response, task_in
from taskyard_gateway.http.problems import status_of
from taskyard_gateway.http.waiting import unless_rejected
from taskyard_gateway.protocols.caller_tools import offering, send_result
from taskyard_gateway.protocols.hosting import router_with_errors, start_data
from taskyard_gateway.protocols.orka.frames import frame_of, last_frames, step_of

_VERSION = "orka.harness.v1"
_BROKERED = {"orka-mode": "brokered"}
"""The label by which any replica knows a turn's mode."""
_CAPABILITIES = {
    "protocolVersion": _VERSION,
    "transport": "http+sse",
    "runtimeName": "taskyard",
    "providerKind": "kubernetes-service",
    "toolExecutionModes": ["observed", "brokered"],
    "brokeredToolClasses": ["read", "write", "coordination"],
    "supportsContinuation": True,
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


class _Tool(msgspec.Struct, rename="camel"):
    name: str
    description: str = ""
    brokered_class: str = ""
    parameters: Any = None

    def offered(self) -> dict[str, Any]:
        about = {"name": self.name, "description": self.description, "input_schema": self.parameters}
        return about | {"read_only": self.brokered_class == "read"}


class _Input(msgspec.Struct):
    prompt: str
    tools: list[_Tool] = []


class _StartTurn(_Turn, kw_only=True):
    deadline: Annotated[datetime, msgspec.Meta(tz=True)]
    input: _Input
    mode: Literal["", "observed", "brokered"] = msgspec.field(default="", name="toolExecutionMode")

    def task(self) -> dict[str, Any]:
        if (seconds := (self.deadline - datetime.now(UTC)).total_seconds()) <= 0:
            raise TaskyardError("invalid_input", "The turn's deadline has passed.")
        task = task_in(self.input.prompt)
        if isinstance(budget := task.get("budget") or {}, dict):
            own = budget.get("seconds")
            task["budget"] = budget | {"seconds": min(seconds, own if isinstance(own, int | float) else MAX_SECONDS)}
        if self.mode == "brokered":
            task = offering(task, [tool.offered() for tool in self.input.tools])
            if isinstance(labels := task.get("labels") or {}, dict):
                task["labels"] = labels | _BROKERED
        return task | {"thread_id": self.session}


class _ToolError(msgspec.Struct):
    code: str = ""
    message: str = ""


class _ToolCallResult(msgspec.Struct):
    call: str = msgspec.field(name="toolCallID")
    session: str | None = msgspec.field(default=None, name="runtimeSessionID")
    turn: str | None = msgspec.field(default=None, name="turnID")
    output: Any = msgspec.UNSET
    error: _ToolError | None = None


class _ContinueTurn(_Turn, kw_only=True):
    results: Annotated[list[_ToolCallResult], msgspec.Meta(min_length=1)] = msgspec.field(name="toolResults")

    def results_by_step(self) -> dict[str, ToolResult]:
        found: dict[str, ToolResult] = {}
        for index, given in enumerate(self.results):
            if given.session not in (None, self.session) or given.turn not in (None, self.turn):
                raise TaskyardError("invalid_input", f"toolResults[{index}] has the ids of another turn.")
            if (step := step_of(given.call)) is None or step in found:
                raise TaskyardError("invalid_input", f"toolResults[{index}].toolCallID names no call, or repeats one.")
            if given.error:
                message = ": ".join(filter(None, (given.error.code, given.error.message))) or "Orka gave no cause."
                found[step] = ToolResult(error=Error("tool_failed", message))
            elif given.output is msgspec.UNSET:
                raise TaskyardError("invalid_input", f"toolResults[{index}] needs an output or an error.")
            else:
                found[step] = ToolResult(given.output)
        return found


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
            await _check_ids(client, turn, turn_id)
            await client.cancel(_task_id(turn_id))
        return _reply(turn.ids | {"accepted": True}, 202)

    @routes.post("/v1/turns/{turn_id}/continue")
    async def resume(turn_id: str, request: Request) -> Response:
        turn = await json_of(request, _ContinueTurn)
        results = turn.results_by_step()
        async with gateway.client(request.state.caller) as client:
            await _check_ids(client, turn, turn_id)
            for step, result in results.items():
                await send_result(client, _task_id(turn_id), step, result)
        return _reply(turn.ids | {"accepted": True}, 202)

    @routes.get("/v1/turns/{turn_id}/output")
    async def output() -> Response:
        raise TaskyardError("not_found", "No output is kept apart: the last frame holds the whole result.")

    app.include_router(routes)


def _reply(body: dict[str, Any], status: int = 200) -> Response:
    return json_response({"version": _VERSION, **body}, status)


def _task_id(turn_id: str) -> str:
    return f"orka-{turn_id if len(turn_id) <= 100 else hashlib.sha512(turn_id.encode()).hexdigest()[:120]}"


async def _check_ids(client: AdminClient, turn: _Turn, turn_id: str) -> None:
    if turn.ids != _ids(turn_id, await start_data(client, _task_id(turn_id))):
        raise TaskyardError("invalid_input", "The ids in the body are not those of this turn.")


def _ids(turn_id: str, start: dict[str, Any]) -> dict[str, Any]:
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
        start = await start_data(client, task_id)
        common = {"version": _VERSION, **_ids(turn_id, start), "severity": "info"}
        is_brokered = _BROKERED.items() <= start.get("labels", {}).items()
        yield sse.KEEP_ALIVE
        # Start one event early, since `finish` gives two frames.
        async with client.connection.follow(task_id, after=max(after - 1, 0), text=False) as updates:
            async for event in updates:
                if not isinstance(event, dict):
                    yield sse.KEEP_ALIVE
                    continue
                if event["type"] == "taskyard.finish":
                    frames = list(last_frames(await client.get(task_id), event["seq"] + 1))
                else:
                    frames = [await frame_of(client, event, is_brokered=is_brokered)]
                for seq, frame in enumerate(frames, event["seq"]):
                    if seq > after:
                        yield sse.frame(common | {"seq": seq, "createdAt": event["time"]} | frame)
