"""What the routes for hosting platforms share: a prompt as a task, bodies, error forms, and streams."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from taskyard import Client, TaskyardError
from taskyard.contract import Result
from taskyard_gateway.following import follow

T = TypeVar("T")

KEEP_ALIVE = b": keep-alive\n\n"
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


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def decoded(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise TaskyardError("invalid_input", f"The JSON cannot be read: {error}.") from None


def task_in(prompt: str) -> dict[str, Any]:
    """As on NATS, text that starts with `{` is a task in JSON."""
    text = prompt.lstrip("\ufeff").strip()
    return decoded(text.encode(), dict[str, Any]) if text.startswith("{") else {"text": text}


def accepted(result: Result) -> Result:
    if result.status == "rejected" and result.error:
        raise TaskyardError(result.error.code, result.error.message)
    return result


async def start_of(client: Client, task_id: str) -> dict[str, Any]:
    """The data of a task's first event, which is where a replica learns its thread."""
    try:
        async with asyncio.timeout(_START_SECONDS), contextlib.aclosing(follow(client, task_id)) as news:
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

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(whole(), media_type="text/event-stream", headers=headers)
