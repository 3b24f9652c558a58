"""Finds the task that an AG-UI run stands for: a new message's, one that it resumes, or one that is unfinished."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from ag_ui import core

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.caller_tools import ToolResult
from taskyard.contract.errors import Error
from taskyard.contract.result import UNFINISHED, Approval, Question
from taskyard_gateway.http.bodies import task_in
from taskyard_gateway.protocols.caller_tools import offering, output_in, send_result
from taskyard_gateway.protocols.questions import asked_in, send_answer


class _ApprovalDecision(msgspec.Struct, forbid_unknown_fields=True):
    """An answer to an interrupt. One with other fields, such as edited arguments, does not approve what would run."""

    approved: bool
    reason: str | None = None


class RunTask(msgspec.Struct):
    task_id: str
    task: dict[str, Any] | None = None
    """None for a task that has been submitted."""
    decided: list[Approval | Question] = []


async def task_of_run(client: AdminClient, run: core.RunAgentInput) -> RunTask:
    """The run's task, once it has the decisions, answers and tools' results that the run brings."""
    run_task = await _resume(client, run) if run.resume else _new_task(run) or await _unfinished(client, run)
    messages = {each.tool_call_id: each for each in run.messages if isinstance(each, core.ToolMessage)}
    if any(name.startswith(f"{run_task.task_id}:") for name in messages):
        run_task.task = None  # The client has seen it run. If it has expired since, it must not run again.
        await _send_results(client, run_task.task_id, messages)
    # A user may write while the client runs a tool. That tool has had its effect, so its own task gets the result.
    latest = itertools.takewhile(lambda each: not isinstance(each, core.AssistantMessage), reversed(run.messages))
    others = {each.tool_call_id.partition(":")[0] for each in latest if isinstance(each, core.ToolMessage)}
    for task_id in sorted(others - {run_task.task_id}):
        if task_id.startswith(_prefix(run)):
            with _unless("not_found"):
                await _send_results(client, task_id, messages)
    return run_task


def call_id(task_id: str, step: str, attempt: int = 1) -> str:
    return f"{task_id}:{step}:{attempt}"


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _prefix(run: core.RunAgentInput) -> str:
    """What the ids of a thread's tasks start with."""
    return f"agui-{digest(run.thread_id)}-"


def _new_task(run: core.RunAgentInput) -> RunTask | None:
    message = next((each for each in reversed(run.messages) if isinstance(each, core.UserMessage)), None)
    if message is None:
        return None
    text = _text_of(message)
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in run.tools or ()
    ]
    task = offering(task_in(text), tools)
    return RunTask(_prefix(run) + digest(message.id, text), task | {"thread_id": run.thread_id})


def _text_of(message: core.UserMessage | core.ToolMessage) -> str:
    parts = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    if other := next((part for part in parts if not isinstance(part, core.TextPart)), None):
        raise TaskyardError(
            "invalid_input", f"A message may hold only text, and this one has a part of type {other.type}."
        )
    return "\n".join(part.text for part in parts if isinstance(part, core.TextPart))


async def _send_results(client: AdminClient, task_id: str, messages: Mapping[str, core.ToolMessage]) -> None:
    """Give each open call of the client's own tools the result that a tool message has for it."""
    for call in (await client.get(task_id)).tool_calls:
        if message := messages.get(call_id(task_id, call.step)):
            failure = Error("tool_failed", message.error) if message.error else None
            result = ToolResult(error=failure) if failure else ToolResult(output_in(_text_of(message)))
            with _unless("conflict"):
                await send_result(client, task_id, call.step, result)


@contextlib.contextmanager
def _unless(code: str) -> Iterator[None]:
    """What comes too late changes nothing, and the run shows what happened instead."""
    try:
        yield
    except TaskyardError as error:
        if error.code != code:
            raise


async def _unfinished(client: AdminClient, run: core.RunAgentInput) -> RunTask:
    """The thread's unfinished task, for a client that reconnects with only the thread's id."""
    for status in reversed(UNFINISHED):
        page = await client.list(status=status)
        while True:
            if found := next((task for task in page.tasks if task.task_id.startswith(_prefix(run))), None):
                return RunTask(found.task_id)
            if page.cursor is None:
                break
            page = await client.list(status=status, cursor=page.cursor)
    raise TaskyardError("not_found", "The run has no user's message, and its thread has no unfinished task.")


def interrupt_id(task_id: str, asked: Approval | Question) -> str:
    if isinstance(asked, Question):
        return _question_id(task_id, asked.task_id, asked.step)
    return f"{task_id}:{digest(asked.task_id, asked.step, asked.id)}"


def _question_id(task_id: str, owner: str, step: str) -> str:
    return f"{task_id}:{digest(owner, step, 'question')}"


async def _resume(client: AdminClient, run: core.RunAgentInput) -> RunTask:
    """Store the run's decisions and answers."""
    entries = {entry.interrupt_id: entry for entry in run.resume or ()}
    if len(entries) < len(run.resume or ()):
        raise TaskyardError("invalid_input", "resume answers an interrupt twice.")
    task_id, *others = {name.partition(":")[0] for name in entries}
    if others or not task_id.startswith(_prefix(run)):
        raise TaskyardError("not_found", "resume names an interrupt that this thread's run did not give.")
    result = await client.get(task_id)
    interrupts: list[Approval | Question] = [*result.approvals, *result.questions]
    waiting = {interrupt_id(task_id, asked): asked for asked in interrupts}
    if all(entry.status == "cancelled" for entry in entries.values()):
        if waiting and waiting.keys() <= entries.keys():
            await client.cancel(task_id)
            waiting = {}
        # This is also how a client gets past an interrupt to a new message.
        if (run_task := _new_task(run)) and run_task.task_id != task_id:
            return run_task
    resolved = {name: entry.payload for name, entry in entries.items() if entry.status == "resolved"}
    closed = {name: payload for name, payload in resolved.items() if name not in waiting and payload is not None}
    await _check_closed(client, task_id, closed)
    run_task = RunTask(task_id)
    for name, entry in entries.items():
        asked = waiting.get(name)
        if isinstance(asked, Approval) and (decision := _decision_of(entry)):
            with _unless("conflict"):
                await client.approve(asked.task_id, asked.step, approval=asked.id, **msgspec.structs.asdict(decision))
            run_task.decided.append(asked)
        elif isinstance(asked, Question) and entry.status == "resolved" and entry.payload is not None:
            await _answer(client, asked, entry.payload)
            run_task.decided.append(asked)
    return run_task


async def _answer(client: AdminClient, question: Question, payload: Any) -> None:
    try:
        await send_answer(client, question, payload)
    except TaskyardError as error:
        stands = "was closed before this answer came" if error.code == "conflict" else "is still open"
        raise TaskyardError(error.code, f"The question of step {question.step!r} {stands}. {error}") from None


async def _check_closed(client: AdminClient, task_id: str, answers: Mapping[str, Any]) -> None:
    """Refuse an answer to a question that is closed, unless it is the one that was taken."""
    events = (await client.history(task_id))["events"] if answers else []
    for owner, step in await asked_in(task_id, events, client):
        name = _question_id(task_id, owner, step)
        ended = (await client.get(owner)).results.get(step) if name in answers else None
        if ended and (ended.output or {}).get("data") != answers[name]:
            how = "was answered otherwise" if ended.output and ended.output["received"] else "is over"
            message = f"The question of step {step!r} {how}, so no entry of this resume was taken."
            raise TaskyardError("conflict", f"{message} Leave that entry out, or cancel the task.")


def _decision_of(entry: core.ResumeEntry) -> _ApprovalDecision | None:
    if entry.status == "cancelled":
        return _ApprovalDecision(False)
    if isinstance(entry.payload, bool):
        return _ApprovalDecision(entry.payload)
    try:
        return msgspec.convert(entry.payload, _ApprovalDecision)
    except msgspec.ValidationError:
        return None
