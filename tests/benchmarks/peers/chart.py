"""Tasks a second as an SVG: a panel for each workload, a bar for each median, and a line for its spread."""

import math

from tests.benchmarks.peers.report import number
from tests.benchmarks.peers.work import WORKLOADS

_PANEL, _LABEL, _BAR, _ROW = 440, 150, 220, 22
# It has a background of its own, since a page's theme need not be the browser's.
_STYLE = """
svg { --paper: #fff; --ink: #1f2328; --ours: #1f6feb; --theirs: #a8b1bb; font: 13px sans-serif }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --ours: #388bfd; --theirs: #59636e } }
text { fill: var(--ink) } path { stroke: var(--ink) }
.paper { fill: var(--paper) } .ours { fill: var(--ours) } .theirs { fill: var(--theirs) }
"""


def chart(summary: dict) -> str:
    panels = {WORKLOADS[name]: systems for name, systems in summary.items() if name in WORKLOADS}
    tall = _ROW * (max(map(len, panels.values()), default=0) + 2)
    width, height = _PANEL * 2, 44 + tall * math.ceil(len(panels) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f'<title>Tasks a second</title><style>{_STYLE}</style><rect class="paper" width="100%" height="100%"/>',
        '<text x="16" y="24">Tasks a second. A bar is the median of the runs, and its line spans them all.</text>',
    ]
    for place, (work, systems) in enumerate(panels.items()):
        scale = _BAR / max(row["tasks_a_second"]["max"] for row in systems.values())
        parts.append(f'<g transform="translate({place % 2 * _PANEL} {56 + place // 2 * tall})">')
        parts.append(f'<text x="16" font-weight="bold">{work.title}, {work.in_flight} in flight</text>')
        for line, (system, row) in enumerate(systems.items(), 1):
            y, figure = line * _ROW, row["tasks_a_second"]
            middle, least, most = (round(figure[key] * scale, 1) for key in ("median", "min", "max"))
            side = "ours" if system.startswith("taskyard") else "theirs"
            parts.append(
                f'<text x="16" y="{y}">{system}</text>'
                f'<rect class="{side}" x="{_LABEL}" y="{y - 12}" width="{middle}" height="15"/>'
                f'<path d="M{_LABEL + least:g} {y - 4.5}H{_LABEL + most:g}"/>'
                f'<text x="{_LABEL + most + 6:g}" y="{y}">{number(figure["median"])}</text>'
            )
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])
