"""The control verbs for tasks: get, list, cancel and approve."""

import asyncio
import contextlib
from typing import Annotated, Any

import msgspec

from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.listing import ListRequest
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import Result
from taskyard.contract.task import Id
from taskyard.journal.event import Event
from taskyard.journal.result import result_of
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.adapters import callers, wakes
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.engine.steps import approvals
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import if_erased, is_same_task
from taskyard_planner.runtime.watching import wait_until

verbs = Verbs()

_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
"""Between looks for a task that may just have been submitted."""
_QUEUE_SECONDS = 0.5
_UNDO_WAIT_SECONDS = 12
_FIRST_FILTERS = {"owner", "status", "since", "active_since", "cursor", "limit"}
"""The fields of `list` that an auditor of any release may be given."""


class AboutTask(msgspec.Struct, kw_only=True):
    task_id: Id
    owner: str | None = None


class Get(AboutTask, kw_only=True):
    events: bool = False
    """Add the events whose `seq` is above `after`."""
    after: int = 0
    sent: dict[str, Any] | None = None
    """The task as it was submitted. A submit does not report an id that is taken, so `get` compares the bodies."""
    was_ask: bool = False
    """The task was sent as an ask a while ago. If a planner may have died with it, `not_found` comes with no wait."""


class Approve(AboutTask, kw_only=True):
    step: str
    approved: bool
    approval: Annotated[str, msgspec.Meta(pattern=r"\A[1-9][0-9]{0,5}\Z")] = "1"
    """Without an id it is the first, so that a request that is repeated never reaches a later question."""
    reason: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


@verbs.add("get")
async def get(request: Request[Get]) -> Result | dict[str, Any]:
    asked = request.body
    journal = await _journal(request, asked)
    found, events = await find_task(request.context, journal, may_be_lost=asked.was_ask)
    sent = parse_task(encode(asked.sent), request.context.settings) if asked.sent is not None else None
    if sent and isinstance(found, State) and not is_same_task(sent, found.start):
        if erased := if_erased(found):
            raise TaskyardError(erased.code, erased.message)
        raise TaskyardError("conflict", f"The id {asked.task_id!r} belongs to another task. Use a new id.")
    if isinstance(found, State) and found.finish:
        # The task's planner does this too, but a caller who follows events may send the thread's next task sooner.
        await request.context.threads.remember(found)
    result = found if isinstance(found, Result) else _result(request, found)
    if not asked.events:
        return result
    later = [event for event in events if event.seq > asked.after]
    # A view gives only the events that no other request has read yet.
    if isinstance(found, State) and len(later) < (last := found.folded) - max(asked.after, 0):
        later = await journal.read_again(asked.after, last)
    return msgspec.structs.asdict(callers.linked(result)) | {"events": later}


@verbs.add("list")
async def list_tasks(request: Request[ListRequest]) -> msgspec.Raw:
    owner = await request.owner(request.body.owner, everyone=True)
    request.body.owner = None if owner == "*" else owner
    reply = await request.ask("auditor", subjects.AUDIT_LIST, body := encode(request.body))
    if msgspec.json.decode(body).keys() - _FIRST_FILTERS and _is_from_first_release(reply):
        raise TaskyardError(
            "conflict", "The auditor is of an earlier release, which ignores these filters. Upgrade it."
        )
    return reply


def _is_from_first_release(reply: msgspec.Raw) -> bool:
    fields = msgspec.json.decode(reply, type=dict[str, msgspec.Raw])
    return "tasks" in fields and "is_behind" not in fields


@verbs.add("cancel")
async def cancel(request: Request[AboutTask]) -> Result:
    journal = await _journal(request, request.body)
    found = await _if_queued(request.context, journal) or (await find_task(request.context, journal))[0]
    if isinstance(found, Result) and found.finished:
        return found
    if isinstance(found, Result) or found.finish is None:
        wake = wakes.Cancel(task_id=journal.task_id, by=request.caller)
        await request.context.queues.send_wake(journal.caller, wake)
        while isinstance(found, Result):
            if found.finished:
                return found  # It was rejected as it left the queue.
            found, _ = await find_task(request.context, journal)
        found = await wait_until(request.context, journal, lambda state: state.stop)
        # Undos may take long, or wait for a person. The caller then gets the Result so far.
        if found.finish is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_UNDO_WAIT_SECONDS):
                    await wait_until(request.context, journal, lambda state: state.is_undoing and state.is_waiting)
            found = journal.latest() or found
    return _result(request, found)


@verbs.add("approve")
async def approve(request: Request[Approve]) -> Result:
    asked = request.body
    await request.require_operator("decide an approval")
    journal = await _journal(request, asked)
    state, _ = await find_task(request.context, journal)
    if isinstance(state, Result) or asked.step not in state.steps:
        waiting = "none" if isinstance(state, Result) else approvals.waiting_steps(state)
        raise TaskyardError("not_found", f"The task has no step {asked.step[:140]!r}. Waiting steps: {waiting}.")
    step, number = approvals.step_to_decide(state, asked.step), int(asked.approval)
    if approvals.is_asking(step) and number == len(step.decisions) + 1:
        version = step.version
        decision = wakes.ApprovalDecision(
            task_id=state.task_id,
            step=step.id,
            version=version,
            approved=asked.approved,
            by=request.caller,
            reason=asked.reason,
        )
        await request.context.queues.send_wake(state.caller, decision)
        state = await wait_until(request.context, journal, lambda state: state.steps[asked.step].version > version)
    decided = next(iter(state.tool_steps[asked.step].decisions[number - 1 :]), None)
    if decided is None or decided.approved is None:
        raise TaskyardError("conflict", f"The step {asked.step!r} is not waiting for that approval.")
    if decided.approved != asked.approved:
        how = f"{'approved' if decided.approved else 'refused'} by {decided.by or 'the timeout'}"
        raise TaskyardError("conflict", f"The step {asked.step!r} was already {how}, and the first decision holds.")
    return _result(request, state)


async def find_task(
    context: PlannerContext, journal: Journal, *, may_be_lost: bool = False
) -> tuple[State | Result, list[Event]]:
    """A task's state and events, or the Result of one that has no journal because it is queued or was rejected."""
    caller, task_id = journal.caller, journal.task_id
    for pause in _PAUSES:
        events = await journal.read()
        if (state := journal.latest()) is not None:
            context.recent.keep(journal)
            return state, events
        if may_be_lost and context.roster.has_just_changed:
            break
        if pause > _PAUSES[0] and await context.callers.find_rejection(caller, task_id):
            break
        await context.journals.nudge(journal)
        await asyncio.sleep(pause)
    unstarted: Result | None = _unstarted(task_id)
    if not (context.journals.is_held(journal) or await context.queues.find_task(caller, task_id)):
        unstarted = await context.callers.find_rejection(caller, task_id)
    events = await journal.read()  # It may have started, and even left the queue, meanwhile.
    if (state := journal.latest()) is not None:
        return state, events
    if unstarted is None:
        raise TaskyardError("not_found", f"{caller} has no task {task_id!r}. Finished tasks expire after a time.")
    return unstarted, []


async def _if_queued(context: PlannerContext, journal: Journal) -> Result | None:
    """The Result of a task that is soon found in the queue. `find_task` would first wait a second for it to start."""
    if journal.entries or await journal.last_event():
        return None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_QUEUE_SECONDS):
            if await context.queues.find_task(journal.caller, journal.task_id):
                return _unstarted(journal.task_id)
    return None


def _unstarted(task_id: str) -> Result:
    return Result(task_id=task_id, status="running", waiting_for="planner")


async def _journal(request: Request[Any], task: AboutTask) -> Journal:
    return await request.context.recent.view(await request.owner(task.owner), task.task_id)


def _result(request: Request[Any], state: State) -> Result:
    request.about = state
    result = result_of(state, secrets=request.caller == state.caller, exact=True)
    result.progress = result.progress | request.context.notes.of_task(state)
    return result
