"""Reads plain text, Markdown, reStructuredText, AsciiDoc and Org."""

import re
from collections.abc import Iterator
from pathlib import Path

from taskyard_knowledge.decoding import decode
from taskyard_knowledge.documents.passages import HEADING_CHARS, Block, Document

_MARKDOWN = (".md", ".markdown", ".mdx")
_HASHES = re.compile(r" {0,3}#{1,6}\s+(\S.*)")
_MARKED = {".adoc": re.compile(r"[=#]{1,6}\s+(\S.*)"), ".org": re.compile(r"(?:\*+|(?i:#\+title:))\s+(\S.*)")}
_RULE = re.compile(r" {0,3}([!-/:-@\[-`{-~])\1++\s*")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_ADOC_FENCE = re.compile(r"(-{4,}|\.{4,}|`{3})")
_FRONT_MATTER = re.compile(r"---\n[\w-]+:.*\n(?:.*\n){0,200}?(?:---|\.\.\.)$", re.MULTILINE)
_NO_TITLE = re.compile(r"\s{4}|\s*(?:[-*+] |[>|])")
"""Code, a list's item, a quote or a table's row."""


def read_text(path: Path, suffix: str) -> Document:
    text, notices = decode(path.read_bytes())
    return Document(list(blocks_of(text, suffix)), gaps=notices)


def blocks_of(text: str, suffix: str) -> Iterator[Block]:
    """Each paragraph and heading, with its line."""
    front = _FRONT_MATTER.match(text)
    front_lines = front[0].count("\n") + 1 if front else 0
    heading, fence = "", ""
    held: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        title, start = "", number - len(held)
        if fence:
            fence = "" if line.strip().startswith(fence) and not line.strip().strip(fence[0]) else fence
        elif number <= front_lines:
            pass
        elif title := _underlined(held, line, suffix):
            held = []
        elif suffix != ".rst" and (marked := _MARKED.get(suffix, _HASHES).match(line)):
            title = marked[1].rstrip()
            title = bare.rstrip() if (bare := title.rstrip("#=")).endswith(" ") else title
        elif opened := (_ADOC_FENCE if suffix == ".adoc" else _FENCE).match(line):
            # Elsewhere, a row of tildes is a rule.
            fence = opened[1] if suffix in (*_MARKDOWN, ".adoc") or (suffix != ".rst" and "`" in line) else ""
        if line.strip() and not title:
            held.append(line.rstrip())
        if held and (title or not line.strip() or number == front_lines):
            if not all(map(_RULE.fullmatch, held)):
                yield Block("\n".join(held), heading, start)
            held, start = [], number
        if title:
            heading = title[:HEADING_CHARS]
            yield Block(title, heading, start, is_heading=len(title) <= HEADING_CHARS)


def _underlined(above: list[str], line: str, suffix: str) -> str:
    """The heading that the lines above are, if this line underlines them."""
    if not 0 < len(above) <= 3 or not (rule := _RULE.fullmatch(line)):
        return ""
    has_overline = above[0].strip() == line.strip()
    lines = above[has_overline:]
    title = " ".join(each.strip() for each in lines)
    if not any(map(str.isalnum, title)) or len(title) > HEADING_CHARS:
        return ""
    if not has_overline and any(map(_NO_TITLE.match, lines)):
        return ""
    if suffix in _MARKDOWN:
        fits = rule[1] in "=-"
    elif suffix == ".adoc":  # A rule of another length opens a listing.
        fits = len(lines) == 1 and abs(len(line.strip()) - len(title)) <= 1
    else:
        fits = len(lines) == 1 and len(line.strip()) >= min(len(title), 3)
        fits = fits and (suffix == ".rst" or rule[1] in "=-~*_#^")
    return title if fits else ""
