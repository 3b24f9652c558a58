"""AG-UI at `POST /agui`. A user's message is a task whose id is derived from it, so the gateway stores no run."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI, Request, Response
from pydantic import ValidationError

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.errors import Error
from taskyard.contract.result import Result, StepNote, rejected
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_of
from taskyard_gateway.http.sse import KEEP_ALIVE, event_stream
from taskyard_gateway.protocols.agui.events import TaskEvents
from taskyard_gateway.protocols.agui.runs import RunTask, tasks_of_run
from taskyard_gateway.protocols.pauses import is_long_pause, needs_person
from taskyard_gateway.protocols.steps import StepEvent, follow_steps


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
            tasks = await tasks_of_run(client, run)
        return await event_stream(frames(run, tasks, request))

    async def frames(run: core.RunAgentInput, tasks: list[RunTask], request: Request) -> AsyncGenerator[bytes]:
        shown = [TaskEvents(run, run_task) for run_task in tasks]
        yield _frame(core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id))
        try:
            async with gateway.client(request.state.caller) as client:
                for run_task, events in zip(tasks, shown, strict=True):
                    following = _follow(client, run_task, request, is_last=run_task is tasks[-1])
                    async with contextlib.aclosing(following) as updates:
                        async for item in updates:
                            if chunk := KEEP_ALIVE if item is None else b"".join(map(_frame, events.of(item))):
                                yield chunk
            # A run has one outcome. If two tasks wait for the client, a later run shows what the second needs.
            closing = next((events for events in shown if events.waits_for_client), shown[-1])
            yield b"".join(map(_frame, closing.end_run()))
        except TaskyardError as error:
            yield _frame(core.RunErrorEvent(message=error.message, code=error.code))


async def _follow(
    client: AdminClient, run_task: RunTask, request: Request, *, is_last: bool
) -> AsyncGenerator[StepEvent | StepNote | str | Result | None]:
    """A task's updates. A long pause does not hold up the message that came after it."""

    async def submit() -> None:
        if run_task.task:
            await client.submit(run_task.task, task_id=run_task.task_id, traceparent=request.state.traceparent)

    def stops_at(result: Result) -> bool:
        return needs_person(result) or (not is_last and is_long_pause(result))

    if run_task.ended:
        yield run_task.ended
        return
    following = follow_steps(client, run_task.task_id, submit, run_task.decided, stops_at=stops_at)
    try:
        async with contextlib.aclosing(following) as updates:
            async for item in updates:
                yield item
    except TaskyardError as error:
        if error.code != "too_large":
            raise
        yield rejected(run_task.task_id, Error(error.code, error.message))


def _frame(event: core.BaseEvent) -> bytes:
    return EventEncoder().encode(event).encode()
