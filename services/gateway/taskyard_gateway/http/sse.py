"""Server-Sent Events."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from sse_starlette import ServerSentEvent
from starlette.types import Receive, Scope, Send

from taskyard.client.following import Update
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.result import StepNote
from taskyard_gateway.http.waiting import while_connected

KEEP_ALIVE = ServerSentEvent(comment="keep-alive", sep="\n").encode()
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def frame(value: Any, *, event: str | None = None, id: str | None = None) -> bytes:
    return ServerSentEvent(encode(value).decode(), event=event, id=id, sep="\n").encode()


def update_frame(update: Update) -> bytes:
    """An update as REST and the console send it. An event's id is its `seq`, from which a client resumes."""
    if isinstance(update, dict):
        return frame(update, id=str(update["seq"]))
    if isinstance(update, StepNote):
        return frame(update, event="progress")
    return KEEP_ALIVE if update is None else frame({"text": update}, event="text")


async def event_stream(frames: AsyncGenerator[bytes], media_type: str = "text/event-stream; charset=utf-8") -> Response:
    """A response that streams `frames`. It waits for the first, so that an early error is still an HTTP error."""
    if (first := await anext(frames, None)) is None:
        return Response(status_code=204, headers=_HEADERS)  # This status tells an EventSource not to come back.
    return _EventStream(first, frames, media_type)


class _EventStream(StreamingResponse):
    """Used in place of sse-starlette's response, which takes 16 KB more for each of perhaps thousands of streams."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes], media_type: str) -> None:
        self._rest = rest
        super().__init__(self._frames(first), headers=_HEADERS | {"Content-Type": media_type})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._rest):
            await while_connected(receive, self.stream_response(send))

    async def _frames(self, first: bytes) -> AsyncGenerator[bytes]:
        yield first
        with contextlib.suppress(TaskyardError):  # A stream that ends early is what makes a client resume.
            async for each in self._rest:
                yield each
