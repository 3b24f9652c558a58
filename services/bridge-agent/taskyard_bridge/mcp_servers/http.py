"""The HTTP clients for MCP's two transports. They keep the status of a refusal, which the SDK would not pass on."""

import contextlib
import io
import json
from typing import Any

import httpx2
from mcp import types

from taskyard_bridge import wire
from taskyard_bridge.auth import Credentials
from taskyard_bridge.mcp_servers.replies import Replies
from taskyard_bridge.remote import as_lost


class StreamableClient(httpx2.AsyncClient):
    def __init__(self, credentials: Credentials) -> None:
        super().__init__(**credentials.client_options())
        self.status = 0
        """That of the last POST."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if request.method != "POST":
            return response
        self.status = response.status_code
        kind = response.headers.get("Content-Type", "").lower()
        if response.status_code == 200 and not kind.startswith(("application/json", "text/event-stream")):
            await response.aclose()
            error = {"code": types.PARSE_ERROR, "message": f"it answered with {kind or 'no content type'}, not JSON"}
        # The SDK reads a 404 itself, as a session that has ended.
        elif response.is_error and response.status_code != 404 and not _is_rpc_error(await response.aread()):
            error = {"code": types.INTERNAL_ERROR, "message": f"HTTP {response.status_code}"}
        else:
            return response
        body = {"jsonrpc": "2.0", "id": None, "error": error}
        return httpx2.Response(response.status_code, json=body, request=request)


class SseClient(httpx2.AsyncClient):
    def __init__(self, credentials: Credentials, replies: Replies) -> None:
        super().__init__(**credentials.client_options())
        self.event_hooks = {"response": [self._mend]}
        self._replies = replies

    async def _mend(self, response: httpx2.Response) -> None:
        is_stream = response.request.method == "GET" and response.is_success
        wire.rewrite(response, _Events(self._replies).read if is_stream else wire.decoded)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
            if request.method == "POST" and response.is_error:
                await response.aclose()
                response.raise_for_status()
        except httpx2.HTTPError as error:
            # The SDK would stop sending, and leave the call to wait.
            lost = as_lost(error)
            lost.__cause__ = error
            if request.method != "POST" or not self._replies.fail_own(lost):
                raise
            return httpx2.Response(202, request=request)
        return response


class _Events:
    """Gathers each event of a stream, and puts an error in place of a reply that cannot be read."""

    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._name, self._data = "", io.StringIO()

    def read(self, raw: bytes) -> str:
        field, _, value = (line := wire.decoded(raw)).partition(":")
        if field == "event":
            self._name = value.strip()
        elif field == "data" and self._data.tell() <= wire.MESSAGE_BYTES:
            self._data.write(value)
        if line.strip():
            return line
        name, data = self._name, self._data.getvalue().strip()
        self._name, self._data = "", io.StringIO()
        message = self._replies.read(data, may_be_log=False) if data and name in ("", "message") else None
        # The SDK passes over the event that it cannot read, and takes this one.
        return f"\ndata: {message.model_dump_json()}\n\n" if isinstance(message, types.JSONRPCError) else line


def _is_rpc_error(body: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return bool(types.JSONRPCError.model_validate(json.loads(body)))
    return False
