"""The control verb `erase`."""

import uuid

from taskyard.bus.connection import UnavailableError
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import erasure
from taskyard.contract.messages.erasure import EraseRequest, Erasure, NamedTask
from taskyard.journal import facts
from taskyard.journal.store import Journal
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.erasure.family import UnfinishedError
from taskyard_planner.adapters.erasure.orders import Job
from taskyard_planner.adapters.stores.erasures import Order
from taskyard_planner.api.request import Request, Verbs

verbs = Verbs()

_SKEW_SECONDS = 1.0
"""A task that has just ended may have begun later than this, by another planner's clock."""


@verbs.add("erase")
async def erase(request: Request[EraseRequest]) -> Erasure:
    asked, context = request.body, request.context
    if (asked.task_id is None) == (not asked.labels):
        raise TaskyardError("invalid_input", "Give either a `task_id`, or at least one label in `labels`.")
    role = await request.role(erasure.SCOPE)
    if not (role.operator or role.has_scope):
        rule = f"Only an operator may erase, or for its own tasks a caller with the scope {erasure.SCOPE}"
        raise TaskyardError("denied", f"{rule}, and the policy makes {request.caller} neither.")
    owner = await request.owner(asked.owner, everyone=asked.task_id is None)
    # A dry run's time is passed back, and must not cover a task that is sent just after it.
    latest = now() + (0 if asked.dry_run and asked.labels else _SKEW_SECONDS)
    order = Order(
        id=uuid.uuid4().hex,
        by=request.caller,
        owner=None if owner == "*" else owner,
        task_id=asked.task_id,
        labels=asked.labels,
        sees_all=role.operator,
        before=min(latest, asked.before if asked.before is not None else float("inf")),
        asked_at=now(),
    )
    if asked.task_id is not None:
        await _require_finished(request, owner, asked.task_id)
    if asked.dry_run:
        return _found(await Job(context.erasable, order).preview(), order)
    if asked.task_id is not None:
        try:
            _found(await Job(context.erasable, order).preview(seconds=5), order)
        except UnavailableError:
            pass  # The order waits for the auditor.
        except UnfinishedError as error:
            if error.task.why != "subtask":  # That is cancelled a moment after its parent has ended.
                raise
    return await Job(context.erasable, order).begin()


async def _require_finished(request: Request[EraseRequest], owner: str, task_id: str) -> None:
    """This needs no auditor, so no order is ever stored for a task that is running."""
    context, journal = request.context, Journal(request.bus, owner, task_id)
    # A task leaves the queue only after its journal has begun, so the queue is looked at first.
    is_queued = await journal.last_event() is None and await context.queues.find_task(owner, task_id) is not None
    last = await journal.last_event()
    if last.type != facts.EVENT_TYPES[facts.Finish] if last else is_queued:
        raise UnfinishedError(NamedTask(owner, task_id, "asked"))


def _found(preview: Erasure, order: Order) -> Erasure:
    if order.task_id is not None and not preview.count:
        raise TaskyardError("not_found", f"{order.owner} has no task {order.task_id!r}, in the journal or the audit.")
    return preview
