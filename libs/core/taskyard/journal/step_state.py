"""Where one step of a task stands: what all steps have, and then each kind. Only the fold in `state` changes a step."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages.prompt import Role
from taskyard.contract.messages.routing import Route
from taskyard.contract.messages.workflows import Version
from taskyard.contract.result import Approval, Outcome, Pause, PlanStep, ProgressNote
from taskyard.contract.steps.timing import RESULT_SIGNAL
from taskyard.journal import facts
from taskyard.journal.queueing import Place
from taskyard.journal.waits import Reason, Wait, with_subtask

_MOST_AVOIDED = 200


class Phase(enum.IntEnum):
    BLOCKED = enum.auto()
    """A step that it needs or follows is not done."""
    READY = enum.auto()
    WAITING = enum.auto()
    """Its `wait` says for what."""
    RUNNING = enum.auto()
    LOOPING = enum.auto()
    """Its items, or a suspended workflow's calls, are under way. It is they that keep the task busy, or wait."""
    FAILING = enum.auto()
    """An attempt has failed, and what comes next is not yet decided."""
    DONE = enum.auto()
    """It has an outcome."""


@dataclass(slots=True, kw_only=True)
class _Step:
    id: str
    index: int
    shown: PlanStep
    """The step as the Result shows it."""
    exact: PlanStep
    """The same, with no secret masked in its condition, list, wait or undo."""
    written: dict[str, Any]
    """Its input or its sub-task as the plan gave it, with references and secrets."""
    loop: "EachStep | None" = field(default=None, compare=False, repr=False)
    """Set for a loop's item. The loop holds its items in turn."""
    position: int = 0
    """An item's place in its loop's list."""
    workflow: "WorkflowStep | None" = field(default=None, compare=False, repr=False)
    """Set for a workflow's call. The workflow holds its calls in turn."""
    key: str = ""
    """A call's key in its workflow."""
    dropped: bool = False
    """Its workflow no longer waits for it."""
    fault: Error | None = None
    """Why a call's input cannot be right."""
    undoes: str | None = None
    """For an undo: the name of what it undoes."""
    undo_route: Route | None = None
    not_taken: facts.NotTaken | None = None
    role: Role | None = None
    """Set for a step that the planner added to ask a model, which the Result does not show."""
    own_criteria: bool = False
    phase: Phase = Phase.BLOCKED
    wait: Wait | None = None
    outcome: Outcome | None = None
    error: Error | None = None
    version: int = 0
    """Counts the facts about this step, so that the answer to an outdated question can be told apart."""
    blockers: int = 0
    followers: list[str] = field(default_factory=list)
    readers: int = 0
    """How many steps need its output."""
    large_input: int = 0
    """The bytes that references copy into its input, if they are many."""
    attempts: list[tuple[float, ToolRef | None]] = field(default_factory=list)
    """When each attempt began, and on which tool."""
    observed: facts.Observe | None = None
    """How the last attempt ended."""
    ran_on: str | None = None
    abandoned: bool = False
    """It was ended while an attempt was still running."""
    began_at: float | None = None
    """The time of the first fact about it, other than its route."""
    cut_short_by: facts.Stop | facts.Finish | None = None
    """Set if it has no fact of its own for its end."""

    @property
    def attempt(self) -> int:
        return len(self.attempts)

    @property
    def succeeded(self) -> bool:
        return self.outcome is Outcome.SUCCEEDED

    @property
    def is_part_of_undo(self) -> bool:
        """Whether it is an undo, or a call of a workflow that is one."""
        return self.undoes is not None or (self.workflow is not None and self.workflow.is_part_of_undo)

    @property
    def depth(self) -> int:
        """How many workflows it is inside."""
        return self.workflow.depth + 1 if self.workflow else 0

    @property
    def is_running(self) -> bool:
        """Whether another process is at work on it."""
        return False

    @property
    def subtasks(self) -> list[str]:
        return []

    @property
    def running_subtasks(self) -> list[str]:
        return []

    @property
    def unsure(self) -> bool:
        """Whether it may have taken effect, though it did not succeed. For a sub-task, only its own steps know."""
        return False

    def error_if_cut_short(self, error: Error | None, cause: str) -> Error:
        """Its error if it is ended now, for a `cause` that is no fault of its own. `error` is the task's."""
        if self.unsure:
            return Error("outcome_unknown", f"{cause} {self.ran_on} was stopped, and may have taken effect.")
        if self.phase is not Phase.BLOCKED and error:
            return error
        has_begun = self.attempts or self.phase is Phase.LOOPING or (self.wait and self.wait.pauses)
        return Error("skipped", f"{cause} This step {'was stopped' if has_begun else 'never ran'}.")

    def move(self, phase: Phase) -> None:
        self.phase, self.wait = phase, None

    def wait_for(self, wait: Wait) -> None:
        self.phase, self.wait = Phase.WAITING, wait

    def end(self, outcome: Outcome, error: Error | None = None) -> None:
        self.outcome, self.error = outcome, error
        self.move(Phase.DONE)

    def apply(self, at: float, fact: facts.StepFact) -> None:
        """Fold in a fact that means the same for every kind of step. Each kind passes on those that are not its own."""
        match fact:
            case facts.LargeInput():
                self.large_input = fact.size
            case facts.Observe(success=True):
                self.observed = fact
                self.end(Outcome.SUCCEEDED)
            case facts.Observe():
                self.observed = fact
                self.move(Phase.FAILING)
            case facts.NotTaken():
                self.not_taken = fact
                self.end(Outcome.NOT_TAKEN)
            case facts.Fail():
                self.abandoned = self.is_running
                self.end(Outcome.FAILED, fact.error)


@dataclass(slots=True, kw_only=True)
class Spawned:
    """A sub-task that a step's tool started with `ctx.run`."""

    key: str
    executions: set[str] = field(default_factory=set)
    """The calls of the tool's function that have asked for it."""
    ended: bool = False
    read_only: bool = False
    unsure: bool = False
    retry_of: str | None = None
    inherited: bool = False
    """It was started in the task that this one retries."""
    needs_retry: bool = False
    """It did not complete there, so asking for it starts a retry of it."""


@dataclass(slots=True, kw_only=True)
class ToolStep(_Step):
    """A step that calls a tool. Its route lists the tools to try, best first."""

    capability: str
    route: Route
    routed: bool = False
    tool_at: int = 0
    tool: ToolRef | None = field(init=False)
    """The one at `tool_at`, unless all have been given up."""
    tries: int = 0
    """Attempts on this tool with this input."""
    waited: float = 0.0
    """Seconds of pauses between attempts on this tool."""
    setbacks: list[tuple[str, Error]] = field(default_factory=list)
    """Each tool that was given up, and why."""
    amendments: list[facts.Revise] = field(default_factory=list)
    approval: Approval | None = None
    """The last that it asked for."""
    approval_requests: list[tuple[float, str]] = field(default_factory=list)
    """When it asked for each approval, and for which tool. `decisions` has the answers, in the same order."""
    approved_schema: str = ""
    """The digest of the schema for which that was asked."""
    exact_input: dict[str, Any] | None = None
    """For the operator, where the approval's own input masks more than the tool's secret fields."""
    decision: facts.ApprovalDecided | None = None
    """The operator's, for the current tool and input."""
    decisions: list[facts.ApprovalDecided] = field(default_factory=list)
    spawned: dict[str, Spawned] = field(default_factory=dict)
    """The sub-tasks that its tool started, by id."""
    spawned_by_key: dict[str, str] = field(default_factory=dict)
    entered_before: bool = False
    """Whether an attempt that was followed by another try may have run the tool's function."""
    call: facts.Dispatch | None = None
    """What the caller was asked to run, if the tool is its own. It is asked once."""
    place: Place | None = None
    """Set once it has queued for its turn."""
    returned: int = 0
    """How many of its attempts a replica handed back unrun."""

    def __post_init__(self) -> None:
        self.tool = next(iter(self.route.tools), None)

    @property
    def changes(self) -> dict[str, Any]:
        """The input's fields that amendments have replaced."""
        return {name: value for amendment in self.amendments for name, value in amendment.changes.items()}

    @property
    def subtasks(self) -> list[str]:
        return list(self.spawned)

    @property
    def running_subtasks(self) -> list[str]:
        return [subtask for subtask, spawned in self.spawned.items() if not spawned.ended]

    @property
    def approved_by(self) -> str | None:
        return self.decision.by if self.decision and self.decision.approved else None

    @property
    def secret_fields(self) -> set[str]:
        """The input's fields that the current tool marks secret, or any tool that was attempted before it."""
        fields = set(self.tool.secret if self.tool else ())
        for _, tool in self.attempts:
            fields.update(tool.secret if tool else ())
        return fields

    @property
    def is_read_only(self) -> bool:
        """Whether the step changes nothing, whichever of its tools runs."""
        return all(tool.is_read_only for tool in self.route.tools)

    @property
    def is_running(self) -> bool:
        return self.phase is Phase.RUNNING

    @property
    def is_queued(self) -> bool:
        return self.wait is not None and self.wait.reason is Reason.QUEUE

    @property
    def awaits_caller(self) -> bool:
        return self.call is not None and self.phase is Phase.WAITING

    @property
    def unsure(self) -> bool:
        """Whether a tool that is not idempotent may have taken effect, though the step did not succeed."""
        tool = self.attempts[-1][1] if self.attempts else None
        return tool is not None and not tool.idempotent and not self.succeeded and self.entered

    @property
    def entered(self) -> bool:
        """Whether the last attempt may have run the tool's function. One that refused its input did nothing."""
        if self.abandoned or self.is_running or (self.call and not self.observed):
            return True
        seen = self.observed
        return seen is not None and seen.ran and not (seen.error and seen.error.code == "invalid_input")

    @property
    def may_have_written(self) -> bool:
        """Whether its own tool may have changed something, whatever the sub-tasks that the tool started did."""
        # An idempotent tool may have had its effect in any attempt, and any other in its last alone.
        is_repeated = self.attempt - self.returned > 1
        return not self.is_read_only and (self.succeeded or self.entered or self.entered_before or is_repeated)

    def apply(self, at: float, fact: facts.StepFact) -> None:
        match fact:
            case facts.Routed():
                self.routed = True
            case facts.Dispatch():
                if (reserved := fact.reserved) and self.tool:  # What was reserved is this attempt's cost.
                    self.tool = msgspec.structs.replace(self.tool, cost_usd=reserved.usd, cost_tokens=reserved.tokens)
                self.attempts.append((at, self.tool))
                self.tries += 1
                self.ran_on = fact.tool
                if self.place:
                    self.place.has_turn = False
                self.move(Phase.RUNNING)
            case facts.Dequeued() if self.place:
                self.place.is_waiting, self.place.has_turn = False, True
                self.place.holds_key = fact.reason == "exclusive" or bool(self.tool and self.tool.exclusive)
                self.move(Phase.READY)
            case facts.Deny():
                self._give_up_tool(fact.error)
                self.observed = None
                self.move(Phase.READY if self.tool else Phase.FAILING)
            case facts.Revise():
                self._revise(at, fact)
            case facts.ApprovalRequired(approvals=[approval]):
                self.approval, self.approved_schema, self.exact_input = approval, fact.schema, fact.secrets
                self.approval_requests.append((at, approval.tool))
                self._give_up_turn()
                self.decision = None
                self.wait_for(Wait(Reason.APPROVAL, approval.expires_at, stops_clock=True, approvals=[approval]))
            case facts.ApprovalDecided():
                self.decision, self.observed = fact, None
                self.decisions.append(fact)
                self.move(Phase.READY if fact.approved else Phase.FAILING)
            case _:
                _Step.apply(self, at, fact)

    def queue(self, task_id: str, at: float, arrived_at: float, fact: facts.Queued) -> None:
        if fact.returned:
            self.observed = None
            self.entered_before |= fact.ran
            self.returned += not fact.ran
            self.tries -= not fact.ran
        if place := self.place:
            place.began_at = place.began_at if self.is_queued else at
            place.queued, place.number, place.is_waiting, place.has_turn = fact, place.number + 1, True, False
        else:
            place = self.place = Place(queued=fact, arrived_at=arrived_at, began_at=at)
        self.wait_for(place.wait(task_id))

    def _give_up_turn(self) -> None:
        if self.place:
            self.place.give_up_turn()

    def await_caller(self, task_id: str, call: facts.Dispatch, until: float) -> None:
        self.call = call
        pause = Pause(task_id=task_id, step=self.id, expires_at=until, signal=RESULT_SIGNAL, tool=call.tool)
        self.wait_for(Wait(Reason.SIGNAL, until, stops_clock=True, pauses=[pause]))

    def apply_to_spawned(self, fact: facts.SubTask | facts.SubTaskReused) -> None:
        """Fold in a fact about a sub-task of its tool. The tool runs on, so the step's phase and version stay."""
        match fact:
            case facts.SubTask(spent=None):
                self.spawned.pop(fact.retry_of or "", None)
                self.spawned[fact.subtask] = Spawned(
                    key=fact.key, executions={fact.execution}, read_only=fact.read_only, retry_of=fact.retry_of
                )
                self.spawned_by_key[fact.key] = fact.subtask
            case facts.SubTask():
                self.spawned[fact.subtask].ended = True
                self.spawned[fact.subtask].read_only |= fact.read_only
                self.spawned[fact.subtask].unsure = fact.unsure
            case facts.SubTaskReused():
                self.spawned[fact.subtask].key = fact.key
                self.spawned[fact.subtask].executions.add(fact.execution)
                self.spawned_by_key[fact.key] = fact.subtask

    def inherit_spawned(self, subtask: str, earlier: facts.EarlierSubTask) -> None:
        self.spawned[subtask] = Spawned(
            key=earlier.key, ended=True, read_only=earlier.read_only, inherited=True, needs_retry=not earlier.completed
        )
        self.spawned_by_key[earlier.key] = subtask

    def _revise(self, at: float, fact: facts.Revise) -> None:
        self.entered_before |= self.entered
        if fact.action == "fallback":
            self._give_up_tool(Error(fact.code, fact.reason))
        elif fact.action == "amend":
            self.amendments.append(fact)
            self._give_up_turn()
            self.tries, self.decision = 0, None  # An approval was for the input before.
        elif fact.action == "redeclare" and self.observed and self.observed.declared:
            tools = list(self.route.tools)  # Other steps share the route.
            tools[self.tool_at] = self.tool = self.observed.declared
            self.route, self.tries, self.decision = msgspec.structs.replace(self.route, tools=tools), 0, None
        if fact.not_before > at:
            self.waited += fact.not_before - at
            self.wait_for(Wait(Reason.RETRY, fact.not_before, stops_clock=False))
        else:
            self.move(Phase.READY)

    def _give_up_tool(self, error: Error) -> None:
        self.setbacks.append((self.route.tools[self.tool_at].name, error))
        self._give_up_turn()
        self.tool_at += 1
        self.tool = next(iter(self.route.tools[self.tool_at :]), None)
        self.tries, self.waited, self.decision = 0, 0.0, None


class CallState(NamedTuple):
    asked: facts.WorkflowCall
    digest: str
    step: "StepState | None"


class HistoryEntry(NamedTuple):
    event: Literal["added", "started", "ended", "dropped"]
    call: CallState
    seq: int
    """That of the fact which made it. A workflow is told of it only once that is stored."""


@dataclass(slots=True, kw_only=True)
class WorkflowStep(ToolStep):
    """A step whose route has a workflow. Each attempt runs the function from the top, against the history so far."""

    calls: dict[str, CallState] = field(default_factory=dict)
    """By key, since it last started afresh."""
    history: list[HistoryEntry] = field(default_factory=list)
    called: "list[StepState]" = field(default_factory=list)
    """The steps of all its calls, those from before it started afresh too."""
    open_calls: "dict[str, StepState]" = field(default_factory=dict)
    """Those of them that have no outcome, by id."""
    code_version: Version | None = None
    """The `version=` of its code when it began. None until then."""
    generation: int = 1
    input: dict[str, Any] | None = None
    """What `continue_as` gave it, in place of its own."""
    shown_input: dict[str, Any] | None = None
    inherited: facts.Plan | None = None
    """The calls that it takes over in a retry, until they have been added."""
    had_effect: bool = False
    """Whether an earlier task's calls, which it does not have, may have changed something."""
    execution: str | None = None
    """The one that may speak for the current attempt."""
    suspended: facts.Suspend | None = None
    """How the last attempt ended, if it did not end the workflow."""
    suspensions: dict[int, tuple[float, facts.Suspend]] = field(default_factory=dict)
    """By attempt: when and why each ended that did not end the workflow."""
    code_found: dict[int, float] = field(default_factory=dict)
    """By attempt: when the wait for other code that followed it ended in a replay."""
    crashes: int = 0
    """How often in a row its worker has died while it made no progress."""
    crashes_in_wait: int = 0
    """The same while it had calls under way elsewhere, when the worker is less likely to have died of it."""
    avoid: list[str] = field(default_factory=list)
    """The replicas whose code has not matched its history."""
    code_differs: str = ""
    """How the last of them differed."""
    replayed: int = 0
    """How many calls were on record when the current execution began."""
    strays: set[str] = field(default_factory=set)
    """The keys of the calls that replays added before they differed, since one last got as far as a wait."""
    progress: ProgressNote | None = None

    @property
    def has_begun(self) -> bool:
        return self.code_version is not None or self.generation > 1

    @property
    def entered(self) -> bool:
        """A workflow has no effect of its own: its calls answer for themselves. The route may have a tool too."""
        tool = self.attempts[-1][1] if self.attempts else None
        return tool is not None and not tool.workflow and super(WorkflowStep, self).entered

    @property
    def may_have_written(self) -> bool:
        has_run_tool = any(tool and not tool.workflow for _, tool in self.attempts)
        is_reused = self.succeeded and not self.attempts
        return self.had_effect or ((has_run_tool or is_reused) and super(WorkflowStep, self).may_have_written)

    @property
    def is_attending(self) -> bool:
        """Whether its function is loaded, and has calls under way. Those say whether the task is busy."""
        return self.is_running and self.execution is not None and bool(self.open_calls)

    @property
    def only_waits(self) -> bool:
        """Whether it has calls under way, and each of them waits for a timer, a signal or a person."""
        return bool(self.open_calls) and all(
            call.only_waits
            if isinstance(call, WorkflowStep) and call.phase is Phase.LOOPING
            else call.wait is not None and call.wait.stops_clock
            for call in self.open_calls.values()
        )

    def has_dropped(self, key: str) -> bool:
        """Whether it has given up a call. One that is only a value, such as `flow.now`, has no step to say so."""
        if step := (call := self.calls[key]).step:
            return step.dropped
        return next((entry.event for entry in reversed(self.history) if entry.call is call), None) == "dropped"

    @property
    def open_local_steps(self) -> "list[LocalStep]":
        return [call for call in self.open_calls.values() if isinstance(call, LocalStep)]

    def take_over(self, history: facts.History) -> None:
        self.inherited, self.code_version, self.generation = history.calls, history.version, history.generation
        self.input, self.had_effect = history.input, history.had_effect

    def apply(self, at: float, fact: facts.StepFact) -> None:
        match fact:
            case facts.Dispatch():
                self.execution = self.suspended = None
                ToolStep.apply(self, at, fact)
            case facts.Execution():
                self.execution, self.replayed = fact.execution, fact.replayed
                self.code_version = fact.version if self.code_version is None else self.code_version
                # No other tool could go on from this one's history.
                self.route = Route(tools=self.route.tools[: self.tool_at + 1])
            case facts.Suspend():
                self.suspensions[fact.attempt] = at, fact
                self._suspend(fact)
            case facts.Revise(action="replay"):
                self.code_found[self.attempt] = at
                ToolStep.apply(self, at, fact)
            case _:
                ToolStep.apply(self, at, fact)

    def await_code(self, task_id: str, fact: facts.Suspend) -> None:
        self.avoid = [*self.avoid, fact.instance][-_MOST_AVOIDED:]
        self.code_differs = fact.differs
        pause = Pause(task_id=task_id, step=self.id, expires_at=fact.expires_at, code=fact.differs)
        self.wait_for(Wait(Reason.CODE, fact.expires_at, stops_clock=True, pauses=[pause]))

    def _suspend(self, fact: facts.Suspend) -> None:
        if fact.reason == "code" and self.execution:
            self.strays.update(list(self.calls)[self.replayed :])
        elif fact.reason in ("wait", "continue"):
            self.strays.clear()
        self.suspended, self.execution, self.tries = fact, None, 0
        if fact.reason == "crash" and (self.open_local_steps or not self.open_calls):
            self.crashes += 1
        elif fact.reason == "crash":
            self.crashes_in_wait += 1
        elif fact.reason == "wait":
            self.crashes_in_wait = 0
        self.move(Phase.LOOPING if fact.reason == "wait" else Phase.READY)
        if fact.reason == "continue":
            self.calls, self.history, self.code_version = {}, [], None
            self.generation += 1
            self.input, self.shown_input = fact.secrets["input"] if fact.secrets else fact.input or {}, fact.input
            self.decision = None  # An approval was for the input before.


@dataclass(slots=True, kw_only=True)
class LocalStep(ToolStep):
    """A function that a workflow runs in its own process, under its own token."""

    def run_as(self, workflow: ToolRef | None, *, idempotent: bool) -> None:
        tool = ToolRef(name=self.capability, scope="", idempotent=idempotent, retries=0)
        if workflow:
            risk = "low" if idempotent else "medium"
            tool = msgspec.structs.replace(
                tool, agent=workflow.agent, scope=workflow.scope, secret=workflow.secret, risk=risk
            )
        self.tool, self.route = tool, Route(tools=[tool])


@dataclass(slots=True, kw_only=True)
class SubTaskStep(_Step):
    """A step that runs a task of its own, and whose output is that task's Result."""

    subtask: str | None = None
    """The sub-task's id, once it has been dispatched."""

    @property
    def is_running(self) -> bool:
        return self.phase in (Phase.RUNNING, Phase.WAITING)

    @property
    def subtasks(self) -> list[str]:
        return [self.subtask] if self.subtask else []

    @property
    def running_subtasks(self) -> list[str]:
        return self.subtasks if self.is_running or self.abandoned else []

    def apply(self, at: float, fact: facts.StepFact) -> None:
        match fact:
            case facts.Dispatch():
                self.attempts.append((at, None))
                self.subtask = fact.subtask
                self.move(Phase.RUNNING)
            case facts.ApprovalRequired():
                self._wait_with(fact.approvals, self.wait.pauses if self.wait else ())
            case facts.ApprovalDecided():
                self._wait_with((), self.wait.pauses if self.wait else ())
            case facts.SubTaskPaused():
                self._wait_with(self.wait.approvals if self.wait else (), fact.pauses)
            case _:
                _Step.apply(self, at, fact)

    def _wait_with(self, approvals: Sequence[Approval], pauses: Sequence[Pause]) -> None:
        if wait := with_subtask(approvals, pauses):
            self.wait_for(wait)
        else:
            self.move(Phase.RUNNING)


@dataclass(slots=True, kw_only=True)
class PauseStep(_Step):
    """A step that sleeps, or waits for a signal."""

    pause: Pause | None = None
    """Set once it has begun."""
    timed_out: bool = False
    signal_id: str | None = None
    """That of the signal which it took."""

    def begin(self, task_id: str, fact: facts.WaitBegan) -> None:
        self.pause = pause = Pause(
            task_id=task_id,
            step=self.id,
            expires_at=fact.expires_at,
            signal=fact.signal,
            question=fact.question,
            schema=fact.schema,
        )
        reason = Reason.TIMER if pause.signal is None else Reason.SIGNAL
        self.wait_for(Wait(reason, pause.expires_at, stops_clock=True, pauses=[pause]))

    def apply(self, at: float, fact: facts.StepFact) -> None:
        if isinstance(fact, facts.WaitEnded):
            self.timed_out, self.signal_id = fact.signal_id is None, fact.signal_id
            self.end(Outcome.SUCCEEDED)
        else:
            self.timed_out = isinstance(fact, facts.Fail) and fact.error.code == "timeout"
            _Step.apply(self, at, fact)


@dataclass(slots=True, kw_only=True)
class EachStep(_Step):
    """A loop. It adds a step for each item of its list, and its output gathers theirs."""

    route: Route | None
    """That of its items, unless they are sub-tasks."""
    routed: bool = False
    items: "list[ToolStep | SubTaskStep] | None" = None
    """None until it has begun."""
    next_item: int = 0
    """The position of the first item that has not had its turn."""
    open_items: int = 0
    """How many have no outcome yet."""

    @property
    def unsure(self) -> bool:
        return any(item.unsure for item in self.items or ())

    def new_item(self, index: int, position: int) -> ToolStep | SubTaskStep:
        name, plain = f"{self.id}[{position}]", {"if_": None, "for_each": None, "max_parallel": None}
        shown = msgspec.structs.replace(self.shown, id=name, **plain)
        exact = shown if self.exact is self.shown else msgspec.structs.replace(self.exact, id=name, **plain)
        common: dict[str, Any] = {"id": name, "index": index, "shown": shown, "exact": exact, "written": self.written}
        common |= {"loop": self, "position": position, "own_criteria": self.own_criteria, "undo_route": self.undo_route}
        if self.route is None:
            return SubTaskStep(**common)
        return _kind_for(self.route)(**common, capability=shown.capability or "", route=self.route, routed=True)

    def output(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """The outputs of the items that succeeded. If the loop did not, also which those are, and which failed."""
        done = [item for item in self.items or () if item.succeeded]
        output: dict[str, Any] = {"items": [outputs.get(item.id) for item in done]}
        if not self.succeeded:
            errors = [(item.position, item.error) for item in self.items or () if item.error]
            output["succeeded"] = [item.position for item in done]
            output["failed"] = [
                {"index": at, "error": msgspec.to_builtins(error)} for at, error in errors if error.code != "skipped"
            ]
            output["skipped"] = [at for at, error in errors if error.code == "skipped"]
        return output

    def apply(self, at: float, fact: facts.StepFact) -> None:
        match fact:
            case facts.Routed():
                self.routed = True
            case facts.LoopBegan():
                self.move(Phase.LOOPING)
            case facts.LoopEnded():
                self.end(Outcome.FAILED if fact.error else Outcome.SUCCEEDED, fact.error)
            case _:
                _Step.apply(self, at, fact)


StepState = ToolStep | SubTaskStep | EachStep | PauseStep
"""A `WorkflowStep` and a `LocalStep` are each a `ToolStep` too, since they are authorized and charged as one."""
UNDO_SUFFIX = ".undo"
"""Ends the id of an undo. A caller's ids hold no dot and no bracket, so none is taken for an undo's or an item's."""


def new_step(index: int, shown: PlanStep, plan: facts.Plan, secrets: facts.PlanSecrets) -> StepState:
    """A planned step as its kind."""
    common: dict[str, Any] = {
        "id": shown.id,
        "index": index,
        "shown": shown,
        "exact": secrets.steps.get(shown.id, shown),
        "written": secrets.templates.get(shown.id, shown.input if shown.task is None else shown.task),
        "role": plan.role,
        "own_criteria": shown.id in plan.own_criteria,
        "undoes": shown.id.removesuffix(UNDO_SUFFIX) if plan.undoes else None,
        "undo_route": plan.routes.get(shown.undo.capability) if shown.undo else None,
    }
    if shown.sleep is not None or shown.wait:
        return PauseStep(**common)
    if shown.local is not None:
        return LocalStep(**common, capability=shown.local, route=Route(), routed=True)
    route = None if shown.capability is None else plan.routes.get(shown.capability) or Route()
    if shown.for_each is not None:
        return EachStep(**common, route=route)
    if shown.task is not None:
        return SubTaskStep(**common)
    assert route is not None, f"step {shown.id} is of no known kind"
    return _kind_for(route)(**common, capability=shown.capability or "", route=route)


def _kind_for(route: Route) -> type[ToolStep]:
    return WorkflowStep if any(tool.workflow for tool in route.tools) else ToolStep
