"""A task's events as Server-Sent Events."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from taskyard.client.following import Update
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard_gateway.http.bodies import KEEP_ALIVE, STREAM_HEADERS
from taskyard_gateway.http.waiting import while_connected

_HEADERS = Headers({"Content-Type": "text/event-stream", **STREAM_HEADERS}).raw


class EventStream(Response):
    """The status waits for the first item, so that a task that is not found is a 404. It stops if the client goes."""

    def __init__(self, items: contextlib.AbstractAsyncContextManager[AsyncIterator[Update]]) -> None:
        super().__init__()
        self._items = items

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self._write(send))

    async def _write(self, send: Send) -> None:
        started = False
        try:
            async with self._items as items:
                async for item in items:
                    if not started:
                        started = True
                        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                    await send({"type": "http.response.body", "body": _frame(item), "more_body": True})
        except TaskyardError:
            if not started:  # Later, ending short of `finish` is what makes a client come back.
                raise
        if not started:  # Nothing is left, and this status tells an EventSource to stop.
            await send({"type": "http.response.start", "status": 204, "headers": _HEADERS[1:]})
        await send({"type": "http.response.body"})


def _frame(item: Update) -> bytes:
    if item is None:
        return KEEP_ALIVE
    if isinstance(item, str):
        return b"event: text\ndata: %b\n\n" % encode({"text": item})
    return b"id: %d\ndata: %b\n\n" % (item["seq"], encode(item))
