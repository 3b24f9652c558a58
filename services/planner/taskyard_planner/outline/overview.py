"""What the console shows as a task opens: where it stands, and the first page of its steps."""

from typing import Any

import msgspec
from msgspec import Struct

from taskyard.contract.errors import Error
from taskyard.contract.result import Result
from taskyard.journal import facts
from taskyard_planner.outline.chronicle import Chronicle
from taskyard_planner.outline.rows import PARTS_A_PAGE, STEPS_A_PAGE, Page, Rows

_EVENTS_A_PAGE = 100
_MOST_WAITS = 100
_MOST_SUBTASKS = 5


class Start(Struct, kw_only=True):
    time: float
    queued_at: float
    caller: str
    text: str | None
    template: str | None
    thread_id: str | None
    retry_of: str | None
    parent_step: str | None
    limited_to: list[str]


class Stop(Struct):
    by: str | None
    failed_step: str | None
    error: Error | None


class Overview(Struct, kw_only=True, omit_defaults=True):
    result: Result
    """Without its plan, its steps' results and its undos', and with only the first of its waits."""
    seq: int
    """That of the last event in it."""
    start: Start | None = None
    """None until a planner has begun the task, and so is all that follows."""
    stop: Stop | None = None
    finished_at: float | None = None
    steps: Page | None = None
    undos: Page | None = None
    scopes: list[str] = []
    revisions: int = 0
    subtasks: list[str] = []
    counts: dict[str, int] = {}
    """How many there are of `subtasks`, and of the Result's `approvals`, `questions` and `pauses`."""


class EventLine(Struct):
    seq: int
    time: float
    type: str
    about: str | None
    """Its step, or its signal."""


class EventPage(Struct):
    rows: list[EventLine]
    offset: int
    size: int
    total: int


def overview_of(chronicle: Chronicle, rows: Rows, result: Result) -> Overview:
    state, start = chronicle.state, chronicle.state.start
    happened = [entry.fact for entry in chronicle.entries]
    subtasks = [each for step in state.steps.values() for each in step.subtasks] if state.has_subtasks else []
    # The console lists a wait for other code first, since only a deployment ends it.
    pauses = sorted((pause for pause in result.pauses if not pause.question), key=lambda pause: not pause.code)
    waits: dict[str, list[Any]] = {"approvals": result.approvals, "questions": result.questions, "pauses": pauses}
    first_waits = {name: each[:_MOST_WAITS] for name, each in waits.items()}
    return Overview(
        result=msgspec.structs.replace(result, plan=[], results={}, undone={}, tool_calls=[], **first_waits),
        seq=state.folded,
        start=Start(
            time=state.started_at,
            queued_at=min(start.queued_at, state.started_at),
            caller=state.caller,
            text=start.text,
            template=start.template,
            thread_id=start.thread_id,
            retry_of=start.retry_of,
            parent_step=start.parent.step if start.parent else None,
            limited_to=start.scopes[-1] if start.scopes else [],
        ),
        stop=Stop(state.stop.by, state.stop.failed_step, state.stop.error) if state.stop else None,
        finished_at=chronicle.finished_at,
        steps=rows.page(rows.planned, STEPS_A_PAGE),
        undos=rows.page(rows.undos, PARTS_A_PAGE),
        scopes=list(dict.fromkeys(fact.scope for fact in happened if type(fact) is facts.Grant)),
        revisions=sum(type(fact) is facts.Revise and fact.action != "replay" for fact in happened),
        subtasks=subtasks[:_MOST_SUBTASKS],
        counts={"subtasks": len(subtasks)} | {name: len(each) for name, each in waits.items()},
    )


def events_of(chronicle: Chronicle, offset: int) -> EventPage:
    lines = [
        EventLine(seq, at, facts.EVENT_TYPES.get(type(fact), "unknown"), _about(fact))
        for seq, (at, fact) in enumerate(chronicle.entries[offset : offset + _EVENTS_A_PAGE], offset + 1)
    ]
    return EventPage(lines, offset, _EVENTS_A_PAGE, len(chronicle.entries))


def _about(fact: facts.Fact) -> str | None:
    if isinstance(fact, facts.StepFact):
        return fact.step
    return fact.name if isinstance(fact, facts.Signal | facts.SignalPassed) else None
