"""A Result, or an error, as the result of an MCP tool.

`isError` is true for a task that is partial, failed, rejected or cancelled, which includes bad arguments and a
denial.
"""

from collections.abc import Sequence

import msgspec
from mcp import types

from taskyard import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.result import Result
from taskyard_gateway.protocols.pauses import describe_notes, describe_pauses
from taskyard_gateway.protocols.questions import describe_question, open_questions
from taskyard_gateway.protocols.steps import without_calls

_REPLY_BYTES = 1_000_000
"""The SDK's client reads no event over 1 MiB."""


def reply(result: Result, tool: str, notices: Sequence[str]) -> types.CallToolResult:
    texts = [result.answer if result.finished else _how_it_stands(result)]
    own = [result.results.get(step.id) for step in result.plan if step.workflow is None]
    if tool != "ask" and result.status == "completed" and len(own) == 1:
        # Some hosts show a model the text alone, and an answer may leave fields out.
        texts += [encode(step.output).decode() for step in own if step and step.success]
    content = msgspec.to_builtins(result)
    if len(own) < len(result.plan) and len(encode([texts, content])) > _REPLY_BYTES:
        content = msgspec.to_builtins(without_calls(result))
        texts.append("The workflows' calls are left out of the Result, since they are too large.")
    if len(encode([texts, content])) > _REPLY_BYTES:
        content = {key: content[key] for key in ("task_id", "status", "error")}
        cut = f"The Result is over {_REPLY_BYTES:,} bytes, so it is left out. The task's id is {result.task_id}."
        texts = [texts[0][: _REPLY_BYTES // 10], cut]
    failed = result.status in ("partial", "failed", "rejected", "cancelled")
    parts: list[types.ContentBlock] = [types.TextContent(text=text) for text in (*texts, *notices)]
    return types.CallToolResult(content=parts, structured_content=content, is_error=failed)


def error_reply(error: TaskyardError) -> types.CallToolResult:
    content = {"error": msgspec.to_builtins(error.error)}
    return types.CallToolResult(
        content=[types.TextContent(text=error.message)], structured_content=content, is_error=True
    )


def how_to_get_outcome(task_id: str) -> str:
    return f"Call get-task with task_id {task_id!r} for the outcome. Do not repeat the first call."


def _how_it_stands(result: Result) -> str:
    questions = [
        f"The task asks the user: {describe_question(question)} Once the user has answered, call answer-question "
        f"with task_id {result.task_id!r} and question {name!r}."
        for name, question in open_questions(result).items()
    ]
    waits = [f"{each.tool} has not run: it waits for an operator's approval." for each in result.approvals]
    waits += describe_pauses(result)
    if not (waits or questions):
        waits = ["The task is still running."]
    notes = describe_notes(result)
    return "\n\n".join([*questions, *notes, " ".join([*waits, how_to_get_outcome(result.task_id)])])
