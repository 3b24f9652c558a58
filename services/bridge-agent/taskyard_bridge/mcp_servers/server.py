"""An MCP server, over stdio or HTTP, on the revision with a handshake or the one without."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import metadata
from typing import Any

import httpx2
import mcp
import pydantic
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.client import SkillsClient
from mcp.extensions.skills.types import EXTENSION_ID
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from taskyard import Context, TaskyardError, ToolError
from taskyard.providers import trace_headers
from taskyard_bridge.mcp_servers.child import Child
from taskyard_bridge.mcp_servers.http import SseClient, StreamableClient
from taskyard_bridge.mcp_servers.replies import Replies
from taskyard_bridge.outputs import as_output, attachment
from taskyard_bridge.remote import (
    LostError,
    Remote,
    RemoteTool,
    UnreadableError,
    about_step,
    as_lost,
    cancel_all,
    cause_of,
)
from taskyard_bridge.wire import MESSAGE_BYTES

_PAGES = 100
_SKILLS = 50
_OTHER_TRANSPORT = (400, 404, 405, 406)
"""How a server answers the first request of a transport that it does not speak."""
_ENDPOINT_SECONDS = 10
_CHANGES = (types.ToolListChangedNotification, types.ResourceListChangedNotification)


class McpServer(Remote):
    _client: mcp.Client
    _replies: Replies
    _child: Child | None = None

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[None]:
        self._replies = Replies()
        async with contextlib.AsyncExitStack() as stack:
            if not self.entry.url:
                self._child = Child(self.entry, self._replies, self.safe_text, self._check_connection)
                client = await self._open(self._child.streams(), stack)
            elif self.entry.type == "sse":
                client = await self._open_sse(stack)
            else:
                client = await self._open_http(stack)
            self._client = client
            if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                stack.push_async_callback(cancel_all, asyncio.create_task(self._listen(client)))
            yield

    async def _open_http(self, stack: contextlib.AsyncExitStack) -> mcp.Client:
        """Connect over streamable HTTP. If the entry names no transport, try the older one next, as MCP advises."""
        http = await stack.enter_async_context(StreamableClient(self._credentials))
        transport = streamable_http_client(
            self.entry.url, http_client=http, max_sse_event_size=MESSAGE_BYTES, keep_open_on_network_error=True
        )
        try:
            return await self._open(transport, stack)
        except Exception as error:
            if http.status not in _OTHER_TRANSPORT:
                raise
            status = f"HTTP {http.status}"
            said = "" if (cause := self._explain(error)) == status else f" ({cause})"
        if not self.entry.type:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_ENDPOINT_SECONDS):
                    client = await self._open_sse(stack)
                self.warn(f'It answered a POST with {status}, so the older SSE transport is used. Set "type": "sse".')
                return client
        remedy = 'Check the url. If the server has only the older SSE transport, set "type": "sse"'
        raise TaskyardError("unavailable", f"it answered a POST with {status}{said}. {remedy}")

    async def _open_sse(self, stack: contextlib.AsyncExitStack) -> mcp.Client:
        def http(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return SseClient(self._credentials, self._replies)

        try:
            transport = sse_client(self.entry.url, httpx_client_factory=http, max_sse_event_size=MESSAGE_BYTES)
            return await self._open(transport, stack)
        except Exception as error:
            refusal = cause_of(error, httpx2.HTTPStatusError)
            if not refusal or (status := refusal.response.status_code) not in _OTHER_TRANSPORT:
                raise
        remedy = 'Check the url. If the server has streamable HTTP, set "type": "http"'
        raise TaskyardError("unavailable", f"it answered a GET with HTTP {status}. {remedy}")

    async def _open(self, transport: Any, stack: contextlib.AsyncExitStack) -> mcp.Client:
        client = mcp.Client(
            transport,
            client_info=types.Implementation(name="taskyard", version=metadata.version("taskyard")),
            message_handler=self._on_notification,
            middleware=[self._drop_malformed],
            cache=None,
            validate_tool_results=False,  # It would run a stranger's schema, and fail a call that took effect.
        )
        return await stack.enter_async_context(client)

    async def _on_notification(self, message: Any) -> None:
        if isinstance(message, _CHANGES):
            self._stale.set()

    async def _listen(self, client: mcp.Client) -> None:
        pause = 1.0
        while True:
            with contextlib.suppress(Exception):  # The listing finds out what is wrong.
                skills = self.entry.options.skills
                async with client.listen(tools_list_changed=True, resources_list_changed=skills) as changes:
                    self._stale.set()  # Changes from before this stream began are not sent on it.
                    async for _ in changes:
                        pause = 1.0
                        self._stale.set()
            await asyncio.sleep(pause)
            pause = min(2 * pause, 60)

    async def _drop_malformed(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        """Leave out each tool that breaks the protocol, since the SDK would refuse its whole page."""
        page = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        validate_server_result("tools/list", self._client.protocol_version, page | {"tools": []})
        kept = []
        for tool in page["tools"]:
            try:
                validate_server_result("tools/list", self._client.protocol_version, page | {"tools": [tool]})
                kept.append(tool)
            except ValueError:
                name = str(tool.get("name") if isinstance(tool, dict) else tool)
                self.warn(f"The tool {name[:80]!r} is left out: it is not a tool as MCP defines one.")
        return page | {"tools": kept}

    async def _list(self) -> None:
        await self._replies.wait_for(self._read_lists(), is_tool_call=False)

    async def _read_lists(self) -> None:
        client = self._client
        listed = await self._pages(client.list_tools, "tools") if client.server_capabilities.tools is not None else []
        if self.entry.options.skills:
            self.skills = await self._read_skills()
        self.tools = [_described(tool) for tool in listed]

    async def _pages(self, fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
        found: list[Any] = []
        cursors: list[str | None] = [None]
        while True:
            page = await fetch(cursor=cursors[-1])
            found += getattr(page, field)
            if not page.next_cursor:
                return found
            if page.next_cursor in cursors or len(cursors) == _PAGES:
                self.warn(f"Its list of {field} does not end, so only the first {len(cursors)} pages are read.")
                return found
            cursors.append(page.next_cursor)

    async def _read_skills(self) -> dict[str, str]:
        client, capabilities = self._client, self._client.server_capabilities
        addresses: list[str] = []
        if EXTENSION_ID in (capabilities.extensions or {}):
            addresses += [skill.uri for skill in (await SkillsClient(client).list_skills()).skills]
        if capabilities.resources is not None:
            listed = [str(each.uri) for each in await self._pages(client.list_resources, "resources")]
            addresses += [uri for uri in listed if uri.startswith("skill://") and uri.endswith("/SKILL.md")]
        addresses = sorted(set(addresses))
        if len(addresses) > _SKILLS:
            self.warn(f"It has {len(addresses)} skills, and only the first {_SKILLS} are read.")
        skills = {}
        for uri in addresses[:_SKILLS]:
            try:
                contents = (await client.read_resource(uri)).contents
                skills[uri] = "".join(getattr(content, "text", "") for content in contents)
            except (ConnectionClosedError, SessionNotFoundError):
                raise
            except (MCPError, ValueError) as error:
                self.warn(f"The skill {uri} is left out: {error}")
        return skills

    async def _call(self, tool: str, input: dict[str, Any], ctx: Context) -> Any:
        meta: Any = about_step(ctx) | trace_headers()
        try:
            result = await self._replies.wait_for(self._client.call_tool(tool, input, meta=meta))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise UnreadableError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except SessionNotFoundError as error:
            raise LostError(sent=False) from error
        except ConnectionClosedError as error:
            raise as_lost(error) from error
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:
                raise ToolError("invalid_input", f"{self.entry.name} refused the input: {error}") from None
            if error.code == types.PARSE_ERROR:
                raise UnreadableError(str(error).partition("\n")[0]) from None
            raise
        texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
        if result.is_error:
            said = " ".join(texts) or str(result.structured_content or "It gave no reason.")
            raise ToolError("tool_failed", f"{self.entry.name} failed: {said}")
        others = [_attached(block) for block in result.content if not isinstance(block, types.TextContent)]
        return as_output(result.structured_content, texts, others)

    def _explain(self, error: BaseException) -> str:
        return self._child.ending if self._child and self._child.ending else super()._explain(error)


def _described(tool: types.Tool) -> RemoteTool:
    hints = tool.annotations or types.ToolAnnotations()
    return RemoteTool(
        tool.name,
        tool.description or tool.title or "",
        tool.input_schema,
        tool.output_schema or {},
        read_only=hints.read_only_hint is True,
        destructive=hints.destructive_hint is not False,
        idempotent=hints.idempotent_hint is True,
    )


def _attached(block: Any) -> dict[str, Any]:
    """An image, a sound, a link or an embedded resource."""
    fields = getattr(block, "resource", block).model_dump(mode="json")
    return attachment(
        name=fields.get("name"),
        url=fields.get("uri"),
        media_type=fields.get("mime_type"),
        text=fields.get("text"),
        base64=fields.get("data") or fields.get("blob"),
    )
