"""Sub-tasks, declared in a plan or started by a tool. Each is a task of its own, which the parent follows."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from nats.aio.msg import Msg

from taskyard import subjects
from taskyard.bus import blobs
from taskyard.bus.connection import Bus
from taskyard.contract import MAX_ID_CHARS, Budget, Result, rejected
from taskyard.errors import Error, TaskyardError
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import Phase, State
from taskyard.journal.store import Journal
from taskyard.messages import StillOut, SubTaskReply, SubTaskRequest, encode
from taskyard.tasks import parse_task
from taskyard_planner import replies, spans, wakes
from taskyard_planner.core.inputs import subtask_id
from taskyard_planner.core.ledger import accounts_of
from taskyard_planner.core.signals import RunSubTask, Send, SubTaskAsked, SubTaskEnded, SubTaskSeen
from taskyard_planner.desk import now
from taskyard_planner.follow import following

if TYPE_CHECKING:
    from taskyard_planner.drive import Drive

_POLL_SECONDS = 2.0
"""A tool's request is answered within this time, so that it can tell a slow sub-task from a lost planner."""
_ENDED = SubTaskReply(error=Error("skipped", "The step has ended, so it can start no sub-task."))


async def run_declared(drive: "Drive", command: RunSubTask) -> None:
    def report(result: Result) -> None:
        drive.post(SubTaskSeen(command.step, result, len(encode(result)) if result.finished else 0))

    report(await _run(drive, command.step, command.subtask, command.body, report))


def serve_tool(drive: "Drive", send: Send, request: SubTaskRequest, inbox: str) -> None:
    """Answer a running tool's `ctx.run`."""
    if not is_inbox_of(send.tool.agent, inbox):
        return
    subtask = subtask_id(drive.state.start.run, send.step, request.key)

    async def run() -> SubTaskReply:
        most = drive.desk.settings.max_steps
        if subtask not in drive.state.steps[send.step].spawned and len(drive.state.steps[send.step].spawned) >= most:
            message = f"One step may start {most:,} sub-tasks (TASKYARD_MAX_STEPS)."
            return SubTaskReply(error=Error("over_budget", message))
        await drive.store(SubTaskAsked(send.step, send.attempt, subtask))
        if subtask not in drive.state.steps[send.step].spawned:
            return _ENDED
        result = await _run(drive, send.step, subtask, bytes(request.task), lambda _: None)
        drive.post(SubTaskEnded(send.step, subtask, result.spent))
        owner = blobs.of_agent(send.tool.agent)
        return SubTaskReply(result=await blobs.pack(drive.desk.bus, owner, drive.state.start.run, encode(result)))

    async def answer() -> None:
        running = drive.start(("tool", subtask), run)
        await asyncio.wait([running], timeout=_POLL_SECONDS)
        reply = running.result() if running.done() and not running.cancelled() else None
        await drive.desk.bus.publish(inbox, encode(reply or SubTaskReply()))

    drive.desk.node.spawn(answer())


async def say_if_still_out(bus: Bus, message: Msg) -> None:
    agent = message.subject.split(".")[2]
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        asked = msgspec.json.decode(message.data, type=StillOut)
        if not (
            is_inbox_of(agent, message.reply)
            and subjects.is_caller(asked.caller)
            and 0 < len(asked.task_id) <= MAX_ID_CHARS
        ):
            return
        journal = Journal(bus, asked.caller, asked.task_id)
        await journal.read()
        state = journal.state()
        step = state.steps.get(asked.step) if state and state.start.run == asked.run else None
        out = step is not None and step.phase is Phase.SENT and step.attempt == asked.attempt
        await bus.publish(message.reply, encode(SubTaskReply() if out else _ENDED))


def is_inbox_of(agent: str, inbox: str) -> bool:
    return len(inbox) <= 512 and inbox.startswith(subjects.service_inbox(agent) + ".")


async def _run(drive: "Drive", step_id: str, subtask: str, body: bytes, on_wait: Callable[[Result], None]) -> Result:
    """Start a sub-task unless it has been, and give its Result. `on_wait` hears of each change in its approvals."""
    desk, state = drive.desk, drive.state
    try:
        parse_task(body, desk.settings, state.depth + 1)
    except TaskyardError as error:
        return rejected(subtask, error.error)
    async with following(desk, Journal(desk.bus, state.caller, subtask)) as look:
        if (child := await look()) is None:
            await drive.confirm()
            await wakes.send(desk.bus, state.caller, _new_subtask(drive.state, step_id, subtask, body))
        reported = None
        while child is None or child.finish is None:
            if child is None:
                if rejection := await replies.find_rejection(desk.bus, state.caller, subtask):
                    return rejection
            elif (approvals := [step.approvals for step in child.asking.values()]) != reported:
                reported = approvals
                on_wait(result_of(child))
            child = await look()
    return result_of(child)


def _new_subtask(state: State, step_id: str, subtask: str, body: bytes) -> wakes.NewSubTask:
    assert state.plan is not None
    step = state.steps[step_id]
    seconds = state.deadline - (state.paused_at or now())
    if step.shown.budget and step.shown.budget.seconds:
        seconds = min(seconds, step.shown.budget.seconds)
    return wakes.NewSubTask(
        task_id=subtask,
        body=msgspec.Raw(body),
        parent=facts.Parent(
            task_id=state.task_id,
            step=step_id,
            depth=state.depth + 1,
            accounts=accounts_of(state, step),
            elapsed=state.seconds_before + state.seconds_spent(now()),
        ),
        scopes=state.start.scopes,
        budget=Budget(seconds=max(round(seconds, 3), 0.001)),
        traceparent=spans.step_trace(state, step, step.attempt).header,
        correlation_id=state.start.correlation_id,
        secrets=[secret for secret in state.known_secrets if encode(secret)[1:-1] in body],
        retry_of=state.plan.retried.get(step_id) if subtask == step.subtask else None,
        force=state.plan.force,
    )


async def cancel_all(bus: Bus, state: State) -> None:
    """Cancel what a finished task leaves running. A tool may have returned without waiting for its sub-task."""
    for step in state.steps.values():
        running = [subtask for subtask, ended in step.spawned.items() if not ended]
        for subtask in [*running, *([step.subtask] if step.abandoned and step.subtask else ())]:
            if not await has_finished(bus, state.caller, subtask):
                await wakes.send(bus, state.caller, wakes.Cancel(task_id=subtask, by="its parent"))


async def has_finished(bus: Bus, caller: str, task_id: str) -> bool:
    last = await Journal(bus, caller, task_id).last_event()
    return last is not None and last.type == facts.EVENT_TYPES[facts.Finish]
