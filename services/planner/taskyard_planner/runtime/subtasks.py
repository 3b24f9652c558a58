"""Sub-tasks, declared in a plan or started by a tool. Each is a task of its own, which the parent follows."""

from collections.abc import Callable

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import Result, rejected
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import State
from taskyard.telemetry.masking import found_in
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.engine import filling
from taskyard_planner.engine.budget import accounts_of
from taskyard_planner.engine.commands import RunSubTask
from taskyard_planner.engine.inputs import SpawnedFinished, SubTaskFinished, SubTaskWaits
from taskyard_planner.engine.steps import spawning
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.running_task import RunningTask
from taskyard_planner.runtime.watching import following


async def run_declared(runner: RunningTask, command: RunSubTask) -> None:
    def report(result: Result) -> None:
        runner.post(SubTaskFinished(command.step, result, len(encode(result)) if result.finished else 0))

    ended = await _run(runner, command.step, command.subtask, command.body, report)
    if isinstance(ended, Result) or ended.outputs == ended.shown_outputs:
        report(ended if isinstance(ended, Result) else result_of(ended))
    else:
        whole = result_of(ended, secrets=True)
        runner.post(
            SubTaskFinished(command.step, result_of(ended), len(encode(whole)), whole, sorted(ended.known_secrets))
        )


async def run_spawned(runner: RunningTask, step: str, subtask: str, body: bytes | None) -> Result:
    """Run a tool's sub-task to its end. With no `body` it is only watched, since the tool alone can start it."""
    ended = await _run(
        runner, step, subtask, body, lambda result: runner.post(SubTaskWaits(step, subtask, result.approvals))
    )
    if isinstance(ended, Result):
        # A retry that is rejected leaves standing whatever the sub-task before it did.
        result, read_only = ended, runner.state.steps[step].spawned[subtask].retry_of is None
    else:
        result, read_only = result_of(ended), spawning.changed_nothing(ended)
    unsure = isinstance(ended, State) and any(each.unsure for each in ended.work)
    runner.post(SpawnedFinished(step, subtask, result.spent, read_only, unsure))
    return result


async def _run(
    runner: RunningTask, step_id: str, subtask: str, body: bytes | None, on_wait: Callable[[Result], None]
) -> State | Result:
    """Start a sub-task unless it has been, and give its last state or its rejection.

    `on_wait` is called at each change in its approvals.
    """
    context, state = runner.context, runner.state
    try:
        if body is not None:
            filling.check_words(parse_task(body, context.settings, state.depth + 1), state.known_secrets)
    except TaskyardError as error:
        return rejected(subtask, error.error)
    async with following(context, context.journals.open(state.caller, subtask)) as look:
        if (child := await look()) is None and body is not None:
            spawned = runner.state.steps[step_id].spawned.get(subtask)
            if spawned and spawned.ended and not spawned.read_only:
                gone = Error("outcome_unknown", f"The sub-task {subtask} has expired, and is not safe to run again.")
                return await context.callers.find_rejection(state.caller, subtask) or rejected(subtask, gone)
            await runner.confirm_held()
            await context.queues.send_wake(state.caller, _new_subtask(runner.state, step_id, subtask, body))
        reported = None
        while child is None or child.finish is None:
            if child is None:
                if rejection := await context.callers.find_rejection(state.caller, subtask):
                    return rejection
            elif (
                approvals := [*(step.approvals for step in child.asking.values()), *child.spawned_approvals.values()]
            ) != reported:
                reported = approvals
                on_wait(result_of(child))
            child = await look()
    return child


def _new_subtask(state: State, step_id: str, subtask: str, body: bytes) -> wakes.NewSubTask:
    step, above = state.steps[step_id], state.start.parent
    spawned = step.spawned.get(subtask)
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
            read_only=bool((above and above.read_only) or (spawned and spawned.read_only)),
        ),
        scopes=state.start.scopes,
        budget=Budget(seconds=max(round(seconds, 3), 0.001)),
        traceparent=spans.step_trace(state, step, step.attempt).header,
        correlation_id=state.start.correlation_id,
        secrets=found_in(body, state.known_secrets),
        retry_of=spawned.retry_of if spawned else state.plans[0].retried.get(step_id),
        force=state.plans[0].force,
    )


async def cancel_all(context: PlannerContext, state: State) -> None:
    """Cancel what a finished task leaves running. A tool may have returned without waiting for its sub-task."""
    for step in state.steps.values():
        running = [subtask for subtask, spawned in step.spawned.items() if not spawned.ended]
        for subtask in [*running, *([step.subtask] if step.abandoned and step.subtask else ())]:
            await cancel(context, state.caller, subtask)


async def cancel(context: PlannerContext, caller: str, subtask: str) -> None:
    if not await has_finished(context, caller, subtask):
        await context.queues.send_wake(caller, wakes.Cancel(task_id=subtask, by="its parent"))


async def has_finished(context: PlannerContext, caller: str, task_id: str) -> bool:
    last = await context.journals.open(caller, task_id).last_event()
    return last is not None and last.type == facts.EVENT_TYPES[facts.Finish]
