"""AG-UI at `POST /agui`. A user's message is a task, whose id follows from the message, so no run is remembered."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from taskyard import TaskyardError
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import KEEP_ALIVE, STREAM_HEADERS, json_of
from taskyard_gateway.protocols.agui.events import RunEvents
from taskyard_gateway.protocols.agui.runs import RunTask, task_of_run
from taskyard_gateway.protocols.steps import progress


async def install(app: FastAPI, gateway: Gateway) -> None:
    @app.post("/agui", include_in_schema=False)
    async def agui(request: Request) -> StreamingResponse:
        try:  # FastAPI would read it only under a JSON Content-Type.
            run = core.RunAgentInput.model_validate(await json_of(request, dict[str, Any]))
        except ValidationError as error:
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()[:5])
            raise TaskyardError("invalid_input", " ".join(causes)) from None
        if not (run.thread_id + run.run_id).isprintable():
            raise TaskyardError("invalid_input", "threadId and runId may hold only printable characters.")
        async with gateway.client(request.state.caller) as client:
            turn = await task_of_run(client, run)
        return StreamingResponse(frames(run, turn, request), media_type="text/event-stream", headers=STREAM_HEADERS)

    async def frames(run: core.RunAgentInput, turn: RunTask, request: Request) -> AsyncIterator[str]:
        frame, telling = EventEncoder().encode, RunEvents(run, turn.task_id)

        async def begin() -> None:
            """Once the task is listened to, so that no word of the answer that follows is missed."""
            if turn.task:
                await client.submit(turn.task, task_id=turn.task_id, traceparent=request.state.traceparent)

        yield frame(core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id))
        try:
            async with (
                gateway.client(request.state.caller) as client,
                contextlib.aclosing(progress(client, turn.task_id, begin, turn.decided)) as news,
            ):
                async for item in news:
                    if text := KEEP_ALIVE.decode() if item is None else "".join(map(frame, telling.of(item))):
                        yield text
        except TaskyardError as error:
            yield frame(core.RunErrorEvent(message=error.message, code=error.code))
