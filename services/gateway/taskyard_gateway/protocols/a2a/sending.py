"""Acts on a message: starts a task, answers its question, or decides its approval. Each is safe to repeat."""

import contextlib
from typing import Any

from a2a.types import Message
from a2a.utils.errors import TaskNotCancelableError

from taskyard.client.admin import AdminClient
from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import MAX_ID_CHARS
from taskyard_gateway.protocols.a2a.chain import CANCEL, TaskChain, correlation_id, digest
from taskyard_gateway.protocols.a2a.messages import ApprovalDecision, decision_in_data, decision_in_text, task_of

_MESSAGE_ID_BYTES = 256
_CONFLICT_SECONDS = 2.0


async def send(client: AdminClient, message: Message, traceparent: str | None, *, may_start: bool = False) -> TaskChain:
    """With `may_start`, as in early A2A, the client chooses the id of a new task."""
    if len(message.message_id.encode()) > _MESSAGE_ID_BYTES:
        raise TaskyardError("invalid_input", f"A messageId may have {_MESSAGE_ID_BYTES} bytes.")
    if max(len(message.task_id), len(message.context_id)) > MAX_ID_CHARS:
        raise TaskyardError("invalid_input", f"The id of a task or a context may have {MAX_ID_CHARS} characters.")
    decision = decision_in_data(message)
    if decision and not message.task_id:
        raise TaskyardError("invalid_input", "A decision needs the taskId of the task that waits for it.")
    if not message.task_id:
        return await _start(client, message, traceparent)
    turns = TaskChain(client, message.task_id, owner=decision.owner if decision else None)
    try:
        await turns.read_all()
    except TaskyardError as error:
        if error.code == "denied":
            raise TaskyardError("not_found", f"There is no task {turns.id!r}.") from None
        if error.code != "not_found" or decision or not may_start:
            raise
        return await _start(client, message, traceparent)
    if may_start and not decision:
        # Such a client may send no messageId, so a repeat is known by what it says.
        text = task_of(message).get("text")
        if turns.last.result.status == "rejected" or not (text or turns.asks):
            return await _start(client, message, traceparent)
        if text == turns.all[0].start.get("text"):
            return turns
    if message.context_id not in ("", turns.context_id):
        raise TaskyardError("invalid_input", f"The task's context is {turns.context_id!r}, and not the message's.")
    if not decision and await _answer(turns, message, traceparent):
        return turns
    # A yes that was meant for a question must not land on the approval that follows it.
    await _decide(turns, decision or decision_in_text(message, yes_counts=len(turns.all) == 1))
    return turns


async def cancel(turns: TaskChain, traceparent: str | None) -> None:
    while True:
        await turns.read_all()
        if turns.ended:
            break
        if turns.asks:
            # A dry run takes the next turn, so no reply can, and its "no" closes the question on the thread.
            no = {"text": "no", "dry_run": True, "planner": "rules", "thread_id": turns.thread_id}
            await _take_turn(turns, no, CANCEL, traceparent)
            if turns.withdrawn:
                await turns.client.wait(turns.last.result.task_id)
        else:
            await turns.client.cancel(turns.last.result.task_id)
            await turns.refresh()
    if not turns.withdrawn and turns.last.result.status != "cancelled":
        raise TaskNotCancelableError(f"The task has ended, as {turns.last.result.status}.")


async def _start(client: AdminClient, message: Message, traceparent: str | None) -> TaskChain:
    task_id = message.task_id or digest("message", message.message_id)
    turns = TaskChain(client, task_id, context_id=message.context_id)
    task = task_of(message) | {"thread_id": message.context_id or task_id}
    sending = correlation_id(message.message_id)
    await _take_turn(turns, task, sending, traceparent)
    if turns.last.correlation_id in (sending, ""):
        return turns
    # Only a planner can compare two bodies. It refuses another at once, and holds the same one until the task ends.
    again = None
    with contextlib.suppress(TaskyardError):
        again = await client.ask(task, task_id=task_id, timeout=None if turns.ended else _CONFLICT_SECONDS)
    if again and again.status == "rejected":
        cause = f"That {'id' if message.task_id else 'messageId'} was used for another message. Give this one its own."
        raise TaskyardError("conflict" if message.task_id else "invalid_input", cause)
    await turns.read_all()
    return turns


async def _answer(turns: TaskChain, message: Message, traceparent: str | None) -> bool:
    """False if the message has had no turn, and no question is open."""
    if any(turn.message_id == message.message_id for turn in turns.all):
        return True
    if not turns.asks:
        return False
    if turns.thread_id is None:
        raise TaskyardError("conflict", "The task has no thread to take an answer. Send a new, complete request.")
    task = task_of(message) | {"thread_id": turns.thread_id}
    await _take_turn(turns, task, correlation_id(message.message_id), traceparent)
    if turns.last.events and turns.last.message_id != message.message_id:
        raise TaskyardError("conflict", "Another message has just answered the question, so this one was not read.")
    return True


async def _take_turn(turns: TaskChain, task: dict[str, Any], correlation: str, traceparent: str | None) -> None:
    """If the turn is taken, nothing runs, and the one that took it is read."""
    await turns.client.submit(task, task_id=turns.next_id, correlation_id=correlation, traceparent=traceparent)
    result = (await turns.read_next()).result
    if result.status == "rejected" and len(turns.all) > 1:
        raise TaskyardError("invalid_input", f"{result.answer} The question is still open.")


async def _decide(turns: TaskChain, decision: ApprovalDecision | None) -> None:
    waiting = turns.approvals
    if decision and turns.has_decided(decision.step, decision.approved):
        return
    if not waiting:
        state = "has ended" if turns.ended else "waits for no approval" if decision else "is still working"
        raise TaskyardError("conflict", f"The task {state}. To follow up, send the contextId with no taskId.")
    name = decision.step if decision else None
    if name is None and len(waiting) == turns.times_asked == 1:
        (name,) = waiting
    if decision is None or name is None or name not in waiting:
        how = f'Reply "approve NAME" or "deny NAME", with one of: {", ".join(waiting)}'
        raise TaskyardError("invalid_input", f"Nothing was decided, and the task still waits. {how}.")
    approval = waiting[name]
    await turns.client.approve(
        approval.task_id,
        approval.step,
        approved=decision.approved,
        reason=decision.reason,
        approval=approval.id,
        owner=turns.owner,
    )
    await turns.refresh()
    if name in turns.approvals:
        # It was a sub-task's, and the parent has yet to hear.
        async with turns.client.connection.follow(turns.last.result.task_id, owner=turns.owner) as events:
            async for event in events:
                if isinstance(event, dict) and event["seq"] > len(turns.last.events):
                    await turns.refresh()
                if name not in turns.approvals:
                    return
