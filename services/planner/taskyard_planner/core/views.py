"""A tool's output as Markdown. Outputs and templates both come from strangers, so both stay text."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from taskyard.manifest import View

MAX_CHARS = 4_000
_MAX_DEPTH = 4
_MAX_COLUMNS = 12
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
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}:]*)(?::([^{}]*))?\}")
_NUMBER_FORMAT = re.compile(r"[+ ]?\d{0,2},?(\.\d{1,2})?[defg%]?")
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\?#]\S*", re.IGNORECASE)
_PAIRED_BRACKETS = re.compile(r"[^()]*(\([^()]*\)[^()]*)*")
_SCALES = ((10**12, "trillion"), (10**9, "billion"), (10**6, "million"))


def escape(text: str) -> str:
    """One line that Markdown shows as it was written, in a paragraph, a list or a table."""
    line = " ".join(_INVISIBLE.sub("", text).split())
    line = _MARKUP.sub(lambda found: found["harmless"] or "\\" + found[0], line)
    return _BLOCK_START.sub(lambda found: found[0] + "\\", line)


def render(view: View | None, output: Any) -> str:
    """The output as its view says, or as an outline if there is no view or nothing in the view fits."""
    return (_bounded(_viewed(view, output)) if view else "") or _bounded(_outline(output))


def _bounded(lines: Iterator[str]) -> str:
    text = ""
    for line in lines:
        room = MAX_CHARS - len(_CUT) - 4 - len(text)
        if len(line) > room:
            # Only prose is ever this long. Half a link or half a row is worse than none.
            start = line[: max(room, 0)].rstrip("\\") + "…" if len(line) > MAX_CHARS * 0.9 else ""
            return f"{(text + start).strip()}\n\n{_CUT}".lstrip()
        text += line + "\n"
    return text.strip()


def _viewed(view: View, output: Any) -> Iterator[str]:
    rows = output.get(view.rows) if view.rows and isinstance(output, dict) else None
    if sentences := [sentence for template in view.text[:100] if (sentence := _fill(template, output))]:
        yield escape(" ".join(sentences)[:MAX_CHARS])
        yield ""
    if view.rows is None:
        if link := _link(view.link, output):
            yield link
    elif isinstance(rows, list) and view.columns:
        yield from _table(dict(list(view.columns.items())[:_MAX_COLUMNS]), rows[:MAX_CHARS])
    elif isinstance(rows, list):
        for row in rows[:MAX_CHARS]:
            link = _link(view.link, row)
            yield from [f"- {link}"] if link else _outline([row])


def _table(columns: dict[str, str], rows: list[Any]) -> Iterator[str]:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(escape(_shorten(cell, 120)) for cell in cells)} |"

    head = [line(list(columns)), "|" + " --- |" * len(columns)]
    for row in rows:
        cells = [_fill(template, row) for template in columns.values()]
        if any(cells):
            yield from head
            yield line(cells)
            head = []


def _link(templates: dict[str, str], row: Any) -> str:
    title, url, note = (_fill(templates.get(part, ""), row) for part in ("title", "url", "note"))
    label, target = escape(_shorten(title or url, 200)), _target(url)
    parts = (f"[{label}]({target})" if target else label, escape(_shorten(note, 300)))
    return ": ".join(part for part in parts if part)


def _target(url: str) -> str:
    """An http(s) address in a form that cannot end its link early, or nothing."""
    if not _WEB_ADDRESS.fullmatch(url) or _INVISIBLE.search(url):
        return ""
    target = quote(url, safe="%/:?#@!$&'*+,;=" + ("()" if _PAIRED_BRACKETS.fullmatch(url) else ""))
    return target if len(target) <= 2_000 else ""


def _fill(template: str, fields: Any) -> str:
    """The template with its values, not yet escaped. Nothing if one of them is missing or null."""
    template = template[:MAX_CHARS]
    text, done = "", 0
    for found in _FIELD.finditer(template):
        name, form = found.groups()
        if name is None:
            value = found[0][0]
        elif isinstance(fields, dict) and fields.get(name) is not None:
            value = _formatted(fields[name], form or "")
        else:
            return ""
        text, done = text + template[done : found.start()] + value, found.end()
        if len(text) > MAX_CHARS:
            return text
    return text + template[done:]


def _formatted(value: Any, form: str) -> str:
    """Besides Python's number formats: `price` keeps the decimals that matter, and `large` gives "2.55 billion"."""
    if not form or isinstance(value, bool) or not isinstance(value, int | float):
        return _plain(value)
    try:
        if form == "large":
            scale, word = next(((s, w) for s, w in _SCALES if abs(value) >= s), (1, ""))
            return f"{value / scale:,.2f} {word}" if word else f"{value:,.0f}"
        if form == "price":
            whole, _, decimals = f"{Decimal(f'{value:.4f}' if abs(value) >= 1 else f'{value:.5g}'):,f}".partition(".")
            return f"{whole}.{decimals.rstrip('0').ljust(2, '0')}"
        return format(value, form) if _NUMBER_FORMAT.fullmatch(form) else _plain(value)
    except (ValueError, ArithmeticError):
        return _plain(value)


def _plain(value: Any) -> str:
    if isinstance(value, str):
        return value[:MAX_CHARS]
    try:
        return json.dumps(value, ensure_ascii=False, default=str)[:MAX_CHARS]
    except (ValueError, TypeError, RecursionError):
        return "(too large to show)"


def _outline(value: Any, depth: int = 0) -> Iterator[str]:
    if not _branches(value):
        yield _leaf(value)
        return
    bullet = "  " * depth + "-"
    for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
        label = escape(_shorten(str(key), 200))
        if _branches(item) and depth < _MAX_DEPTH:
            yield f"{bullet} {label}:"
            yield from _outline(item, depth + 1)
        else:
            yield f"{bullet} {label}: {_leaf(item)}" if isinstance(value, dict) else f"{bullet} {_leaf(item)}"


def _branches(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _leaf(value: Any) -> str:
    text = _plain(value)
    target = _target(text)
    return f"<{target}>" if target else escape(text) or "(empty)"


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"
