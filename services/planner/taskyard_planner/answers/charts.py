"""Series of numbers, and their Mermaid chart."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeVar

from taskyard.contract.manifest import Chart
from taskyard_planner.answers.placeholders import is_number, plain

MAX_DRAWN = 30

Point = tuple[Any, float]
Row = TypeVar("Row", bound=Sequence[Any])
"""A label, and then a number for each line."""

# Mermaid cannot escape, and reads quotes, `%%`, `#1;`, `$$` and HTML, so a label keeps only what is known to be inert.
_NOT_INERT = re.compile(r"[^\w.,:/+\-()&=^'°€£¥]+")


def rows_of(chart: Chart, output: Any) -> list[Any]:
    rows = output.get(chart.rows) if isinstance(output, dict) else None
    return rows if isinstance(rows, list) else []


def points_of(chart: Chart, output: Any) -> list[Point]:
    """Every row that has a label and a number."""
    pairs = ((row.get(chart.x), row.get(chart.y)) for row in rows_of(chart, output) if isinstance(row, dict))
    return [(x, y) for x, y in pairs if x is not None and is_number(y) and abs(y) < 1e30]


def thinned(rows: Sequence[Row], most: int) -> list[Row]:
    """An evenly spaced sample of the points, which keeps the first, the last, the highest and the lowest."""
    if len(rows) <= most:
        return list(rows)
    values = [(y, index) for index, row in enumerate(rows) for y in row[1:] if y is not None]
    kept = {round(n * (len(rows) - 1) / (most - 3)) for n in range(most - 2)}
    return [rows[index] for index in sorted(kept | {min(values)[1], max(values)[1]})]


def mermaid(title: str, unit: str, rows: Sequence[Sequence[Any]], names: Sequence[str] = ()) -> str:
    """A fenced block, or nothing if there are too few points for a line. Several lines each have one of `names`."""
    points = thinned(rows, MAX_DRAWN)
    if len(points) < 2:
        return ""
    labels: list[str] = []
    for position, (x, *_) in enumerate(points, 1):
        label = _label(plain(x), 25) or str(position)
        while label in labels:  # Mermaid would draw both points at one place.
            label += f" ({position})"
        labels.append(label)
    values = [y for point in points for y in point[1:]]
    low, high = min(values), max(values)
    margin = 0 if low < high else abs(low) / 100 or 1
    lines = [
        f'title "{_label(title, 80) or "Chart"}"',
        'x-axis ["' + '", "'.join(labels) + '"]',
        f'y-axis "{_label(unit, 25) or "Value"}" {_number(low - margin)} --> {_number(high + margin)}',
    ]
    for column, name in enumerate(names or [""], 1):
        named = f'"{_label(name, 40) or column}" ' if names else ""
        lines.append(f"line {named}[{', '.join(_number(point[column]) for point in points)}]")
    return "```mermaid\nxychart-beta\n" + "".join(f"    {line}\n" for line in lines) + "```"


def _label(text: str, length: int) -> str:
    return _NOT_INERT.sub(" ", text)[:length].strip()


def _number(value: float) -> str:
    """A number written out in full, since Mermaid reads no exponent."""
    return f"{Decimal(str(round(value, 12))):f}"
