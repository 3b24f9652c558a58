"""The retries and reruns that came after a finished task, and whether it can have another."""

from msgspec import Struct

from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import Status
from taskyard.contract.task import Task
from taskyard.journal.state import State
from taskyard_planner.engine.planning import inheritance
from taskyard_planner.runtime.context import PlannerContext

_MOST_READ = 20
"""Each is a journal to read."""


class Sequel(Struct):
    task_id: str
    status: Status
    retry_of: str | None
    is_rerun: bool


class Sequels(Struct):
    later: list[Sequel]
    """The first of them, in the order in which they ran. Each may have started from this task or from another."""
    can_retry: bool
    can_rerun: bool
    """Either may still need `force`."""
    can_erase: bool = False


async def sequels_of(context: PlannerContext, state: State) -> Sequels:
    later = await _later(context, state)
    is_free = all(each.finish and not each.finish.erased for each in later)
    ran = [each for each in later if not inheritance.is_empty_retry(each)]
    # A retry of one that ran nothing is a retry of this task, and so the first that ran counts whatever it names.
    is_retried = any(not each.start.rerun and (each is ran[0] or each.start.retry_of == state.task_id) for each in ran)
    has_failed = state.finish is not None and state.finish.status in ("failed", "partial", "cancelled")
    return Sequels(
        [Sequel(each.task_id, _status(each), each.start.retry_of, bool(each.start.rerun)) for each in later],
        can_retry=is_free and has_failed and not is_retried and _accepts(state, Task(retry_of=state.task_id)),
        can_rerun=is_free and _accepts(state, Task(retry_of=state.task_id, from_="any")),
    )


async def _later(context: PlannerContext, state: State) -> list[State]:
    found = [state]
    while len(found) <= _MOST_READ and (other := (await context.retries.find(found[-1]))[0]):
        journal = await context.recent.view(state.caller, other)
        await journal.read()
        # An id can be used again once its task has expired, and the newer task is then no part of the chain.
        if (later := journal.latest()) is None or later.started_at <= found[-1].started_at:
            break
        found.append(later)
    return found[1:]


def _accepts(state: State, retry: Task) -> bool:
    """Whether the checks that a planner makes of the task itself would pass."""
    if inheritance.is_empty_retry(state):
        return not (retry.is_rerun or state.start.rerun)  # It stands for the task before it.
    try:
        inheritance.check_own_retry(state)
        return inheritance.has_plan_to_take(retry, state)
    except TaskyardError:
        return False


def _status(state: State) -> Status:
    return state.finish.status if state.finish else "waiting" if state.is_waiting else "running"
