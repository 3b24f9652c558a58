"""Finds the task that a new one retries, and sees that no effect is repeated.

All the retries and reruns of a task, and theirs, run one after another, and each is recorded on the one before. So a
new one finds those that came after the task that it names, and that task's plan has the effects of those before.

Each one's id is stored beside the blobs of the one before, by compare-and-set, so two cannot both repeat a step. The
check still holds once the first task has expired.
"""

import asyncio
import contextlib
from collections.abc import Set

import msgspec

from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard_planner.engine import inputs
from taskyard_planner.engine.planning import effects, inheritance, reruns
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import Arrival, if_erased
from taskyard_planner.runtime.watching import wait_until


async def inherit(
    context: PlannerContext, arrival: Arrival, task: Task
) -> tuple[Task, inputs.Inheritance, facts.Start | None]:
    """The task to run, what it takes over, and the start of the task that it retries, if any."""
    if task.retry_of is None:
        return task, inputs.Inheritance(), None
    own_id = arrival.task_id(task)
    named = await _read(context, arrival.caller, task.retry_of)
    if (old := await _last_that_ran(context, named, refuse_rerun=True)) is None:
        if arrival.subtask and task.force:
            return task, inputs.Inheritance(), None
        raise TaskyardError("not_found", f"There is no task {task.retry_of!r} to retry. It may have expired.")
    if arrival.subtask is None:
        inheritance.check_own_retry(old)
    has_plan = inheritance.has_plan_to_take(task, old)
    scope = reruns.scope_of(task, old)
    while True:
        later, other, revision = await _later_tasks(context, task, old, own_id)
        to_run, inherited = task, inputs.Inheritance()
        if has_plan:
            to_run, inherited = await _take_over(context, task, old, later, scope)
        is_settled, last = other == own_id or task.dry_run, [old, *later][-1]
        if is_settled or await context.retries.record(last, own_id, revision, wait_for_room=not arrival.is_ask):
            return to_run, inherited, old.start


async def _take_over(
    context: PlannerContext, task: Task, old: State, later: list[State], scope: reruns.Scope
) -> tuple[Task, inputs.Inheritance]:
    """The plan to run and what it takes over, unless it would repeat an effect of the old task or of a later one."""
    endings = await _endings(context, old)
    # As if forced, so that a mistake in `set` is refused first, and then every effect in one message.
    plan, whole = inheritance.inherit(msgspec.structs.replace(task, force=True), old, endings, scope)
    if task.set_:
        reruns.change(plan, task, old, await context.catalog.index())
    known = old.plans[0].effects | dict.fromkeys(await _effects(context, old, scope.again), old.task_id)
    harmless, new_keys = set(whole.reused), set(scope.again)
    for state in later:
        ran = await _effects(context, state, {step.id for step in state.work} - state.plans[0].reused.keys())
        known |= dict.fromkeys(ran, state.task_id)
        harmless -= set(ran if whole.by_model else ())  # A model could ask for the same under another id.
        new_keys |= inheritance.undone_steps(state)
    inherited = whole
    if not task.force:
        effects.refuse_repeats(known, harmless)
        _, inherited = inheritance.inherit(task, old, endings, scope)
    known |= dict.fromkeys(effects.hidden_once_reused(old).intersection(inherited.reused), old.task_id)
    return plan, msgspec.structs.replace(inherited, effects=known, new_keys=sorted(new_keys))


async def _effects(context: PlannerContext, state: State, steps: Set[str]) -> list[str]:
    """Those of these steps of a finished task whose effects may stand."""
    found: dict[str, None] = {}
    for step, subtasks in effects.standing(state) if steps else ():
        if step in steps and step not in found and not await _changed_nothing(context, state.caller, subtasks):
            found[step] = None
    return list(found)


async def _changed_nothing(context: PlannerContext, caller: str, subtasks: list[str]) -> bool:
    """Whether there are sub-tasks, and their journals show that none left an effect, even in a retry of its own."""
    for subtask in subtasks:
        if (state := await _last_that_ran(context, await _read(context, caller, subtask))) is None:
            return False
        state = await _wait_for_end(context, await _latest_retry(context, state))
        if (state.plans and state.plans[0].effects) or await _effects(context, state, state.steps.keys()):
            return False
    return bool(subtasks)


async def _later_tasks(
    context: PlannerContext, task: Task, old: State, own_id: str
) -> tuple[list[State], str | None, int]:
    """The retries and reruns that have run since the old task, in order, and the record that follows the last."""
    later: list[State] = []
    while True:
        last = [old, *later][-1]
        other, revision = await context.retries.find(last)
        if other is None or other == own_id:
            return later, other, revision
        state = await _read(context, old.caller, other)
        if not task.is_rerun:
            await _refuse_second_retry(context, old, other, state)
        if state is None or state.finish is None:
            advice = "Wait for it, or cancel it. If it never starts, send it again with that task_id."
            state = await _ended(context, old.caller, other, f"The retry or rerun {other!r} has not ended. {advice}")
        if inheritance.is_empty_retry(state):
            return later, other, revision
        # An id can be used again once its task is gone, and the newer task then says nothing of the old one's effects.
        if not (state.start.retry_of and state.plans) or other in (each.task_id for each in (old, *later)):
            raise TaskyardError("conflict", f"Task {last.task_id!r} was retried as {other!r}, which is gone.")
        later.append(state)


async def _refuse_second_retry(context: PlannerContext, old: State, other: str, state: State | None) -> None:
    """Raises `conflict` if the other task is a plain retry of the old one, unless it ended without running anything."""
    if state is None:
        advice = "If that one never starts, send the retry again with that task_id."
    elif state.start.rerun or inheritance.is_empty_retry(state):
        return
    else:
        if (retried := state.start.retry_of) and retried != old.task_id:
            before = await _last_that_ran(context, await _read(context, old.caller, retried))
            if before and before.task_id != old.task_id:
                return
        advice = "Look at that task, and retry it if it has failed."
    raise TaskyardError("conflict", f"Task {old.task_id!r} has been retried already, as {other!r}. {advice}")


async def _endings(context: PlannerContext, old: State) -> dict[str, inheritance.Ending]:
    """How each sub-task of the old task ended, at any depth."""
    endings = {}
    for subtask in inheritance.subtasks_to_read(old):
        state = await _last_that_ran(context, await _read(context, old.caller, subtask))
        if state is not None:
            state = await _wait_for_end(context, await _latest_retry(context, state))
            endings[subtask] = inheritance.ending_of(state, await _endings(context, state))
    return endings


async def _wait_for_end(context: PlannerContext, state: State) -> State:
    """A sub-task is cancelled a moment after its parent ends, so a quick retry waits for that."""
    if state.finish:
        return state
    message = f"The sub-task {state.task_id!r} has not ended. Wait for it, or cancel it, before you retry."
    return await _ended(context, state.caller, state.task_id, message)


async def _ended(context: PlannerContext, caller: str, task_id: str, refusal: str) -> State:
    """Wait up to a lease for a task to end, unless it is parked."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(context.settings.lease_seconds):
            if (state := await wait_until(context, context.journals.open(caller, task_id), _is_parked)).finish:
                return state
    raise TaskyardError("conflict", refusal)


def _is_parked(state: State) -> bool:
    return state.holder is None and state.start.parent is None  # A parked sub-task is about to be cancelled.


async def _last_that_ran(context: PlannerContext, state: State | None, *, refuse_rerun: bool = False) -> State | None:
    """Go back along a chain of retries, past those that ran nothing. Going past a rerun would lose what it changed."""
    while state and state.start.retry_of and inheritance.is_empty_retry(state):
        if refuse_rerun and state.start.rerun:
            advice = f"Send its from and set again, with retry_of {state.start.retry_of!r}."
            raise TaskyardError("invalid_task", f"Task {state.task_id!r} is a rerun that ran nothing. {advice}")
        earlier = await _read(context, state.caller, state.start.retry_of)
        # An id can be used again once its task has expired, and the newer task is then no part of the chain.
        state = earlier if earlier and earlier.started_at < state.started_at else None
    return state


async def _latest_retry(context: PlannerContext, state: State) -> State:
    """Go forward along a chain of retries, to the last that ran anything."""
    while other := (await context.retries.find(state))[0]:
        later = await _read(context, state.caller, other)
        if later is None or inheritance.is_empty_retry(later) or later.started_at <= state.started_at:
            break
        state = later
    return state


async def _read(context: PlannerContext, caller: str, task_id: str) -> State | None:
    journal = context.journals.open(caller, task_id)
    await journal.read()
    # An erased task looks like one that ran nothing, so a retry would repeat its effects.
    if (state := journal.state()) and (erased := if_erased(state, "A retry cannot tell what it has done.")):
        raise TaskyardError(erased.code, erased.message)
    return state
