"""The routes from which the console draws a task. A planner folds its events, and these pass the parts on."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import FastAPI, Request, Response

from taskyard.client.admin import AdminClient
from taskyard.contract.result import UNFINISHED
from taskyard_gateway.console.markdown import tree_of
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response
from taskyard_gateway.http.sse import event_stream, frame, update_frame

_LEAST_PAUSE_SECONDS = 0.15
_PAUSE_FACTOR = 4
"""A stream pauses for this many times as long as its last overview took, so that it cannot keep a planner busy."""


def install(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/console-api/outline", include_in_schema=False)
    async def outline(
        request: Request,
        task_id: str,
        part: str,
        owner: str = "",
        step: str = "",
        status: str | None = None,
        offset: int = 0,
        whole: bool = False,
    ) -> Response:
        """One part of a task, as the planner's verb `outline` gives it."""
        async with gateway.client_for_task(request.state.caller, task_id, owner) as client:
            asked = {"part": part, "step": step, "status": status, "offset": offset, "whole": whole}
            return json_response(await _outline(client, task_id, owner, **asked))

    @app.get("/console-api/answer", include_in_schema=False)
    async def answer_tree(request: Request, task_id: str, owner: str = "") -> Response:
        async with gateway.client_for_task(request.state.caller, task_id, owner) as client:
            overview = await _outline(client, task_id, owner)
        return json_response(await asyncio.to_thread(tree_of, overview["result"]["answer"]))

    @app.get("/console-api/stream", include_in_schema=False)
    async def stream(request: Request, task_id: str, owner: str = "") -> Response:
        """The task's overview, now and as it changes. Between those come notes of progress and pieces of an answer."""

        async def frames() -> AsyncGenerator[bytes]:
            async with (
                gateway.client_for_task(request.state.caller, task_id, owner) as client,
                contextlib.aclosing(_overviews(client, task_id, owner)) as overviews,
            ):
                async for each in overviews:
                    yield each

        return await event_stream(frames())


async def _outline(client: AdminClient, task_id: str, owner: str, **asked: Any) -> Any:
    return await client.connection.request("outline", task_id=task_id, owner=owner or None, **asked)


async def _overviews(client: AdminClient, task_id: str, owner: str) -> AsyncGenerator[bytes]:
    """An event only says that the overview is out of date, so a burst of them costs one."""
    overview = await _outline(client, task_id, owner)
    yield frame(overview)
    if overview["result"]["status"] not in UNFINISHED:
        return
    not_before = 0.0
    async with client.connection.follow(task_id, after=overview["seq"], owner=owner or None, notes=True) as updates:
        async for update in updates:
            if not isinstance(update, dict):
                yield update_frame(update)
            elif update["seq"] > overview["seq"]:
                await asyncio.sleep(not_before - time.monotonic())
                asked_at = time.monotonic()
                overview = await _outline(client, task_id, owner)
                not_before = time.monotonic() + max(_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - asked_at))
                yield frame(overview)
    if overview["result"]["status"] in UNFINISHED:
        yield frame(await _outline(client, task_id, owner))  # A task that is rejected ends with no event.
