"""A step that runs a workflow, and a workflow's local step. Each is a tool's step with a few rules of its own.

A workflow has many attempts. Its function asks the planner for calls, and is told only what is stored. To wait, it ends
its attempt with a `suspend`. The next attempt has a new token, and replays the history. A second delivery of an attempt
ends that attempt, so two replicas never speak for one. While the function is loaded and has calls open, those alone say
whether the task's clock runs.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages.attempts import Suspension
from taskyard.contract.messages.workflows import GIVEN_UP, Version
from taskyard.contract.references import nested_deeper
from taskyard.contract.steps.timing import MAX_WAIT_SECONDS
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import LocalStep, Phase, StepState, WorkflowStep
from taskyard.journal.waits import Reason
from taskyard.telemetry.masking import conceal, scrub, secrets_at, secrets_in
from taskyard_planner.engine import calls, inputs
from taskyard_planner.engine.commands import Authorize, AwaitCode
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import checks, observing, signals
from taskyard_planner.engine.steps.tool import ToolRules

_HISTORIES_OF_FULL_SIZE = 10
_MORE_CRASHES_IN_WAIT = 5
_INPUT_DEPTH = 64


@dataclass(slots=True)
class WorkflowRules(ToolRules):
    step: WorkflowStep

    def start(self, reaction: Reaction) -> None:
        step, most = self.step, reaction.limits.max_subtask_depth
        if step.depth > most:
            message = f"Workflows may call workflows {most} deep (TASKYARD_MAX_SUBTASK_DEPTH)."
            raise TaskyardError("too_large", message)
        if (
            max(step.crashes, step.crashes_in_wait // _MORE_CRASHES_IN_WAIT) >= reaction.limits.max_crashes
            and step.tool
        ):
            times = step.crashes + step.crashes_in_wait
            message = f"{step.tool.agent} stopped {times} times in a row at the same place in {step.tool.name}"
            raise TaskyardError("tool_failed", f"{message}, so the step was given up (TASKYARD_MAX_CRASHES).")
        if step.inherited:
            reaction.record(step.inherited)
        ToolRules.start(self, reaction)

    def resume(self, reaction: Reaction) -> None:
        ToolRules.resume(self, reaction)
        self._await_code(reaction)

    def take(self, reaction: Reaction, given: inputs.StepInput) -> None:
        step = self.step
        match given:
            case inputs.WorkflowLoaded() if self._is_current(given.attempt) and step.execution is None:
                fields = msgspec.structs.asdict(given)
                reaction.record(facts.Execution(**fields, **self._whose(given.version), replayed=len(step.calls)))
            case inputs.WorkflowAsked() if self._is_current(given.attempt):
                self._take_items(reaction, given)
            case inputs.Replied() if self._is_current(given.attempt) and step.tool and step.tool.workflow:
                self._take_reply(reaction, given)
            case inputs.NewReplica() if self._awaits_code and given.attempt == step.attempt:
                self._replay(reaction, "A replica is up that has not tried it.")
            case _:
                ToolRules.take(self, reaction, given)

    def on_wait_over(self, reaction: Reaction) -> None:
        if self._awaits_code:
            self._replay(reaction, "It has waited a year for other code.")
        else:
            ToolRules.on_wait_over(self, reaction)

    def describe(self) -> str:
        tool = self.step.tool
        return ToolRules.describe(self) + (
            ", a workflow whose calls are not known yet" if tool and tool.workflow else ""
        )

    @property
    def _awaits_code(self) -> bool:
        return self.step.wait is not None and self.step.wait.reason is Reason.CODE

    def _whose(self, if_new: Version) -> dict[str, Any]:
        """The fields of a `RunFact`. They are left out for a run that has not begun."""
        tool, version = self.step.tool, if_new if self.step.code_version is None else self.step.code_version
        return {"agent": tool.agent, "tool": tool.name, "run_version": version} if tool and version != "" else {}

    def _is_current(self, attempt: int) -> bool:
        return self.step.is_running and attempt == self.step.attempt

    def _take_items(self, reaction: Reaction, given: inputs.WorkflowAsked) -> None:
        state, step = reaction.state, self.step
        asks = calls.new_asks(step, given.asks)
        refusal = None if state.stop else _refusal_if_doomed(state, step)
        if asks and not (refusal or is_stopped(state, step)):
            if too_many := self._too_many(reaction, len(asks)):
                reaction.fail(step, too_many)
                return
            reaction.record(calls.plan_of(state, step, asks, given, reaction.now))
        for key in () if refusal else given.drops:
            if key in step.calls and not step.has_dropped(key):  # A request comes again if its reply was lost.
                reaction.record(facts.Drop(step=step.id, key=key))
        for report in given.reports:
            if isinstance(local := step.open_calls.get(report.step), LocalStep):
                LocalRules(local).report(reaction, report)
        if refusal and not any(local.is_running for local in step.open_local_steps):
            reaction.fail(step, refusal)
        elif given.drops:
            signals.deliver(reaction)

    def _too_many(self, reaction: Reaction, more: int) -> Error | None:
        most = reaction.limits.max_items
        if len(self.step.calls) + more > most:
            advice = "Call flow.continue_as to start a new history."
            return Error("too_large", f"A workflow may make {most:,} calls (TASKYARD_MAX_ITEMS). {advice}")
        if len(reaction.state.steps) + more > (most := most * _HISTORIES_OF_FULL_SIZE):
            return Error("too_large", f"The task would pass {most:,} steps in all (TASKYARD_MAX_ITEMS).")
        return None

    def _take_reply(self, reaction: Reaction, given: inputs.Replied) -> None:
        step, reply = self.step, given.reply
        suspension = reply.suspension if reply.error is None else None
        if step.execution and reply.execution != step.execution:
            suspension = Suspension(reason="crash")  # It is from a later delivery, so the first has been lost.
        elif given.declared:
            pass  # A version that declares it otherwise may well have the code for its history.
        elif step.calls and not reply.ran and reply.error and reply.error.code in ("invalid_input", "unavailable"):
            suspension = Suspension(reason="code", differs=reply.error.message)
        if reply.error is None and (error := _error_if_misled(reaction.state, step)):
            for local in step.open_local_steps:
                LocalRules(local).lose_worker(reaction)
            reaction.fail(step, error)
        elif suspension is None:
            if reply.error and (failed := step.calls.get(reply.failed_call)) and failed.step:
                reply = msgspec.structs.replace(reply, error=_naming(failed.step, reply.error))
            ToolRules.take(self, reaction, msgspec.structs.replace(given, reply=reply))
        elif is_stopped(reaction.state, step):
            reaction.fail(step, step.error_if_cut_short(None, reaction.state.why_stopped))
        else:
            self._suspend(reaction, given, suspension)

    def _suspend(self, reaction: Reaction, given: inputs.Replied, suspension: Suspension) -> None:
        state, step = reaction.state, self.step
        fact = facts.Suspend(step=step.id, attempt=step.attempt, reason=suspension.reason, **self._whose(""))
        if fact.reason == "wait" and (len(step.history) != suspension.seen or not step.only_waits):
            fact.reason = "handover"  # One of its calls went on as it let go.
        elif fact.reason == "code":
            fact.differs, fact.instance = scrub(suspension.differs, state.known_secrets), given.reply.instance
            fact.expires_at = reaction.now + MAX_WAIT_SECONDS
        elif fact.reason == "continue":
            if not isinstance(real := given.output, dict) or nested_deeper(real, _INPUT_DEPTH):
                message = f"continue_as takes a JSON object, nested up to {_INPUT_DEPTH} deep."
                reaction.fail(step, Error("invalid_input", message))
                return
            # Rounds with no step would otherwise go on, and grow the journal, until the task's time is up.
            if step.generation >= (most := reaction.limits.max_items * _HISTORIES_OF_FULL_SIZE):
                message = f"A workflow may run {most:,} rounds of continue_as (TASKYARD_MAX_ITEMS). Start a new task."
                reaction.fail(step, Error("too_large", message))
                return
            known = {*secrets_in(real, step.secret_fields), *secrets_at(real, given.reply.secret_paths)}
            fact.input = conceal(real, step.secret_fields, known | state.known_secrets.near(real))
            fact.secrets = None if fact.input == real else {"input": real, "known": sorted(known)}
        for local in step.open_local_steps:
            LocalRules(local).lose_worker(reaction)
        reaction.record(fact)
        reaction.due.append(step)
        self._await_code(reaction)

    def _await_code(self, reaction: Reaction) -> None:
        step = self.step
        if self._awaits_code and step.tool:
            reaction.commands.append(AwaitCode(step.id, step.attempt, step.tool.agent, step.avoid))

    def _replay(self, reaction: Reaction, reason: str) -> None:
        step = self.step
        reaction.record(facts.Revise(step=step.id, action="replay", tool=step.ran_on or "", reason=reason))
        reaction.due.append(step)


@dataclass(slots=True)
class LocalRules(ToolRules):
    step: LocalStep

    def start(self, reaction: Reaction) -> None:
        step = self.step
        if not step.is_read_only:
            checks.check_may_write(reaction.state, step)
        reaction.commands.append(
            Authorize(
                step.id, step.version, step.attempt + 1, step.capability, step.route.tools, b"{}", False, None, True
            )
        )

    def send(self, reaction: Reaction, token: str | None = None) -> None:
        """Nothing. Its workflow reads in its history that the step has been dispatched."""

    def take(self, reaction: Reaction, given: inputs.StepInput) -> None:
        step, tool = self.step, self.step.tool
        if isinstance(given, inputs.Authorization) and given.version == step.version and tool:
            if given.refusal:
                reaction.fail(step, given.refusal.error)
            elif not reaction.state.overdue(reaction.now):
                reaction.record(
                    facts.Dispatch(step=step.id, attempt=step.attempt + 1, tool=tool.name, agent=tool.agent)
                )

    def recover(self, reaction: Reaction) -> None:
        seen = self.step.observed
        assert seen is not None
        assert seen.error is not None
        reaction.fail(self.step, seen.error)

    def report(self, reaction: Reaction, given: inputs.Replied) -> None:
        step = self.step
        if step.is_running:
            observing.record(reaction, step, observing.of_reply(reaction.state, step, given, reaction.limits))
        elif step.phase is not Phase.FAILING:
            reaction.fail(step, step.error_if_cut_short(None, GIVEN_UP))

    def lose_worker(self, reaction: Reaction) -> None:
        """Its workflow's attempt has ended. It runs again with the next, unless it may have had its effect."""
        if self.step.phase is Phase.FAILING:
            self.recover(reaction)
        elif self.step.unsure:
            message = (
                f"The worker that ran {self.step.capability} stopped before it reported. The step is not idempotent, "
                "so it was not run again. Check whether it took effect."
            )
            reaction.fail(self.step, Error("outcome_unknown", message))
        elif self.step.dropped:
            reaction.fail(self.step, self.step.error_if_cut_short(None, GIVEN_UP))


def is_stopped(state: State, step: StepState) -> bool:
    """Whether a workflow may make no more calls, since its task is to be undone."""
    return state.stop is not None and not step.is_part_of_undo


def _refusal_if_doomed(state: State, step: WorkflowStep) -> Error | None:
    """A workflow is stopped once its task is sure to be undone, since it would take each refusal for a call's own."""
    return checks.write_refusal(state, step) if checks.is_doomed(state) else None


def _error_if_misled(state: State, step: WorkflowStep) -> Error | None:
    """Why a workflow's end does not count: it went on from a call that failed only because the task is ending."""
    error = step.error_if_cut_short(None, state.why_stopped) if is_stopped(state, step) else None
    if not (error := error or _refusal_if_doomed(state, step)):
        return None
    failed = ((call, call.error.code) for call in step.called if call.error and not call.dropped)
    return error if any(code == "skipped" or call.cut_short_by or call.abandoned for call, code in failed) else None


def end_if_given_up(reaction: Reaction, call: StepState) -> None:
    """End a call that its workflow no longer waits for, unless it is a tool that is at work or about to be."""
    if isinstance(call, LocalStep):
        workflow = call.workflow
        goes_on = workflow is not None and workflow.is_running and workflow.execution is not None
    else:
        goes_on = bool(call.shown.capability) and not (call.wait and call.wait.stops_clock)
        goes_on &= not (isinstance(call, WorkflowStep) and call.tool and call.tool.workflow)
    if not (goes_on or call.outcome):
        reaction.fail(call, call.error_if_cut_short(None, GIVEN_UP))


def _naming(call: StepState, error: Error) -> Error:
    """A workflow's error, which says which call it came from if it is that call's own."""
    return (
        Error(error.code, f"{call.id} failed: {error.message}")
        if error == call.error and not isinstance(call, WorkflowStep)
        else error
    )
