"""A tool's output as Markdown. Neither an output nor a view is trusted, so both are escaped."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from taskyard.contract.manifest import View
from taskyard_planner.answers import charts, provenance
from taskyard_planner.answers.placeholders import MAX_CHARS, fill, is_number, plain, shorten
from taskyard_planner.answers.tables import Cell, Table, rows_of, table_of

_MAX_DEPTH = 4
_WIDE = 9
_CUT = "Cut short here. The whole output is in `results`."

# Controls, lone surrogates, and the marks that hide or reorder text. Joiners stay: scripts and emoji need them.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
_MARKUP = re.compile(
    r"""
      (?P<harmless> (?<=\ )[*_~]+(?=\ ) | (?<=[^\W_])_+(?=[^\W_]) )  # cannot open or close emphasis
    | [\\`\[\]|*_~]
    | <(?!\ )
    | &(?=\#?\w{1,32};)
    | :(?=//) | (?<=www)\.                                            # a bare address would become a link
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BLOCK_START = re.compile(r"\A(?:(?=[#>=]|[-+](?:[ -]|\Z))|\d{1,9}(?=[.)](?: |\Z)))")
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\?#]\S*", re.IGNORECASE)
_PAIRED_BRACKETS = re.compile(r"[^()]*(\([^()]*\)[^()]*)*")


def escape(text: str) -> str:
    """One line that Markdown shows as it was written, in a paragraph, a list or a table."""
    line = " ".join(_INVISIBLE.sub("", text).split())
    line = _MARKUP.sub(lambda found: found["harmless"] or "\\" + found[0], line)
    return _BLOCK_START.sub(lambda found: found[0] + "\\", line)


def fence(lines: str, language: str = "") -> str:
    """A block of code, in a fence longer than any run of backticks in it."""
    ticks = "`" * max(3, max(map(len, re.findall("`+", lines)), default=0) + 1)
    return f"{ticks}{language}\n{lines}{ticks}"


def render(view: View | None, output: Any, asked_at: float | None = None) -> str:
    """The output as its view says, or as an outline if there is no view or nothing in the view fits."""
    chart = _chart(view, output) if view else ""
    text = _bounded(_viewed(view, output)) if view else ""
    viewed = bool(text or chart)
    if not viewed:
        text = _listing(output) or _bounded(_outline(output))
    # An outline shows every field, and a view may name some itself.
    said = {field for field in ("source", "as_of") if _names(view, output, field)} if viewed else {"source", "as_of"}
    unsaid = [
        sentence
        for field, sentence in provenance.sentences(output, asked_at).items()
        if field not in said or text.endswith(_CUT)
    ]
    return "\n\n".join(filter(None, (text, chart, escape(" ".join(unsaid)) if unsaid else "")))


def render_comparison(table: Table) -> str:
    """A comparison as a table. If it has few steps and many figures, each step gets a column instead of a row."""
    if len(table.columns) > _WIDE and len(table.rows) < _WIDE // 2:
        head, *body = zip([Cell(name, name) for name in table.columns], *table.rows, strict=True)
        table = Table([cell.text for cell in head], [list(row) for row in body])
    return render_table(table)


def render_table(table: Table) -> str:
    return _bounded(_table(table))


def _chart(view: View, output: Any) -> str:
    if view.chart is None:
        return ""
    unit = fill(view.chart.unit, output) or view.chart.y
    return charts.mermaid(fill(view.title, output), unit, charts.points_of(view.chart, output))


def _names(view: View | None, output: Any, field: str) -> bool:
    patterns = view.text[:100] if view else []
    return any((f"{{{field}}}" in each or f"{{{field}:" in each) and fill(each, output) for each in patterns)


def _bounded(lines: Iterator[str]) -> str:
    text = ""
    for line in lines:
        room = MAX_CHARS - len(_CUT) - 4 - len(text)
        if len(line) > room:
            # Only prose is ever this long, so only prose is cut in the middle. A link or a row is left out whole.
            start = line[: max(room, 0)].rstrip("\\") + "…" if len(line) > MAX_CHARS * 0.9 else ""
            return f"{(text + start).strip()}\n\n{_CUT}".lstrip()
        text += line + "\n"
    return text.strip()


def _viewed(view: View, output: Any) -> Iterator[str]:
    if sentences := [sentence for pattern in view.text[:100] if (sentence := fill(pattern, output))]:
        yield escape(" ".join(sentences)[:MAX_CHARS])
        yield ""
    if view.rows is None:
        if view.link and (link := _link(view.link, output)):
            yield link
    elif view.columns:
        yield from _table(table_of(view, rows_of(view, output)[: MAX_CHARS // 4]))
    else:
        for row in rows_of(view, output)[:MAX_CHARS]:
            link = _link(view.link, row)
            yield from [f"- {link}"] if link else _outline([row])


def _table(table: Table) -> Iterator[str]:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(escape(shorten(cell, 120)) for cell in cells)} |"

    if not table.rows or not table.columns:
        return
    numeric = (all(is_number(cell.value) or not cell.text for cell in cells) for cells in zip(*table.rows, strict=True))
    yield line(table.columns) + "\n|" + "".join(" ---: |" if right else " --- |" for right in numeric)
    for row in table.rows:
        yield line([cell.text for cell in row])


def _link(patterns: dict[str, str], row: Any) -> str:
    title, url, note = (fill(patterns.get(part, ""), row) for part in ("title", "url", "note"))
    label, target = escape(shorten(title or url, 200)), _target(url)
    parts = (f"[{label}]({target})" if target else label, escape(shorten(note, 300)))
    return ": ".join(part for part in parts if part)


def _target(url: str) -> str:
    """An http(s) address in a form that cannot end its link early, or nothing."""
    if not _WEB_ADDRESS.fullmatch(url) or _INVISIBLE.search(url):
        return ""
    target = quote(url, safe="%/:?#@!$&'*+,;=" + ("()" if _PAIRED_BRACKETS.fullmatch(url) else ""))
    return target if len(target) <= 2_000 else ""


def _listing(output: Any) -> str:
    """An output whose one field holds several lines, such as a file or a diff, as a block of code."""
    text = next(iter(output.values())) if isinstance(output, dict) and len(output) == 1 else None
    if not isinstance(text, str) or "\n" not in text.strip():
        return ""
    lines = "\n".join(_INVISIBLE.sub("", text[:MAX_CHARS]).rstrip().splitlines())
    return fence(lines + "\n") + (f"\n\n{_CUT}" if len(text) > MAX_CHARS else "")


def _outline(value: Any, depth: int = 0) -> Iterator[str]:
    if not _branches(value):
        yield _leaf(value)
        return
    bullet = "  " * depth + "-"
    for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
        label = escape(shorten(str(key), 200))
        if _branches(item) and depth < _MAX_DEPTH:
            yield f"{bullet} {label}:"
            yield from _outline(item, depth + 1)
        else:
            yield f"{bullet} {label}: {_leaf(item)}" if isinstance(value, dict) else f"{bullet} {_leaf(item)}"


def _branches(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _leaf(value: Any) -> str:
    text = plain(value)
    target = _target(text)
    return f"<{target}>" if target else escape(text) or "(empty)"
