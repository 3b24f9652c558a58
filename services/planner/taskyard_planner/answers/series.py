"""Several steps' series of numbers as one: their start, end and change, and their lines on one scale."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from taskyard_planner.answers import charts
from taskyard_planner.answers.charts import Point
from taskyard_planner.answers.placeholders import fill, is_number, listed, placeholders, plain, shorten, words_of
from taskyard_planner.answers.shown import Shown
from taskyard_planner.answers.tables import Cell, cell

MAX_LINES = 24
_MOST_NAMED = 6
_FAR_APART = 5
"""Lines whose sizes differ by more than this factor would look flat on one axis."""
_DATE = re.compile(r"\d{4}-\d\d")
_CURRENCY = re.compile(r"[A-Z]{2}[A-Zp]|[$€£¥]")


class Line(NamedTuple):
    name: str
    heading: str
    """What kind of thing the name is, such as "Symbol"."""
    unit: str
    points: list[Point]

    @property
    def is_relative(self) -> bool:
        """Whether a change in per cent means anything. It does not from zero, or for a temperature or a percentage."""
        return self.points[0][1] > 1e-20 and not {"°", "%"} & set(self.unit) and self.unit not in ("C", "F")

    @property
    def change(self) -> float:
        """In per cent if it `is_relative`, and else in its unit."""
        first, last = self.points[0][1], self.points[-1][1]
        return round((last / first - 1) * 100 if self.is_relative else last - first, 8)


class Plot(NamedTuple):
    """Lines that share both axes."""

    names: list[str]
    unit: str
    rows: list[list[Any]]
    """A label, and then a number for each line."""
    note: str
    """What it leaves out."""


def of(shown: Shown) -> list[Point]:
    """The points of a step's chart, if there are enough for a line."""
    points = charts.points_of(shown.view.chart, shown.output) if shown.view and shown.view.chart else []
    if len(points) < 2:
        return []
    return sorted(points, key=lambda point: point[0]) if _are_ordered([x for x, _ in points]) else points


def lines_of(section: Sequence[Shown]) -> list[Line]:
    """A line for each step, under a name of its own. Empty, unless every step has one."""
    lines = []
    for shown in section:
        if not (shown.view and shown.view.chart and (points := of(shown))):
            return []
        heading, name = _name(shown)
        lines.append(Line(name, heading, shorten(fill(shown.view.chart.unit, shown.output), 25), points))
    for more in (
        [f"from {plain(line.points[0][0])[:25]}" for line in lines],
        [f"({n + 1})" for n in range(len(lines))],
    ):
        names = [line.name for line in lines]
        lines = [
            line._replace(name=f"{line.name} {extra}") if names.count(line.name) > 1 else line
            for line, extra in zip(lines, more, strict=True)
        ]
    return lines


def title(section: Sequence[Shown], lines: Sequence[Line]) -> str:
    """The view's own title, for all the subjects: "AAPL, NVDA closing prices"."""
    pattern = section[0].view.title if section[0].view else ""
    names, fields = ", ".join(line.name for line in lines), [name for name, _ in placeholders(pattern)]
    names = names if len(names) <= 48 else f"{lines[0].name} and {len(lines) - 1:,} more"
    if len(fields) == 1:
        return shorten(fill(pattern, {fields[0]: names}), 80)
    return shorten(f"{pattern}: {names}" if pattern and not fields else names, 80)


def summary(line: Line) -> dict[str, Cell]:
    """A line's row in a comparison."""
    (since, first), (until, last) = line.points[0], line.points[-1]
    form = "price" if _CURRENCY.fullmatch(line.unit) else ",.12g"
    return {
        line.heading: Cell(line.name, line.name),
        "Start": _number(first, form),
        "End": _number(last, form),
        "Change %" if line.is_relative else "Change": _number(line.change, "+,.2f"),
        "Unit": Cell(line.unit, line.unit or None),
        "From": Cell(plain(since), since),
        "To": Cell(plain(until), until),
    }


def sentence(lines: Sequence[Line]) -> str:
    """How each line moved, from the one that rose most. Of many, only the two ends are named."""
    spans = [f"from {plain(line.points[0][0])[:40]} to {plain(line.points[-1][0])[:40]}" for line in lines]
    ranked = sorted(zip(lines, spans, strict=True), key=lambda pair: -pair[0].change)
    is_shared = len(set(spans)) == 1
    moves = [_move(line) + ("" if is_shared else f" {span}") for line, span in ranked]
    ends = f"{moves[0]}, the highest of {len(moves):,}, and {moves[-1]}, the lowest"
    said = listed(moves) if len(moves) <= _MOST_NAMED else ends
    return f"F{spans[0][1:]}, {said}." if is_shared else f"{said}."


def side_by_side(lines: Sequence[Line]) -> list[list[Any]]:
    """A row for each label that any line has, with each line's own number there, or None."""
    labels = {plain(x): x for line in lines for x, _ in line.points}
    values = [{plain(x): y for x, y in line.points} for line in lines]
    keys = sorted(labels, key=labels.__getitem__) if _are_ordered(list(labels.values())) else list(labels)
    return [[labels[key], *(each.get(key) for each in values)] for key in keys]


def plot(lines: Sequence[Line]) -> Plot | None:
    """The lines over the span that they all have, on one scale. None if there is no such span or scale."""
    drawn = lines[:MAX_LINES]
    whole = side_by_side(drawn)
    columns = range(1, len(drawn) + 1)
    end = min(max(at for at, row in enumerate(whole) if row[column] is not None) for column in columns)
    # A market that was shut on a day stands where it last closed. Labels with no order give no "last".
    if _are_ordered([row[0] for row in whole]):
        for before, row in pairwise(whole):
            row[1:] = [old if new is None else new for old, new in zip(before[1:], row[1:], strict=True)]
    rows = [row for row in whole[: end + 1] if None not in row[1:]]
    if len(rows) < 2:
        return None
    notes = ["The chart covers only the span that all of them have."] if len(rows) < 0.95 * len(whole) else []
    notes += [f"The chart has the first {MAX_LINES} of them."] if len(lines) > MAX_LINES else []
    names, units, (since, *firsts) = [line.name for line in drawn], {line.unit for line in drawn}, rows[0]
    is_relative = all(line.is_relative for line in drawn) and min(firsts) > 1e-20
    is_alike = len(units) == 1 and not _CURRENCY.fullmatch(drawn[0].unit) and max(firsts) <= _FAR_APART * min(firsts)
    if is_relative and not is_alike:
        rows = [[x, *(round((y / y0 - 1) * 100, 2) for y, y0 in zip(ys, firsts, strict=True))] for x, *ys in rows]
        return Plot(names, f"per cent since {plain(since)[:10]}", rows, " ".join(notes))
    return Plot(names, drawn[0].unit, rows, " ".join(notes)) if len(units) == 1 else None


def _name(shown: Shown) -> tuple[str, str]:
    """A heading and a name for a step: from the fields in its title, or else from its inputs."""
    view = shown.view
    pattern = next(iter(view.compare.values()), view.title) if view else ""
    named = {name: shown.output.get(name) for name, _ in placeholders(pattern)}
    named = {name: value for name, value in named.items() if value is not None} or shown.given
    heading = " ".join(words_of(next(iter(named)))).capitalize() if len(named) == 1 else "Name"
    is_a_span = len(named) == 2 and all(isinstance(each, str) and _DATE.match(each) for each in named.values())
    name = (" to " if is_a_span else " ").join(map(plain, named.values())).strip()
    return "Period" if is_a_span else heading, shorten(name, 40) or shown.step.id


def _move(line: Line) -> str:
    if not (size := round(abs(line.change), 2)):
        return f"{line.name} was flat"
    by = f"{size:,.2f}%" if line.is_relative else f"by {size:,g} {'points' if line.unit == '%' else line.unit}".strip()
    return f"{line.name} {'rose' if line.change > 0 else 'fell'} {by}"


def _number(value: float, form: str) -> Cell:
    return cell(f"{{n:{form}}}", {"n": value})


def _are_ordered(labels: Sequence[Any]) -> bool:
    """Whether labels are all numbers or all dates, which sort as they should be drawn."""
    return all(map(is_number, labels)) or all(isinstance(each, str) and _DATE.match(each) for each in labels)
