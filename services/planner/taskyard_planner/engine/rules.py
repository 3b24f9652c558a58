"""The planner's rules. Each fact is folded into the state as it is decided, so live state and replay agree."""

from collections import deque
from typing import Any, NamedTuple

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import Choice, PolicyDecision
from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.step_state import Phase, StepState
from taskyard.telemetry.masking import scrub
from taskyard_planner.answers import answer
from taskyard_planner.engine import filling, inputs
from taskyard_planner.engine.budget import lowest
from taskyard_planner.engine.commands import Authorize, Command, MakePlan, RunSubTask, SendAttempt
from taskyard_planner.engine.planning.plan import make_plan
from taskyard_planner.engine.steps import approvals, observing, spawning
from taskyard_planner.engine.steps.retry_policy import hold_back, review
from taskyard_planner.model import repeats, secret_flow

_LARGE_INPUT_BYTES = 64 * 1024
_BY_NAME = Choice(reason="The step names this capability.")


class Reaction(NamedTuple):
    entries: list[Entry]
    commands: list[Command]


def react(state: State, given: inputs.Input, now: float, limits: inputs.Limits) -> Reaction:
    """What follows from an input. One that is late, repeated or out of date changes nothing."""
    turn = _Turn(state, now, limits)
    if state.finish is None:
        turn.take(given)
        turn.settle()
    return turn.decision


def resume(state: State, now: float, limits: inputs.Limits) -> Reaction:
    """All that a state still needs, for a planner that has just read it."""
    turn = _Turn(state, now, limits)
    if state.finish is None:
        turn.decision.commands.extend(command for step in state.steps.values() for command in spawning.upkeep(step))
        turn.due.extend(state.steps.values())
        turn.settle()
    if state.plan is None and state.finish is None:
        turn.decision.commands.append(MakePlan())
    return turn.decision


def next_alarm(state: State) -> float | None:
    """When a Tick would next change something."""
    expiries = [step.approvals[0].expires_at for step in state.asking.values() if step.subtask is None]
    return min(expiries if state.paused_at else [*expiries, state.deadline], default=None)


def can_park(state: State) -> bool:
    """A task that waits for a sub-task stays held, since it must watch that one's journal."""
    idle = state.finish is None and state.paused_at is not None
    return idle and all(step.subtask is None for step in state.asking.values())


class _Turn:
    def __init__(self, state: State, now: float, limits: inputs.Limits) -> None:
        self.state = state
        self.now = now
        self.limits = limits
        self.decision = Reaction([], [])
        self.due: deque[StepState] = deque()
        self._sizes: dict[str, int] = {}

    def emit(self, fact: facts.Fact) -> None:
        self.decision.entries.append(Entry(self.now, fact))
        self.due.extend(self.state.apply(self.now, fact))
        if isinstance(fact, facts.Observe | facts.Fail) and (step := self.state.steps[fact.step]).phase is Phase.DONE:
            self.decision.commands.extend(spawning.upkeep(step))
        if isinstance(fact, facts.Finish):
            self.decision.commands.clear()

    def take(self, given: inputs.Input) -> None:
        state = self.state
        match given:
            case inputs.TookOver():
                self.emit(facts.Takeover(driver=given.driver, holder=given.holder))
            case inputs.Cancelled():
                self.emit(answer.cancelled(state, self.now, given.by))
            case inputs.Aborted():
                self.emit(answer.conclude(state, self.now, given.error))
            case inputs.Planned():
                if given.number == len(state.plans):
                    self._planned(given)
            case inputs.Concluded():
                if given.number == len(state.plans):
                    self.emit(answer.of_model(state, self.now, given))
            case inputs.Exporting():
                self.emit(answer.export(state, self.now, given.earlier))
            case inputs.Tick():
                for step in list(state.asking.values()):
                    self._expire(step)
            case _:
                if step_state := state.steps.get(given.step):
                    self._about_step(given, step_state)

    def settle(self) -> None:
        state = self.state
        plan = state.plan
        if (
            state.finish is None
            and plan
            and not plan.role
            and (plan.question or (state.start.dry_run and not plan.faults))
        ):
            question = plan.question
            self.emit(answer.question(state, self.now, question) if question else answer.dry_run(state, self.now))
        while self.due and state.finish is None:
            self._advance(self.due.popleft())
        if state.finish is not None:
            return
        is_idle = state.plan is not None and state.phases[Phase.DONE] == len(state.steps)
        if is_idle and not state.is_steered:
            self.emit(answer.conclude(state, self.now))
        elif state.overdue(self.now):
            source = "budget.seconds" if state.budget.seconds == state.start.budget.seconds else "the policy's ceiling"
            message = f"The task did not finish within its budget of {state.budget.seconds:g} s ({source})."
            self.emit(answer.conclude(state, self.now, Error("timeout", message)))
        elif is_idle:
            self.decision.commands.append(MakePlan(len(state.plans)))

    def _planned(self, planned: inputs.Planned) -> None:
        self.emit(make_plan(planned, self.state.known_secrets))
        for step in self.state.steps.values():
            if step.phase is not Phase.DONE:
                self._show_route(step, planned.routing.choices.get(step.id))

    def _show_route(self, step: StepState, choice: Choice | None = None) -> None:
        if step.shown.capability and not step.routed:
            choice = choice or step.route.choice or _BY_NAME
            self.emit(
                facts.Routed(
                    step=step.id,
                    capability=step.shown.capability,
                    tools=[tool.name for tool in step.route.tools],
                    reason=choice.reason,
                    candidates=choice.candidates,
                )
            )

    def _about_step(self, given: inputs.Input, step: StepState) -> None:
        sent = step.phase is Phase.SENT
        match given:
            case inputs.Authorization() if step.phase is Phase.READY and step.turn == given.turn:
                self._cap(given.decision)
                # A dispatch that is never sent would still read as one that may have taken effect.
                if not self.state.overdue(self.now):
                    self._ruled(step, given)
            case inputs.InputRefused() if step.phase is Phase.READY and step.turn == given.turn:
                self._fail(step, given.error)
            case inputs.Replied() if sent and step.attempt == given.attempt:
                self._observe(step, observing.of_reply(self.state, step, given, self.limits))
            case inputs.SpawnRequested() if sent and step.attempt == given.attempt:
                if record := spawning.on_request(self.state, step, given):
                    self.emit(record)
            case inputs.SubTaskWaits() | inputs.SpawnedFinished():
                for fact in spawning.on_news(self.state, step, given):
                    self.emit(fact)
            case inputs.SubTaskFinished() if step.subtask and step.phase in (Phase.SENT, Phase.ASKING):
                self._subtask_seen(step, given)
            case inputs.OperatorDecided() if (
                step.phase is Phase.ASKING and step.turn == given.turn and not step.subtask
            ):
                if not self._expire(step):
                    approved, by, reason = given.approved, given.by, given.reason
                    self.emit(facts.ApprovalDecided(step=step.id, approved=approved, by=by, reason=reason))
                    self.due.append(step)

    def _expire(self, step: StepState) -> bool:
        expired = step.subtask is None and self.now >= step.approvals[0].expires_at
        if expired:
            self.emit(facts.ApprovalDecided(step=step.id, approved=False))
            self.due.append(step)
        return expired

    def _advance(self, step: StepState) -> None:
        if step.phase is Phase.FAILING:
            self.emit(review(self.state, step, self.now, self.limits))
        try:
            if step.phase is Phase.READY:
                self._start(step)
            elif step.phase is Phase.SENT or (step.phase is Phase.ASKING and step.subtask):
                self._send(step, None)
        except TaskyardError as error:
            self._fail(step, error.error)

    def _fail(self, step: StepState, error: Error) -> None:
        self.emit(facts.Fail(step=step.id, error=Error(error.code, scrub(error.message, self.state.known_secrets))))

    def _start(self, step: StepState) -> None:
        if ruled_out := self._ruled_out(step):
            raise TaskyardError(ruled_out.code, ruled_out.message)
        if failed := next((name for name in step.shown.needs if not self.state.steps[name].success), None):
            raise TaskyardError("skipped", f"It needs the step {failed!r}, which did not succeed.")
        self._show_route(step)
        if step.route.error:
            raise TaskyardError(step.route.error.code, step.route.error.message)
        if not step.is_read_only and (halted := self._halted()):
            raise TaskyardError(halted.code, halted.message)
        # A step that holds a task passes the restriction on to that task.
        if (
            (parent := self.state.start.parent)
            and parent.read_only
            and step.tool
            and not (step.role or step.is_read_only)
        ):
            raise TaskyardError(spawning.WOULD_WRITE.code, spawning.WOULD_WRITE.message)
        if obstacle := self._obstacle(step):
            raise TaskyardError(obstacle.code, obstacle.message)
        self._measure(step)
        if step.shown.capability is None:
            subtask = filling.subtask_id(self.state.start.run, step.id)
            body = filling.subtask_body(self.state, step, self.limits.max_value_bytes)
            self.emit(facts.Dispatch(step=step.id, attempt=1, subtask=subtask))
            self.decision.commands.append(RunSubTask(step.id, subtask, body))
            return
        self.decision.commands.append(
            Authorize(
                step.id,
                step.turn,
                step.attempt + 1,
                step.shown.capability,
                step.route.tools[step.tool_at :],
                self._input(step),
                step.approved_by is not None,
                step.not_before,
            )
        )

    def _ruled_out(self, step: StepState) -> Error | None:
        """Why a step does not run in a plan that was found to have a fault when it was made."""
        plan = self.state.plan
        assert plan is not None
        if fault := plan.faults.get(step.id):
            return fault
        blocker = plan.blocked_by or (next(iter(plan.faults), None) if self.state.start.dry_run else None)
        if blocker is None:
            return None
        return step.route.error or Error("skipped", f"The step {blocker!r} is sure to fail, so no step was run.")

    def _measure(self, step: StepState) -> None:
        """Count a large input against the task's limit, once."""
        state, limits = self.state, self.limits
        if step.large_input or (size := filling.referred_bytes(state, step, self._sizes)) <= _LARGE_INPUT_BYTES:
            return
        if step.shown.task is None:
            filling.check_copies(state.large_inputs_size + size, limits.max_inputs_bytes, "TASKYARD_MAX_INPUTS_BYTES")
        else:
            filling.check_copies(state.large_inputs_size + size, limits.max_outputs_bytes, "TASKYARD_MAX_OUTPUTS_BYTES")
        self.emit(facts.LargeInput(step=step.id, size=size))

    def _input(self, step: StepState) -> bytes:
        return b"" if step.large_input else filling.real_input(self.state, step, self.limits.max_value_bytes)

    def _halted(self) -> Error | None:
        """Why no step may start that could change something, in a plan that runs in order and has had a failure."""
        plan, failed = self.state.plan, self.state.first_failure
        if plan is None or failed is None or plan.parallel or plan.on_failure == "continue":
            return None
        advice = 'To go on after a failure, set "on_failure": "continue".'
        return Error("skipped", f"The step {failed!r} failed before it, and this one may change something. {advice}")

    def _obstacle(self, step: StepState) -> Error | None:
        if step.tool and (missing := filling.not_yet_run(self.state, step.tool)):
            advice = "Add a step for it, and list that in this step's `needs`."
            return Error("invalid_input", f"{step.tool.name} requires {missing} to have run first. {advice}")
        return repeats.late_repeat(self.state, step) or secret_flow.leak(self.state, step, self.limits.max_value_bytes)

    def _send(self, step: StepState, token: str | None) -> None:
        limit = self.limits.max_value_bytes
        if step.subtask:
            body = filling.subtask_body(self.state, step, limit)
            self.decision.commands.append(RunSubTask(step.id, step.subtask, body))
        elif step.tool:
            real = self._input(step)
            self.decision.commands.append(SendAttempt(step.id, step.attempt, step.tool, real, token))

    def _cap(self, decision: PolicyDecision) -> None:
        if (ceiling := decision.ceiling) is None:
            return
        if ceiling.seconds is not None:
            left = max(round(ceiling.seconds - self.state.seconds_before, 3), 0.001)
            ceiling = msgspec.structs.replace(ceiling, seconds=left)
        if (budget := lowest(self.state.budget, ceiling)) != self.state.budget:
            self.emit(facts.Capped(budget=budget, policy=decision.policy))

    def _ruled(self, step: StepState, ruled: inputs.Authorization) -> None:
        decision = ruled.decision
        hold = ruled.hold
        denials = [*decision.denials, hold.error] if hold and hold.until is None else decision.denials
        for denied, error in zip(step.route.tools[step.tool_at :], denials, strict=False):
            self.emit(
                facts.Deny(step=step.id, tool=denied.name, scope=denied.scope, error=error, policy=decision.policy)
            )
        tool = step.tool
        if hold and hold.until is not None:
            self.emit(hold_back(self.state, step, hold.error, hold.until, self.now, self.limits))
        # A denial may have brought up a tool with requirements of its own.
        if tool is None or hold or self._obstacle(step):
            self.due.append(step)
            return
        if decision.token is None or approvals.is_outdated(step, ruled.manifest):
            self._ask_operator(step, ruled)
            return
        unfilled = filling.shares_large_input(self.state, step)
        shown = (
            step.shown.input | step.changes
            if unfilled
            else filling.shown_input(self.state, step, self.limits.max_value_bytes)
        )
        which: dict[str, Any] = {"step": step.id, "attempt": step.attempt + 1, "tool": tool.name, "agent": tool.agent}
        self.emit(facts.Grant(**which, scope=tool.scope, policy=decision.policy, approved_by=step.approved_by))
        self.emit(facts.Dispatch(**which, reserved=ruled.reserved, input=shown, unfilled=unfilled))
        self._send(step, decision.token)

    def _ask_operator(self, step: StepState, ruled: inputs.Authorization) -> None:
        # The policy may hold a tool to be riskier than its manifest says, so a failure stops it here.
        if halted := self._halted():
            self._fail(step, halted)
            return
        try:
            self.emit(approvals.request(self.state, step, ruled, self.now, self.limits))
        except TaskyardError as error:
            self._fail(step, error.error)

    def _subtask_seen(self, step: StepState, seen: inputs.SubTaskFinished) -> None:
        result = seen.result
        if result.approvals and (step.phase is Phase.SENT or result.approvals != step.approvals):
            self.emit(facts.ApprovalRequired(step=step.id, approvals=result.approvals))
        elif not result.approvals and step.phase is Phase.ASKING:
            self.emit(facts.ApprovalDecided(step=step.id, approved=None))
        if result.finished:
            self._observe(step, observing.of_subtask(self.state, step, seen, self.limits))

    def _observe(self, step: StepState, found: list[facts.StepFact]) -> None:
        for fact in found:
            self.emit(fact)
        if step.phase is Phase.FAILING:
            self.due.append(step)
