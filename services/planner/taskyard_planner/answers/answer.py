"""The answer that a person reads, as Markdown, with the artifacts and the warnings that go with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.result import Artifact, Outcome, StepResult
from taskyard.journal.facts import NotTaken
from taskyard.journal.result import is_sample
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, SubTaskStep, ToolStep
from taskyard_planner.answers import artifacts, exports
from taskyard_planner.answers.markdown import escape, render, render_comparison
from taskyard_planner.answers.sections import Section, comparison, sections

_MOST_STEPS = 40
_MOST_NAMES = 20
_SAMPLE_NOTE = "_This is sample data from demo mode, not live data._"


@dataclass(slots=True)
class Answer:
    text: str
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def plain(text: str) -> Answer:
    return Answer(escape(text))


def of_steps(state: State, lead: str) -> Answer:
    """Each step's output or error, after a sentence in plain text."""
    return _of_steps(state, escape(lead))


def of_cancel(state: State, by: str) -> Answer:
    return _of_steps(state, f"The task was cancelled by {escape(by)}.")


def of_stop(state: State, by: str | None, error: Error | None, undone: Mapping[str, StepResult]) -> Answer:
    """The answer of a task that had undos. It says first what was taken back, since the outputs below it stay."""
    lead = [f"The task was cancelled by {by}." if by else error.message if error else ""]
    for words, wanted in (("Undone", True), ("Could not be undone", False)):
        if names := [name for name, result in undone.items() if result.success is wanted]:
            more = f", and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            lead.append(f"{words}: {', '.join(names[:_MOST_NAMES])}{more}.")
    return of_steps(state, " ".join(filter(None, lead)))


def of_model(state: State, words: str, error: Error | None) -> Answer:
    """A model's words, followed by the data as code shows it."""
    answer = of_steps(state, error.message if error else "")
    if not state.work and not error:
        answer.warnings.append("No tool ran, so the answer is the model's own.")
    if words:
        # The words stand in for an output that has no view.
        answer.text = _text(state, [each for each in sections(state) if each[0].view or each[0].step.error], words)
    promised = state.plans[-1].artifacts
    if "export" in promised.values() and not any(each.kind == "export" for each in answer.artifacts):
        files, warnings = exports.files_of(state)
        answer.artifacts += files
        answer.warnings += warnings
    answer.warnings += [
        f"The skill {name} promises an artifact of the kind {kind}, and no step gave the data for one."
        for name, kind in promised.items()
        if not any(each.kind == kind for each in answer.artifacts)
    ]
    return answer


def of_plan(steps: Mapping[str, str]) -> Answer:
    """A dry run's, from what each step would do."""
    lines = (f"{number}. **{escape(name)}**: {escape(how)}" for number, (name, how) in enumerate(steps.items(), 1))
    return Answer("This is the plan. Nothing was run.\n\n" + "\n".join(lines))


def of_export(earlier: State) -> Answer:
    files, warnings = exports.files_of(earlier)
    note = [_SAMPLE_NOTE] if any(file.sample for file in files) else []
    return Answer("\n\n".join([*map(exports.fenced, files), *note]), files, warnings)


def step_warnings(state: State) -> Iterator[str]:
    for step in (step for step in state.steps.values() if step.role is None):
        yield from _revisions(step)
        yield from (f"Step {step.id}: {warning}" for warning in (step.observed.warnings if step.observed else ()))
        if step.dropped and isinstance(step, ToolStep) and step.attempts:
            yield from _unawaited(step)
        if isinstance(step, SubTaskStep) and step.succeeded and step.subtask:
            yield from state.shown_outputs[step.id]["warnings"]


def _unawaited(call: ToolStep) -> Iterator[str]:
    """What became of a call that its workflow had stopped waiting for, such as a race's loser."""
    if call.error and call.error.code != "skipped":
        yield f"Step {call.id} failed after its workflow had stopped waiting for it: {call.error.message}"
    elif call.succeeded and call.may_have_written and call.workflow and call.workflow.succeeded:
        yield f"Step {call.id} took effect, though its workflow had stopped waiting for it."


def _of_steps(state: State, lead: str) -> Answer:
    done = sections(state)
    return Answer(_text(state, done, lead), *artifacts.collect(done))


def _text(state: State, done: list[Section], lead: str) -> str:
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
    """What a step did other than was asked: with another input, or on another tool."""
    if not isinstance(step, ToolStep):
        return
    for amendment in step.amendments:
        changes = " and ".join(f"{name} {encode(value).decode()}" for name, value in amendment.changes.items())
        yield f"Step {step.id} was revised to use {changes}, after: {amendment.reason}"
    # A step that failed names these in its error.
    for tool, why in step.setbacks if step.succeeded else ():
        yield f"Step {step.id} used {step.ran_on}, not {tool}: {why.message}"


def _part(state: State, section: Section) -> str:
    if len(section) > 1:
        return render_comparison(comparison(section))
    step, view, output = shown = section[0]
    name = f"**{escape(step.id)}**"
    if step.error:
        return f"{name} {'was skipped' if step.error.code == 'skipped' else 'failed'}: {escape(step.error.message)}"
    if step.outcome is Outcome.NOT_TAKEN:
        return f"{name} was not taken. {escape(_why(step.not_taken) if step.not_taken else '')}"
    if isinstance(step, SubTaskStep):
        return str(output["answer"])
    if isinstance(step, PauseStep):
        return f"{name} {_pause(step, output)}"
    if isinstance(step, EachStep):
        return f"{name} {_loop(step, output['items'])}"
    text = render(view, output, shown.asked_at)
    # A tool's own view says what it is about. A bare value needs its step's name.
    return text if view or len(state.work) == 1 else f"{name}\n\n{text}"


def _why(not_taken: NotTaken) -> str:
    values = ", ".join(f"{path} is {encode(value).decode()}" for path, value in not_taken.values.items())
    return f"{not_taken.reason} ({values})" if values else not_taken.reason


def _pause(step: PauseStep, output: Mapping[str, Any]) -> str:
    if step.shown.wait is None:
        return f"slept until {escape(output['until'])}."
    what = "an answer" if step.shown.wait.question else "its signal"
    if not output["received"]:
        return f"timed out without {what}."
    data = "" if output["data"] is None else f"\n\n{render(None, output['data'], None)}"
    return f"got {what} from {escape(output['by'])}.{data}"


def _loop(step: EachStep, outputs: list[Any]) -> str:
    of = f" of {len(step.items):,}" if step.items and len(step.items) != len(outputs) else ""
    said = f"ran for {len(outputs):,}{of} item{'' if len(outputs) == 1 and not of else 's'}."
    if step.route is None:  # A sub-task's output is its whole Result, and its answer is the part for a person.
        more = [f"The other {len(outputs) - _MOST_NAMES:,} are in `results`."] if len(outputs) > _MOST_NAMES else []
        return "\n\n".join([said, *(str(each["answer"]) for each in outputs[:_MOST_NAMES]), *more])
    return f"{said}\n\n{render(None, outputs, None)}" if outputs else said
