"""The control verb `outline`, which gives the console one part of a task at a time. It is internal."""

from typing import Annotated, Literal

import msgspec

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import erasure
from taskyard.journal.result import result_of
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState
from taskyard_planner.adapters import callers
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.api.task_verbs import AboutTask, find_task
from taskyard_planner.outline.calls import calls_of
from taskyard_planner.outline.chronicle import Chronicle
from taskyard_planner.outline.detail import detail_of
from taskyard_planner.outline.overview import Overview, events_of, overview_of
from taskyard_planner.outline.rows import PARTS_A_PAGE, STEPS_A_PAGE, Rows
from taskyard_planner.outline.sequels import sequels_of
from taskyard_planner.outline.statuses import parts_of

verbs = Verbs()


class Outline(AboutTask, kw_only=True):
    part: Literal["overview", "steps", "undos", "parts", "step", "calls", "events", "event", "sequels"] = "overview"
    step: str = ""
    """For `step`, `calls` and `parts`. The last are a loop's items, or what a workflow has called."""
    status: str | None = None
    """Keeps only the steps that have it."""
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    whole: bool = False
    """For `step`: do not cut a large input or output."""


@verbs.add("outline")
async def outline(request: Request[Outline]) -> msgspec.Struct:
    """Outputs are masked as in the task's events, even for its own caller, since they go on a screen."""
    asked, context = request.body, request.context
    journal = await context.recent.view(await request.owner(asked.owner), asked.task_id)
    state, _ = await find_task(context, journal)
    if not isinstance(state, State):
        if asked.part != "overview":
            raise TaskyardError("not_found", f"Task {asked.task_id!r} has not begun.")
        return Overview(result=state, seq=0)
    request.about = state
    context.recent.keep(journal, if_finished=True)
    if asked.part == "sequels":
        sequels, role = await sequels_of(context, state), await request.role(erasure.SCOPE)
        sequels.can_erase = role.operator or role.has_scope
        return sequels
    if asked.part == "event":
        if asked.offset >= state.folded:
            raise TaskyardError("not_found", f"Task {asked.task_id!r} has only {state.folded:,} events.")
        return (await journal.read_again(asked.offset, asked.offset + 1))[0]
    if state.finish and asked.part == "overview":
        await context.threads.remember(state)  # As in `get`: its caller may follow up at once.
    return _part(request, Chronicle(state, journal.entries))


def _part(request: Request[Outline], chronicle: Chronicle) -> msgspec.Struct:
    """Nothing is awaited here, since another request may bring the shared state up to date."""
    asked, state = request.body, chronicle.state
    rows = Rows(chronicle)
    match asked.part:
        case "events":
            return events_of(chronicle, asked.offset)
        case "steps":
            return rows.page(rows.planned, STEPS_A_PAGE, asked.status, asked.offset)
        case "undos":
            return rows.page(rows.undos, PARTS_A_PAGE, asked.status, asked.offset)
        case "parts":
            return rows.page(parts_of(_step(state, asked.step)), PARTS_A_PAGE, asked.status, asked.offset)
        case "calls":
            return calls_of(_step(state, asked.step))
        case "step":
            return detail_of(chronicle, rows, _step(state, asked.step), whole=asked.whole)
    result = result_of(state, exact=True)
    result.progress = result.progress | request.context.notes.of_task(state)
    return overview_of(chronicle, rows, callers.linked(result))


def _step(state: State, name: str) -> StepState:
    if name not in state.steps:
        raise TaskyardError("not_found", f"Task {state.task_id!r} has no step {name[:200]!r}.")
    return state.steps[name]
