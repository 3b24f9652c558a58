"""The engine's two entries: `react` to an input, and `resume` a task that was just read from its journal."""

from typing import assert_never

from taskyard.contract.errors import Error, TaskyardError
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import Outcome, Phase, StepState
from taskyard_planner.engine import ending, inputs, waits
from taskyard_planner.engine.commands import MakePlan
from taskyard_planner.engine.planning.plan import make_plan
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps.kinds import rules_for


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
        for step in state.steps.values():
            rules_for(step).resume(reaction)
        reaction.due.extend(state.steps.values())
        _end_waits(reaction, since=0.0)
        _move_on(reaction)
    if state.plan is None and state.finish is None:
        reaction.commands.append(MakePlan())
    return reaction


def _take(reaction: Reaction, given: inputs.Input) -> None:
    state, now = reaction.state, reaction.now
    if isinstance(given, inputs.StepInput):
        if (step := state.steps.get(given.step)) and step.phase is not Phase.BLOCKED:
            rules_for(step).take(reaction, given)
        return
    match given:
        case inputs.Planned() | inputs.Concluded() if given.number != len(state.plans):
            pass  # It answers a request from before the latest plan.
        case inputs.Planned():
            reaction.record(make_plan(given, state.known_secrets))
            for planned in given.steps:
                rules_for(state.steps[planned.id]).planned(reaction, given.routing.choices.get(planned.id))
        case inputs.Concluded():
            reaction.record(ending.by_model(state, now, given))
        case inputs.Exporting():
            reaction.record(ending.export(state, now, given.earlier))
        case inputs.Tick():
            _end_waits(reaction, given.since)
        case inputs.TookOver():
            reaction.record(facts.Takeover(driver=given.driver, holder=given.holder))
        case inputs.Cancelled():
            reaction.record(ending.cancelled(state, now, given.by))
        case inputs.Aborted():
            reaction.record(ending.conclude(state, now, given.error))
        case _:
            assert_never(given)


def _end_waits(reaction: Reaction, since: float) -> None:
    for step in waits.ended(reaction.state, since, reaction.now):
        rules_for(step).on_wait_over(reaction)


def _move_on(reaction: Reaction) -> None:
    """Advance every step that is due. Then end the task, or ask for more steps, if none is left."""
    state, now, plan = reaction.state, reaction.now, reaction.state.plan
    if state.finish is None and plan and not plan.role:
        if plan.question:
            reaction.record(ending.question(state, now, plan.question))
        elif state.start.dry_run and not plan.faults:
            reaction.record(ending.dry_run(state, now))
    while reaction.due and state.finish is None:
        _advance(reaction, reaction.due.popleft())
    if state.finish is not None:
        return
    all_done = plan is not None and state.phases[Phase.DONE] == len(state.steps)
    if all_done and not state.is_model_planned:
        reaction.record(ending.conclude(state, now))
    elif state.overdue(now):
        reaction.record(ending.timed_out(state, now))
    elif all_done:
        reaction.commands.append(MakePlan(len(state.plans)))


def _advance(reaction: Reaction, step: StepState) -> None:
    rules = rules_for(step)
    if step.phase is Phase.FAILING:
        rules.recover(reaction)
    try:
        if step.phase is Phase.READY:
            _check_may_start(reaction.state, step, rules.fault)
            rules.start(reaction)
        elif step.is_running:
            rules.send(reaction)
    except TaskyardError as error:
        reaction.fail(step, error.error)


def _check_may_start(state: State, step: StepState, own_fault: Error | None) -> None:
    """Raise why a step of any kind must not start: its plan is sure to fail, or a step that it needs has failed."""
    plan = state.plans[-1]
    if fault := plan.faults.get(step.id):
        raise TaskyardError(fault.code, fault.message)
    if blocker := plan.blocked_by or (next(iter(plan.faults), None) if state.start.dry_run else None):
        fault = own_fault or Error("skipped", f"The step {blocker!r} is sure to fail, so no step was run.")
        raise TaskyardError(fault.code, fault.message)
    if failed := next((name for name in step.shown.needs if state.steps[name].outcome is Outcome.FAILED), None):
        raise TaskyardError("skipped", f"It needs the step {failed!r}, which did not succeed.")
