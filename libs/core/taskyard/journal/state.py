"""A task's state, as a fold over its facts. Pure: recovery, `get` and replay all run this."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import Route
from taskyard.contract.result import Approval, Spent
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.step_state import Phase, Spawned, StepState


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
    driver: str | None
    """None while the task is parked."""
    holder: str | None
    known_secrets: set[str]
    plans: list[facts.Plan] = field(default_factory=list)
    steps: dict[str, StepState] = field(default_factory=dict)
    phases: Counter[Phase] = field(default_factory=Counter)
    asking: dict[str, StepState] = field(default_factory=dict)
    spawned_approvals: dict[str, list[Approval]] = field(default_factory=dict)
    """What the sub-tasks of running tools wait for, by their ids. The clock goes on, since the tools do."""
    outputs: dict[str, Any] = field(default_factory=dict)
    shown_outputs: dict[str, Any] = field(default_factory=dict)
    """The same, with secrets masked."""
    outputs_size: int = 0
    large_inputs_size: int = 0
    spent: Spent = field(default_factory=Spent)
    paused_at: float | None = None
    """Set while nothing can happen until a person decides. The deadline moves by that time."""
    first_failure: str | None = None
    """The id of the first step that failed for good."""
    finish: facts.Finish | None = None

    @property
    def plan(self) -> facts.Plan | None:
        """The latest."""
        return self.plans[-1] if self.plans else None

    @property
    def is_steered(self) -> bool:
        """Whether a model says what comes after the steps so far."""
        return self.plan is not None and (self.plan.role is not None or self.plan.by_model)

    @property
    def work(self) -> list[StepState]:
        """The steps that the Result shows."""
        return [step for step in self.steps.values() if step.role is None]

    @property
    def is_waiting(self) -> bool:
        """Whether a person must decide something, here or in a sub-task."""
        return bool(self.asking or self.spawned_approvals)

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

    def apply(self, at: float, fact: facts.Fact) -> list[StepState]:
        """Fold in one fact, and give the steps that it made ready."""
        ready: list[StepState] = []
        if isinstance(fact, facts.StepFact) and self._apply_to_spawned(fact, self.steps[fact.step]):
            return ready
        if isinstance(fact, facts.StepFact):
            step = self.steps[fact.step]
            step.turn += 1
            self._apply_to_step(at, fact, step)
            if step.phase is Phase.DONE and isinstance(fact, facts.Observe | facts.Fail):
                ready = self._unblock(step)
        elif isinstance(fact, facts.Plan):
            ready = self._lay_out(fact)
        elif isinstance(fact, facts.Capped):
            self.deadline -= (self.budget.seconds or 0.0) - (fact.budget.seconds or 0.0)
            self.budget = fact.budget
        elif isinstance(fact, facts.Takeover):
            self.driver, self.holder = fact.driver, fact.holder
        elif isinstance(fact, facts.Park):
            self.driver = self.holder = None
        elif isinstance(fact, facts.Finish):
            self._close(fact)
        self._keep_clock(at)
        return ready

    def _apply_to_spawned(self, fact: facts.StepFact, step: StepState) -> bool:
        """Fold in a fact about a tool's sub-task, which leaves the step's phase and turn alone. False for any other."""
        match fact:
            case facts.SubTask(spent=None):
                step.spawned.pop(fact.retry_of or "", None)
                step.spawned[fact.subtask] = Spawned(
                    key=fact.key, executions={fact.execution}, read_only=fact.read_only, retry_of=fact.retry_of
                )
                step.spawned_by_key[fact.key] = fact.subtask
            case facts.SubTask(spent=Spent() as spent):
                step.spawned[fact.subtask].ended = True
                step.spawned[fact.subtask].read_only |= fact.read_only
                step.spawned[fact.subtask].unsure = fact.unsure
                self._spend(spent)
            case facts.SubTaskReused():
                step.spawned[fact.subtask].key = fact.key
                step.spawned[fact.subtask].executions.add(fact.execution)
                step.spawned_by_key[fact.key] = fact.subtask
            case facts.ApprovalRequired(subtask=str() as subtask):
                self.spawned_approvals[subtask] = fact.approvals
            case facts.ApprovalDecided(subtask=str() as subtask):
                del self.spawned_approvals[subtask]
            case _:
                return False
        return True

    def _apply_to_step(self, at: float, fact: facts.StepFact, step: StepState) -> None:
        match fact:
            case facts.Routed():
                step.routed = True
            case facts.LargeInput():
                step.large_input = fact.size
                self.large_inputs_size += fact.size
            case facts.Deny():
                self._give_up_tool(step, fact.error)
                step.observed = None
                self._move(step, Phase.READY if step.tool else Phase.FAILING)
            case facts.Dispatch():
                if fact.tool and not step.attempts:
                    self._spend(Spent(steps=1))
                if (reserved := fact.reserved) and step.tool:  # It stands for the tool's cost in this attempt.
                    step.tool = msgspec.structs.replace(step.tool, cost_usd=reserved.usd, cost_tokens=reserved.tokens)
                step.attempts.append((at, step.tool))
                step.tries += 1
                step.subtask, step.ran_on = fact.subtask, fact.tool
                self._move(step, Phase.SENT)
            case facts.Observe():
                self._observe(fact, step)
            case facts.Revise():
                if fact.action == "fallback":
                    self._give_up_tool(step, Error(fact.code, fact.reason))
                elif fact.action == "amend":
                    step.amendments.append(fact)
                    step.tries, step.decision = 0, None  # An approval was for the input before.
                step.not_before = fact.not_before
                step.waited += max(0.0, fact.not_before - at)
                self._move(step, Phase.READY)
            case facts.ApprovalRequired():
                step.approvals, step.decision, step.exact_input = fact.approvals, None, fact.secrets
                step.approved_schema = fact.schema
                self._move(step, Phase.ASKING)
            case facts.ApprovalDecided():
                step.decision, step.observed = fact, None
                step.decisions.append(fact)
                self._move(step, Phase.SENT if step.subtask else Phase.READY if fact.approved else Phase.FAILING)
            case facts.Fail():
                step.error = fact.error
                self.first_failure = self.first_failure or step.id
                self._move(step, Phase.DONE)

    def _observe(self, fact: facts.Observe, step: StepState) -> None:
        step.observed, step.success = fact, fact.success
        if fact.spent:
            self._spend(fact.spent)
        if fact.success or fact.output is not None:
            self.shown_outputs[step.id] = fact.output
            self.outputs[step.id] = fact.secrets["output"] if fact.secrets else fact.output
            self.known_secrets.update(fact.secrets["known"] if fact.secrets else ())
            self.outputs_size += fact.size
        self._move(step, Phase.DONE if fact.success else Phase.FAILING)

    def _give_up_tool(self, step: StepState, error: Error) -> None:
        step.setbacks.append((step.route.tools[step.tool_at].name, error))
        step.tool_at += 1
        step.tool = next(iter(step.route.tools[step.tool_at :]), None)
        step.tries, step.waited, step.decision = 0, 0.0, None

    def _spend(self, more: Spent) -> None:
        so_far = self.spent
        self.spent = Spent(round(so_far.usd + more.usd, 9), 0.0, so_far.steps + more.steps, so_far.tokens + more.tokens)

    def _lay_out(self, plan: facts.Plan) -> list[StepState]:
        self.plans.append(plan)
        secrets = msgspec.convert(plan.secrets or {}, facts.PlanSecrets)
        self.known_secrets.update(secrets.known)
        for index, shown in enumerate(plan.steps, len(self.steps)):
            template = secrets.templates.get(shown.id, shown.input if shown.task is None else shown.task)
            route = plan.routes.get(shown.capability or "") or Route()
            self.steps[shown.id] = StepState(index, shown, template, route, plan.role)
        for name in (name for shown in plan.steps for name in shown.needs):
            self.steps[name].readers += 1
        for name in plan.own_criteria:
            self.steps[name].own_criteria = True
        for name, subtasks in plan.earlier_subtasks.items():
            step = self.steps[name]
            for subtask, earlier in subtasks.items():
                step.spawned[subtask] = Spawned(
                    key=earlier.key,
                    ended=True,
                    read_only=earlier.read_only,
                    inherited=True,
                    needs_retry=not earlier.completed,
                )
                step.spawned_by_key[earlier.key] = subtask
        self.phases[Phase.BLOCKED] = len(plan.steps)
        for name, reused in plan.reused.items():
            step = self.steps[name]
            step.success, step.ran_on = True, reused.tool
            self.shown_outputs[name] = reused.output
            self.outputs[name] = secrets.outputs.get(name, reused.output)
            self._move(step, Phase.DONE)
        left = [step for step in self.steps.values() if step.phase is Phase.BLOCKED]
        for position, step in enumerate(left):
            before = [left[position - 1].id] if position and not plan.parallel else []
            for name in dict.fromkeys([*step.shown.needs, *before]):
                if self.steps[name].phase is not Phase.DONE:
                    self.steps[name].followers.append(step.id)
                    step.blockers += 1
        return [self._move(step, Phase.READY) for step in left if not step.blockers]

    def _unblock(self, done: StepState) -> list[StepState]:
        followers = [self.steps[name] for name in done.followers]
        for step in followers:
            step.blockers -= 1
        return [self._move(step, Phase.READY) for step in followers if not step.blockers]

    def _close(self, finish: facts.Finish) -> None:
        self.finish = finish
        if finish.status in ("planned", "needs_input"):
            return
        cause = finish.error.message if finish.error else "The task was cancelled."
        for step in self.steps.values():
            if step.phase is Phase.DONE:
                continue
            step.abandoned = step.phase is Phase.SENT or (step.phase is Phase.ASKING and step.subtask is not None)
            if step.unsure:
                step.error = Error("outcome_unknown", f"{cause} {step.ran_on} was stopped, and may have taken effect.")
            elif step.phase is not Phase.BLOCKED and finish.error:
                step.error = finish.error
            else:
                step.error = Error("skipped", f"{cause} This step {'was stopped' if step.attempts else 'never ran'}.")
            self._move(step, Phase.DONE)

    def _move(self, step: StepState, phase: Phase) -> StepState:
        self.phases[step.phase] -= 1
        self.phases[phase] += 1
        step.phase = phase
        if phase is Phase.ASKING:
            self.asking[step.id] = step
        else:
            self.asking.pop(step.id, None)
        for subtask in step.spawned if phase is Phase.DONE else ():
            self.spawned_approvals.pop(subtask, None)  # They are cancelled with their step.
        return step

    def _keep_clock(self, at: float) -> None:
        busy = self.phases[Phase.READY] or self.phases[Phase.SENT] or self.phases[Phase.FAILING]
        if self.asking and not busy:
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
