"""Each step's status, for a follower of a task's events: the command's tree, and the gateway's protocols.

It runs the planner's own fold, so a new kind of step or wait gets a status with no change to those who show it.
"""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.events import Event
from taskyard.contract.messages.prompt import Role
from taskyard.contract.messages.workflows import GIVEN_UP
from taskyard.contract.result import Outcome, PlanStep, Result, StepResult
from taskyard.journal import facts
from taskyard.journal.state import State, begin
from taskyard.journal.step_state import EachStep, Phase, StepState
from taskyard.journal.waits import Wait

StepStatus = Literal[
    "pending",
    "running",
    "waiting",
    "completed",
    "reused",
    "failed",
    "skipped",
    "not_taken",
    "cancelled",
    "planned",
    "dropped",
]
"""A call is `dropped` if it ended because its workflow no longer waited for it, which is no fault."""

_UNREAD = ("secrets", "input", "output", "data", "artifacts")
"""No status depends on these fields. A follower may not read the first, and the others can be very large."""


class StepProgress(NamedTuple):
    shown: PlanStep
    role: Role | None
    status: StepStatus
    just_ended: bool
    """Whether it got its outcome by this event."""
    tool: str | None
    wait: Wait | None
    error: Error | None
    loop: str | None = None
    """For an item: the id of its loop."""
    undoes: str | None = None
    """For an undo: the name of what it undoes."""
    items: tuple[int, int] | None = None
    """For a loop that has begun: how many of its items have ended, and how many it has."""
    items_not_taken: int = 0
    """How many of those that have ended were left out by its condition."""


class Progress:
    """Give it a task's events from `start` on, and `read` to fetch the fields that were too large for them."""

    def __init__(self, read: Callable[[Mapping[str, Any]], Awaitable[bytes]]) -> None:
        self._read = read
        self._state: State | None = None
        self._begun: set[str] = set()
        self._cut_short: set[str] = set()
        self._items_not_taken: dict[str, int] = {}

    async def add(self, event: Event) -> list[StepProgress]:
        """Fold in an event, and give the steps that it is about. One that is not understood is passed over."""
        fact, at = await self._fact_in(event), datetime.fromisoformat(event["time"]).timestamp()
        if isinstance(fact, facts.Start):
            self._state = begin(event["caller"], event["subject"], at, fact)
        if (state := self._state) is None or fact is None:
            return []
        match fact:
            case facts.StepFact() if fact.step in state.steps:
                names = [fact.step, *([loop.id] if (loop := state.steps[fact.step].loop) else [])]
            case facts.StepFact():
                return []
            case facts.Plan(workflow=str(name)) if name not in state.steps:
                return []
            case facts.Plan():
                names = [step.id for step in fact.steps]
            case _:
                names = list(state.steps) if isinstance(fact, facts.Stop | facts.Finish) else []
        ended = {name for name in names if name in state.steps and state.steps[name].outcome}
        state.apply(at, fact)
        if isinstance(fact, facts.LoopBegan):
            self._items_not_taken[fact.step] = len(fact.not_taken)
        if isinstance(fact, facts.Stop | facts.Finish):
            self._cut_short |= {name for name in names if name not in ended and state.steps[name].outcome}
        return [self._progress_of(state, state.steps[name], was_open=name not in ended) for name in names]

    @property
    def waits_for_a_person(self) -> bool:
        """Whether a person must decide something, and no step is at work meanwhile."""
        if (state := self._state) is None or not state.is_waiting or state.phases[Phase.READY]:
            return False
        # This is asked at each event, so it counts, and does not walk through a loop's thousands of items.
        running = {name for name, _ in state.waits if state.steps[name].phase is Phase.RUNNING}
        return len(running) + len(state.attending) == state.phases[Phase.RUNNING]

    @property
    def is_idle(self) -> bool:
        """Whether the task's clock has stopped, since every step that could run is waiting."""
        return self._state is not None and self._state.paused_at is not None

    def is_paused_at(self, result: Result) -> bool:
        """Whether the Result shows a task that only waits for a person, and the events so far have led up to it."""
        if (state := self._state) is None or result.status != "waiting":
            return False
        listed, seen = ({(each.task_id, each.step, each.id) for each in source.approvals} for source in (result, state))
        is_same = listed == seen and result.pauses == state.pauses
        needs_no_service = result.waiting_for in (None, "timer", "code") or str(result.waiting_for).startswith(
            "signal:"
        )
        # A tool that waits for its sub-task is still running, so the Result names that tool's agent.
        is_idle = needs_no_service or any(subtask for _, subtask in state.waits)
        return is_idle and is_same and all(step.outcome for step in state.work if step.id in result.results)

    async def _fact_in(self, event: Event) -> facts.Fact | None:
        if (kind := facts.FACT_TYPES.get(event["type"])) is None:
            return None
        fields = {name: value for name, value in event["data"].items() if name not in _UNREAD}
        for name, ref in event["data"].get("refs", {}).items():
            if name not in _UNREAD:
                fields[name] = msgspec.json.decode(await self._read(ref))
        try:
            return msgspec.convert(fields, kind)
        except msgspec.ValidationError:
            return None  # It is from a newer mesh.

    def _progress_of(self, state: State, step: StepState, *, was_open: bool) -> StepProgress:
        if step.phase in (Phase.WAITING, Phase.RUNNING, Phase.LOOPING):
            self._begun.add(step.id)
        is_cut_short = step.id in self._cut_short or (was_open and state.finish is not None)
        status = status_in(state, step, has_begun=step.id in self._begun, is_cut_short=is_cut_short)
        just_ended = was_open and step.outcome is not None
        found = StepProgress(step.shown, step.role, status, just_ended, step.ran_on, wait_of(state, step), step.error)
        if isinstance(step, EachStep) and step.items is not None:
            items = len(step.items) - step.open_items, len(step.items)
            return found._replace(items=items, items_not_taken=self._items_not_taken[step.id])
        return found._replace(loop=step.loop.id if step.loop else None, undoes=step.undoes)


def status_in(state: State, step: StepState, *, has_begun: bool, is_cut_short: bool) -> StepStatus:
    """A step's status. It `is_cut_short` if its task stopped or ended before it did."""
    if is_cut_short:
        is_planned = state.finish is not None and state.finish.status == "planned"
        return "cancelled" if has_begun else "planned" if is_planned else "skipped"
    if step.outcome is Outcome.NOT_TAKEN:
        return "not_taken"
    if step.outcome:
        is_reused = not has_begun and step.succeeded and (step.began_at is None or step.id in state.plans[0].reused)
        return "reused" if is_reused else _ended_as(step.error)
    # The pause before a retry counts as work, as it does for the task's clock.
    wait = wait_of(state, step)
    return "waiting" if wait and wait.stops_clock else "running" if has_begun else "pending"


def status_of(result: StepResult) -> StepStatus:
    """The status of a step that has ended, from its entry in a Result."""
    return "not_taken" if result.outcome is Outcome.NOT_TAKEN else _ended_as(result.error)


def is_given_up(code: str, message: str) -> bool:
    return code == "skipped" and message.startswith(GIVEN_UP)


def _ended_as(error: Error | None) -> StepStatus:
    if error and is_given_up(error.code, error.message):
        return "dropped"
    return "completed" if error is None else "skipped" if error.code == "skipped" else "failed"


def wait_of(state: State, step: StepState) -> Wait | None:
    """The step's own wait, or else that of a sub-task which its tool started."""
    return step.wait or next(filter(None, (state.waits.get((step.id, each)) for each in step.subtasks)), None)
