"""The console's static files, and the routes that it needs beyond REST."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response

from taskyard import TaskyardError
from taskyard_gateway.console.events import EventReader
from taskyard_gateway.console.markdown import tree_of
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.http.bodies import json_response
from taskyard_gateway.http.sse import KEEP_ALIVE, event_stream, update_frame

_EVENTS_A_TURN = 200
_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`, which trusts the machine's own table.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def install(app: FastAPI, gateway: Gateway) -> None:
    files = {
        path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in _STATIC.rglob("*") if path.suffix in _TYPES
    }
    page = files.pop("index.html")  # Its links are relative to the root.

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def index(request: Request) -> Response:
        return _file(request, page, ".html")

    @app.api_route("/console/{name:path}", methods=["GET", "HEAD"], include_in_schema=False)
    async def static(name: str, request: Request) -> Response:
        if name not in files:
            raise TaskyardError("not_found", f"The console is at /, and has no file {name[:100]!r}.")
        return _file(request, files[name], Path(name).suffix)

    # Everything under /console/ is open, and these need a login.
    @app.get("/console-api/answer", include_in_schema=False)
    async def answer_tree(request: Request, task_id: str, owner: str = "") -> Response:
        async with gateway.client_for_task(request.state.caller, task_id, owner) as client:
            result = await client.get(task_id, owner=owner or None)
        return json_response(await asyncio.to_thread(tree_of, result.answer))

    @app.get("/console-api/history", include_in_schema=False)
    async def history(request: Request, task_id: str, owner: str = "") -> Response:
        """As `GET /job/{id}?events=true`, and each event has the additions of `EventReader`."""
        async with gateway.client_for_task(request.state.caller, task_id, owner) as client:
            found = await client.history(task_id, owner=owner or None)
        reader, events = EventReader(partial(read_as, owner or request.state.caller)), []
        for event in found["events"]:
            events.append({**event, **await reader.additions(event)})
            if len(events) % _EVENTS_A_TURN == 0:
                await asyncio.sleep(0)  # A long loop's events must not hold up other requests.
        return json_response({**found, "events": events})

    @app.get("/console-api/stream", include_in_schema=False)
    async def stream(request: Request, task_id: str, owner: str = "", after: int = 0) -> Response:
        """The events above `after`, with the same additions. Those before are read too, since the fold needs them."""

        async def frames() -> AsyncGenerator[bytes]:
            reader = EventReader(partial(read_as, owner or request.state.caller))
            async with (
                gateway.client_for_task(request.state.caller, task_id, owner) as client,
                client.connection.follow(task_id, owner=owner or None, notes=True) as updates,
            ):
                async for update in updates:
                    if not isinstance(update, dict):
                        yield update_frame(update)
                        continue
                    additions = await reader.additions(update)
                    if update["seq"] > after:
                        yield update_frame(update, **additions)
                    elif update["seq"] % _EVENTS_A_TURN == 1:
                        yield KEEP_ALIVE

        return await event_stream(frames())

    async def read_as(owner: str, ref: Mapping[str, Any]) -> bytes:
        """Only its owner may read a large value. The reference is from an event that the caller was allowed to see."""
        async with gateway.client(owner) as client:
            return await client.read(ref)

    @app.get("/console-api/audit", include_in_schema=False)
    async def audit(request: Request, again: bool = False) -> Response:
        async with gateway.client(request.state.caller) as client:
            return json_response(await client.audit(verify=True, again=again or None))


def _file(request: Request, content: bytes, suffix: str) -> Response:
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, media_type=_TYPES[suffix], headers=headers)
