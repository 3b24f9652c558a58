"""A task's data for programs: tables, charts, and the CSV of each. All from masked outputs."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from taskyard.contract.result import Artifact
from taskyard.contract.spreadsheet import to_csv
from taskyard.journal.result import is_sample
from taskyard.journal.step_state import SubTaskStep
from taskyard_planner.answers import charts, provenance, tables
from taskyard_planner.answers.placeholders import fill, shorten
from taskyard_planner.answers.sections import Section, Shown, comparison

MAX_ROWS = 5_000
MAX_BYTES = 160 * 1024
"""The most that one artifact's rows may take, as JSON."""
MAX_TOTAL_BYTES = 512 * 1024
"""The most that all artifacts may take, so that they seldom push a Result over the size of one message."""


def collect(sections: list[Section]) -> tuple[list[Artifact], list[str]]:
    """The artifacts of a Result, and warnings about what they leave out."""
    rich = [section for section in sections if _may_have_some(section)]
    data, warnings = within_total(artifact for section in rich for artifact in declared(section))
    if not data:
        return data, warnings
    found, no_room = within_total([*(each for each in data if each.kind != "export"), *exports(data)])
    return found, [*cuts(data), *(warnings or no_room)]


def declared(section: Section) -> Iterator[Artifact]:
    """The tables and charts that these steps' views declare, or that a sub-task made."""
    if len(section) > 1:
        table = comparison(section)
        title = shorten("Comparison of " + ", ".join(row[0].text for row in table.rows if row), 80)
        yield table_artifact(section, title, table.columns, _values(table))
    for shown in section:
        step, view, output = shown
        if isinstance(step, SubTaskStep) and output:
            inherited = msgspec.convert(output.get("artifacts", []), list[Artifact])
            # Their CSV is made again, under names that are unique in this task.
            data = [each for each in inherited if each.kind != "export"] or inherited
            yield from (replace(each, steps=[step.id]) for each in data)
        if view is None:
            continue
        if view.columns and len(section) == 1:
            rows = tables.rows_of(view, output)
            if (table := tables.table_of(view, rows[:MAX_ROWS])).rows:
                artifact = table_artifact(section, title_of(shown), table.columns, _values(table))
                yield replace(artifact, omitted=artifact.omitted + len(rows[MAX_ROWS:]))
        if view.chart and (points := charts.points_of(view.chart, output)):
            kept = charts.thinned(points, MAX_ROWS)
            while len(kept) > 8 and _size(kept) > MAX_BYTES:
                kept = charts.thinned(points, len(kept) // 2)
            columns = [view.chart.x, view.chart.y]
            artifact = table_artifact([shown], title_of(shown), columns, [list(point) for point in kept])
            yield replace(artifact, kind="chart", omitted=len(points) - len(artifact.rows))


def title_of(shown: Shown) -> str:
    return shorten(fill(shown.view.title, shown.output) if shown.view else "", 80) or shown.step.id


def table_artifact(section: Section, title: str, columns: list[str], rows: list[list[Any]]) -> Artifact:
    """A table with as many of the first rows as fit."""
    kept, room = [], MAX_BYTES
    for row in rows[:MAX_ROWS]:
        room -= _size(row)
        if room < 0:
            break
        kept.append(row)
    return Artifact(
        kind="table",
        title=title,
        steps=[shown.step.id for shown in section],
        source=", ".join(filter(None, dict.fromkeys(provenance.source(shown.output) for shown in section))),
        sample=any(is_sample(shown.output) for shown in section),
        columns=columns,
        rows=kept,
        omitted=len(rows) - len(kept),
    )


def exports(data: Iterable[Artifact]) -> Iterator[Artifact]:
    """A CSV export of each artifact, with a unique file name that is safe on any file system."""
    taken: set[str] = set()
    for artifact in data:
        stem = "-".join(re.findall(r"[a-z0-9]+", artifact.title.lower()))[:60].strip("-")
        name = stem = f"{'sample' if artifact.sample else 'taskyard'}-{stem or 'data'}"
        while name in taken:
            name = f"{stem}-{len(taken) + 1}" if name == stem else f"{name}-2"
        taken.add(name)
        content = artifact.content or to_csv([artifact.columns, *artifact.rows])
        yield replace(
            artifact, kind="export", columns=[], rows=[], filename=f"{name}.csv", media_type="text/csv", content=content
        )


def within_total(artifacts: Iterable[Artifact]) -> tuple[list[Artifact], list[str]]:
    """The first artifacts that fit the total size, and a warning if there were more. The rest are never built."""
    kept: list[Artifact] = []
    room = MAX_TOTAL_BYTES
    for artifact in artifacts:
        room -= _size(artifact)
        if room < 0:
            limit = f"{MAX_TOTAL_BYTES // 1024} KiB"
            return kept, [f"Some artifacts are left out, to keep them within {limit}. `results` has all their data."]
        kept.append(artifact)
    return kept, []


def cuts(artifacts: list[Artifact]) -> list[str]:
    return [
        f"The artifact of step {each.steps[0]} leaves out {each.omitted:,} of its rows. `results` has them all."
        for each in artifacts
        if each.omitted
    ]


def _may_have_some(section: Section) -> bool:
    step, view, _ = section[0]
    return len(section) > 1 or isinstance(step, SubTaskStep) or (view is not None and bool(view.columns or view.chart))


def _values(table: tables.Table) -> list[list[Any]]:
    return [[cell.value for cell in row] for row in table.rows]


def _size(value: Any) -> int:
    return len(msgspec.json.encode(value))
