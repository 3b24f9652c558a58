"""Finds what a text refers to on its thread: the plan of the task before it, or the data of earlier tasks."""

import asyncio
import contextlib
from collections.abc import Callable

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.routing import Extent
from taskyard.journal.state import State
from taskyard_planner.adapters.stores.threads import TaskRef, Thread
from taskyard_planner.engine.steps.kinds import with_items
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.watching import wait_until

_PLAN_SECONDS = 2
"""How long a text waits for the task before it to be planned."""
_MOST_RUNNING = 4


async def recall(context: PlannerContext, state: State) -> Thread:
    """The task's thread. If the task before it is still running, a follow-up is read against that one's plan."""
    thread = await context.threads.recall(state)
    if thread.replying or (thread.last and thread.last.question):
        return thread
    running = [task for task in thread.before(state) if not task.has_ended and task.started_at > thread.planned_at]
    read = (_read(context, state, task, lambda found: found.plan) for task in running[-_MOST_RUNNING:])
    for earlier in await asyncio.gather(*read):
        if (
            earlier and earlier.finish and earlier.finish.status == "needs_input"
        ):  # Only the store may hand out a question.
            await context.threads.remember(earlier)
            return await context.threads.recall(state)
        if earlier and earlier.plan:
            thread.follow(earlier)
    return thread


async def data(context: PlannerContext, state: State, extent: Extent, *, as_files: bool) -> list[State]:
    """The earlier tasks whose data a text means, oldest first. One that is still running is waited for."""
    found: list[State] = []
    for task in reversed((await context.threads.recall(state)).before(state)):
        earlier = await _ended(context, state, task)
        if earlier is None:
            if task.has_data and not found and extent != "all":
                raise TaskyardError(
                    "no_data", f"The data of task {task.task_id!r} is no longer kept. Ask for it again."
                )
        elif not any(step.outcome for step in earlier.work) or earlier.start.dry_run or _has_asked(earlier):
            # "Export that", after "show them as a table", means that table.
            if as_files and extent == "last" and earlier.finish and earlier.finish.artifacts:
                return [earlier]
        elif extent == "them" and found and _capabilities(earlier) != _capabilities(found[0]):
            break
        else:
            found.append(earlier)
            has_failed = not any(step.succeeded for step in with_items(found[0].work))
            # "Them" reaches back over tasks that each asked the same of one subject, as far as a comparison.
            if extent == "last" or (extent == "them" and (has_failed or _is_a_list_of_its_own(earlier))):
                break
    return found[::-1]


async def _ended(context: PlannerContext, state: State, task: TaskRef) -> State | None:
    earlier = await _read(context, state, task, lambda _: True)
    if earlier and not earlier.finish:
        journal = context.journals.open(state.caller, task.task_id)
        earlier = await wait_until(context, journal, lambda found: found.holder is None)
        if not earlier.finish:
            message = f"Task {task.task_id!r} of this thread is waiting, and has no answer yet. Ask again once it ends."
            raise TaskyardError("no_data", message)
    return earlier


async def _read(
    context: PlannerContext, state: State, task: TaskRef, is_enough: Callable[[State], object]
) -> State | None:
    """An earlier task, unless it has expired. One that has just begun may not be stored yet."""
    journal = context.journals.open(state.caller, task.task_id)
    await journal.read()
    found = journal.latest()
    is_new = state.started_at - task.started_at < _PLAN_SECONDS
    if not task.has_ended and is_new and not (found and (found.finish or is_enough(found))):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PLAN_SECONDS):
                found = await wait_until(context, journal, is_enough)
    return found if found and found.start.run == task.run else None


def _is_a_list_of_its_own(state: State) -> bool:
    has_several = len(state.work) > len(_capabilities(state)) or any(step.shown.for_each for step in state.work)
    return has_several or any(plan.resets_subjects for plan in state.plans)


def _has_asked(state: State) -> bool:
    has_data = any(step.succeeded for step in state.work)
    return state.finish is not None and state.finish.status == "needs_input" and not has_data


def _capabilities(state: State) -> set[str | None]:
    return {step.shown.capability for step in state.work}
