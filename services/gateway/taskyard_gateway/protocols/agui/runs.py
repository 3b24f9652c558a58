"""Finds the tasks that an AG-UI run stands for: one that it resumes, a new message's, or one that is unfinished.

A run with no user message shows the thread's newest waiting or running task, which needs the auditor. A run that
brings a new message with its `resume` shows the resumed task first. In `resume`, false or `cancelled` refuses a
step, and any payload but a boolean or `{"approved": ...}` decides nothing. A question needs no operator, and stays
open if it gets no payload.
"""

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
from taskyard.contract.result import UNFINISHED, Approval, Question, Result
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
    refused: list[Approval] = []
    ended: Result | None = None
    """Stands in for a task that has expired, and so cannot be followed."""


async def tasks_of_run(client: AdminClient, run: core.RunAgentInput) -> list[RunTask]:
    """The run's tasks, oldest first, once they have the decisions, answers and tools' results that the run brings."""
    latest = _latest_task(run)
    if run.resume:
        tasks = [await _resume(client, run, may_be_gone=latest is not None)]
        tasks += [latest] if latest and _is_after(run, latest, tasks[0]) else []
    else:
        tasks = [latest or await _unfinished(client, run)]
    messages = {each.tool_call_id: each for each in run.messages if isinstance(each, core.ToolMessage)}
    for run_task in tasks:
        if not run_task.ended and any(name.startswith(f"{run_task.task_id}:") for name in messages):
            run_task.task = None  # The client has seen it run. If it has expired since, it must not run again.
            await _send_results(client, run_task.task_id, messages)
    # A user may write while the client runs a tool. That tool has had its effect, so its own task gets the result.
    newest = itertools.takewhile(lambda each: not isinstance(each, core.AssistantMessage), reversed(run.messages))
    others = {each.tool_call_id.partition(":")[0] for each in newest if isinstance(each, core.ToolMessage)}
    earlier = []
    for task_id in sorted(others - {each.task_id for each in tasks}):
        if task_id.startswith(_prefix(run)):
            with _unless("not_found"):
                if await _send_results(client, task_id, messages):
                    earlier.append(RunTask(task_id))
    if not (earlier or run.resume):
        return tasks
    # A later task may have been answered in an earlier run, while the one before it waited.
    return earlier + [each for each in tasks if each is not latest or not _is_answered(run, each)]


def call_id(task_id: str, step: str, attempt: int = 1) -> str:
    return f"{task_id}:{step}:{attempt}"


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _prefix(run: core.RunAgentInput) -> str:
    """What the ids of a thread's tasks start with."""
    return f"agui-{digest(run.thread_id)}-"


def _latest_task(run: core.RunAgentInput) -> RunTask | None:
    message = next((each for each in reversed(run.messages) if isinstance(each, core.UserMessage)), None)
    if message is None:
        return None
    text = _text_of(message)
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in run.tools or ()
    ]
    task = offering(task_in(text), tools)
    return RunTask(_task_id(run, message), task | {"thread_id": run.thread_id})


def _task_id(run: core.RunAgentInput, message: core.UserMessage) -> str:
    return _prefix(run) + digest(message.id, _text_of(message))


def _is_after(run: core.RunAgentInput, latest: RunTask, resumed: RunTask) -> bool:
    """Whether the user wrote the latest message after that of the resumed task. It is not that one under a new id."""
    if latest.task_id == resumed.task_id:
        return False
    said = [each for each in run.messages if isinstance(each, core.UserMessage | core.AssistantMessage)]
    if isinstance(said[-1], core.UserMessage):
        return True
    for message in said:
        with _unless("invalid_input"):
            if isinstance(message, core.UserMessage) and _task_id(run, message) == resumed.task_id:
                return True
    return False


def _is_answered(run: core.RunAgentInput, run_task: RunTask) -> bool:
    said = (each for each in run.messages if isinstance(each, core.AssistantMessage) and each.content)
    return any(each.id.startswith(f"{run_task.task_id}:") for each in said)


def _text_of(message: core.UserMessage | core.ToolMessage) -> str:
    parts = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    if other := next((part for part in parts if not isinstance(part, core.TextPart)), None):
        raise TaskyardError(
            "invalid_input", f"A message may hold only text, and this one has a part of type {other.type}."
        )
    return "\n".join(part.text for part in parts if isinstance(part, core.TextPart))


async def _send_results(client: AdminClient, task_id: str, messages: Mapping[str, core.ToolMessage]) -> bool:
    """Give each open call of the client's own tools the result that a tool message has for it. False if none has."""
    has_sent = False
    for call in (await client.get(task_id)).tool_calls:
        if message := messages.get(call_id(task_id, call.step)):
            failure = Error("tool_failed", message.error) if message.error else None
            result = ToolResult(error=failure) if failure else ToolResult(output_in(_text_of(message)))
            with _unless("conflict"):
                await send_result(client, task_id, call.step, result)
            has_sent = True
    return has_sent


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


async def _resume(client: AdminClient, run: core.RunAgentInput, *, may_be_gone: bool) -> RunTask:
    """Store the run's decisions and answers. With `may_be_gone`, it can cancel a task that has expired."""
    entries = {entry.interrupt_id: entry for entry in run.resume or ()}
    if len(entries) < len(run.resume or ()):
        raise TaskyardError("invalid_input", "resume answers an interrupt twice.")
    task_id, *others = {name.partition(":")[0] for name in entries}
    if others or not task_id.startswith(_prefix(run)):
        raise TaskyardError("not_found", "resume names an interrupt that this thread's run did not give.")
    gives_up = all(entry.status == "cancelled" for entry in entries.values())
    try:
        result = await client.get(task_id)
    except TaskyardError as error:
        # A client sends nothing else on its thread until a run has taken its interrupts, however old they are.
        if error.code == "not_found" and gives_up and may_be_gone:
            return RunTask(task_id, ended=Result(task_id=task_id, status="cancelled"))
        raise
    interrupts: list[Approval | Question] = [*result.approvals, *result.questions]
    waiting = {interrupt_id(task_id, asked): asked for asked in interrupts}
    run_task = RunTask(task_id)
    if gives_up and waiting and waiting.keys() <= entries.keys():
        await client.cancel(task_id)
        run_task.refused, waiting = list(result.approvals), {}
    resolved = {name: entry.payload for name, entry in entries.items() if entry.status == "resolved"}
    closed = {name: payload for name, payload in resolved.items() if name not in waiting and payload is not None}
    await _check_closed(client, task_id, closed)
    for name, entry in entries.items():
        asked = waiting.get(name)
        if isinstance(asked, Approval) and (decision := _decision_of(entry)):
            with _unless("conflict"):
                await client.approve(asked.task_id, asked.step, approval=asked.id, **msgspec.structs.asdict(decision))
                run_task.refused += [] if decision.approved else [asked]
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
            raise TaskyardError("conflict", f"{message} Send that entry with no payload, or cancel the task.")


def _decision_of(entry: core.ResumeEntry) -> _ApprovalDecision | None:
    if entry.status == "cancelled":
        return _ApprovalDecision(False)
    if isinstance(entry.payload, bool):
        return _ApprovalDecision(entry.payload)
    try:
        return msgspec.convert(entry.payload, _ApprovalDecision)
    except msgspec.ValidationError:
        return None
