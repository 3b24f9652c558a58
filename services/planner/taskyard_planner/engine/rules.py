"""The engine's two entries: `react` to an input, and `resume` a task that was just read from its journal."""

from typing import assert_never

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.result import Outcome
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, Phase, StepState
from taskyard_planner.engine import ending, inputs, stopping, waits
from taskyard_planner.engine.commands import MakePlan
from taskyard_planner.engine.plan import make_plan
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import approvals, branching, checks, signals, workflow
from taskyard_planner.engine.steps.each import EachRules
from taskyard_planner.engine.steps.kinds import as_asked, rules_for


def react(state: State, given: inputs.Input, now: float, limits: inputs.Limits) -> Reaction:
    """The facts and commands that follow from an input. One that is late, repeated or out of date changes nothing."""
    reaction = Reaction(state, now, limits)
    if state.finish is None:
        _take(reaction, given)
        _move_on(reaction)
    return reaction


def resume(state: State, now: float, limits: inputs.Limits) -> Reaction:
    """All that a task still needs, for a planner that has none of its work under way."""
    reaction = Reaction(state, now, limits)
    if state.finish is None:
        for step in (active := state.active_in_order):
            rules_for(step).resume(reaction)
        reaction.due.extend(active)
        stopping.resume(reaction)
        signals.resume(reaction)
        _end_waits(reaction, since=0.0)
        _move_on(reaction)
    if state.plan is None and state.finish is None:
        reaction.commands.append(MakePlan())
    return reaction


def _take(reaction: Reaction, given: inputs.Input) -> None:
    state, now = reaction.state, reaction.now
    if isinstance(given, inputs.StepInput):
        step = state.steps.get(given.step)
        # The version that was asked about may never have been stored, and a stop may have given the step that number.
        is_void = step and step.outcome and isinstance(given, inputs.Authorization | inputs.InputRefused)
        if step and step.phase is not Phase.BLOCKED and not is_void:
            rules_for(step).take(reaction, given)
        return
    match given:
        case inputs.Planned() | inputs.Concluded() if given.number != len(state.plans) or state.stop:
            pass  # It answers a request from before the latest plan.
        case inputs.Planned():
            reaction.record(make_plan(state, given))
            for signal in given.inherited.signals:
                reaction.record(signal)
            for planned in given.steps:
                rules_for(state.steps[planned.id]).planned(reaction, given.routing.choices.get(planned.id))
        case inputs.Concluded():
            _end(reaction, ending.by_model(state, now, given))
        case inputs.Exporting():
            reaction.record(ending.export(state, now, given.earlier, given.form))
        case inputs.Tick():
            _end_waits(reaction, given.since)
        case inputs.TookOver():
            reaction.record(facts.Takeover(driver=given.driver, holder=given.holder))
        case inputs.Signalled():
            signals.receive(reaction, given)
        case inputs.Cancelled() if not state.has_undo:
            reaction.record(ending.cancelled(state, now, given.by))
        case inputs.Cancelled():
            if state.stop is None:  # A second cancel does not stop the undos.
                stopping.stop(reaction, None, by=given.by)
        case inputs.Aborted() if given.at_once or state.stop:
            reaction.record(ending.conclude(state, now, given.error))
        case inputs.Aborted():
            _end(reaction, ending.conclude(state, now, given.error))
        case _:
            assert_never(given)


def _end_waits(reaction: Reaction, since: float) -> None:
    for step in waits.ended(reaction.state, since, reaction.now):
        rules_for(step).on_wait_over(reaction)


def _end(reaction: Reaction, finish: facts.Finish, failed_step: str | None = None) -> None:
    """End the task, unless it is to be undone first."""
    state = reaction.state
    if state.has_undo and finish.status in ("failed", "partial") and not state.start.dry_run:
        stopping.stop(reaction, finish.error, failed_step=failed_step)
    else:
        reaction.record(finish)


def _move_on(reaction: Reaction) -> None:
    """Advance every step that is due. Then end the task, or ask for more steps, if none is left."""
    state, now, plan = reaction.state, reaction.now, reaction.state.plan
    if state.finish is None and plan and not plan.role:
        if plan.question:
            reaction.record(ending.question(state, now, plan.question))
        elif state.start.dry_run and not plan.faults:
            reaction.record(ending.dry_run(state, now))
    while state.finish is None:
        while reaction.due:
            _advance(reaction, reaction.due.popleft())
        decided = len(reaction.entries)
        (stopping.move_on if state.stop else _end_if_due)(reaction)
        if len(reaction.entries) == decided:
            break


def _end_if_due(reaction: Reaction) -> None:
    state, now = reaction.state, reaction.now
    asking = approvals.asking(state) if state.first_failure else ()
    if refused := [(step, refusal) for step in asking if (refusal := checks.write_refusal(state, step))]:
        for step, refusal in refused:  # An operator must not be asked to allow a step that would be skipped anyway.
            reaction.fail(step, refusal)
    # A task that is sure to be undone does not first wait for its timers or signals.
    elif (state.all_done and not state.is_model_planned) or (state.paused_at and checks.is_doomed(state)):
        _end(reaction, ending.conclude(state, now), state.first_failure)
    elif state.overdue(now):
        _end(reaction, ending.timed_out(state, now))
    elif state.all_done:
        reaction.commands.append(MakePlan(len(state.plans)))


def _advance(reaction: Reaction, step: StepState) -> None:
    rules = rules_for(step)
    if step.phase is Phase.FAILING:
        rules.recover(reaction)
    if step.dropped:
        workflow.end_if_given_up(reaction, step)
    try:
        if step.is_running:
            rules.send(reaction)
        elif step.phase is not Phase.READY:
            pass
        elif isinstance(step, EachStep) and step.items is not None:
            EachRules(step).end(reaction)
        else:
            _check_may_start(reaction.state, step, rules.fault)
            if not_taken := _not_taken(reaction.state, step):
                reaction.record(not_taken)
            else:
                rules.start(reaction)
    except TaskyardError as error:
        reaction.fail(step, error.error)


def _not_taken(state: State, step: StepState) -> facts.NotTaken | None:
    if step.loop or step.attempts:
        return None  # That was decided for its loop, or before its first attempt.
    lacking = branching.lacking_output(state, step, as_asked(step)) if branching.follows_untaken(state, step) else None
    return lacking or branching.false_condition(state, step)


def _check_may_start(state: State, step: StepState, own_fault: Error | None) -> None:
    """Raise why a step of any kind must not start: its plan is sure to fail, or a step that it needs has failed."""
    plan = state.plans[-1]
    if fault := step.fault or plan.faults.get(step.id):
        raise TaskyardError(fault.code, fault.message)
    if blocker := plan.blocked_by or (next(iter(plan.faults), None) if state.start.dry_run else None):
        fault = own_fault or Error("skipped", f"The step {blocker!r} is sure to fail, so no step was run.")
        raise TaskyardError(fault.code, fault.message)
    if failed := next((name for name in step.shown.needs if state.steps[name].outcome is Outcome.FAILED), None):
        raise TaskyardError("skipped", f"It needs the step {failed!r}, which did not succeed.")
