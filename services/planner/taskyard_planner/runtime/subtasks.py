"""Sub-tasks, declared in a plan or started by a tool. Each is a task of its own, which the parent follows."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import Pause, Result, rejected
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.mailbox import real_data
from taskyard.journal.result import result_of
from taskyard.journal.state import State
from taskyard.journal.step_state import PauseStep, Spawned
from taskyard.telemetry.masking import found_in
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.engine import filling, undos, waits
from taskyard_planner.engine.budget import accounts_of
from taskyard_planner.engine.commands import PassSignal, RunSubTask
from taskyard_planner.engine.inputs import SpawnedFinished, SubTaskFinished, SubTaskWaits
from taskyard_planner.engine.steps.kinds import changed_nothing
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.running_task import RunningTask
from taskyard_planner.runtime.watching import following


async def run_declared(runner: RunningTask, command: RunSubTask) -> None:
    """Run a step's sub-task to its end."""
    ended = await _run(runner, command.step, command.subtask, command.body)
    result = ended if isinstance(ended, Result) else result_of(ended)
    adopted = _undos_of(runner, command.step, ended)
    if isinstance(ended, Result) or ended.outputs == ended.shown_outputs:
        runner.post(SubTaskFinished(command.step, result, len(encode(result)), undos=adopted))
    else:
        whole, known = result_of(ended, secrets=True), sorted(ended.known_secrets)
        runner.post(SubTaskFinished(command.step, result, len(encode(whole)), whole, known, adopted))


async def run_spawned(runner: RunningTask, step: str, subtask: str, body: bytes | None) -> Result:
    """Run a tool's sub-task to its end. With no `body` it is only watched, since the tool alone can start it."""
    ended = await _run(runner, step, subtask, body)
    if isinstance(ended, Result):
        # A retry that is rejected leaves standing whatever the sub-task before it did.
        result, read_only = ended, runner.state.tool_steps[step].spawned[subtask].retry_of is None
    else:
        result, read_only = result_of(ended), changed_nothing(ended)
    unsure = isinstance(ended, State) and any(each.unsure for each in ended.steps.values())
    finished = SpawnedFinished(step, subtask, result.spent, read_only, unsure, _undos_of(runner, step, ended), result)
    if finished.undos and finished.undos.undos:
        await runner.store(finished)  # Before the tool goes on, so that its undos keep their place through a crash.
    else:
        runner.post(finished)
    return result


def _undos_of(runner: RunningTask, step: str, ended: State | Result) -> facts.UndosAdopted | None:
    return undos.for_parent(runner.state, step, ended, runner.context.limits) if isinstance(ended, State) else None


async def _run(runner: RunningTask, step_id: str, subtask: str, body: bytes | None) -> State | Result:
    """Start a sub-task unless it has been, report each change in its waits, and give its end or its rejection."""
    context, state = runner.context, runner.state
    try:
        if body is not None:
            filling.check_words(parse_task(body, context.settings, state.depth + 1), state.known_secrets)
    except TaskyardError as error:
        return rejected(subtask, error.error)
    async with following(context, context.journals.open(state.caller, subtask)) as look:
        if (child := await look()) is None and body is not None:
            spawned = _spawned(runner.state, step_id, subtask)
            if spawned and spawned.ended and not spawned.read_only:
                gone = Error("outcome_unknown", f"The sub-task {subtask} has expired, and is not safe to run again.")
                return await context.callers.find_rejection(state.caller, subtask) or rejected(subtask, gone)
            await runner.confirm_held()
            await context.queues.send_wake(state.caller, _new_subtask(runner.state, step_id, subtask, body))
        while child is None:
            if rejection := await context.callers.find_rejection(state.caller, subtask):
                return rejection
            is_given_up = await _is_given_up(runner, step_id, subtask)
            if (child := await look()) is None and is_given_up:
                return rejected(subtask, Error("skipped", "Its step ended before it was queued."))
        reported = SubTaskWaits(step_id, "", [])
        while True:
            news = await _news_of(context, runner.state, step_id, child, reported.pauses)
            if news != reported and (child.finish is None or news.ended):
                runner.post(reported := news)
            if child.finish:
                return child
            child = await look() or child


async def _is_given_up(runner: RunningTask, step_id: str, subtask: str) -> bool:
    """Whether nothing will start a tool's sub-task. A crash may have come between its record and its message."""
    if not ((step := runner.state.tool_steps.get(step_id)) and step.outcome):
        return False
    await asyncio.sleep(runner.context.settings.lease_seconds / 2)  # Its message may be on its way.
    return not await runner.context.queues.has_subtask(runner.state.caller, subtask)


async def _news_of(
    context: PlannerContext, parent: State, step: str, child: State, reported: Sequence[Pause] = ()
) -> SubTaskWaits:
    """What a sub-task waits for now, and what became of the waits for signals that its parent knows or was told of."""
    known = parent.waits.get((step, child.task_id if step in parent.tool_steps else None))
    approvals, pauses = ([], []) if child.finish else (child.approvals, child.pauses)
    over = {(each.task_id, each.step): each.signal for each in (*reported, *(known.pauses if known else ()))}
    for pause in pauses:
        over.pop((pause.task_id, pause.step), None)
    ended = []
    for (task_id, name), signal in over.items():
        if signal is None:
            continue
        holder = child if task_id == child.task_id else await _read(context, child.caller, task_id)
        if holder and isinstance(wait := holder.steps[name], PauseStep) and wait.outcome:
            how: dict[str, Any] = {"signal_id": wait.signal_id, "timed_out": wait.timed_out}
            ended.append(facts.EndedWait(task_id=task_id, step=name, signal=signal, **how))
    return SubTaskWaits(step, child.task_id, approvals, pauses, ended)


async def _read(context: PlannerContext, caller: str, task_id: str) -> State | None:
    journal = context.journals.open(caller, task_id)
    await journal.read()
    return journal.state()


def _spawned(state: State, step_id: str, subtask: str) -> Spawned | None:
    step = state.tool_steps.get(step_id)
    return step.spawned.get(subtask) if step else None


def _new_subtask(state: State, step_id: str, subtask: str, body: bytes) -> wakes.NewSubTask:
    step, above = state.steps[step_id], state.start.parent
    spawned = _spawned(state, step_id, subtask)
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
            elapsed=0.0 if step.undoes else state.seconds_before + state.seconds_spent(now()),
            read_only=bool((above and above.read_only) or (spawned and spawned.read_only)),
            has_undo=state.has_undo or bool(above and above.has_undo),
        ),
        scopes=state.start.scopes,
        budget=Budget(seconds=max(round(seconds, 3), 0.001)),
        traceparent=spans.step_trace(state, step, step.attempt).header,
        tracestate=state.start.tracestate,
        baggage=state.start.baggage,
        correlation_id=state.start.correlation_id,
        secrets=found_in(body, state.known_secrets),
        retry_of=spawned.retry_of if spawned else state.plans[0].retried.get(step_id),
        force=state.plans[0].force,
        labels=state.start.labels,
        priority=state.start.priority,
    )


async def news_for(context: PlannerContext, parked: State) -> list[SubTaskWaits]:
    """What the sub-tasks of a parked task wait for now. A task that is held watches them itself."""
    news = []
    for step, subtask in waits.awaited_subtasks(parked):
        child = await _read(context, parked.caller, subtask)
        news.append(await _news_of(context, parked, step, child) if child else SubTaskWaits(step, subtask, []))
    return news


async def wake_parent(context: PlannerContext, state: State) -> None:
    """Have a task's parent look at it again. The parent can only have parked if this task has waited."""
    if state.start.parent and state.has_waited:
        await context.queues.send_wake(state.caller, wakes.SubTaskNews(task_id=state.start.parent.task_id))


async def pass_signal(context: PlannerContext, caller: str, command: PassSignal) -> None:
    signal = command.signal
    about: dict[str, Any] = {
        "name": signal.name,
        "signal_id": signal.signal_id,
        "by": signal.by,
        "to_step": command.to_step,
    }
    await context.queues.send_wake(caller, wakes.Signal(task_id=command.to_task, data=real_data(signal), **about))


async def cancel_all(context: PlannerContext, state: State) -> None:
    """Cancel what a finished task leaves running. A tool may have returned without waiting for its sub-task."""
    for step in state.steps.values():
        for subtask in step.running_subtasks:
            await cancel(context, state.caller, subtask)


async def cancel(context: PlannerContext, caller: str, subtask: str) -> None:
    if not await has_finished(context, caller, subtask):
        await context.queues.send_wake(caller, wakes.Cancel(task_id=subtask, by="its parent"))


async def has_finished(context: PlannerContext, caller: str, task_id: str) -> bool:
    last = await context.journals.open(caller, task_id).last_event()
    return last is not None and last.type == facts.EVENT_TYPES[facts.Finish]
