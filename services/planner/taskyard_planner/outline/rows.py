"""Steps as rows of the console's graph and timeline, a page at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from taskyard.contract.result import Pause
from taskyard.journal.progress import wait_of
from taskyard.journal.step_state import (
    UNDO_SUFFIX,
    EachStep,
    LocalStep,
    PauseStep,
    StepState,
    SubTaskStep,
    ToolStep,
    WorkflowStep,
)
from taskyard_planner.outline.chronicle import Chronicle, Span
from taskyard_planner.outline.inputs import input_of
from taskyard_planner.outline.statuses import Status, parts_of, status_of, tally

Kind = Literal["tool", "workflow", "local", "model", "loop", "subtask", "sleep", "signal", "question"]

STEPS_A_PAGE = 100
PARTS_A_PAGE = 25
_FEW_CALLS = 25
"""A workflow with no more calls than this has them listed below it, while the page has room."""
_ROOM_FOR_CALLS = 100
_MOST_SPANS = 40
_MOST_EDGES = 100
_LINE_CHARS = 160
_TOP_STEP = re.compile(r"[^.\[]*")


class Row(Struct, kw_only=True, omit_defaults=True):
    id: str
    kind: Kind
    name: str | None
    """Its capability, its signal, its model's role, or a local step's name."""
    status: Status
    spans: list[Span]
    """The latest, if it has very many."""
    seconds: dict[str, float]
    """How long it has spent in each kind of span, less one that lasts."""
    after: list[str]
    needs: list[str]
    ended: bool
    parent: str | None = None
    """Its loop or its workflow."""
    depth: int = 0
    """How far it is indented, if it is listed below its workflow."""
    summary: str = ""
    """Its input's plain values."""
    condition: str | None = None
    error: str | None = None
    pause: Pause | None = None
    """What it waits for now, or the first thing that its sub-task does."""
    signalled_by: str | None = None
    timed_out: bool = False
    needs_approval: bool = False
    parts: dict[Status, int] | None = None
    """How many of its items or calls have each status."""
    has_parts_below: bool = False
    undoes: str | None = None
    undos: dict[Status, int] | None = None
    """The same for its undo, or those of its items or its sub-task's steps."""


class Page(Struct):
    rows: list[Row]
    offset: int
    size: int
    """How many steps a page has, apart from the calls that are listed below their workflows."""
    total: int
    """How many steps have the status that was asked for."""
    tally: dict[Status, int]
    """Of all the steps, whatever was asked for."""


class Rows:
    def __init__(self, chronicle: Chronicle) -> None:
        self._chronicle, self._state = chronicle, chronicle.state
        top = [step for step in self._state.steps.values() if not (step.loop or step.workflow)]
        self.planned = [step for step in top if not step.undoes]
        self.undos = [step for step in top if step.undoes]
        self._undos_by_step: dict[str, list[StepState]] = defaultdict(list)
        for undo in self.undos:
            self._undos_by_step[_TOP_STEP.findall(undo.id)[0]].append(undo)

    def page(self, steps: Sequence[StepState], size: int, status: str | None = None, offset: int = 0) -> Page:
        """An `offset` past the end gives the last page, since a list by status may shrink as the task runs."""
        statuses = [status_of(self._state, step) for step in steps]
        chosen = [step for step, own in zip(steps, statuses, strict=True) if status in (None, own)]
        offset = min(offset, max(len(chosen) - 1, 0) // size * size)
        rows = list(self._with_calls(chosen[offset : offset + size]))
        return Page(rows, offset, size, len(chosen), {own: statuses.count(own) for own in dict.fromkeys(statuses)})

    def row(self, step: StepState) -> Row:
        state, spans = self._state, self._chronicle.spans(step)
        seconds: dict[str, float] = defaultdict(float)
        for span in spans:
            if span.end is not None:
                seconds[span.kind] += span.end - span.start
        after, wait, parent = self._chronicle.after.get(step.id, []), wait_of(state, step), step.loop or step.workflow
        kind, name = _kind_and_name(step)
        row = Row(
            id=step.id,
            kind=kind,
            name=name,
            status=status_of(state, step),
            spans=spans[-_MOST_SPANS:],
            seconds=seconds,
            after=after[:_MOST_EDGES],
            needs=step.shown.needs[:_MOST_EDGES],
            ended=step.outcome is not None or state.finish is not None,
            parent=parent.id if parent else None,
            summary=self._summary(step),
            condition=(step.loop or step).shown.if_,
            error=_line(step.error.message) if step.error else None,
            undoes=step.undoes,
            needs_approval=bool(wait and wait.approvals),
        )
        if wait and wait.pauses:
            row.pause = msgspec.structs.replace(wait.pauses[0], question=None, schema=None)
        if isinstance(step, PauseStep) and step.shown.wait and step.succeeded:
            row.signalled_by = (state.shown_outputs.get(step.id) or {}).get("by")
            row.timed_out = row.signalled_by is None
        if parts_of(step) or (isinstance(step, EachStep) and step.items is not None):
            row.parts = dict(tally(state, parts_of(step)))
        own_undo = state.steps.get(step.id + UNDO_SUFFIX)
        if undos := self._undos_by_step.get(step.id) or ([own_undo] if own_undo else []):
            row.undos = dict(tally(state, undos))
        return row

    def _with_calls(self, steps: Sequence[StepState]) -> Iterator[Row]:
        room, waiting = _ROOM_FOR_CALLS, [(step, 0) for step in reversed(steps)]
        while waiting:
            step, depth = waiting.pop()
            row = self.row(step)
            row.depth = depth
            if isinstance(step, WorkflowStep) and not step.loop and len(step.called) <= min(_FEW_CALLS, room):
                row.has_parts_below, room = True, room - len(step.called)
                waiting += [(call, depth + 1) for call in reversed(step.called)]
            yield row

    def _summary(self, step: StepState) -> str:
        if not isinstance(step, ToolStep) or step.role:
            return ""
        values = input_of(self._chronicle, step).values()
        has_values = bool(step.attempts)  # Until then, a reference that is still unfilled would say little.
        plain = (
            each for each in values if isinstance(each, str | int | float) and (has_values or "${" not in str(each))
        )
        return _line(" · ".join(str(each).lower() if isinstance(each, bool) else _line(str(each)) for each in plain))


def _kind_and_name(step: StepState) -> tuple[Kind, str | None]:
    shown = step.shown
    if step.role:
        return "model", step.role
    if isinstance(step, PauseStep):
        if shown.wait is None:
            return "sleep", None
        return "question" if shown.wait.question else "signal", step.pause.signal if step.pause else shown.wait.signal
    if isinstance(step, LocalStep):
        return "local", shown.local
    kinds: dict[type, Kind] = {EachStep: "loop", SubTaskStep: "subtask", WorkflowStep: "workflow"}
    return kinds.get(type(step), "tool"), shown.capability


def _line(text: str) -> str:
    return text if len(text) <= _LINE_CHARS else f"{text[: _LINE_CHARS - 1]}…"
