"""How a task ends: its status, its error and what it spent. The words of its answer come from `answers`."""

from collections.abc import Iterator, Sequence

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Form
from taskyard.contract.result import Outcome, PlanStep, Spent, Status
from taskyard.journal import facts
from taskyard.journal.result import undone
from taskyard.journal.state import State
from taskyard.journal.step_state import WorkflowStep
from taskyard.telemetry.masking import scrub
from taskyard_planner.answers import answer
from taskyard_planner.answers.answer import Answer
from taskyard_planner.engine import undos
from taskyard_planner.engine.inputs import Concluded
from taskyard_planner.engine.planning import reruns
from taskyard_planner.engine.steps.kinds import rules_for, with_calls, with_items
from taskyard_planner.model import rounds

_MOST_NAMES = 20
_FORMS = {
    "csv": (answer.of_export, "no data to export. Ask for the data first, and then export it."),
    "table": (answer.as_tables, "no data to show. Ask for the data first."),
    "chart": (answer.as_charts, "no series to draw. Ask for one first, such as a price history."),
    "comparison": (answer.as_comparisons, "nothing to compare. Ask the same about another subject first."),
}
_UNDONE_AT: tuple[Status, ...] = ("failed", "partial", "cancelled")


def conclude(state: State, now: float, error: Error | None = None) -> facts.Finish:
    """The end of a task whose steps are all done, or which `error` cuts short."""
    status, cause = _status(state, error)
    return _finish(state, now, status, answer.of_steps(state, error.message if error else ""), cause)


def timed_out(state: State, now: float) -> facts.Finish:
    source = "budget.seconds" if state.budget.seconds == state.start.budget.seconds else "the policy's ceiling"
    message = f"The task did not finish within its budget of {state.budget.seconds:g} s ({source})."
    return conclude(state, now, Error("timeout", message))


def by_model(state: State, now: float, concluded: Concluded) -> facts.Finish:
    """The end of a task to which a model adds no more steps."""
    if concluded.question:
        return question(state, now, scrub(concluded.question, state.known_secrets))
    status, cause = _status(state, concluded.error) if state.work or concluded.error else ("completed", None)
    words = scrub(concluded.text, state.known_secrets)
    return _finish(state, now, status, answer.of_model(state, words, concluded.error), cause)


def cancelled(state: State, now: float, by: str) -> facts.Finish:
    return _finish(state, now, "cancelled", answer.of_cancel(state, by))


def stopped(state: State, now: float) -> facts.Finish:
    """The end of a task that had undos, and was stopped for them to run."""
    stop = state.stop
    assert stop is not None
    results = undone(state, state.shown_outputs)
    shown = answer.of_stop(state, stop.by, None if stop.failed_step else stop.error, results)
    if stop.by:
        return _finish(state, now, "cancelled", shown)
    status: Status = "partial" if _has_succeeded_in_part(state) and not results else "failed"
    return _finish(state, now, status, shown, stop.error)


def question(state: State, now: float, text: str) -> facts.Finish:
    return _finish(state, now, "needs_input", answer.plain(text))


def dry_run(state: State, now: float) -> facts.Finish:
    rules = {step.id: rules_for(step) for step in state.work}
    shown = answer.of_plan({step.id: rules[step.id].describe() + _clauses(step.shown) for step in state.work})
    shown.warnings += [f"Step {name} would fail: {each.fault.message}" for name, each in rules.items() if each.fault]
    return _finish(state, now, "planned", shown)


def export(state: State, now: float, earlier: Sequence[State], form: Form = "csv") -> facts.Finish:
    """The end of a task that asks for earlier ones' data: as CSV, as tables or as charts."""
    show, lack = _FORMS[form]
    shown = show(earlier)
    if shown.artifacts:
        ended = ((each.task_id, each.finish.status) for each in earlier if each.finish)
        shown.warnings = shown.warnings + [
            f"Task {name!r} ended {status}, so some of its data is missing."
            for name, status in ended
            if status != "completed"
        ]
        return _finish(state, now, "completed", shown)
    error = Error("no_data", f"The earlier task has {lack}")
    return _finish(state, now, "failed", answer.plain(error.message), error)


def _clauses(step: PlanStep) -> str:
    return (f", if {step.if_}" if step.if_ else "") + (f", undone by {step.undo.capability}" if step.undo else "")


def _has_succeeded_in_part(state: State) -> bool:
    return any(step.succeeded for step in with_items(state.work))


def _status(state: State, error: Error | None) -> tuple[Status, Error | None]:
    """The status that the steps' outcomes give, and the error that explains it."""
    outcomes = {step.outcome for step in state.work} - {Outcome.NOT_TAKEN}
    # A model that was cut short had more to do, even if all its steps so far succeeded.
    if state.work and outcomes <= {Outcome.SUCCEEDED} and not (error and state.is_model_planned):
        return "completed", error
    # An item's error stands in for that of a loop which has not ended.
    failures = [step.error for step in with_items(state.work) if step.error]
    cause = error or min(failures, key=lambda failure: failure.code == "skipped", default=None)
    return "partial" if _has_succeeded_in_part(state) else "failed", cause


def _cut_short(state: State) -> Iterator[str]:
    """Warnings about the steps that end half done: after they have started sub-tasks, or made calls."""
    for step in state.work:
        ended = (each for each in with_items([step]) if isinstance(each, WorkflowStep) and not each.succeeded)
        calls = [each for each in with_calls(ended) if not rules_for(each).changed_nothing(state)]
        if done := [each.id for each in calls if each.succeeded]:
            yield f"Step {step.id} did not complete, but these of its calls did, and stand: {_some(done)}."
        if unsure := [each.id for each in calls if not each.succeeded]:
            yield f"Step {step.id} did not complete, and these of its calls may have taken effect: {_some(unsure)}."
        stopped = (each for each in with_calls([step]) if each.outcome is None and each.subtasks)
        if subtasks := [
            name for each in stopped if not rules_for(each).changed_nothing(state) for name in each.subtasks
        ]:
            advice = f"Check the sub-tasks: {', '.join(subtasks)}."
            yield f"Step {step.id} was stopped, and what it had started may have taken effect. {advice}"


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _finish(state: State, now: float, status: Status, shown: Answer, error: Error | None = None) -> facts.Finish:
    warnings = [*state.warnings, *rounds.warnings(state), *answer.step_warnings(state), *shown.warnings]
    warnings += undos.warnings(state) if state.has_undo and status in _UNDONE_AT else _cut_short(state)
    warnings += reruns.warnings(state)
    if unread := dict.fromkeys(name for name, _ in state.mailbox.unread):
        warnings.append(f"These signals came, and no step took them: {', '.join(list(unread)[:20])}.")
    # A step that is still running may have had its cost, so it is charged what it reserved.
    out = [step.tool for step in state.tool_steps.values() if (step.is_running or step.abandoned) and step.tool]
    spent = Spent(
        usd=round(state.spent.usd + sum(tool.cost_usd for tool in out), 9),
        seconds=state.seconds_spent(now),
        steps=state.spent.steps,
        tokens=state.spent.tokens + sum(tool.cost_tokens for tool in out),
    )
    return facts.Finish(
        status=status,
        answer=shown.text,
        error=error,
        warnings=list(dict.fromkeys(warnings)),
        artifacts=shown.artifacts,
        spent=spent,
    )
