"""How a task ends: its status, its warnings, and the answer for a person."""

from collections.abc import Iterator

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.result import Spent, Status
from taskyard.journal import facts
from taskyard.journal.result import is_sample
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase, StepState
from taskyard.telemetry.masking import scrub
from taskyard_planner.answers import artifacts, exports
from taskyard_planner.answers.markdown import escape, render, render_comparison
from taskyard_planner.answers.sections import Section, comparison, sections
from taskyard_planner.engine.inputs import Concluded
from taskyard_planner.model.rounds import setbacks

_MOST_STEPS = 40
_SAMPLE_NOTE = "_This is sample data from demo mode, not live data._"


def conclude(state: State, now: float, error: Error | None = None) -> facts.Finish:
    """The end of a task whose steps are all done, or which `error` cuts short."""
    steps = state.work
    succeeded = sum(step.success for step in steps)
    status: Status = "failed" if not succeeded else "completed" if succeeded == len(steps) else "partial"
    if status == "completed" and error and state.is_steered:
        status = "partial"  # The model had more to do.
    lead = escape(error.message) if error else ""
    if status != "completed" and error is None:
        failures = [step.error for step in steps if step.error]
        error = min(failures, key=lambda failure: failure.code == "skipped", default=None)
    return _answered(state, now, status, lead, error)


def of_model(state: State, now: float, concluded: Concluded) -> facts.Finish:
    """The model's words, followed by the data as code shows it."""
    if concluded.question:
        return question(state, now, scrub(concluded.question, state.known_secrets))
    finish = conclude(state, now, concluded.error)
    if not state.work and not concluded.error:
        finish.status = "completed"
        finish.warnings.append("No tool ran, so the answer is the model's own.")
    if concluded.text:
        # The words stand in for an output that has no view.
        shown = [each for each in sections(state) if each[0].view or each[0].step.error]
        finish.answer = _answer(state, shown, scrub(concluded.text, state.known_secrets))
    promised = state.plans[-1].artifacts
    if "export" in promised.values() and not any(each.kind == "export" for each in finish.artifacts):
        files, warnings = exports.files_of(state)
        finish.artifacts += files
        finish.warnings += warnings
    finish.warnings += [
        f"The skill {name} promises an artifact of the kind {kind}, and no step gave the data for one."
        for name, kind in promised.items()
        if not any(each.kind == kind for each in finish.artifacts)
    ]
    return finish


def cancelled(state: State, now: float, by: str) -> facts.Finish:
    return _answered(state, now, "cancelled", f"The task was cancelled by {escape(by)}.")


def question(state: State, now: float, text: str) -> facts.Finish:
    return _finish(state, now, "needs_input", escape(text))


def dry_run(state: State, now: float) -> facts.Finish:
    lines, warnings = [], []
    for number, step in enumerate(state.work, 1):
        if step.route.error:
            warnings.append(f"Step {step.id} would fail: {step.route.error.message}")
        how = f"{step.tool.name} on {step.tool.agent}" if step.tool else "no tool" if step.route.error else "a sub-task"
        lines.append(f"{number}. **{escape(step.id)}**: {escape(how)}")
    finish = _finish(state, now, "planned", "This is the plan. Nothing was run.\n\n" + "\n".join(lines))
    finish.warnings += warnings
    return finish


def export(state: State, now: float, earlier: State) -> facts.Finish:
    """The end of a task that asks for an earlier one's data as CSV."""
    files, warnings = exports.files_of(earlier)
    if not files:
        error = Error("no_data", "The earlier task has no data to export. Ask for the data first, and then export it.")
        return _finish(state, now, "failed", escape(error.message), error)
    note = [_SAMPLE_NOTE] if any(file.sample for file in files) else []
    finish = _finish(state, now, "completed", "\n\n".join([*map(exports.fenced, files), *note]))
    finish.artifacts = files
    finish.warnings += warnings
    return finish


def _answered(state: State, now: float, status: Status, lead: str, error: Error | None = None) -> facts.Finish:
    done = sections(state)
    finish = _finish(state, now, status, _answer(state, done, lead), error)
    finish.artifacts, warnings = artifacts.collect(done)
    finish.warnings = list(dict.fromkeys([*finish.warnings, *warnings]))
    return finish


def _finish(state: State, now: float, status: Status, answer: str, error: Error | None = None) -> facts.Finish:
    warnings = [*state.warnings, *setbacks(state)]
    for step in state.work:
        warnings += _revisions(step)
        warnings += [f"Step {step.id}: {warning}" for warning in (step.observed.warnings if step.observed else ())]
        if step.success and step.subtask:
            warnings += state.shown_outputs[step.id]["warnings"]
    # A step that is still out may have run, so it is charged what it reserved.
    out = [step.tool for step in state.steps.values() if step.phase is Phase.SENT and step.tool]
    spent = Spent(
        usd=round(state.spent.usd + sum(tool.cost_usd for tool in out), 9),
        seconds=state.seconds_spent(now),
        steps=state.spent.steps,
        tokens=state.spent.tokens + sum(tool.cost_tokens for tool in out),
    )
    return facts.Finish(status=status, answer=answer, error=error, warnings=list(dict.fromkeys(warnings)), spent=spent)


def _answer(state: State, done: list[Section], lead: str) -> str:
    # When some must be left out, failures are the ones to keep.
    ranked = sorted(done, key=lambda section: (error := section[0].step.error) is None or error.code == "skipped")
    kept = sorted(ranked[:_MOST_STEPS], key=lambda section: section[0].step.index)
    parts = [lead]
    for section in kept:
        # Before the data, so that nobody takes it for the answer to exactly what was asked.
        parts += [*(escape(note) for shown in section for note in _revisions(shown.step)), _part(state, section)]
    if left_out := sum(map(len, ranked[_MOST_STEPS:])):
        parts.append(f"The other {left_out:,} steps are in `results`.")
    if any(map(is_sample, state.shown_outputs.values())):
        parts.append(_SAMPLE_NOTE)
    return "\n\n".join(filter(None, parts))


def _revisions(step: StepState) -> Iterator[str]:
    for amendment in step.amendments:
        changes = " and ".join(f"{name} {encode(value).decode()}" for name, value in amendment.changes.items())
        yield f"Step {step.id} was revised to use {changes}, after: {amendment.reason}"
    # A step that failed names these in its error.
    for tool, why in step.setbacks if step.success else ():
        yield f"Step {step.id} used {step.ran_on}, not {tool}: {why.message}"


def _part(state: State, section: Section) -> str:
    if len(section) > 1:
        return render_comparison(comparison(section))
    step, view, output = shown = section[0]
    name = f"**{escape(step.id)}**"
    if step.error:
        return f"{name} {'was skipped' if step.error.code == 'skipped' else 'failed'}: {escape(step.error.message)}"
    if step.shown.task is not None:
        return str(output["answer"])
    text = render(view, output, shown.asked_at)
    # A tool's own view says what it is about. A bare value needs its step's name.
    return text if view or len(state.work) == 1 else f"{name}\n\n{text}"
