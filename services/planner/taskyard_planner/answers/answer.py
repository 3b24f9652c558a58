"""The answer that a person reads, as Markdown, with the artifacts and the warnings that go with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.result import Artifact, Outcome, StepResult
from taskyard.journal.facts import NotTaken
from taskyard.journal.result import is_sample
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, SubTaskStep, ToolStep
from taskyard_planner.answers import artifacts, charts, exports, headline, series
from taskyard_planner.answers.markdown import escape, render, render_comparison, render_table
from taskyard_planner.answers.sections import Section, comparison, feeds_a_loop, is_comparison, sections
from taskyard_planner.answers.tables import Table, cell

_MOST_STEPS = 40
_MOST_NAMES = 20
_MOST_ROWS = 30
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
        files, warnings = exports.files_of([state])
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


def of_export(earlier: Sequence[State]) -> Answer:
    files, warnings = exports.files_of(earlier)
    note = [_SAMPLE_NOTE] if any(file.sample for file in files) else []
    return Answer("\n\n".join([*map(exports.fenced, files), *note]), files, warnings)


def as_tables(earlier: Sequence[State]) -> Answer:
    """Earlier tasks' data, as tables alone."""
    parts, data = [], []
    for section in exports.merged(earlier)[:_MOST_STEPS]:
        found = [msgspec.structs.replace(each, kind="table", unit="") for each in exports.data_of(section)]
        found = [each for each in found if each.rows]
        is_series = bool(series.lines_of(section))
        if is_comparison(section) and found:
            parts.append(render_comparison(comparison(section)))
        for table in found if not is_comparison(section) else found[-1:] if is_series else ():
            rows = charts.thinned(table.rows, charts.MAX_DRAWN) if is_series and len(table.columns) < 99 else table.rows
            cells = [[cell("{value}", {"value": value}) for value in row] for row in rows[:_MOST_ROWS]]
            parts.append(render_table(Table(table.columns, cells)))
            if len(cells) < len(table.rows):
                parts.append(f"These are {len(cells):,} of {len(table.rows):,} rows. The export has the rest.")
        data += found
    return _of_earlier(parts, *artifacts.with_exports(data))


def as_charts(earlier: Sequence[State]) -> Answer:
    """The series among earlier tasks' data."""
    return _again([section for section in exports.merged(earlier) if series.lines_of(section)])


def as_comparisons(earlier: Sequence[State]) -> Answer:
    """Those of earlier tasks' steps that can stand side by side."""
    return _again([section for section in exports.merged(earlier) if len(section) > 1])


def _again(found: list[Section]) -> Answer:
    parts = [
        _compared(each) if len(each) > 1 else render(each[0].view, each[0].output, each[0].asked_at)
        for each in found[:_MOST_STEPS]
    ]
    return _of_earlier(parts, *artifacts.collect(found))


def _of_earlier(parts: list[str], found: list[Artifact], warnings: list[str]) -> Answer:
    note = [_SAMPLE_NOTE] if any(each.sample for each in found) else []
    return Answer("\n\n".join([*parts, *note]), found, warnings)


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
    if not (lead := lead or escape(" ".join(headline.sentences(state)))):
        # What was asked for comes first, and the steps that led to it after.
        workings = headline.workings(state)
        return Answer(
            _text(state, sorted(done, key=lambda each: _is_among(each, workings)), ""), *artifacts.collect(done)
        )
    return Answer(_text(state, done, lead), *artifacts.collect(done))


def _is_among(section: Section, names: set[str]) -> bool:
    return all(shown.owner.id in names for shown in section)


def _text(state: State, done: list[Section], lead: str) -> str:
    compared = {shown.owner.id for section in done for shown in section if shown.step.loop}
    # When some must be left out, failures are the ones to keep.
    ranked = sorted(done, key=lambda section: (error := section[0].step.error) is None or error.code == "skipped")
    chosen = set(map(id, ranked[:_MOST_STEPS]))
    kept = [section for section in done if id(section) in chosen]
    parts = [lead]
    for section in kept:
        # Before the data, so that nobody takes it for the answer to exactly what was asked.
        parts += [
            *(escape(note) for shown in section for note in _revisions(shown.step)),
            _part(state, section, compared),
        ]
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


def _compared(section: Section) -> str:
    """One table. For series, a sentence comes before it, and one chart after it if they can share a scale."""
    table = render_comparison(comparison(section))
    if not (lines := series.lines_of(section)):
        return table
    if plot := series.plot(lines):
        drawn = [charts.mermaid(series.title(section, lines), plot.unit, plot.rows, plot.names), plot.note]
    else:
        drawn = ["They share no span or no scale, so each has a chart of its own."]
        drawn += [charts.mermaid(line.name, line.unit, line.points) for line in lines[: series.MAX_LINES]]
    return "\n\n".join(filter(None, [escape(series.sentence(lines)), table, *drawn]))


def _part(state: State, section: Section, compared: set[str]) -> str:
    """`compared` names the loops whose items have a table."""
    if is_comparison(section):
        return _compared(section)
    step, view, output, _ = shown = section[0]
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
        is_brief = step.id in compared or feeds_a_loop(state, step)
        return f"{name} {_loop(step, output['items'], is_brief=is_brief)}"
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


def _loop(step: EachStep, outputs: list[Any], *, is_brief: bool) -> str:
    of = f" of {len(step.items):,}" if step.items and len(step.items) != len(outputs) else ""
    said = f"ran for {len(outputs):,}{of} item{'' if len(outputs) == 1 and not of else 's'}."
    if step.route is None:  # A sub-task's output is its whole Result, and its answer is the part for a person.
        more = [f"The other {len(outputs) - _MOST_NAMES:,} are in `results`."] if len(outputs) > _MOST_NAMES else []
        return "\n\n".join([said, *(str(each["answer"]) for each in outputs[:_MOST_NAMES]), *more])
    return f"{said}\n\n{render(None, outputs, None)}" if outputs and not is_brief else said
