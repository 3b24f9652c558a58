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
from taskyard_planner.answers import charts, provenance, series, tables
from taskyard_planner.answers.placeholders import fill, is_number, shorten
from taskyard_planner.answers.sections import Section, comparison, is_comparison
from taskyard_planner.answers.shown import Shown

MAX_ROWS = 5_000
MAX_BYTES = 160 * 1024
"""The most that one artifact's rows may take, as JSON."""
MAX_TOTAL_BYTES = 512 * 1024
"""The most that all artifacts may take, so that they seldom push a Result over the size of one message."""


def collect(sections: list[Section]) -> tuple[list[Artifact], list[str]]:
    """The artifacts of a Result, and warnings about what they leave out."""
    rich = [section for section in sections if _may_have_some(section)]
    return with_exports(artifact for section in rich for artifact in declared(section))


def with_exports(artifacts: Iterable[Artifact]) -> tuple[list[Artifact], list[str]]:
    """As many tables and charts as fit, then the export of each, and warnings about what is left out."""
    data, warnings = within_total(artifacts)
    if not data:
        return data, warnings
    found, no_room = within_total(
        [*(replace(each, content="") for each in data if each.kind != "export"), *exports(data)]
    )
    return found, [*cuts(data), *(warnings or no_room)]


def declared(section: Section) -> Iterator[Artifact]:
    """The tables and charts that these steps' views declare, or that a sub-task made.

    A chart that is drawn to another scale has the real numbers in `content`, for its export.
    """
    if is_comparison(section):
        table = comparison(section)
        firsts = [row[0] for row in table.rows[:40] if row]
        is_named = not (any(is_number(each.value) for each in firsts) and section[0].view and section[0].view.title)
        names = [each.text for each in firsts] if is_named else dict.fromkeys(map(title_of, section[:40]))
        title = shorten("Comparison of " + ", ".join(names), 80)
        yield table_artifact(section, title, table.columns, _values(table))
        if (lines := series.lines_of(section)) and (plot := series.plot(lines)):
            real = series_table(section, lines)
            chart = _chart(section, real.title, [real.columns[0], *plot.names], plot.rows)
            content = to_csv([real.columns, *real.rows])
            yield replace(chart, unit=plot.unit, content=content, omitted=max(chart.omitted, real.omitted))
            return
    for shown in section:
        step, view, output, _ = shown
        if isinstance(step, SubTaskStep) and output:
            yield from _inherited(step.id, msgspec.convert(output.get("artifacts", []), list[Artifact]))
        if view is None:
            continue
        if view.columns and not is_comparison(section):
            rows = tables.rows_of(view, output)
            if (table := tables.table_of(view, rows[:MAX_ROWS])).rows:
                artifact = table_artifact(section, title_of(shown), table.columns, _values(table))
                yield replace(artifact, omitted=artifact.omitted + len(rows[MAX_ROWS:]))
        if view.chart and (points := charts.points_of(view.chart, output)):
            chart = _chart([shown], title_of(shown), [view.chart.x, view.chart.y], [list(each) for each in points])
            yield replace(chart, unit=shorten(fill(view.chart.unit, output), 25))


def series_table(section: Section, lines: list[series.Line]) -> Artifact:
    """The real numbers of several series, with a row for each label and a column for each series."""
    view = section[0].view
    columns = [view.chart.x if view and view.chart else "label"]
    columns += [f"{line.name} ({line.unit})" if line.unit else line.name for line in lines]
    return replace(_chart(section, series.title(section, lines), columns, series.side_by_side(lines)), kind="table")


def _chart(section: Section, title: str, columns: list[str], points: list[list[Any]]) -> Artifact:
    kept = charts.thinned(points, MAX_ROWS)
    while len(kept) > 8 and _size(kept) > MAX_BYTES:
        kept = charts.thinned(points, len(kept) // 2)
    artifact = table_artifact(section, title, columns, kept)
    return replace(artifact, kind="chart", omitted=len(points) - len(artifact.rows))


def _inherited(step: str, found: list[Artifact]) -> Iterator[Artifact]:
    """A sub-task's tables and charts. Their files are made again, under names that are unique in this task."""
    files = {(each.title, *each.steps): each.content for each in found if each.kind == "export"}
    for each in [each for each in found if each.kind != "export"] or found:
        is_scaled = each.kind == "chart" and len(each.columns) > 2
        content = files.get((each.title, *each.steps), "") if is_scaled else each.content
        yield replace(each, steps=[step], content=content)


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
        steps=list(dict.fromkeys(shown.owner.id for shown in section)),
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
            artifact,
            kind="export",
            columns=[],
            rows=[],
            unit="",
            filename=f"{name}.csv",
            media_type="text/csv",
            content=content,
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
    step, view, _, _ = section[0]
    return (
        is_comparison(section)
        or isinstance(step, SubTaskStep)
        or (view is not None and bool(view.columns or view.chart))
    )


def _values(table: tables.Table) -> list[list[Any]]:
    return [[cell.value for cell in row] for row in table.rows]


def _size(value: Any) -> int:
    return len(msgspec.json.encode(value))
