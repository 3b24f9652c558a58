"""A step that calls a tool: it is checked, authorized, perhaps approved, sent, and tried again if that is safe."""

from dataclasses import dataclass
from typing import Any

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages.routing import Choice
from taskyard.contract.task import Step
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep, WorkflowStep
from taskyard.journal.waits import Reason
from taskyard_planner.engine import budget, filling, inputs
from taskyard_planner.engine.commands import Authorize, SendAttempt
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import (
    approvals,
    caller_tool,
    checks,
    observing,
    queueing,
    retry_policy,
    signals,
    spawning,
)
from taskyard_planner.model import repeats, secret_flow


@dataclass(slots=True)
class ToolRules:
    step: ToolStep

    @property
    def fault(self) -> Error | None:
        return self.step.route.error

    def planned(self, reaction: Reaction, choice: Choice | None) -> None:
        if not self.step.routed and self.step.outcome is None:
            reaction.record(checks.routed(self.step, self.step.route, choice))

    def start(self, reaction: Reaction) -> None:
        state, step, limits = reaction.state, self.step, reaction.limits
        self.planned(reaction, None)  # A crash may have come between the plan and its routes.
        if step.route.error:
            raise TaskyardError(step.route.error.code, step.route.error.message)
        if not step.is_read_only:
            checks.check_may_write(state, step)
            if state.start.parent and state.start.parent.read_only and not step.role:
                raise TaskyardError(spawning.WOULD_WRITE.code, spawning.WOULD_WRITE.message)
        if obstacle := self._obstacle(reaction):
            raise TaskyardError(obstacle.code, obstacle.message)
        if step.tool and step.tool.is_run_by_caller:
            caller_tool.check_input(reaction, step)
        checks.count_large_input(reaction, step, limits.max_inputs_bytes, "TASKYARD_MAX_INPUTS_BYTES")
        tools, approved = step.route.tools[step.tool_at :], step.approved_by is not None
        given, undo = self._input(reaction), checks.undo_check(reaction, step)
        has_turn = step.place is not None and step.place.has_turn
        reaction.commands.append(
            Authorize(
                step.id,
                step.version,
                step.attempt + 1,
                step.capability,
                tools,
                given,
                approved,
                undo,
                has_turn=has_turn,
            )
        )

    def send(self, reaction: Reaction, token: str | None = None) -> None:
        step = self.step
        assert step.tool is not None
        reaction.commands.append(SendAttempt(step.id, step.attempt, step.tool, self._input(reaction), token))

    def resume(self, reaction: Reaction) -> None:
        reaction.commands += spawning.commands_for(reaction.state, self.step)

    def take(self, reaction: Reaction, given: inputs.StepInput) -> None:
        state, step = reaction.state, self.step
        match given:
            case inputs.Authorization() if given.version == step.version:
                if not step.is_part_of_undo and (capped := budget.cap(state, given.decision)):
                    reaction.record(capped)
                # A dispatch that is never sent would still read as one that may have taken effect.
                if not state.overdue(reaction.now):
                    self._authorized(reaction, given)
            case inputs.InputRefused() if given.version == step.version:
                reaction.fail(step, given.error)
            case inputs.Replied() if step.is_running and given.attempt == step.attempt:
                if given.reply.returned and queueing.may_queue_again(reaction, step):
                    queueing.queue(reaction, step, given.reply.returned, given.reply)
                else:
                    observing.record(reaction, step, observing.of_reply(state, step, given, reaction.limits))
            case inputs.Turn():
                queueing.take_turn(reaction, step, given.number)
            case inputs.OperatorDecided() if approvals.is_asking(step) and given.version == step.version:
                reaction.record(approvals.decided(step, given, reaction.now))
                reaction.due.append(step)
            case inputs.SpawnRequested() if step.is_running and given.attempt == step.attempt:
                if fact := spawning.on_request(state, step, given):
                    reaction.record(fact)
            case inputs.SubTaskWaits() | inputs.SpawnedFinished():
                for fact in spawning.on_news(state, step, given):
                    reaction.record(fact)
                signals.deliver(reaction)

    def on_wait_over(self, reaction: Reaction) -> None:
        step = self.step
        if step.wait and step.wait.reason is Reason.RETRY:
            try:
                self.start(reaction)
            except TaskyardError as error:
                reaction.fail(step, error.error)
        elif step.place and step.is_queued:
            queueing.queue(reaction, step, step.place.queued.reason)
        elif step.awaits_caller:
            signals.deliver(reaction)  # A crash may have come between a result's signal and its outcome.
            if step.awaits_caller:
                caller_tool.time_out(reaction, step)
        else:
            reaction.record(facts.ApprovalDecided(step=step.id, approved=False))  # Nobody decided in time.
            reaction.due.append(step)

    def recover(self, reaction: Reaction) -> None:
        reaction.record(retry_policy.after_failure(reaction.state, self.step, reaction.now, reaction.limits))

    def describe(self) -> str:
        tool = self.step.tool
        return f"{tool.name} on {tool.agent}" if tool else "no tool"

    def as_asked(self) -> Step:
        return Step(capability=self.step.capability, input=self.step.written)

    def changed_nothing(self, state: State) -> bool:
        return not self.step.may_have_written and all(spawned.read_only for spawned in self.step.spawned.values())

    def _input(self, reaction: Reaction) -> bytes:
        """The input as JSON, or nothing if it is large, since the runtime fills those in a few at a time."""
        step = self.step
        return b"" if step.large_input else filling.real_input(reaction.state, step, reaction.limits.max_value_bytes)

    def _obstacle(self, reaction: Reaction) -> Error | None:
        """Why the current tool must not be called, whatever the policy says."""
        state, step = reaction.state, self.step
        if step.tool and step.tool.requires and (missing := state.unmet_requirement(step.tool.requires)):
            advice = "Add a step for it, and list that in this step's `needs`."
            return Error("invalid_input", f"{step.tool.name} requires {missing} to have run first. {advice}")
        if step.tool and not step.tool.workflow and step.id in state.first_secrets.histories:
            return Error("conflict", f"A workflow began this step, and {step.tool.name} cannot go on from its calls.")
        if step.workflow:  # Code asked for it, and the two checks below are on what a model asks for.
            return None
        return repeats.late_repeat(state, step) or secret_flow.leak(state, step, reaction.limits.max_value_bytes)

    def _authorized(self, reaction: Reaction, given: inputs.Authorization) -> None:
        state, step, limits = reaction.state, self.step, reaction.limits
        decision, refusal = given.decision, given.refusal
        if decision.undo_denial and len(decision.denials) < len(step.route.tools) - step.tool_at:
            reaction.fail(step, checks.without_undo(decision.undo_denial))
            return
        denials = [*decision.denials, refusal.error] if refusal and refusal.until is None else decision.denials
        for denied, error in zip(step.route.tools[step.tool_at :], denials, strict=False):
            reaction.record(
                facts.Deny(step=step.id, tool=denied.name, scope=denied.scope, error=error, policy=decision.policy)
            )
        if refusal and refusal.until is not None:
            reaction.record(retry_policy.after_refusal(state, step, refusal.error, refusal.until, reaction.now, limits))
        if step.tool is None or refusal:
            reaction.due.append(step)
        elif obstacle := self._obstacle(reaction):  # A denial may have brought up a tool with requirements of its own.
            reaction.fail(step, obstacle)
        elif decision.token is None or approvals.is_outdated(step, given.manifest):
            try:
                checks.check_may_write(state, step)  # The policy may hold a tool to be riskier than its manifest says.
                reaction.record(approvals.request(state, step, given, reaction.now, limits))
            except TaskyardError as error:
                reaction.fail(step, error.error)
        elif given.queue:
            queueing.queue(reaction, step, given.queue)
        else:
            self._dispatch(reaction, given)

    def _dispatch(self, reaction: Reaction, given: inputs.Authorization) -> None:
        state, step, tool = reaction.state, self.step, self.step.tool
        assert tool is not None
        unfilled = not tool.is_run_by_caller and filling.shares_large_input(state, step)
        limit = reaction.limits.max_value_bytes
        shown = step.shown.input | step.changes if unfilled else filling.shown_input(state, step, limit)
        is_replay = isinstance(step, WorkflowStep) and step.code_version is not None and bool(step.attempts)
        which: dict[str, Any] = {"step": step.id, "attempt": step.attempt + 1, "tool": tool.name, "agent": tool.agent}
        policy = given.decision.policy
        reaction.record(facts.Grant(**which, scope=tool.scope, policy=policy, approved_by=step.approved_by))
        if tool.is_run_by_caller:
            reaction.record(facts.Dispatch(**which, input=shown, expires_at=caller_tool.expires_at(step, reaction.now)))
        else:
            reaction.record(
                facts.Dispatch(**which, reserved=given.reserved, input=None if is_replay else shown, unfilled=unfilled)
            )
            self.send(reaction, given.decision.token)
