"""Finds the task that an AG-UI run stands for: a new message's, one that it resumes, or one that is unfinished."""

import hashlib
from typing import Any

import msgspec
from ag_ui import core

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import UNFINISHED, Approval
from taskyard_gateway.http.bodies import task_in


class _ApprovalDecision(msgspec.Struct, forbid_unknown_fields=True):
    """An answer to an interrupt. One with other fields, such as edited arguments, does not approve what would run."""

    approved: bool
    reason: str | None = None


class RunTask(msgspec.Struct):
    task_id: str
    task: dict[str, Any] | None = None
    """None for a task that has been submitted."""
    decided: list[Approval] = []


async def task_of_run(client: AdminClient, run: core.RunAgentInput) -> RunTask:
    return await _resume(client, run) if run.resume else _new_task(run) or await _unfinished(client, run)


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _prefix(run: core.RunAgentInput) -> str:
    """What the ids of a thread's tasks start with."""
    return f"agui-{digest(run.thread_id)}-"


def _new_task(run: core.RunAgentInput) -> RunTask | None:
    message = next((each for each in reversed(run.messages) if isinstance(each, core.UserMessage)), None)
    if message is None:
        return None
    parts = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    if other := next((part for part in parts if not isinstance(part, core.TextPart)), None):
        raise TaskyardError(
            "invalid_input", f"A message may hold only text, and this one has a part of type {other.type}."
        )
    text = "\n".join(part.text for part in parts if isinstance(part, core.TextPart))
    return RunTask(_prefix(run) + digest(message.id, text), task_in(text) | {"thread_id": run.thread_id})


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


def interrupt_id(task_id: str, approval: Approval) -> str:
    return f"{task_id}:{digest(approval.task_id, approval.step, approval.id)}"


async def _resume(client: AdminClient, run: core.RunAgentInput) -> RunTask:
    """Store the run's decisions. One that comes too late changes nothing, and the run shows what happened instead."""
    entries = {entry.interrupt_id: entry for entry in run.resume or ()}
    if len(entries) < len(run.resume or ()):
        raise TaskyardError("invalid_input", "resume answers an interrupt twice.")
    task_id, *others = {name.partition(":")[0] for name in entries}
    if others or not task_id.startswith(_prefix(run)):
        raise TaskyardError("not_found", "resume names an interrupt that this thread's run did not give.")
    waiting = {interrupt_id(task_id, approval): approval for approval in (await client.get(task_id)).approvals}
    if all(entry.status == "cancelled" for entry in entries.values()):
        if waiting and waiting.keys() <= entries.keys():
            await client.cancel(task_id)
            waiting = {}
        # This is also how a client gets past an interrupt to a new message.
        if (run_task := _new_task(run)) and run_task.task_id != task_id:
            return run_task
    run_task = RunTask(task_id)
    for name, entry in entries.items():
        if (approval := waiting.get(name)) and (decision := _decision_of(entry)):
            try:
                await client.approve(
                    approval.task_id, approval.step, approval=approval.id, **msgspec.structs.asdict(decision)
                )
            except TaskyardError as error:
                if error.code != "conflict":
                    raise
            run_task.decided.append(approval)
    return run_task


def _decision_of(entry: core.ResumeEntry) -> _ApprovalDecision | None:
    if entry.status == "cancelled":
        return _ApprovalDecision(False)
    if isinstance(entry.payload, bool):
        return _ApprovalDecision(entry.payload)
    try:
        return msgspec.convert(entry.payload, _ApprovalDecision)
    except msgspec.ValidationError:
        return None
