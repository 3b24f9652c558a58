"""What the routes for hosting platforms share: error forms, a task's start, and streams."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard_gateway.http.bodies import STREAM_HEADERS

_START_SECONDS = 20


def router(refusal: Callable[[TaskyardError], Response]) -> APIRouter:
    """Its routes give errors in their protocol's own form."""

    class Route(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handled(request: Request) -> Response:
                try:
                    return await handle(request)
                except TaskyardError as error:
                    return refusal(error)

            return handled

    return APIRouter(route_class=Route, include_in_schema=False)


async def start_of(client: AdminClient, task_id: str) -> dict[str, Any]:
    """The data of a task's first event, which is where a replica learns its thread."""
    try:
        async with asyncio.timeout(_START_SECONDS), client.connection.follow(task_id) as news:
            async for item in news:
                if isinstance(item, dict):
                    return dict(item["data"])
    except TimeoutError:
        raise TaskyardError("unavailable", f"No planner has started task {task_id!r} yet.") from None
    raise TaskyardError("not_found", f"Task {task_id!r} was rejected, and never started.")


async def streamed(frames: AsyncGenerator[bytes]) -> Response:
    """An error before the first frame is still an HTTP error."""
    first = await anext(frames, b"")

    async def whole() -> AsyncGenerator[bytes]:
        async with contextlib.aclosing(frames):
            yield first
            async for frame in frames:
                yield frame

    return StreamingResponse(whole(), media_type="text/event-stream", headers=STREAM_HEADERS)
