"""A task's facts sorted by step, and what follows from their times: when each step queued, waited and ran."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.step_state import StepState

SpanKind = Literal["queue", "approval", "wait", "run", "failed"]


class Span(Struct):
    """A stretch of a step's time, in seconds since 1970. It has no end while it lasts."""

    kind: SpanKind
    start: float = field(name="from")
    end: float | None = field(default=None, name="to")


class Chronicle:
    """A state, with the entries that it is the fold of."""

    def __init__(self, state: State, entries: Sequence[Entry]) -> None:
        self.state = state
        self.entries = entries[: state.folded]
        self.by_step: dict[str, list[Entry]] = defaultdict(list)
        self.after: dict[str, list[str]] = {}
        """For each step of a plan: its `needs`, and the order that a serial plan or a model's rounds impose."""
        self.stopped_at: float | None = None
        self._planned_at: dict[str, float] = {}
        self._leaves: list[str] = []
        for entry in self.entries:
            fact = entry.fact
            if isinstance(fact, facts.StepFact):
                self.by_step[fact.step].append(entry)
            elif isinstance(fact, facts.Plan):
                self._planned_at |= {step.id: entry.at for step in fact.steps}
                if fact.steps and not fact.workflow:
                    self._order(fact)
            elif isinstance(fact, facts.Stop):
                self.stopped_at = entry.at

    @property
    def finished_at(self) -> float | None:
        return self.entries[-1].at if self.state.finish else None

    def ended_at(self, step: StepState) -> float | None:
        if isinstance(step.cut_short_by, facts.Stop):
            return self.stopped_at
        if step.cut_short_by or not step.outcome:
            return self.finished_at
        own = [at for at, fact in self.by_step[step.id] if not isinstance(fact, facts.UndosAdopted | facts.SubTask)]
        return own[-1] if own else self._added_at(step)

    def spans(self, step: StepState) -> list[Span]:
        """All its time in order, from when the steps before it had ended."""
        worked = _Spans()
        for at, fact in self.by_step[step.id]:
            worked.add(at, fact)
        if (ended := self.ended_at(step)) is not None:
            worked.close(ended)
        before = (self.ended_at(self.state.steps[name]) or 0.0 for name in self.after.get(step.id, ()))
        free_since, spans = max([self._added_at(step), *before]), list[Span]()
        for span in worked.spans:
            if span.start > free_since:
                spans.append(Span("queue", free_since, span.start))
            spans.append(span)
            free_since = span.end or span.start
        return spans

    def _added_at(self, step: StepState) -> float:
        if step.loop:
            return next(at for at, fact in self.by_step[step.loop.id] if isinstance(fact, facts.LoopBegan))
        return self._planned_at.get(step.id, self.state.started_at)

    def _order(self, plan: facts.Plan) -> None:
        names = [step.id for step in plan.steps]
        own = set(names)
        for position, step in enumerate(plan.steps):
            after = [*step.needs, *([] if plan.parallel else names[max(position - 1, 0) : position])]
            if own.isdisjoint(after) and not plan.undoes:
                after += self._leaves
            self.after[step.id] = list(dict.fromkeys(after))
        followed = {each for name in names for each in self.after[name]}
        self._leaves = [name for name in names if name not in followed]


class _Spans:
    """Turns one step's facts into the spans in which it ran or waited."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._subtask: str | None = None
        self._held: set[str | None] = set()
        """Its sub-tasks that wait for an operator. A tool may start several."""
        self._paused: set[str] = set()

    def add(self, at: float, fact: facts.Fact) -> None:
        match fact:
            case facts.Dispatch():
                self._subtask = fact.subtask
                self._open("run" if fact.expires_at is None else "wait", at)
            case facts.LoopBegan():
                self._open("run", at)
            case facts.WaitBegan() | facts.Suspend(reason="wait" | "code"):
                self._open("wait", at)
            case facts.Queued():
                self._open("queue", at)
            case facts.ApprovalRequired() if fact.subtask or self._subtask:
                self._held.add(fact.subtask or self._subtask)
                self._follow_subtasks(at)
            case facts.ApprovalRequired():
                self._open("approval", at)
            case facts.ApprovalDecided(approved=None):
                self._held.discard(fact.subtask or self._subtask)
                self._follow_subtasks(at)
            case facts.SubTaskPaused():
                (self._paused.add if fact.pauses else self._paused.discard)(fact.subtask)
                self._follow_subtasks(at)
            case facts.Observe(success=False) if self.spans:
                self.close(at)
                self.spans[-1].kind = "failed"
            case facts.Observe() | facts.ApprovalDecided() | facts.Suspend() | facts.Dequeued() | facts.Revise():
                self.close(at)

    def close(self, at: float) -> None:
        if self.spans and self.spans[-1].end is None:
            self.spans[-1].end = at

    def _open(self, kind: SpanKind, at: float) -> None:
        if self.spans and self.spans[-1].kind == kind != "run" and self.spans[-1].end is None:
            return
        self.close(at)
        self.spans.append(Span(kind, at))

    def _follow_subtasks(self, at: float) -> None:
        self._open("approval" if self._held else "wait" if self._paused else "run", at)
