"""AG-UI at `POST /agui`. A user's message is a task whose id is derived from it, so the gateway stores no run."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI, Request, Response
from pydantic import ValidationError

from taskyard import TaskyardError
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of
from taskyard_gateway.http.sse import KEEP_ALIVE, event_stream
from taskyard_gateway.protocols.agui.events import RunEvents
from taskyard_gateway.protocols.agui.runs import RunTask, task_of_run
from taskyard_gateway.protocols.steps import follow_steps


async def install(app: FastAPI, gateway: Gateway) -> None:
    @app.post("/agui", include_in_schema=False)
    async def agui(request: Request) -> Response:
        try:  # FastAPI would read it only under a JSON Content-Type.
            run = core.RunAgentInput.model_validate(await json_of(request, dict[str, Any]))
        except ValidationError as error:
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()[:5])
            raise TaskyardError("invalid_input", " ".join(causes)) from None
        if not (run.thread_id + run.run_id).isprintable():
            raise TaskyardError("invalid_input", "threadId and runId may hold only printable characters.")
        async with gateway.client(request.state.caller) as client:
            run_task = await task_of_run(client, run)
        return await event_stream(frames(run, run_task, request))

    async def frames(run: core.RunAgentInput, run_task: RunTask, request: Request) -> AsyncGenerator[bytes]:
        events = RunEvents(run, run_task.task_id)

        async def submit() -> None:
            if run_task.task:
                await client.submit(run_task.task, task_id=run_task.task_id, traceparent=request.state.traceparent)

        yield _frame(core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id))
        try:
            async with (
                gateway.client(request.state.caller) as client,
                contextlib.aclosing(follow_steps(client, run_task.task_id, submit, run_task.decided)) as updates,
            ):
                async for item in updates:
                    if chunk := KEEP_ALIVE if item is None else b"".join(map(_frame, events.of(item))):
                        yield chunk
        except TaskyardError as error:
            yield _frame(core.RunErrorEvent(message=error.message, code=error.code))


def _frame(event: core.BaseEvent) -> bytes:
    return EventEncoder().encode(event).encode()
