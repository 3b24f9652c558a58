"""A Mermaid line chart as text: a title, a row of bars for each line, and the range."""

import re

_BARS = "▁▂▃▄▅▆▇█"
_NUMBER = r"-?\d{1,40}(?:\.\d{1,40})?"
_LINE = re.compile(rf'\s+line (?:"([^"\n]*)" )?\[({_NUMBER}(?:, {_NUMBER})*)\]')
_CHART = re.compile(
    r"""xychart-beta\s+title\ "(?P<title>[^"\n]*)"
    \s+x-axis\ \["(?P<labels>[^\n]*)"\]
    \s+y-axis\ "(?P<unit>[^"\n]*)"[^\n]*
    (?P<lines>\n.*)""",
    re.VERBOSE | re.DOTALL,
)


def sparkline(mermaid: str) -> str | None:
    """A chart's title, bars and range. None for a diagram that is not a chart as the planner writes it."""
    chart = _CHART.fullmatch(mermaid.rstrip())
    if chart is None or not all(found := [_LINE.fullmatch(each) for each in chart["lines"].split("\n")[1:]]):
        return None
    lines = [(line[1], [float(value) for value in line[2].split(", ")]) for line in found if line]
    labels = chart["labels"].split('", "')
    low, high = min(min(values) for _, values in lines), max(max(values) for _, values in lines)
    rows = []
    for name, values in lines:
        bars = "".join(_BARS[round((value - low) / (high - low) * 7) if high > low else 3] for value in values)
        rows.append(f"{bars}  {name}" if name else bars)
    span = f"{labels[0]} to {labels[-1]}, low {_number(low)}, high {_number(high)} {chart['unit']}"
    return "\n".join([chart["title"], *rows, span])


def _number(value: float) -> str:
    decimals = 2 if abs(value) >= 100 else 4 if abs(value) >= 1 else 12
    whole, _, rest = f"{value:,.{decimals}f}".partition(".")
    return f"{whole}.{rest.rstrip('0').ljust(2, '0')}"
