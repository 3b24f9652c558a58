"""A task's state, as a fold over its facts. It is the one fold: planners, `get` and replay all run it."""

import bisect
import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Route
from taskyard.contract.result import Approval, Outcome, Pause, ProgressNote, Spent
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.timing import RESULT_SIGNAL, rfc3339
from taskyard.contract.task import MAX_PARALLEL, Budget
from taskyard.journal import facts
from taskyard.journal.mailbox import Mailbox, real_data
from taskyard.journal.step_state import (
    CallState,
    EachStep,
    HistoryEntry,
    LocalStep,
    PauseStep,
    Phase,
    StepState,
    ToolStep,
    WorkflowStep,
    new_step,
)
from taskyard.journal.waits import Wait, with_subtask
from taskyard.telemetry.masking import KnownSecrets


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
    due: float
    """The deadline, as it was when the clock last started. Read `deadline`."""
    message_id: str | None
    """The unacknowledged message that brings the task back if its planner dies. None while the task is parked."""
    holder: str | None
    """Names the planner that holds the task. It is new at each takeover."""
    known_secrets: KnownSecrets
    skips: Sequence[tuple[float, float]] = ()
    """Where a test set the clock forward, as `taskyard.clock.skips` gives it."""
    folded: int = 1
    """How many facts it is the fold of."""
    plans: list[facts.Plan] = field(default_factory=list)
    first_secrets: facts.PlanSecrets = field(default_factory=facts.PlanSecrets)
    """Those of the first plan, which has the values for conditions and what a retry took over."""
    steps: dict[str, StepState] = field(default_factory=dict)
    work: list[StepState] = field(default_factory=list)
    """The steps whose outcomes are the task's: not a loop's items, a workflow's calls, undos, or calls to a model."""
    tool_steps: dict[str, ToolStep] = field(default_factory=dict)
    """Those of `steps` that call a tool."""
    active: dict[str, StepState] = field(default_factory=dict)
    """Those that have had their turn and are not done, or that left a sub-task running. Few, even in a long loop."""
    attending: set[str] = field(default_factory=set)
    """The running workflows that have calls under way."""
    call_routes: dict[str, Route] = field(default_factory=dict)
    """The latest route of each capability that a workflow has called. A fact has one only if it has changed."""
    phases: Counter[Phase] = field(default_factory=Counter)
    waits: dict[tuple[str, str | None], Wait] = field(default_factory=dict)
    """By step id, and then None for the step's own wait, or the id of a sub-task that its tool started."""
    moved_in_queue: dict[str, int] = field(default_factory=dict)
    """The steps with a place in a queue that have moved since the task last parked, and `folded` then. Oldest first."""
    has_waited: bool = False
    """Whether it has ever had a wait that stops the clock."""
    has_parked_for_person: bool = False
    has_subtasks: bool = False
    mailbox: Mailbox = field(default_factory=Mailbox)
    has_undo: bool = False
    """Whether it is to be undone if it does not complete."""
    undoable: list[StepState | facts.UndosAdopted] = field(default_factory=list)
    """The steps with an undo that have succeeded, and the sub-tasks that have ended, oldest first."""
    adopted: dict[str, facts.UndosAdopted] = field(default_factory=dict)
    """By sub-task."""
    stop: facts.Stop | None = None
    extra_seconds: float = 0.0
    """The time that it was given beyond its budget, to be undone."""
    last_park: facts.Park | None = None
    parked_at: float = 0.0
    """When it last parked, if it has."""
    outputs: dict[str, Any] = field(default_factory=dict)
    shown_outputs: dict[str, Any] = field(default_factory=dict)
    """The same, with secrets masked."""
    outputs_size: int = 0
    large_inputs_size: int = 0
    spent: Spent = field(default_factory=Spent)
    paused_at: float | None = None
    """When the clock stopped, while it is stopped. The deadline then moves by the length of the stop."""
    resumed_at: float | None = None
    """When the clock last started again."""
    first_failure: str | None = None
    """The id of the first step that failed for good."""
    finish: facts.Finish | None = None

    @property
    def plan(self) -> facts.Plan | None:
        """The latest, apart from workflows' calls."""
        return self.plans[-1] if self.plans else None

    @property
    def is_model_planned(self) -> bool:
        """Whether a model says what comes after the steps so far."""
        return self.plan is not None and (self.plan.role is not None or self.plan.by_model)

    @property
    def is_undoing(self) -> bool:
        return bool(self.plans) and self.plans[-1].undoes

    @property
    def run(self) -> str:
        """The run that attempts are sent under. Undos have their own, since agents drop all of a cancelled run."""
        return undo_run(self.start.run) if self.is_undoing else self.start.run

    @property
    def all_done(self) -> bool:
        return bool(self.plans) and self.phases[Phase.DONE] == len(self.steps)

    @property
    def active_in_order(self) -> list[StepState]:
        return sorted(self.active.values(), key=lambda step: step.index)

    @property
    def approvals(self) -> list[Approval]:
        """What operators are asked now, here or in a sub-task."""
        return [approval for wait in self.waits.values() for approval in wait.approvals]

    @property
    def pauses(self) -> list[Pause]:
        """The sleeps and the waits for signals that are under way, here or in a sub-task."""
        return [pause for wait in self.waits.values() for pause in wait.pauses]

    @property
    def is_waiting(self) -> bool:
        """Whether its status is `waiting`, which means that someone must decide, answer or run something."""
        return any(wait.needs_person for wait in self.waits.values())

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

    @property
    def deadline(self) -> float:
        """When its time is up."""
        return self._deadline_at(math.inf)

    def _deadline_at(self, moment: float) -> float:
        if not self.skips:
            return self.due
        # Time that a test skips is not spent by work that is in progress meanwhile.
        return (
            self.due + self._skipped_by(self.paused_at or moment) - self._skipped_by(self.resumed_at or self.started_at)
        )

    def _skipped_by(self, moment: float) -> float:
        count = bisect.bisect(self.skips, (moment, math.inf))
        return self.skips[count - 1][1] if count else 0.0

    def overdue(self, now: float) -> bool:
        return (self.paused_at or now) >= self.deadline

    def seconds_spent(self, now: float) -> float:
        left = self.deadline - (self.paused_at or now)
        return round(max(0.0, (self.budget.seconds or 0.0) + self.extra_seconds - left), 3)

    def unmet_requirement(self, requires: Sequence[str]) -> str | None:
        """The first of a tool's required capabilities that has not succeeded in this task.

        A tool that the caller runs meets no requirement, whatever its name, since its result is only the caller's word.
        """
        own = {normalize_name(tool.name) for tool in self.start.tools}
        for name in requires:
            done = (step for step in self.steps.values() if step.succeeded and step.ran_on and not step.shown.local)
            names = (normalize_name(each or "") for step in done for each in (step.shown.capability, step.ran_on))
            if normalize_name(name) in own or normalize_name(name) not in names:
                return name
        return None

    def workflow(self, step_id: str) -> WorkflowStep:
        step = self.steps[step_id]
        assert isinstance(step, WorkflowStep)
        return step

    def apply(self, at: float, fact: facts.Fact) -> list[StepState]:
        """Fold in one fact, and give the steps that it made ready."""
        ready: list[StepState] = []
        if isinstance(fact, facts.SubTaskPaused):
            self._note_ended_waits(fact)
        self.folded += 1
        match fact:
            case facts.SubTask() | facts.SubTaskReused():
                self.has_subtasks = True
                self.tool_steps[fact.step].apply_to_spawned(fact)
                self.has_undo |= isinstance(fact, facts.SubTask) and fact.has_undo
                if isinstance(fact, facts.SubTask) and fact.spent:
                    self._spend(fact.spent)
            case facts.ApprovalRequired(subtask=str()) | facts.ApprovalDecided(subtask=str()):
                self._wait_with_spawned(fact)
            case facts.SubTaskPaused() if fact.step in self.tool_steps:
                self._wait_with_spawned(fact)
            case facts.UndosAdopted():
                self.adopted[fact.subtask] = fact
                self.undoable.append(fact)
                self.has_undo |= bool(fact.undos)
                self.known_secrets.update((fact.secrets or {}).get("known", ()))
            case facts.Drop():
                ready = self._drop(self.workflow(fact.step), fact.key)
            case facts.StepFact():
                ready = self._apply_to_step(at, fact, self.steps[fact.step])
            case facts.Plan(workflow=str(name)):
                ready = self._add_calls(self.workflow(name), fact)
            case facts.Plan():
                ready = self._add_plan(at, fact)
            case facts.Signal():
                self.mailbox.add(fact)
                self.known_secrets.update((fact.secrets or {}).get("known", ()))
            case facts.SignalPassed():
                self.mailbox.pass_on(fact)
            case facts.Capped():
                self.due -= (self.budget.seconds or 0.0) - (fact.budget.seconds or 0.0)
                self.budget = fact.budget
            case facts.Takeover():
                self.message_id, self.holder = fact.driver, fact.holder
                if fact.holder == facts.RESTORE:  # The backup may lack their tickets.
                    queued = [name for name, step in self.tool_steps.items() if step.is_queued]
                    queued = [name for name in queued if name not in self.moved_in_queue]
                    self.moved_in_queue |= dict.fromkeys(queued, self.folded)
            case facts.Park():
                self.has_parked_for_person |= self.is_waiting
                self.message_id = self.holder = None
                self.last_park, self.parked_at = fact, at
                self.moved_in_queue.clear()
            case facts.Stop():
                ready = self._stop(at, fact)
            case facts.Finish():
                self._finish(fact)
        self._keep_clock(at)
        return ready

    def _apply_to_step(self, at: float, fact: facts.StepFact, step: StepState) -> list[StepState]:
        before = step.phase
        if step.began_at is None and not isinstance(fact, facts.Routed):
            step.began_at = at
        match fact:
            case facts.Dispatch(tool=str()) if not step.attempts:
                self._spend(Spent(steps=1))
            case facts.Dispatch(subtask=str()):
                self.has_subtasks = True
            case facts.Observe():
                self._keep_output(fact)
                if fact.signal_id is not None:
                    del self.mailbox.unread[RESULT_SIGNAL, fact.signal_id]
                if fact.success and step.exact.undo:
                    self.undoable.append(step)
            case facts.LargeInput():
                self.large_inputs_size += fact.size
            case facts.Queued() if isinstance(step, ToolStep):
                # Tasks start side by side, so only the time of its task's arrival gives a first step its true place.
                is_first = not (self.phases[Phase.DONE] or self.last_park or step.decisions)
                step.queue(self.task_id, at, self.start.queued_at if is_first else at, fact)
            case facts.WaitBegan() if isinstance(step, PauseStep):
                step.begin(self.task_id, fact)
            case facts.WaitEnded() if isinstance(step, PauseStep) and step.pause:
                self._keep_wait_output(step.pause, fact)
            case facts.Suspend(secrets={"known": known}):
                self.known_secrets.update(known)
            case facts.Fail() | facts.LoopEnded(error=Error()) if not step.workflow:  # A workflow may go on from one.
                self.first_failure = self.first_failure or step.id
        step.version += 1
        step.apply(at, fact)
        if isinstance(fact, facts.Dispatch) and fact.expires_at is not None and isinstance(step, ToolStep):
            step.await_caller(self.task_id, fact, fact.expires_at)
        elif isinstance(fact, facts.Suspend) and fact.reason == "code" and isinstance(step, WorkflowStep):
            step.await_code(self.task_id, fact)
        self._moved(step, before)
        if isinstance(fact, facts.LoopBegan) and isinstance(step, EachStep):
            return self._add_items(step, fact)
        due = self._unblock(step) if step.phase is Phase.DONE and before is not Phase.DONE else []
        if isinstance(step, WorkflowStep):
            due += self._follow_workflow(step, fact)
        if step.workflow and isinstance(step, LocalStep) and isinstance(fact, facts.Dispatch):
            self._note(step.workflow, "started", step.key)
        return [*due, step] if step.dropped and step.wait else due

    def _follow_workflow(self, workflow: WorkflowStep, fact: facts.StepFact) -> list[StepState]:
        """What a fact about a workflow means for its calls. It gives those that are due."""
        if workflow.outcome or (isinstance(fact, facts.Suspend) and fact.reason == "continue"):
            return [due for call in workflow.open_calls.values() for due in _give_up(call)]
        if isinstance(fact, facts.Execution):
            return self._make_ready([step for step in workflow.open_local_steps if step.phase is Phase.BLOCKED])
        for step in workflow.open_local_steps if isinstance(fact, facts.Suspend) else ():
            before = step.phase  # No process can run it until the workflow is replayed.
            step.version += 1
            step.move(Phase.BLOCKED)
            self._moved(step, before)
        return []

    def _add_calls(self, workflow: WorkflowStep, plan: facts.Plan) -> list[StepState]:
        secrets = msgspec.convert(plan.secrets or {}, facts.PlanSecrets)
        self.known_secrets.update(secrets.known)
        self.has_undo |= plan.has_undo
        self.call_routes |= plan.routes
        routed = msgspec.structs.replace(plan, routes=self.call_routes)
        added = {
            shown.id: new_step(index, shown, routed, secrets) for index, shown in enumerate(plan.steps, len(self.steps))
        }
        self._add_steps(list(added.values()))
        workflow.inherited, workflow.crashes = None, 0
        workflow.called += added.values()
        workflow.open_calls |= added
        for asked in plan.calls:
            step = added.get(asked.step or "")
            workflow.calls[asked.key] = CallState(asked, secrets.digests.get(asked.key, asked.digest), step)
            if step:
                step.workflow, step.key, step.fault = workflow, asked.key, plan.faults.get(step.id)
            if isinstance(step, LocalStep):
                step.run_as(workflow.tool, idempotent=asked.idempotent)
            elif asked.kind == "progress":
                workflow.progress = msgspec.convert(asked.value, ProgressNote)
        for each in plan.order or _order_of_new(plan.calls):
            event, key = each.event, each.key
            asked, _, step = workflow.calls[key]
            if event == "dropped":
                self._drop(workflow, key)
            elif event == "added" or step is None:
                self._note(workflow, event, key)
            elif asked.error:
                self._end(step, Outcome.FAILED, asked.error)
            else:
                self._reuse(step, plan.reused[step.id], secrets)
        self._moved(workflow, workflow.phase)
        return self._make_ready(list(added.values()))

    def _drop(self, workflow: WorkflowStep, key: str) -> list[StepState]:
        self._note(workflow, "dropped", key)
        if (step := workflow.calls[key].step) is None:
            return []
        if signal := self.mailbox.taken.pop(step.id, None):
            self.mailbox.put_back(signal)
        return _give_up(step)

    def _note(self, workflow: WorkflowStep, event: Literal["added", "started", "ended", "dropped"], key: str) -> None:
        workflow.history.append(HistoryEntry(event, workflow.calls[key], self.folded))

    def _wait_with_spawned(self, fact: facts.ApprovalRequired | facts.ApprovalDecided | facts.SubTaskPaused) -> None:
        """Follow what a sub-task that a tool started waits for."""
        before = self.waits.get(key := (fact.step, fact.subtask))
        if isinstance(fact, facts.SubTaskPaused):
            wait = with_subtask(before.approvals if before else (), fact.pauses)
        else:
            approvals = fact.approvals if isinstance(fact, facts.ApprovalRequired) else []
            wait = with_subtask(approvals, before.pauses if before else ())
        if wait:
            self.waits[key], self.has_waited = wait, True
        else:
            self.waits.pop(key, None)

    def _note_ended_waits(self, fact: facts.SubTaskPaused) -> None:
        for wait in fact.ended:
            self.mailbox.take_back(wait)
            if wait.timed_out and fact.step not in self.tool_steps:  # A tool may start another sub-task that waits.
                self.mailbox.timed_out_below[wait.signal] = fact.step, wait.step

    def _keep_wait_output(self, pause: Pause, ended: facts.WaitEnded) -> None:
        output: dict[str, Any] = {"received": False, "data": None, "by": None}
        real = {}
        if pause.signal is None:
            output = {"until": rfc3339(pause.expires_at)}
        elif ended.signal_id is not None:
            signal = self.mailbox.unread.pop((pause.signal, ended.signal_id))
            self.known_secrets.update(ended.secrets or ())
            shown = ended.data if signal.withheld else signal.data
            if self.steps[pause.step].workflow:
                self.mailbox.taken[pause.step] = signal
            output, real = {"received": True, "data": shown, "by": signal.by}, {"data": real_data(signal)}
        self.shown_outputs[pause.step], self.outputs[pause.step] = output, output | real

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

    def _add_plan(self, at: float, plan: facts.Plan) -> list[StepState]:
        secrets = msgspec.convert(plan.secrets or {}, facts.PlanSecrets)
        if not self.plans:
            self.first_secrets = secrets
        self.plans.append(plan)
        self.known_secrets.update(secrets.known)
        self.has_undo |= plan.has_undo
        added = [new_step(index, shown, plan, secrets) for index, shown in enumerate(plan.steps, len(self.steps))]
        self._add_steps(added)
        if plan.undoes and self.stop:
            self._give_time(at, self.stop.seconds)
        elif plan.role is None:
            self.work += added
        left = [step for step in added if step.phase is not Phase.DONE]
        for position, step in enumerate(left):
            before = [left[position - 1].id] if position and not plan.parallel else []
            for name in dict.fromkeys([*step.shown.needs, *before]):
                if self.steps[name].phase is not Phase.DONE:
                    self.steps[name].followers.append(step.id)
                    step.blockers += 1
        return self._make_ready(left)

    def _add_items(self, loop: EachStep, began: facts.LoopBegan) -> list[StepState]:
        loop.items = [loop.new_item(len(self.steps) + position, position) for position in range(began.count)]
        loop.open_items = began.count
        self._add_steps(loop.items)
        for position in began.not_taken:
            self._end(loop.items[position], Outcome.NOT_TAKEN)
        return self._next_items(loop, loop.shown.max_parallel or MAX_PARALLEL)

    def _add_steps(self, added: Sequence[StepState]) -> None:
        """The one way in which a task grows. Steps that succeeded in the task that it retries are done at once."""
        first = self.plans[0]
        self.steps.update((step.id, step) for step in added)
        self.phases[Phase.BLOCKED] += len(added)
        for step in added:
            for name in step.shown.needs:
                self.steps[name].readers += 1
            if isinstance(step, ToolStep):
                self.tool_steps[step.id] = step
                for subtask, earlier in first.earlier_subtasks.get(step.id, {}).items():
                    step.inherit_spawned(subtask, earlier)
                    self.has_subtasks = True
            if isinstance(step, WorkflowStep) and (history := self.first_secrets.histories.get(step.id)):
                step.take_over(history)
            if reused := first.reused.get(step.id):
                self._reuse(step, reused, self.first_secrets)

    def _reuse(self, step: StepState, reused: facts.Reused, secrets: facts.PlanSecrets) -> None:
        self.shown_outputs[step.id] = reused.output
        self.outputs[step.id] = secrets.outputs.get(step.id, reused.output)
        step.ran_on = reused.tool
        self._end(step, Outcome.SUCCEEDED)

    def _next_items(self, loop: EachStep, most: int) -> list[StepState]:
        """Give up to `most` more items their turn. Once every item has ended, it is the loop's turn again."""
        items, chosen = loop.items or [], list[StepState]()
        while len(chosen) < most and loop.next_item < len(items):
            if items[loop.next_item].phase is Phase.BLOCKED:
                chosen.append(items[loop.next_item])
            loop.next_item += 1
        return self._make_ready(chosen if loop.open_items else [loop])

    def _unblock(self, done: StepState) -> list[StepState]:
        if done.loop:
            return self._next_items(done.loop, 1)
        if workflow := done.workflow:
            wakes = workflow.phase is Phase.LOOPING and not (done.dropped and workflow.open_calls)
            return self._make_ready([workflow] if wakes else [])
        followers = [self.steps[name] for name in done.followers]
        for step in followers:
            step.blockers -= 1
        return self._make_ready(followers)

    def _make_ready(self, blocked: list[StepState]) -> list[StepState]:
        ready = [step for step in blocked if not step.blockers and step.phase is not Phase.DONE]
        for step in ready:
            before = step.phase
            step.move(Phase.READY)
            self._moved(step, before)
        return ready

    def _stop(self, at: float, stop: facts.Stop) -> list[StepState]:
        """End every step that is not at work. Those that are, and their loops, are for the engine to end."""
        self.stop = stop
        self._give_time(at, 2 * stop.seconds)  # Its sub-tasks are undone first, each within the same limit.
        loops = [step for step in self.work if isinstance(step, EachStep) and step.items is not None]
        begun = {loop.id for loop in loops}
        for step in self.steps.values():
            if not step.is_running and step.id not in begun:
                self._cut_short(step, None if stop.failed_step else stop.error, self.why_stopped)
        return self._make_ready([loop for loop in loops if not loop.open_items])

    @property
    def why_stopped(self) -> str:
        """A sentence for the errors of the steps that a stop cuts short."""
        if self.stop and self.stop.failed_step:
            return f"The step {self.stop.failed_step!r} failed."
        return self.stop.error.message if self.stop and self.stop.error else "The task was cancelled."

    def _give_time(self, at: float, seconds: float) -> None:
        extra = (self.paused_at or at) + seconds - self._deadline_at(at)
        self.extra_seconds += extra
        self.due += extra

    def _finish(self, finish: facts.Finish) -> None:
        """End the task, and with it every step that is not done. Items end before their loops."""
        self.finish = finish
        if finish.status not in ("planned", "needs_input"):
            for step in reversed(self.steps.values()):
                self._cut_short(step, finish.error, finish.error.message if finish.error else self.why_stopped)

    def _cut_short(self, step: StepState, error: Error | None, cause: str) -> None:
        if step.phase is not Phase.DONE:
            step.abandoned, step.cut_short_by = step.is_running, self.finish or self.stop
            self._end(step, Outcome.FAILED, step.error_if_cut_short(error, cause))

    def _end(self, step: StepState, outcome: Outcome, error: Error | None = None) -> None:
        before = step.phase
        step.version += 1
        step.end(outcome, error)
        self._moved(step, before)

    def _moved(self, step: StepState, before: Phase) -> None:
        """Bring all that is kept about steps up to date with one that may have changed."""
        self.phases[before] -= 1
        self.phases[step.phase] += 1
        if step.phase is Phase.DONE and not step.running_subtasks:
            self.active.pop(step.id, None)
        elif step.phase is not Phase.BLOCKED:
            self.active[step.id] = step
        if step.phase is Phase.DONE and before is not Phase.DONE:
            if step.loop:
                step.loop.open_items -= 1
                step.loop.ran_on = step.loop.ran_on or step.ran_on
            elif workflow := step.workflow:
                del workflow.open_calls[step.id]
                workflow.crashes = workflow.crashes_in_wait = 0
                if (call := workflow.calls.get(step.key)) and call.step is step:  # Or it has started afresh.
                    self._note(workflow, "ended", step.key)
                self._moved(workflow, workflow.phase)
            elif isinstance(step, EachStep) and step.items is not None:
                self.outputs[step.id] = step.output(self.outputs)
                self.shown_outputs[step.id] = step.output(self.shown_outputs)
        if isinstance(step, ToolStep) and step.place:
            self.moved_in_queue.pop(step.id, None)
            self.moved_in_queue[step.id] = self.folded
        if isinstance(step, WorkflowStep):
            (self.attending.add if step.is_attending else self.attending.discard)(step.id)
        if step.wait:
            self.waits[step.id, None] = step.wait
            self.has_waited |= step.wait.stops_clock
        elif self.waits:
            self.waits.pop((step.id, None), None)
            if step.phase is Phase.DONE and isinstance(step, ToolStep):
                for subtask in step.spawned:  # They are cancelled with their step.
                    self.waits.pop((step.id, subtask), None)

    def _keep_clock(self, at: float) -> None:
        """Stop the clock when nothing is left but waits that allow it, and start it again when that changes."""
        if not self.waits and self.paused_at is None:
            return
        running = self.phases[Phase.RUNNING] - len(self.attending)
        busy = self.phases[Phase.READY] or running or self.phases[Phase.FAILING]
        if self.waits and not busy and all(wait.stops_clock for wait in self.waits.values()):
            self.paused_at = self.paused_at or at
        elif self.paused_at is not None:
            self.due = self.deadline + max(0.0, at - self.paused_at)
            self.paused_at, self.resumed_at = None, at


def undo_run(run: str) -> str:
    return hashlib.sha256(f"{run}/undo".encode()).hexdigest()[: len(run)]


def _order_of_new(calls: Sequence[facts.WorkflowCall]) -> Iterator[facts.CallEvent]:
    """New calls are added together, and those that are no steps end at once."""
    yield from (facts.CallEvent("added", call.key) for call in calls)
    yield from (facts.CallEvent("ended", call.key) for call in calls if call.step is None)


def _give_up(call: StepState) -> list[StepState]:
    """Note that a call's workflow no longer waits for it. It gives the call if the engine may now have to end it."""
    call.dropped = True
    is_plain_tool = isinstance(call, ToolStep) and not isinstance(call, WorkflowStep | LocalStep)
    return [] if call.outcome or (is_plain_tool and call.wait is None) else [call]


def begin(caller: str, task_id: str, at: float, start: facts.Start, skips: Sequence[tuple[float, float]] = ()) -> State:
    deadline = at + (start.budget.seconds or 0.0)
    known = KnownSecrets(start.secrets or ())
    return State(caller, task_id, start, at, start.budget, deadline, start.driver, start.holder, known, skips)


def fold(caller: str, task_id: str, entries: Iterable[Entry], skips: Sequence[tuple[float, float]] = ()) -> State:
    (at, start), *rest = entries
    assert isinstance(start, facts.Start)
    state = begin(caller, task_id, at, start, skips)
    for entry in rest:
        state.apply(*entry)
    return state
