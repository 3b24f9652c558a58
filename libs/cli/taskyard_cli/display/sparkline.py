"""A Mermaid line chart in three lines of text."""

import re

_BARS = "▁▂▃▄▅▆▇█"
_NUMBER = r"-?\d{1,40}(?:\.\d{1,40})?"
_CHART = re.compile(
    rf"""xychart-beta\s+title\ "(?P<title>[^"\n]*)"
    \s+x-axis\ \["(?P<labels>[^\n]*)"\]
    \s+y-axis\ "(?P<unit>[^"\n]*)"[^\n]*
    \s+line\ \[(?P<values>{_NUMBER}(?:,\ {_NUMBER})*)\]\s*""",
    re.VERBOSE,
)


def sparkline(mermaid: str) -> str | None:
    """A chart's title, bars and range. None for a diagram that is not a chart as the planner writes it."""
    if (chart := _CHART.fullmatch(mermaid)) is None:
        return None
    labels, values = chart["labels"].split('", "'), [float(value) for value in chart["values"].split(", ")]
    low, high = min(values), max(values)
    line = "".join(_BARS[round((value - low) / (high - low) * 7) if high > low else 3] for value in values)
    span = f"{labels[0]} to {labels[-1]}, low {_number(low)}, high {_number(high)} {chart['unit']}"
    return f"{chart['title']}\n{line}\n{span}"


def _number(value: float) -> str:
    decimals = 2 if abs(value) >= 100 else 4 if abs(value) >= 1 else 12
    whole, _, rest = f"{value:,.{decimals}f}".partition(".")
    return f"{whole}.{rest.rstrip('0').ljust(2, '0')}"
