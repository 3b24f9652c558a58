"""Acts on a message: starts a task, or gives it an answer, a tool's result or a decision. Each is safe to repeat."""

import contextlib
from typing import Any

from a2a.types import Message
from a2a.utils.errors import TaskNotCancelableError

from taskyard.client.admin import AdminClient
from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import MAX_ID_CHARS
from taskyard_gateway.protocols.a2a import answering
from taskyard_gateway.protocols.a2a.chain import CANCEL, TaskChain, correlation_id, digest
from taskyard_gateway.protocols.a2a.messages import (
    ApprovalDecision,
    decision_in_data,
    decision_in_text,
    owner_in,
    task_of,
)
from taskyard_gateway.protocols.a2a.tool_results import take_result
from taskyard_gateway.protocols.a2a.views import how_to_reply

_MESSAGE_ID_BYTES = 256
_CONFLICT_SECONDS = 2.0


async def send(client: AdminClient, message: Message, traceparent: str | None, *, may_start: bool = False) -> TaskChain:
    """Act on a message. With `may_start`, as for legacy clients, an unknown `taskId` names a new task."""
    if len(message.message_id.encode()) > _MESSAGE_ID_BYTES:
        raise TaskyardError("invalid_input", f"A messageId may have {_MESSAGE_ID_BYTES} bytes.")
    if max(len(message.task_id), len(message.context_id)) > MAX_ID_CHARS:
        raise TaskyardError("invalid_input", f"The id of a task or a context may have {MAX_ID_CHARS} characters.")
    if not message.task_id:
        if decision_in_data(message):
            raise TaskyardError("invalid_input", "A decision needs the taskId of the task that waits for it.")
        return await _start(client, message, traceparent)
    chain = TaskChain(client, message.task_id, owner=owner_in(message))
    try:
        await chain.read_all()
    except TaskyardError as error:
        if error.code == "denied":
            raise TaskyardError("not_found", f"There is no task {chain.id!r}.") from None
        # A decision that cannot be read names no owner, so that is the better error.
        if error.code != "not_found" or decision_in_data(message) or not may_start:
            raise
        return await _start(client, message, traceparent)
    asked = await answering.questions_asked(chain)
    if may_start and (chain.questions or chain.last.result.tool_calls):
        if await _is_first_message(chain, message):
            return chain
    elif may_start and not decision_in_data(message):
        # Such a client may send no messageId, so a repeat is known by what it says.
        text = task_of(message).get("text")
        if chain.last.result.status == "rejected" or not (text or chain.needs_input):
            return await _start(client, message, traceparent)
        if text == chain.tasks[0].start.get("text"):
            return chain
    if message.context_id not in ("", chain.context_id):
        raise TaskyardError("invalid_input", f"The task's context is {chain.context_id!r}, and not the message's.")
    if not chain.owner and await take_result(chain, message):
        return chain
    if asked and not chain.owner and await answering.answer(chain, message, asked):
        return chain
    decision = decision_in_data(message)
    if not decision and await _answer(chain, message, traceparent):
        return chain
    # A yes that was meant for a question must not land on the approval that follows it.
    await _decide(chain, decision or decision_in_text(message, yes_counts=len(chain.tasks) == 1 and not asked))
    return chain


async def cancel(chain: TaskChain, traceparent: str | None) -> None:
    while True:
        await chain.read_all()
        if chain.ended:
            break
        if chain.needs_input:
            # A dry run takes the chain's next id, so that no answer can. Its "no" closes the thread's question.
            no = {"text": "no", "dry_run": True, "planner": "rules", "thread_id": chain.thread_id}
            await _extend(chain, no, CANCEL, traceparent)
            if chain.withdrawn:
                await chain.client.wait(chain.last.result.task_id)
        else:
            await chain.client.cancel(chain.last.result.task_id)
            await chain.refresh()
            if chain.is_stopping:
                return  # Its undos take long, or wait for an operator.
    if not chain.withdrawn and chain.last.result.status != "cancelled":
        raise TaskNotCancelableError(f"The task has ended, as {chain.last.result.status}.")


async def _start(client: AdminClient, message: Message, traceparent: str | None) -> TaskChain:
    task_id = message.task_id or digest("message", message.message_id)
    chain = TaskChain(client, task_id, context_id=message.context_id)
    task = task_of(message) | {"thread_id": message.context_id or task_id}
    sending = correlation_id(message.message_id)
    await _extend(chain, task, sending, traceparent)
    if chain.last.correlation_id in (sending, ""):
        return chain
    # Only a planner can compare two bodies. It refuses another at once, and holds the same one until the task ends.
    again = None
    with contextlib.suppress(TaskyardError):
        again = await client.ask(task, task_id=task_id, timeout=None if chain.ended else _CONFLICT_SECONDS)
    if again and again.status == "rejected":
        cause = f"That {'id' if message.task_id else 'messageId'} was used for another message. Give this one its own."
        raise TaskyardError("conflict" if message.task_id else "invalid_input", cause)
    await chain.read_all()
    return chain


async def _is_first_message(chain: TaskChain, message: Message) -> bool:
    """Whether an early client, which may send no messageId, is only starting the same task again."""
    try:
        sent = task_of(message) | {"task_id": chain.id, "thread_id": message.context_id or chain.id}
        await chain.client.connection.request("get", task_id=chain.id, sent=sent)
    except TaskyardError as error:
        if error.code == "unavailable":
            raise
        return False
    return True


async def _answer(chain: TaskChain, message: Message, traceparent: str | None) -> bool:
    """Answer the open question. False if there is none, unless this message has already answered one."""
    if any(each.message_id == message.message_id for each in chain.tasks):
        return True
    if not chain.needs_input:
        return False
    if chain.thread_id is None:
        raise TaskyardError("conflict", "The task has no thread to take an answer. Send a new, complete request.")
    task = task_of(message) | {"thread_id": chain.thread_id}
    await _extend(chain, task, correlation_id(message.message_id), traceparent)
    if chain.last.events and chain.last.message_id != message.message_id:
        raise TaskyardError("conflict", "Another message has just answered the question, so this one was not read.")
    return True


async def _extend(chain: TaskChain, task: dict[str, Any], correlation: str, traceparent: str | None) -> None:
    """Submit the chain's next task. If another already has that id, nothing runs, and that one is read."""
    await chain.client.submit(task, task_id=chain.next_id, correlation_id=correlation, traceparent=traceparent)
    result = (await chain.read_next()).result
    if result.status == "rejected" and len(chain.tasks) > 1:
        raise TaskyardError("invalid_input", f"{result.answer} The question is still open.")


async def _decide(chain: TaskChain, decision: ApprovalDecision | None) -> None:
    waiting = chain.approvals
    if decision and chain.has_decided(decision.step, decision.approved):
        return
    if not waiting and (calls := chain.last.result.tool_calls):
        cause = f"The task waits for you to run {calls[0].tool}, and this message is not its result."
        raise TaskyardError("invalid_input", f"{cause} {how_to_reply(calls[0])}")
    if not waiting:
        state = "has ended" if chain.ended else "waits for no approval" if decision else "is still working"
        raise TaskyardError("conflict", f"The task {state}. To follow up, send the contextId with no taskId.")
    name = decision.step if decision else None
    if name is None and len(waiting) == chain.approvals_asked == 1:
        (name,) = waiting
    if decision is None or name is None or name not in waiting:
        how = f'Reply "approve NAME" or "deny NAME", with one of: {", ".join(waiting)}'
        raise TaskyardError("invalid_input", f"Nothing was decided, and the task still waits. {how}.")
    approval = waiting[name]
    await chain.client.approve(
        approval.task_id,
        approval.step,
        approved=decision.approved,
        reason=decision.reason,
        approval=approval.id,
        owner=chain.owner,
    )
    await chain.refresh_until(lambda: name not in chain.approvals)
