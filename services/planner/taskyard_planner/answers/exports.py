"""The data of a thread's earlier tasks: as CSV, whether or not their answers had a table, or as tables or charts.

The planner waits for an earlier task that is still running, and a retry counts as the thread's last task. If that
task got no data, or waits for a person or a timer, the export fails, since older data must not stand in for it.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from taskyard.contract.result import Artifact
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, SubTaskStep
from taskyard_planner.answers import artifacts, series
from taskyard_planner.answers.markdown import escape, fence
from taskyard_planner.answers.sections import Section, done, grouped, kind_of
from taskyard_planner.answers.shown import Shown

_MAX_FIELDS = 100


def files_of(earlier: Sequence[State]) -> tuple[list[Artifact], list[str]]:
    """The exports of these tasks, oldest first, and warnings about what they leave out."""
    if not (last := earlier[-1]).work and last.finish:  # It was an export itself.
        return [each for each in last.finish.artifacts if each.kind == "export"], last.finish.warnings
    data = (each for section in merged(earlier) for each in data_of(section))
    files, warnings = artifacts.within_total(artifacts.exports(data))
    return files, [*artifacts.cuts(files), *warnings]


def merged(earlier: Sequence[State]) -> list[Section]:
    """The steps that succeeded in some tasks, as if one task had run them. Of a call that was repeated, the latest."""
    found: dict[Hashable, list[Shown]] = {}
    for number, state in enumerate(earlier):
        steps, own = list(done(state)), dict[Hashable, list[Shown]]()
        compared = {shown.owner.id for shown in steps if shown.step.loop}
        for shown in steps:
            is_replaced = isinstance(shown.step, EachStep) and shown.step.id in compared
            if not is_replaced and (shown.step.succeeded or isinstance(shown.step, SubTaskStep)):
                own.setdefault((len(earlier) > 1 and _call(shown)) or (number, shown.step.id), []).append(shown)
        found |= own
    return grouped(shown for each in found.values() for shown in each)


def _call(shown: Shown) -> Hashable | None:
    """The same for two steps that asked the same of a tool that only reads. A series is asked for by its subject."""
    if shown.tool is None or shown.tool.writes or len(shown.given) < len(shown.step.shown.input):
        return None
    if lines := series.lines_of([shown]):
        return kind_of(shown), lines[0].name
    return shown.step.shown.capability, *sorted(shown.given.items())


def fenced(file: Artifact) -> str:
    """An export as Markdown: its file name, and then its CSV in a block of code."""
    content = file.content.replace("\r\n", "\n")
    source = f" (source: {file.source})" if file.source else ""
    cut = f", without {file.omitted:,} of its rows" if file.omitted else ""
    return f"{escape(f'{file.filename}{source}{cut}:')}\n\n{fence(content, 'csv')}"


def data_of(section: Section) -> Iterator[Artifact]:
    """All of a section's data, as tables or charts."""
    shown = section[0]
    if isinstance(shown.step, SubTaskStep):
        yield from artifacts.declared(section)
        for name, output in _without_artifact(shown.output or {}):
            yield from (replace(each, title=name) for each in _undeclared(shown._replace(output=output)))
    elif len(section) > 1 and (lines := series.lines_of(section)):
        # Start, end and change can be read off the series, so they need no file of their own.
        if shown.view and shown.view.compare:
            yield next(artifacts.declared(section))
        yield artifacts.series_table(section, lines)
    else:
        yield from list(artifacts.declared(section)) or _undeclared(shown)


def _without_artifact(result: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The outputs of a sub-task, at any depth, that none of its artifacts holds."""
    covered = {step for artifact in result.get("artifacts", ()) for step in artifact["steps"]}
    subtasks = {step["id"] for step in result.get("plan", ()) if step.get("task") is not None}
    for name, outcome in result.get("results", {}).items():
        if name in subtasks:
            yield from _without_artifact(outcome["output"] or {})
        elif outcome["success"] and name not in covered:
            yield name, outcome["output"]


def _undeclared(shown: Shown) -> Iterator[Artifact]:
    """An output's list of objects if it has one, and else its fields as one row."""
    rows = [row if isinstance(row, dict) else {"value": row} for row in _rows(shown) if row not in (None, "", {})]
    if not rows:
        return
    columns = list(dict.fromkeys(name for row in rows[: artifacts.MAX_ROWS] for name in row))
    if len(columns) > _MAX_FIELDS:  # These are keys of a mapping, and a column for each would be mostly empty.
        columns, values = ["field", "value"], [list(pair) for row in rows for pair in row.items()]
    else:
        values = [[row.get(name) for name in columns] for row in rows]
    yield artifacts.table_artifact([shown], artifacts.title_of(shown), columns, values)


def _rows(shown: Shown) -> list[Any]:
    output = shown.output
    if not isinstance(output, dict):
        return output if isinstance(output, list) else [output]
    if shown.view and isinstance(named := output.get(shown.view.rows), list):
        return named
    lists = [each for each in output.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
    return lists[0] if len(lists) == 1 else [output]
