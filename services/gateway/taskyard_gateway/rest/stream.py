"""A task's events as Server-Sent Events."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import Response
from starlette.types import Receive, Scope, Send

from taskyard.errors import TaskyardError
from taskyard.following import Item
from taskyard.messages import encode

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class EventStream(Response):
    """The status waits for the first item, so that a task that is not found is a 404. It stops if the client goes."""

    def __init__(self, items: contextlib.AbstractAsyncContextManager[AsyncIterator[Item]]) -> None:
        super().__init__()
        self._items = items

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def listen() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        writing, listening = asyncio.create_task(self._write(send)), asyncio.create_task(listen())
        try:
            await asyncio.wait([writing, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            listening.cancel()
            writing.cancel()
            await asyncio.wait([writing])
        if not writing.cancelled():
            writing.result()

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


def _frame(item: Item) -> bytes:
    if item is None:
        return b": \n\n"
    if isinstance(item, str):
        return b"event: text\ndata: %b\n\n" % encode({"text": item})
    return b"id: %d\ndata: %b\n\n" % (item["seq"], encode(item))
