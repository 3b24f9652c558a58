"""The MCP server. Its tools are `ask`, `get-task` and each capability that the caller may use. A call is a task."""

import asyncio
import contextlib
import re
import uuid
from collections.abc import Callable
from importlib import metadata
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from taskyard import CapabilityInfo, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.references import escape
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_ID_CHARS
from taskyard.telemetry.tracing import parse_trace
from taskyard_gateway.protocols.steps import StepEvent, follow_steps

_Context = ServerRequestContext[Any, Any]
_REPLY_BYTES = 1_000_000
"""The SDK's client reads no event over 1 MiB."""


class _Ask(BaseModel):
    """Ask in plain words. Taskyard plans the steps, runs its tools, and answers, or asks what is missing."""

    model_config = ConfigDict(extra="forbid", title="Ask Taskyard")
    text: str = Field(description="What you want to know or have done.")
    thread_id: str | None = Field(None, description="Any name. Calls that share one can refer to earlier ones.")


class _GetTask(BaseModel):
    """Get the outcome of an earlier call, such as one that had to wait for an operator's approval."""

    model_config = ConfigDict(extra="forbid", title="Get a task")
    task_id: str = Field(min_length=1, max_length=MAX_ID_CHARS)
    wait: float = Field(0, ge=0, le=300, description="The most seconds to wait for the task to end.")


def _own_tool(name: str, arguments: type[BaseModel], *, reads: bool) -> types.Tool:
    schema = arguments.model_json_schema()
    about = {"title": schema.pop("title"), "description": schema.pop("description")}
    return types.Tool(name=name, input_schema=schema, annotations=types.ToolAnnotations(read_only_hint=reads), **about)


_OWN = {"ask": _own_tool("ask", _Ask, reads=False), "get-task": _own_tool("get-task", _GetTask, reads=True)}


def build_server(lend: Callable[[Any], contextlib.AbstractAsyncContextManager[AdminClient]]) -> Server[Any]:
    """Build the server. `lend` gives the Client that speaks for a request's caller."""

    async def list_tools(context: _Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            async with lend(context) as client:
                offered = filter(None, map(_tool_of, await client.capabilities()))
        except TaskyardError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None
        return types.ListToolsResult(tools=[*_OWN.values(), *offered])

    async def call_tool(context: _Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            async with lend(context) as client:
                return _reply(await _call(client, context, call.name, call.arguments or {}), call.name)
        except ValidationError as error:
            message = " ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
            failure = TaskyardError("invalid_input", message)
        except TaskyardError as error:
            failure = error
        content = {"error": msgspec.to_builtins(failure.error)}
        return types.CallToolResult(content=[_text(failure.message)], structured_content=content, is_error=True)

    return Server(
        "taskyard",
        version=metadata.version("taskyard"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # Without this, the SDK would list every tool before each call, to check headers that nothing here reads.
        get_tool_input_schema=lambda _: None,
    )


def _tool_of(capability: CapabilityInfo) -> types.Tool | None:
    tools = msgspec.convert(capability["tools"], list[Manifest])
    first, name = tools[0], capability["name"]
    if first.requires:
        return None  # It runs only after others in the same task, so only `ask` can reach it.
    reads = not any(tool.writes for tool in tools)
    caution = "It may wait for an operator." if capability["needs_approval"] else ""
    schema: dict[str, Any] = first.input_schema | {"type": "object"}
    if fields := schema.get("properties"):
        # The older revisions take only objects here, and one `true` would fail the whole list.
        forms: dict[bool, Any] = {True: {}, False: {"not": {}}}
        schema["properties"] = {key: forms[each] if isinstance(each, bool) else each for key, each in fields.items()}
    return types.Tool(
        name=f"{name}_" if name in _OWN else name,  # A task ignores the `_` in a capability's name.
        title=first.display_name or None,
        description=f"{first.description} {caution}".strip() or name,
        input_schema=schema,
        annotations=types.ToolAnnotations(
            read_only_hint=reads, destructive_hint=not reads, idempotent_hint=all(tool.idempotent for tool in tools)
        ),
    )


async def _call(client: AdminClient, context: _Context, name: str, arguments: dict[str, Any]) -> Result:
    if name == "get-task":
        return await _get_task(client, context, _GetTask.model_validate(arguments))
    step = {"id": re.sub(r"\W", "-", name), "capability": name, "input": escape(arguments)}
    task: dict[str, Any] = {"steps": [step]}
    if name == "ask":
        task = _Ask.model_validate(arguments).model_dump()
    task_id, traceparent, notes = uuid.uuid4().hex, _traceparent(context), 0

    async def note(message: str) -> None:
        nonlocal notes
        notes += 1
        await context.session.report_progress(notes, message=message)

    async def submit() -> None:
        await client.submit(task, task_id=task_id, traceparent=traceparent)
        await note(f"Task {task_id} is stored.")

    try:
        async with contextlib.aclosing(follow_steps(client, task_id, submit)) as updates:
            while not isinstance(item := await anext(updates), Result):
                if isinstance(item, StepEvent) and item.step.just_ended:
                    await note(f"{item.name} {'has failed' if item.step.error else 'is done'}.")
                elif isinstance(item, StepEvent) and item.event["type"] == "taskyard.dispatch":
                    await note(f"{item.name} is running.")
                elif item is None:
                    await note(f"Task {task_id} is still running.")
    except TaskyardError as error:
        if not notes:
            raise
        # The task is stored, so a model that called again would run it twice.
        raise TaskyardError(error.code, f"{error} {_how_to_get_outcome(task_id)}") from None
    if name != "ask" and item.error and item.error.code == "no_tool" and not any(s.tool for s in item.results.values()):
        raise MCPError(types.INVALID_PARAMS, item.error.message)
    return item


async def _get_task(client: AdminClient, context: _Context, asked: _GetTask) -> Result:
    if (result := await client.get(asked.task_id)).finished or not asked.wait:
        return result
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(asked.wait):
            async for event in client.events(asked.task_id):
                await context.session.report_progress(event["seq"], message=event["type"])
    return await client.get(asked.task_id)


def _traceparent(context: _Context) -> str | None:
    given = (context.meta or {}).get("traceparent")
    if isinstance(given, str) and parse_trace(given):
        return given
    return context.request.state.traceparent if context.request else None


def _reply(result: Result, name: str) -> types.CallToolResult:
    texts = [result.answer]
    if not result.finished:
        waits = [f"{each.tool} has not run: it waits for an operator's approval." for each in result.approvals]
        texts = [" ".join([*(waits or ["The task is still running."]), _how_to_get_outcome(result.task_id)])]
    elif name != "ask" and result.status == "completed" and len(result.results) == 1:
        # Some hosts show a model the text alone, and an answer may leave fields out.
        texts += [encode(step.output).decode() for step in result.results.values()]
    content = msgspec.to_builtins(result)
    if len(encode([texts, content])) > _REPLY_BYTES:
        content = {key: content[key] for key in ("task_id", "status", "error")}
        cut = f"The Result is over {_REPLY_BYTES:,} bytes, so it is left out. The task's id is {result.task_id}."
        texts = [texts[0][: _REPLY_BYTES // 10], cut]
    failed = result.status in ("partial", "failed", "rejected", "cancelled")
    return types.CallToolResult(content=[_text(text) for text in texts], structured_content=content, is_error=failed)


def _how_to_get_outcome(task_id: str) -> str:
    return f"Call get-task with task_id {task_id!r} for the outcome. Do not repeat the first call."


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text)
