"""A task's state, as a fold over its facts. It is the one fold: planners, `get` and replay all run it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.result import Approval, Spent
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.step_state import Outcome, Phase, StepState, ToolStep, new_step
from taskyard.journal.waits import Reason, Wait


class Entry(NamedTuple):
    at: float
    fact: facts.Fact


@dataclass(slots=True)
class State:
    caller: str
    task_id: str
    start: facts.Start
    started_at: float
    budget: Budget
    deadline: float
    message_id: str | None
    """The unacknowledged message that brings the task back if its planner dies. None while the task is parked."""
    holder: str | None
    """Names the planner that holds the task. It is new at each takeover."""
    known_secrets: set[str]
    plans: list[facts.Plan] = field(default_factory=list)
    steps: dict[str, StepState] = field(default_factory=dict)
    tool_steps: dict[str, ToolStep] = field(default_factory=dict)
    """Those of `steps` that call a tool."""
    phases: Counter[Phase] = field(default_factory=Counter)
    waits: dict[tuple[str, str | None], Wait] = field(default_factory=dict)
    """By step id, and then None for the step's own wait, or the id of a sub-task that its tool started."""
    has_waited: bool = False
    """Whether its status has ever been `waiting`."""
    outputs: dict[str, Any] = field(default_factory=dict)
    shown_outputs: dict[str, Any] = field(default_factory=dict)
    """The same, with secrets masked."""
    outputs_size: int = 0
    large_inputs_size: int = 0
    spent: Spent = field(default_factory=Spent)
    paused_at: float | None = None
    """When the clock stopped, while it is stopped. The deadline then moves by the length of the stop."""
    first_failure: str | None = None
    """The id of the first step that failed for good."""
    finish: facts.Finish | None = None

    @property
    def plan(self) -> facts.Plan | None:
        """The latest."""
        return self.plans[-1] if self.plans else None

    @property
    def is_model_planned(self) -> bool:
        """Whether a model says what comes after the steps so far."""
        return self.plan is not None and (self.plan.role is not None or self.plan.by_model)

    @property
    def work(self) -> list[StepState]:
        """The steps that the Result shows."""
        return [step for step in self.steps.values() if step.role is None]

    @property
    def approvals(self) -> list[Approval]:
        """What operators are asked now, here or in a sub-task."""
        return [approval for wait in self.waits.values() for approval in wait.approvals]

    @property
    def is_waiting(self) -> bool:
        """Whether its status is `waiting`, which means that a person must decide something."""
        return any(wait.approvals for wait in self.waits.values())

    @property
    def warnings(self) -> list[str]:
        return [warning for plan in self.plans for warning in plan.warnings]

    @property
    def depth(self) -> int:
        return self.start.parent.depth if self.start.parent else 0

    @property
    def seconds_before(self) -> float:
        """What the tasks above this one had spent when it began."""
        return self.start.parent.elapsed if self.start.parent else 0.0

    def overdue(self, now: float) -> bool:
        return (self.paused_at or now) >= self.deadline

    def seconds_spent(self, now: float) -> float:
        left = self.deadline - (self.paused_at or now)
        return round(max(0.0, (self.budget.seconds or 0.0) - left), 3)

    def unmet_requirement(self, requires: Sequence[str]) -> str | None:
        """The first of a tool's required capabilities that has not succeeded in this task."""
        done = [step for step in self.tool_steps.values() if step.succeeded] if requires else []
        names = {normalize_name(name or "") for step in done for name in (step.capability, step.ran_on)}
        return next((name for name in requires if normalize_name(name) not in names), None)

    def apply(self, at: float, fact: facts.Fact) -> list[StepState]:
        """Fold in one fact, and give the steps that it made ready."""
        ready: list[StepState] = []
        match fact:
            case facts.SubTask() | facts.SubTaskReused():
                self.tool_steps[fact.step].apply_to_spawned(fact)
                if isinstance(fact, facts.SubTask) and fact.spent:
                    self._spend(fact.spent)
            case facts.ApprovalRequired(subtask=str()):
                self.waits[fact.step, fact.subtask] = Wait(Reason.SUBTASK, None, True, fact.approvals)
                self.has_waited = True
            case facts.ApprovalDecided(subtask=str()):
                del self.waits[fact.step, fact.subtask]
            case facts.StepFact():
                ready = self._apply_to_step(at, fact, self.steps[fact.step])
            case facts.Plan():
                ready = self._add_steps(fact)
            case facts.Capped():
                self.deadline -= (self.budget.seconds or 0.0) - (fact.budget.seconds or 0.0)
                self.budget = fact.budget
            case facts.Takeover():
                self.message_id, self.holder = fact.driver, fact.holder
            case facts.Park():
                self.message_id = self.holder = None
            case facts.Finish():
                self._finish(fact)
        self._keep_clock(at)
        return ready

    def _apply_to_step(self, at: float, fact: facts.StepFact, step: StepState) -> list[StepState]:
        match fact:
            case facts.Dispatch(tool=str()) if not step.attempts:
                self._spend(Spent(steps=1))
            case facts.Observe():
                self._keep_output(fact)
            case facts.LargeInput():
                self.large_inputs_size += fact.size
            case facts.ApprovalRequired():
                self.has_waited = True
            case facts.Fail():
                self.first_failure = self.first_failure or step.id
        before = step.phase
        step.version += 1
        step.apply(at, fact)
        self._moved(step, before)
        return self._unblock(step) if step.phase is Phase.DONE and before is not Phase.DONE else []

    def _keep_output(self, fact: facts.Observe) -> None:
        if fact.spent:
            self._spend(fact.spent)
        if fact.success or fact.output is not None:
            self.shown_outputs[fact.step] = fact.output
            self.outputs[fact.step] = fact.secrets["output"] if fact.secrets else fact.output
            self.known_secrets.update(fact.secrets["known"] if fact.secrets else ())
            self.outputs_size += fact.size

    def _spend(self, more: Spent) -> None:
        so_far = self.spent
        self.spent = Spent(round(so_far.usd + more.usd, 9), 0.0, so_far.steps + more.steps, so_far.tokens + more.tokens)

    def _add_steps(self, plan: facts.Plan) -> list[StepState]:
        """The one way in which a plan grows. Gives the new steps that nothing blocks."""
        self.plans.append(plan)
        secrets = msgspec.convert(plan.secrets or {}, facts.PlanSecrets)
        self.known_secrets.update(secrets.known)
        for index, shown in enumerate(plan.steps, len(self.steps)):
            self.steps[shown.id] = step = new_step(index, shown, plan, secrets.templates.get(shown.id))
            if isinstance(step, ToolStep):
                self.tool_steps[step.id] = step
        for name in (name for shown in plan.steps for name in shown.needs):
            self.steps[name].readers += 1
        for name in plan.own_criteria:
            self.steps[name].own_criteria = True
        for name, subtasks in plan.earlier_subtasks.items():
            for subtask, earlier in subtasks.items():
                self.tool_steps[name].inherit_spawned(subtask, earlier)
        self.phases[Phase.BLOCKED] += len(plan.steps)
        for name, reused in plan.reused.items():
            self.shown_outputs[name] = reused.output
            self.outputs[name] = secrets.outputs.get(name, reused.output)
            self.steps[name].ran_on = reused.tool
            self._end(self.steps[name], Outcome.SUCCEEDED)
        left = [self.steps[shown.id] for shown in plan.steps if shown.id not in plan.reused]
        for position, step in enumerate(left):
            before = [left[position - 1].id] if position and not plan.parallel else []
            for name in dict.fromkeys([*step.shown.needs, *before]):
                if self.steps[name].phase is not Phase.DONE:
                    self.steps[name].followers.append(step.id)
                    step.blockers += 1
        return self._make_ready(left)

    def _unblock(self, done: StepState) -> list[StepState]:
        followers = [self.steps[name] for name in done.followers]
        for step in followers:
            step.blockers -= 1
        return self._make_ready(followers)

    def _make_ready(self, blocked: list[StepState]) -> list[StepState]:
        ready = [step for step in blocked if not step.blockers]
        for step in ready:
            before = step.phase
            step.move(Phase.READY)
            self._moved(step, before)
        return ready

    def _finish(self, finish: facts.Finish) -> None:
        """End the task, and with it every step that is not done."""
        self.finish = finish
        if finish.status in ("planned", "needs_input"):
            return
        cause = finish.error.message if finish.error else "The task was cancelled."
        for step in self.steps.values():
            if step.phase is Phase.DONE:
                continue
            step.abandoned = step.is_running
            if step.unsure:
                error = Error("outcome_unknown", f"{cause} {step.ran_on} was stopped, and may have taken effect.")
            elif step.phase is not Phase.BLOCKED and finish.error:
                error = finish.error
            else:
                error = Error("skipped", f"{cause} This step {'was stopped' if step.attempts else 'never ran'}.")
            self._end(step, Outcome.FAILED, error)

    def _end(self, step: StepState, outcome: Outcome, error: Error | None = None) -> None:
        before = step.phase
        step.end(outcome, error)
        self._moved(step, before)

    def _moved(self, step: StepState, before: Phase) -> None:
        """Bring `phases` and `waits` up to date with a step that may have changed."""
        self.phases[before] -= 1
        self.phases[step.phase] += 1
        if step.wait:
            self.waits[step.id, None] = step.wait
        elif self.waits:
            self.waits.pop((step.id, None), None)
            if step.phase is Phase.DONE and isinstance(step, ToolStep):
                for subtask in step.spawned:  # They are cancelled with their step.
                    self.waits.pop((step.id, subtask), None)

    def _keep_clock(self, at: float) -> None:
        """Stop the clock when nothing is left but waits that allow it, and start it again when that changes."""
        busy = self.phases[Phase.READY] or self.phases[Phase.RUNNING] or self.phases[Phase.FAILING]
        if self.waits and not busy and all(wait.stops_clock for wait in self.waits.values()):
            self.paused_at = self.paused_at or at
        elif self.paused_at is not None:
            self.deadline += max(0.0, at - self.paused_at)
            self.paused_at = None


def begin(caller: str, task_id: str, at: float, start: facts.Start) -> State:
    deadline = at + (start.budget.seconds or 0.0)
    return State(
        caller, task_id, start, at, start.budget, deadline, start.driver, start.holder, set(start.secrets or ())
    )


def fold(caller: str, task_id: str, entries: Iterable[Entry]) -> State:
    (at, start), *rest = entries
    assert isinstance(start, facts.Start)
    state = begin(caller, task_id, at, start)
    for entry in rest:
        state.apply(*entry)
    return state
