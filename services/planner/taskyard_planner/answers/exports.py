"""All of an earlier task's data as CSV, whether or not its answer had a table."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from taskyard.contract.result import Artifact
from taskyard.journal.state import State
from taskyard.journal.step_state import SubTaskStep
from taskyard_planner.answers import artifacts
from taskyard_planner.answers.markdown import escape, fence
from taskyard_planner.answers.sections import Shown, sections

_MAX_FIELDS = 100


def files_of(earlier: State) -> tuple[list[Artifact], list[str]]:
    """The exports, and warnings about what they leave out."""
    if not earlier.work and earlier.finish:  # It was an export itself.
        return [each for each in earlier.finish.artifacts if each.kind == "export"], earlier.finish.warnings
    files, warnings = artifacts.within_total(artifacts.exports(_data(earlier)))
    return files, [*artifacts.cuts(files), *warnings]


def fenced(file: Artifact) -> str:
    """An export as Markdown: its file name, and then its CSV in a block of code."""
    content = file.content.replace("\r\n", "\n")
    source = f" (source: {file.source})" if file.source else ""
    cut = f", without {file.omitted:,} of its rows" if file.omitted else ""
    return f"{escape(f'{file.filename}{source}{cut}:')}\n\n{fence(content, 'csv')}"


def _data(earlier: State) -> Iterator[Artifact]:
    for section in sections(earlier):
        shown = section[0]
        if isinstance(shown.step, SubTaskStep):
            yield from artifacts.declared(section)
            for name, output in _without_artifact(shown.output or {}):
                yield from (replace(each, title=name) for each in _undeclared(shown._replace(output=output)))
        elif shown.step.succeeded:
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
