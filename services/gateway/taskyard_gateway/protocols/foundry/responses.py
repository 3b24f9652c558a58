"""OpenAI's Responses API in Taskyard's terms: a request as a task, and a task as a response and its events."""

import itertools
import re
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any

import msgspec
from fastapi import Request

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import Result
from taskyard_gateway.http import sse
from taskyard_gateway.http.bodies import json_of, task_in
from taskyard_gateway.http.waiting import unless_rejected
from taskyard_gateway.protocols.hosting import start_data

_ID = re.compile(r"resp_([bf])([0-9a-f]{8})[0-9a-f]{24}")
"""A response's id holds what the journal does not: whether it runs in the background, and when it was created."""
_STATUSES = {
    "running": "in_progress",
    "waiting": "in_progress",
    "partial": "failed",
    "failed": "failed",
    "cancelled": "cancelled",
}
_ERRORS = {"rate_limited": "rate_limit_exceeded", "invalid_input": "invalid_prompt", "no_tool": "invalid_prompt"}
_OWN_TOOLS = "Taskyard picks and runs its own tools, and the client can run none (Foundry's brokered mode)."
_BUDGET = "Send a task in JSON with a budget."
_UNSUPPORTED = {
    "tools": _OWN_TOOLS,
    "tool_choice": _OWN_TOOLS,
    "instructions": "The operator sets the prompt, with TASKYARD_SYSTEM_PROMPT and skills.",
    "prompt": "Send the text as input.",
    "text": "Answers are Markdown. The response's `taskyard` field has each step's output as JSON.",
    "max_output_tokens": _BUDGET,
    "max_tool_calls": _BUDGET,
}


class UnsupportedError(TaskyardError):
    def __init__(self, param: str, message: str) -> None:
        super().__init__("invalid_input", message)
        self.param = param


class _Conversation(msgspec.Struct):
    id: str


class _Part(msgspec.Struct):
    type: str
    text: str = ""


class _Item(msgspec.Struct):
    type: str | None = None
    role: str | None = None
    content: str | list[_Part] | None = None


class CreateResponse(msgspec.Struct):
    input: str | list[_Item] = ""
    stream: bool | None = None
    background: bool | None = None
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None

    @classmethod
    async def read(cls, request: Request) -> "CreateResponse":
        fields = await json_of(request, dict[str, Any])
        if isinstance(text := fields.get("text"), dict) and text.get("format") in (None, {"type": "text"}):
            del fields["text"]
        for name, reason in _UNSUPPORTED.items():
            if fields.get(name) not in (None, "", [], "auto"):
                raise UnsupportedError(name, f"`{name}` is not supported. {reason}")
        return await json_of(request, cls)

    async def task(self, client: AdminClient, response_id: str) -> dict[str, Any]:
        items = [_Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        if not (prompt := "\n".join(text for item in items for text in _texts(item))).strip():
            raise UnsupportedError("input", "`input` must hold some text.")
        thread = self.conversation.id if isinstance(self.conversation, _Conversation) else self.conversation
        if self.previous_response_id and thread:
            raise UnsupportedError("conversation", "Give `conversation` or `previous_response_id`, and not both.")
        if self.previous_response_id:
            thread = (await start_data(client, checked_id(self.previous_response_id))).get("thread_id")
        return {"thread_id": response_id} | task_in(prompt) | ({"thread_id": thread} if thread else {})


def _texts(item: _Item) -> Iterator[str]:
    if item.type not in (None, "message"):
        raise UnsupportedError("input", f"An item of type {str(item.type)[:100]!r} is not supported. Send messages.")
    if item.role != "user":
        advice = "Send only the user's new message, with `previous_response_id` or `conversation` for a follow-up."
        raise UnsupportedError("input", f"A message with the role {str(item.role)[:100]!r} is not supported. {advice}")
    for part in [_Part("input_text", item.content)] if isinstance(item.content, str) else item.content or ():
        if part.type != "input_text":
            raise UnsupportedError("input", f"Content of type {part.type[:100]!r} is not supported. Send input_text.")
        yield part.text


def new_id(*, background: bool) -> str:
    return f"resp_{'b' if background else 'f'}{int(time.time()):08x}{secrets.token_hex(12)}"


def checked_id(response_id: str) -> str:
    if not _ID.fullmatch(response_id):
        raise TaskyardError("not_found", f"There is no response {response_id[:140]!r}.")
    return response_id


def in_background(response_id: str) -> bool:
    return response_id.startswith("resp_b")


def response_of(result: Result) -> dict[str, Any]:
    status, error = _STATUSES.get(unless_rejected(result).status, "completed"), None
    if status == "failed" and result.error:
        error = {"code": _ERRORS.get(result.error.code, "server_error"), "message": result.error.message}
    return {
        "id": result.task_id,
        "object": "response",
        "created_at": int(_ID.sub(r"\2", result.task_id), 16),
        "status": status,
        "background": in_background(result.task_id),
        "model": "taskyard",
        "output": [_message(result.task_id, result.answer)] if result.finished else [],
        "error": error,
        "incomplete_details": None,
        "store": True,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "taskyard": result,
    }


def _message(response_id: str, text: str | None) -> dict[str, Any]:
    return {
        "id": f"msg_{response_id.removeprefix('resp_')}",
        "type": "message",
        "role": "assistant",
        "status": "in_progress" if text is None else "completed",
        "content": [] if text is None else [_part(text)],
    }


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": []}


async def events(
    client: AdminClient, response_id: str, submit: Callable[[], Awaitable[object]] | None = None, after: int = -1
) -> AsyncGenerator[bytes]:
    """A response's stream, from the event after `after`.

    A background response leaves out the pieces of a model's answer. They are not stored, so a replica that resumed
    the stream could not give its events the same numbers.
    """
    numbers = itertools.count()
    where = {"item_id": _message(response_id, None)["id"], "output_index": 0, "content_index": 0}

    def frame(kind: str, **fields: Any) -> bytes:
        event = {"type": kind, "sequence_number": (number := next(numbers)), **fields}
        return sse.frame(event, event=kind) if number > after else b""

    written, begun = "", False
    try:
        async with client.connection.follow(response_id) as updates:
            if submit:
                await submit()
            async for item in updates:
                if not begun:
                    begun, empty = True, response_of(Result(task_id=response_id, status="running"))
                    yield (
                        frame("response.created", response=empty)
                        + frame("response.in_progress", response=empty)
                        + frame("response.output_item.added", output_index=0, item=_message(response_id, None))
                        + frame("response.content_part.added", **where, part=_part(""))
                    )
                if item is None:
                    yield sse.KEEP_ALIVE
                elif isinstance(item, str) and submit and not in_background(response_id):
                    written += item
                    yield frame("response.output_text.delta", **where, delta=item, logprobs=[])
        response = response_of(result := await client.get(response_id))
    except TaskyardError as error:
        if not begun:
            raise
        # The `openai` client raises only for an event that has `error`.
        about = {"code": error.code, "message": error.message, "param": None}
        after = -1
        yield frame("error", **about, error=about)
        return
    if result.answer.startswith(written) and (rest := result.answer.removeprefix(written)):
        yield frame("response.output_text.delta", **where, delta=rest, logprobs=[])
    last = "incomplete" if response["status"] == "cancelled" else response["status"]
    yield (
        frame("response.output_text.done", **where, text=result.answer, logprobs=[])
        + frame("response.content_part.done", **where, part=_part(result.answer))
        + frame("response.output_item.done", output_index=0, item=response["output"][0])
        + frame(f"response.{last}", response=response)
    )
