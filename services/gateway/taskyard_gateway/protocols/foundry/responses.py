"""A task as a response of OpenAI's Responses API, and as that response's events.

A task that asks what its text left out, or waits for the client's functions, is `completed`. A partial one is
`failed`, and a cancelled one ends its stream with `response.incomplete`. A response has no `usage`.
"""

import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.messages import encode
from taskyard.contract.result import Result
from taskyard_gateway.http import sse
from taskyard_gateway.http.waiting import unless_rejected
from taskyard_gateway.protocols.foundry.function_calls import FunctionCall, FunctionCalls
from taskyard_gateway.protocols.foundry.ids import ResponseId, is_own
from taskyard_gateway.protocols.foundry.sessions import session_of

_STATUSES = {
    "running": "in_progress",
    "waiting": "in_progress",
    "partial": "failed",
    "failed": "failed",
    "cancelled": "cancelled",
}
_ERRORS = {"rate_limited": "rate_limit_exceeded", "invalid_input": "invalid_prompt", "no_tool": "invalid_prompt"}


async def retrieve(client: AdminClient, response_id: ResponseId) -> dict[str, Any]:
    calls = FunctionCalls(client, response_id)
    return response_of(response_id, await calls.read(), calls)


def response_of(response_id: ResponseId, result: Result, calls: FunctionCalls | None = None) -> dict[str, Any]:
    status, error = _STATUSES.get(unless_rejected(result).status, "completed"), None
    output = [_message(response_id, result.answer)] if result.finished else []
    if calls and calls.listed:
        status, output = "completed", [_function_call(response_id, call) for call in calls.listed]
    if status == "failed" and result.error:
        error = {"code": _ERRORS.get(result.error.code, "server_error"), "message": result.error.message}
    return {
        "id": str(response_id),
        "object": "response",
        "created_at": response_id.created_at,
        "status": status,
        "background": response_id.in_background,
        "model": "taskyard",
        "output": output,
        "error": error,
        "incomplete_details": None,
        "store": True,
        "tools": [_function(tool) for tool in calls.tools] if calls else [],
        "tool_choice": "auto",
        "parallel_tool_calls": response_id.has_parallel_calls,
        **_foundry_fields(response_id),
        "taskyard": result,
    }


def _foundry_fields(response_id: ResponseId) -> dict[str, Any]:
    fields: dict[str, Any] = {"response_id": str(response_id), "agent_session_id": session_of(response_id)}
    if response_id.thread_id and not is_own(response_id.thread_id):
        fields["conversation"] = {"id": response_id.thread_id}
    if response_id.agent:
        named = {key: value for key, value in zip(("name", "version"), response_id.agent, strict=True) if value}
        fields["agent_reference"] = {"type": "agent_reference"} | named
    return fields


def _function(tool: dict[str, Any]) -> dict[str, Any]:
    about = {"description": tool.get("description"), "parameters": tool.get("input_schema")}
    return {"type": "function", "name": tool["name"], **about, "strict": False}


def _function_call(response_id: ResponseId, call: FunctionCall) -> dict[str, Any]:
    call_id = response_id.call_id(call.seq)
    return {
        "id": f"fc_{call_id.removeprefix('call_')}",
        "type": "function_call",
        "status": "completed",
        "call_id": call_id,
        "name": call.name,
        "arguments": encode(call.arguments).decode(),
    }


def _message(response_id: ResponseId, text: str | None) -> dict[str, Any]:
    return {
        "id": f"msg_{response_id.own.removeprefix('resp_')}",
        "type": "message",
        "role": "assistant",
        "status": "in_progress" if text is None else "completed",
        "content": [] if text is None else [_part(text)],
    }


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": []}


async def events(
    client: AdminClient, response_id: ResponseId, begin: Callable[[], Awaitable[object]] | None = None, after: int = -1
) -> AsyncGenerator[bytes]:
    """A response's stream, from the event after `after`. `begin` submits its task, or sends its functions' outputs.

    A background response leaves out the pieces of a model's answer. They are not stored, so a replica that resumed
    the stream could not give its events the same numbers.
    """
    stream, calls, begun = _Stream(response_id, after), FunctionCalls(client, response_id), False
    try:
        async with client.connection.follow(response_id.task_id) as updates:
            if begin:
                await begin()
            async for item in updates:
                if isinstance(item, dict):
                    await calls.add(item)
                if not begun:
                    begun = True
                    yield stream.start(calls)
                if calls.listed:
                    break
                if item is None:
                    yield sse.KEEP_ALIVE
                elif isinstance(item, str) and begin and not response_id.in_background:
                    yield stream.write(item)
        result = await client.get(response_id.task_id)
        response = response_of(response_id, result, calls)
    except TaskyardError as error:
        if not begun:
            raise
        yield stream.error(error)
        return
    yield stream.end_with_calls(response) if calls.listed else stream.end_with_text(response, result.answer)


class _Stream:
    """Numbers a response's events, and leaves out those up to `after`."""

    def __init__(self, response_id: ResponseId, after: int) -> None:
        self._id = response_id
        self._after = after
        self._numbers = itertools.count()
        self._where = {"item_id": _message(response_id, None)["id"], "output_index": 0, "content_index": 0}
        self._written: str | None = None
        """None until the message has been opened."""

    def start(self, calls: FunctionCalls) -> bytes:
        empty = response_of(self._id, Result(task_id=self._id.task_id, status="running"), calls)
        frames = self._frame("response.created", response=empty) + self._frame("response.in_progress", response=empty)
        # A response that may end with function calls has no message until there are words for one.
        return frames if self._id.has_tools else frames + self.write("")

    def write(self, text: str) -> bytes:
        frames = b""
        if self._written is None:
            frames += self._frame("response.output_item.added", output_index=0, item=_message(self._id, None))
            frames += self._frame("response.content_part.added", **self._where, part=_part(""))
        if text:
            frames += self._frame("response.output_text.delta", **self._where, delta=text, logprobs=[])
        self._written = (self._written or "") + text
        return frames

    def end_with_text(self, response: dict[str, Any], answer: str) -> bytes:
        written, last = self._written or "", "incomplete" if response["status"] == "cancelled" else response["status"]
        return (
            self.write(answer.removeprefix(written) if answer.startswith(written) else "")
            + self._frame("response.output_text.done", **self._where, text=answer, logprobs=[])
            + self._frame("response.content_part.done", **self._where, part=_part(answer))
            + self._frame("response.output_item.done", output_index=0, item=response["output"][0])
            + self._frame(f"response.{last}", response=response)
        )

    def end_with_calls(self, response: dict[str, Any]) -> bytes:
        frames = []
        for index, call in enumerate(response["output"]):
            where, arguments = {"item_id": call["id"], "output_index": index}, call["arguments"]
            begun = call | {"status": "in_progress", "arguments": ""}
            frames += [
                self._frame("response.output_item.added", output_index=index, item=begun),
                self._frame("response.function_call_arguments.delta", **where, delta=arguments),
                self._frame("response.function_call_arguments.done", **where, name=call["name"], arguments=arguments),
                self._frame("response.output_item.done", output_index=index, item=call),
            ]
        return b"".join([*frames, self._frame("response.completed", response=response)])

    def error(self, error: TaskyardError) -> bytes:
        # The `openai` client raises only for an event that has `error`.
        about = {"code": error.code, "message": error.message, "param": None}
        self._after = -1
        return self._frame("error", **about, error=about)

    def _frame(self, kind: str, **fields: Any) -> bytes:
        event = {"type": kind, "sequence_number": (number := next(self._numbers)), **fields}
        return sse.frame(event, event=kind) if number > self._after else b""
