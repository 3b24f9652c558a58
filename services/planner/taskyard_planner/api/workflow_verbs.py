"""The control verbs about workflows' runs, for `taskyard status`, `doctor` and `replay --against`."""

import msgspec

from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.runs import RunHistories, RunsRequest
from taskyard.journal import history
from taskyard.journal.state import State
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.api.task_verbs import AboutTask, find_task

verbs = Verbs()


@verbs.add("workflows")
async def list_runs(request: Request[RunsRequest]) -> msgspec.Raw:
    asked = request.body
    is_everyone = asked.owner is None and await request.is_operator()
    asked.owner = None if is_everyone else await request.owner(asked.owner)
    return await request.ask("auditor", subjects.AUDIT_WORKFLOWS, encode(asked))


@verbs.add("workflow-history")
async def histories(request: Request[AboutTask]) -> RunHistories:
    """It gives no secret, even to the task's caller, since a workflow may hold its agent's."""
    journal = await request.context.recent.view(await request.owner(request.body.owner), request.body.task_id)
    state, _ = await find_task(request.context, journal)
    if not isinstance(state, State):
        return RunHistories([])
    request.about = state
    return RunHistories(history.runs(state, secrets=False))
