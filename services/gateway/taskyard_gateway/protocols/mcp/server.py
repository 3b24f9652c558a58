"""The MCP server. Its tools are three of its own, and each capability that the caller may use. A call is a task.

The list is read from the catalog at each request, and no notice of a change is sent. It leaves out skills and the
model's own calls. Arguments are data, so `${...}` in them is no reference. `readOnlyHint` is true if the policy
takes none of a capability's tools to write, `destructiveHint` is its opposite, and `idempotentHint` is true if all
of them are idempotent.
"""

import contextlib
import re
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
from taskyard.contract.references import escape
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_ID_CHARS
from taskyard_gateway.protocols.mcp.calls import Call, Outcome
from taskyard_gateway.protocols.mcp.replies import error_reply, reply

_Context = ServerRequestContext[Any, Any]


class _Ask(BaseModel):
    """Ask in plain words. Taskyard plans the steps, runs its tools, and answers, or asks what is missing."""

    model_config = ConfigDict(extra="forbid", title="Ask Taskyard")
    text: str = Field(description="What you want to know or have done.")
    thread_id: str | None = Field(None, description="Any name. Calls that share one can refer to earlier ones.")


class _GetTask(BaseModel):
    """Get the outcome of an earlier call, such as one that had to wait for a person, a time or a signal."""

    model_config = ConfigDict(extra="forbid", title="Get a task")
    task_id: str = Field(min_length=1, max_length=MAX_ID_CHARS)
    wait: float = Field(0, ge=0, le=300, description="The most seconds to wait for the task to end.")


class _AnswerQuestion(BaseModel):
    """Pass on the user's answer to a question that a task asked. Ask the user first, and never answer for them."""

    model_config = ConfigDict(extra="forbid", title="Answer a task's question")
    task_id: str = Field(min_length=1, max_length=MAX_ID_CHARS)
    question: str = Field(description="The question's name, from the result that asked it.")
    answer: Any = Field(description="The user's answer: a value that fits the question's schema, or that as JSON text.")


def _own_tool(name: str, arguments: type[BaseModel], *, reads: bool) -> types.Tool:
    schema = arguments.model_json_schema()
    about = {"title": schema.pop("title"), "description": schema.pop("description")}
    return types.Tool(name=name, input_schema=schema, annotations=types.ToolAnnotations(read_only_hint=reads), **about)


_OWN = {
    "ask": _own_tool("ask", _Ask, reads=False),
    "get-task": _own_tool("get-task", _GetTask, reads=True),
    "answer-question": _own_tool("answer-question", _AnswerQuestion, reads=False),
}


def build_server(lend: Callable[[Any], contextlib.AbstractAsyncContextManager[AdminClient]]) -> Server[Any]:
    """Build the server. `lend` gives the Client that speaks for a request's caller."""

    async def list_tools(context: _Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            async with lend(context) as client:
                offered = filter(None, map(_tool_of, await client.capabilities()))
        except TaskyardError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None
        return types.ListToolsResult(tools=[*_OWN.values(), *offered])

    async def call_tool(
        context: _Context, asked: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            async with lend(context) as client:
                call = Call(client, context, asked)
                outcome = await _call(call, asked.name, asked.arguments or {})
            return reply(outcome, asked.name, call.notices) if isinstance(outcome, Result) else outcome
        except ValidationError as error:
            message = " ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
            failure = TaskyardError("invalid_input", message)
        except TaskyardError as error:
            failure = error
        return error_reply(failure)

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


async def _call(call: Call, name: str, arguments: dict[str, Any]) -> Outcome:
    if call.is_continued:
        return await call.resume()
    if name == "get-task":
        asked = _GetTask.model_validate(arguments)
        return await call.get(asked.task_id, asked.wait)
    if name == "answer-question":
        given = _AnswerQuestion.model_validate(arguments)
        return await call.answer(given.task_id, given.question, given.answer)
    if name == "ask":
        return await call.start(_Ask.model_validate(arguments).model_dump())
    step = {"id": re.sub(r"\W", "-", name), "capability": name, "input": escape(arguments)}
    outcome = await call.start({"steps": [step]})
    if not isinstance(outcome, Result) or any(each.tool for each in outcome.results.values()):
        return outcome
    if outcome.error and outcome.error.code == "no_tool":
        raise MCPError(types.INVALID_PARAMS, outcome.error.message)
    return outcome
