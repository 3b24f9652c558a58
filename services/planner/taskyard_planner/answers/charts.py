"""A series of numbers, and its Mermaid chart."""

import re
from decimal import Decimal
from typing import Any

from taskyard.contract.manifest import Chart
from taskyard_planner.answers.placeholders import fill, is_number, plain

MAX_DRAWN = 30

Point = tuple[Any, float]

# Mermaid cannot escape, and reads quotes, `%%`, `#1;`, `$$` and HTML, so a label keeps only what is known to be inert.
_NOT_INERT = re.compile(r"[^\w.,:/+\-()&=^'°€£¥]+")


def rows_of(chart: Chart, output: Any) -> list[Any]:
    rows = output.get(chart.rows) if isinstance(output, dict) else None
    return rows if isinstance(rows, list) else []


def points_of(chart: Chart, output: Any) -> list[Point]:
    """Every row that has a label and a number."""
    pairs = ((row.get(chart.x), row.get(chart.y)) for row in rows_of(chart, output) if isinstance(row, dict))
    return [(x, y) for x, y in pairs if x is not None and is_number(y) and abs(y) < 1e30]


def thinned(points: list[Point], most: int) -> list[Point]:
    """An evenly spaced sample of the points, which keeps the first, the last, the highest and the lowest."""
    if len(points) <= most:
        return points
    values = [y for _, y in points]
    kept = {round(n * (len(points) - 1) / (most - 3)) for n in range(most - 2)}
    return [points[index] for index in sorted(kept | {values.index(min(values)), values.index(max(values))})]


def mermaid(chart: Chart, title: str, output: Any) -> str:
    """A fenced block, or nothing if there are too few points for a line."""
    points = thinned(points_of(chart, output), MAX_DRAWN)
    if len(points) < 2:
        return ""
    labels: list[str] = []
    for position, (x, _) in enumerate(points, 1):
        label = _label(plain(x), 25) or str(position)
        while label in labels:  # Mermaid would draw both points at one place.
            label += f" ({position})"
        labels.append(label)
    values = [y for _, y in points]
    low, high = min(values), max(values)
    margin = 0 if low < high else abs(low) / 100 or 1
    lines = [
        f'title "{_label(title, 80) or "Chart"}"',
        'x-axis ["' + '", "'.join(labels) + '"]',
        f'y-axis "{_label(fill(chart.unit, output) or chart.y, 25) or "Value"}" '
        f"{_number(low - margin)} --> {_number(high + margin)}",
        f"line [{', '.join(map(_number, values))}]",
    ]
    return "```mermaid\nxychart-beta\n" + "".join(f"    {line}\n" for line in lines) + "```"


def _label(text: str, length: int) -> str:
    return _NOT_INERT.sub(" ", text)[:length].strip()


def _number(value: float) -> str:
    """A number written out in full, since Mermaid reads no exponent."""
    return f"{Decimal(str(round(value, 12))):f}"
