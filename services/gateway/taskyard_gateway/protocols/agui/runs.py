"""The task that a run stands for: a new message, decisions on its interrupts, or one that is unfinished."""

import hashlib
from typing import Any

import msgspec
from ag_ui import core

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import UNFINISHED, Approval
from taskyard_gateway.http.bodies import task_in


class _Decision(msgspec.Struct, forbid_unknown_fields=True):
    """A yes that comes with anything else, such as edited arguments, is not a yes to what would run."""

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
    """Of the ids of a thread's tasks."""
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
    """For a client that reconnects with the thread's id alone."""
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
    """Store the decisions. One about an approval that waits no more changes nothing, and the run shows its outcome."""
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
        if (turn := _new_task(run)) and turn.task_id != task_id:
            return turn
    turn = RunTask(task_id)
    for name, entry in entries.items():
        if (approval := waiting.get(name)) and (decision := _decision_of(entry)):
            try:
                await client.approve(
                    approval.task_id, approval.step, approval=approval.id, **msgspec.structs.asdict(decision)
                )
            except TaskyardError as error:
                if error.code != "conflict":
                    raise
            turn.decided.append(approval)
    return turn


def _decision_of(entry: core.ResumeEntry) -> _Decision | None:
    if entry.status == "cancelled":
        return _Decision(False)
    try:
        return (
            _Decision(entry.payload) if isinstance(entry.payload, bool) else msgspec.convert(entry.payload, _Decision)
        )
    except msgspec.ValidationError:
        return None
