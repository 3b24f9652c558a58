"""Reads a `POST /responses`: a new task, or the outputs of the function calls that a task waits for.

The header `x-agent-response-id`, or else the field `response_id`, gives the response its id, and makes the request
safe to repeat. `agent_session_id` is sent back, and does not choose the thread. The same function outputs again give
the same response, and others get a 409, as do those for a call that has timed out.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from fastapi import Request

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.caller_tools import ToolResult
from taskyard.contract.spelling import normalize_name
from taskyard_gateway.http.bodies import json_of, task_in
from taskyard_gateway.protocols.caller_tools import offering, output_in, send_result
from taskyard_gateway.protocols.foundry import notes
from taskyard_gateway.protocols.foundry.function_calls import FunctionCalls
from taskyard_gateway.protocols.foundry.ids import ResponseId, is_own, new_id, response_of_call, task_named_after
from taskyard_gateway.protocols.foundry.sessions import checked_id
from taskyard_gateway.protocols.hosting import start_data

_BUDGET = "Send a task in JSON with a budget."
_UNSUPPORTED = {
    "tool_choice": "The planner picks the tools. To have one called, name it in a step of a task in JSON.",
    "instructions": "The operator sets the prompt, with TASKYARD_SYSTEM_PROMPT and skills.",
    "prompt": "Send the text as input.",
    "text": "Answers are Markdown. The response's `taskyard` field has each step's output as JSON.",
    "max_output_tokens": _BUDGET,
    "max_tool_calls": _BUDGET,
}
_OUTPUT = "function_call_output"
_RESPONSE_ID = "x-agent-response-id"


class UnsupportedError(TaskyardError):
    def __init__(self, param: str, message: str) -> None:
        super().__init__("invalid_input", message)
        self.param = param


class _Conversation(msgspec.Struct):
    id: str


class _AgentReference(msgspec.Struct):
    name: str
    version: str | None = None


class _Part(msgspec.Struct):
    type: str
    text: str = ""


class _Item(msgspec.Struct):
    type: str | None = None
    role: str | None = None
    content: str | list[_Part] | None = None
    call_id: str | None = None
    output: str | list[_Part] | None = None


class _Tool(msgspec.Struct):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def offered(self) -> dict[str, Any]:
        if self.type != "function" or not self.name:
            form = '{"type": "function", "name": ..., "parameters": ...}'
            raise UnsupportedError("tools", f"Each of `tools` must be a function that the client runs: {form}.")
        return {"name": self.name, "description": self.description, "input_schema": self.parameters}


class CreateResponse(msgspec.Struct):
    input: str | list[_Item] = ""
    stream: bool | None = None
    background: bool | None = None
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None
    tools: list[_Tool] | None = None
    parallel_tool_calls: bool | None = None
    response_id: str | None = None
    agent_session_id: str | None = None
    agent_reference: _AgentReference | None = None

    @classmethod
    async def read(cls, request: Request) -> "CreateResponse":
        fields = await json_of(request, dict[str, Any])
        if isinstance(text := fields.get("text"), dict) and text.get("format") in (None, {"type": "text"}):
            del fields["text"]
        for name, reason in _UNSUPPORTED.items():
            if fields.get(name) not in (None, "", [], "auto"):
                raise UnsupportedError(name, f"`{name}` is not supported. {reason}")
        body = await json_of(request, cls)
        body.response_id = request.headers.get(_RESPONSE_ID, "").strip() or (body.response_id or "").strip()
        if body.response_id and is_own(checked_id(_RESPONSE_ID, body.response_id)):
            raise UnsupportedError("response_id", "That id has the form of the gateway's own. Choose another.")
        return body

    def applied_to(self, response_id: ResponseId) -> ResponseId:
        """The response, with the id, the session and the agent that Foundry names."""
        response_id = response_id._replace(given=self.response_id or "")
        if session := (self.agent_session_id or "").strip():
            response_id = response_id._replace(session=checked_id("agent_session_id", session))
        if agent := self.agent_reference:
            version = agent.version and checked_id("agent_reference.version", agent.version)
            response_id = response_id._replace(agent=(checked_id("agent_reference.name", agent.name), version or ""))
        return response_id

    @property
    def items(self) -> list[_Item]:
        return [_Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input

    @property
    def answers_calls(self) -> bool:
        return any(item.type == _OUTPUT for item in self.items)

    async def new_task(self, client: AdminClient) -> tuple[ResponseId, dict[str, Any]]:
        if not (prompt := "\n".join(text for item in self.items for text in _message_texts(item))).strip():
            raise UnsupportedError("input", "`input` must hold some text.")
        thread = self.conversation.id if isinstance(self.conversation, _Conversation) else self.conversation
        if self.previous_response_id and thread:
            raise UnsupportedError("conversation", "Give `conversation` or `previous_response_id`, and not both.")
        if self.previous_response_id:
            previous = await notes.find(client, self.previous_response_id)
            thread = previous.thread_id or (await start_data(client, previous.task_id)).get("thread_id")
        task = offering(task_in(prompt), [tool.offered() for tool in self.tools or ()])
        response_id = new_id(
            background=bool(self.background),
            has_tools=not {"tools", "retryof"}.isdisjoint(map(normalize_name, task)),  # A retry may inherit some.
            has_parallel_calls=self.parallel_tool_calls is not False,
        )
        if self.response_id:
            response_id = response_id._replace(task_id=task_named_after(self.response_id))
        task = {"thread_id": response_id.task_id} | task | ({"thread_id": thread} if thread else {})
        return self.applied_to(response_id._replace(thread_id=str(task["thread_id"] or ""))), task

    async def answered_response(self, client: AdminClient) -> ResponseId:
        """The response whose calls this answers. If the whole exchange is sent, it is the last that is named."""
        call_id = next(item.call_id or "" for item in reversed(self.items) if item.type == _OUTPUT)
        if (answered := response_of_call(call_id)) is None:
            raise UnsupportedError("input", f"No response has made the function call {call_id[:140]!r}.")
        if self.previous_response_id and (await notes.find(client, self.previous_response_id))[:2] != answered[:2]:
            raise UnsupportedError("previous_response_id", f"That response did not make the function call {call_id}.")
        # A message before the task's first call is the one that began it, unless the client leaves the past to us.
        is_new = bool(self.previous_response_id or self.conversation)
        for item in self.items:
            is_new |= (made_by := response_of_call(item.call_id or "")) is not None and made_by[0] == answered.task_id
            if is_new and item.role == "user":
                advice = "Send the outputs alone, and the message with `previous_response_id` once the task has ended."
                raise UnsupportedError("input", f"A new message cannot come with or after function outputs. {advice}")
        return await notes.find(client, answered.own)

    async def send_outputs(self, client: AdminClient, answered: ResponseId) -> None:
        """Give each call of that response its output. Nothing is sent unless all have one."""
        await (calls := FunctionCalls(client, answered)).read()
        steps = {answered.call_id(call.seq): call.step for call in calls.listed}
        outputs: dict[str, str] = {}
        for item in (item for item in self.items if item.type == _OUTPUT):
            call_id, made_by = item.call_id or "", response_of_call(item.call_id or "")
            if call_id in outputs:
                raise UnsupportedError("input", f"The function call {call_id} has two outputs.")
            if call_id in steps:
                outputs[call_id] = "\n".join(_texts(item.output))
            elif made_by is None or made_by[:2] == answered[:2]:
                raise UnsupportedError("input", f"No response has made the function call {call_id[:140]!r}.")
        if lacking := next((call_id for call_id in steps if call_id not in outputs), None):
            raise UnsupportedError("input", f"No tool output found for function call {lacking}.")
        for call_id, text in outputs.items():
            await send_result(client, answered.task_id, steps[call_id], ToolResult(output_in(text)))


def _message_texts(item: _Item) -> Iterator[str]:
    if item.type not in (None, "message"):
        raise UnsupportedError("input", f"An item of type {str(item.type)[:100]!r} is not supported. Send messages.")
    if item.role != "user":
        advice = "Send only the user's new message, with `previous_response_id` or `conversation` for a follow-up."
        raise UnsupportedError("input", f"A message with the role {str(item.role)[:100]!r} is not supported. {advice}")
    return _texts(item.content)


def _texts(content: str | list[_Part] | None) -> Iterator[str]:
    for part in [_Part("input_text", content)] if isinstance(content, str) else content or ():
        if part.type != "input_text":
            raise UnsupportedError("input", f"Content of type {part.type[:100]!r} is not supported. Send input_text.")
        yield part.text
