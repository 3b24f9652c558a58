"""Reads HTML as a browser shows it, without its navigation. Lexbor parses it.

Hidden and deleted elements are left out, and struck-out text is marked as ~~60~~. No script runs, and nothing is
fetched.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import webencodings
from selectolax.lexbor import LexborHTMLParser, LexborNode

from taskyard import TaskyardError, ToolError
from taskyard_knowledge.decoding import decode
from taskyard_knowledge.documents.passages import HEADING_CHARS, PASSAGE_CHARS, Block, Document, gathered

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = frozenset(
    re.findall(
        r"\w+",
        "address article aside blockquote caption center dd details dialog div dl dt fieldset figcaption figure footer "
        "form header hr legend li main ol p pre section summary table td th tr ul h1 h2 h3 h4 h5 h6",
    )
)
_UNREAD = frozenset(
    re.findall(r"\w+", "annotation audio canvas del head iframe nav noscript rp rt script select style template video")
)
_UNREAD_ROLES = ("navigation", "search", "menu", "menubar", "doc-toc", "doc-backlink")
_MENU_NAMES = re.compile(r"(?i)(?:(?:main|top|site|side)[-_]?)?(?:nav|navbar|navigation|breadcrumbs?)")
_INVISIBLE = re.compile(r"(?i)(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)")
_STRUCK = re.compile(r"(?i)text-decoration(?:-line)?\s*:[^;]*line-through")
_CHARSET = re.compile(r"""(?i)(?:charset|encoding)\s*=\s*["']?\s*([\w:.-]+)""")
_NOTE_MARK = re.compile(r"\[?(\d{1,4}|[*†‡]+)\]?")
_HEAD_BYTES = 65_536
_DEEPEST = 10_000
"""Old pages leave tags open, and so nest thousands deep."""
_LONGEST_CELL = 2_000
_WIDEST_SPAN = 100


def read_html(path: Path) -> Document:
    markup, gaps = _decode(path.read_bytes())
    if not (blocks := blocks_of(markup)):
        raise ToolError("no_data", "It has no text. Scripts are not run, and pictures are not read.")
    return Document(blocks, gaps)


def blocks_of(markup: str) -> list[Block]:
    """The paragraphs and headings. Text above the first heading is under the page's title."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2 * _DEEPEST))
    page = LexborHTMLParser(markup)
    title = page.css_first("head > title")
    reader = _Reader(" ".join(title.text().split())[:HEADING_CHARS] if title else "", {})
    try:
        return gathered(reader.read(page.body)) if page.body else []
    except RecursionError:
        raise ToolError("too_large", f"Its tags are nested about {_DEEPEST:,} deep or more.") from None


def _decode(raw: bytes) -> tuple[str, list[str]]:
    """A byte order mark beats the declared charset, as in a browser. So does UTF-8, which no text is by chance."""
    text, notices = "", list[str]()
    try:
        text, notices = decode(raw)
        if not notices and b"\x1b" not in raw:  # ISO-2022-JP is ASCII with escapes.
            return text, []
    except TaskyardError:
        if b"\0" in raw or not _declared(raw):
            raise
    if not (declared := _declared(raw)):
        return text, notices
    try:
        return raw.decode(declared), []
    except UnicodeDecodeError:
        return raw.decode(declared, "replace"), [f"Some of it is not in {declared}, the charset that it declares."]


def _declared(raw: bytes) -> str | None:
    """The codec of the charset that a page declares, unless that is a form of Unicode."""
    head = raw[:_HEAD_BYTES].decode("latin-1")
    tags = [each.html or "" for each in LexborHTMLParser(head).css("meta[charset], meta[http-equiv]")]
    for tag in [*tags, *re.findall(r"\A<\?xml[^>]*", head)]:
        if (named := _CHARSET.search(tag)) and (encoding := webencodings.lookup(named[1])):
            is_plain = not encoding.name.startswith(("utf-", "replacement", "x-user"))
            return encoding.codec_info.name if is_plain else None
    return None


class _Reader:
    """Walks an element, and collects its blocks."""

    def __init__(self, heading: str, notes: dict[str, tuple[str, str]]) -> None:
        self._title = self._heading = heading
        self._notes = notes
        """For a footnote's id, its mark and the heading under which it was cited."""
        self._blocks: list[Block] = []
        self._held: list[str] = []
        self._prefix = ""
        self._is_preformatted = False

    def read(self, element: LexborNode) -> list[Block]:
        self._children(element)
        self._end_block()
        return self._blocks

    def _text_of(self, element: LexborNode) -> str:
        return " ".join(
            word for block in _Reader(self._heading, self._notes).read(element) for word in block.text.split()
        )

    def _children(self, element: LexborNode) -> None:
        is_struck = element.tag in ("p", "li", "td") and _STRUCK.search(element.attributes.get("style") or "")
        self._held.append("~~" if is_struck else "")
        for child in element.iter(include_text=True):
            if child.is_text_node:
                text = child.text_content or ""
                self._held.append(text if self._is_preformatted else text.replace("\n", " "))
            elif child.is_element_node and not _is_unread(child):
                self._element(child)
        self._held.append("~~" if is_struck else "")

    def _element(self, element: LexborNode) -> None:
        tag, attributes = element.tag, element.attributes
        if tag in _HEADINGS or attributes.get("role") == "heading":
            self._end_block()
            if text := self._text_of(element):
                is_heading = len(text) <= HEADING_CHARS  # A longer one is a paragraph in the wrong style.
                self._heading = text if is_heading else self._heading
                self._blocks.append(Block(text, self._heading, is_heading=is_heading))
        elif tag == "table" and self._table(element):
            pass
        elif tag in _BLOCKS:
            self._end_block()
            heading, was_preformatted = self._heading, self._is_preformatted
            note = self._notes.pop(attributes.get("id") or "", None)
            is_footer = tag == "footer" and element.parent and element.parent.tag == "body"
            if note or is_footer:
                self._prefix, self._heading = note or ("", self._title)
            self._is_preformatted |= tag == "pre"
            self._children(element)
            self._end_block()
            self._is_preformatted = was_preformatted
            if note or is_footer:
                self._prefix, self._heading = "", heading
        elif (inline := self._inline(element)) is not None:
            self._held.append(inline)
        else:
            self._children(element)

    def _inline(self, element: LexborNode) -> str | None:
        """The text for an element whose own text would mislead: 10<sup>6</sup> is not 106."""
        attributes = element.attributes
        match "s" if _STRUCK.search(attributes.get("style") or "") else element.tag:
            case "br":
                return "\n"
            case "img":
                return f" {attributes.get('alt') or ''} "
            case "input" if attributes.get("type") in ("checkbox", "radio"):
                return "☒ " if "checked" in attributes else "☐ "
            case "s" | "strike":
                return f" ~~{text}~~ " if (text := self._text_of(element)) else " "
            case "sup":
                text = self._text_of(element)
                return f"^{text}" if re.match(r"[-+\u2212]?\d", text) else None
            case "a" if (target := attributes.get("href") or "").startswith("#"):
                text = element.text().strip()
                if (mark := _NOTE_MARK.fullmatch(text)) and (text[0] == "[" or _is_raised(element)):
                    self._notes.setdefault(target[1:], (f"[{mark[1]}]", self._heading))
                    return f"[{mark[1]}]"
                if text and not any(map(str.isalnum, text)):  # A heading's ¶, or a footnote's arrow.
                    return ""
            case "button" | "label" | "text":
                self._held.append(" ")
        return None

    def _end_block(self) -> None:
        lines = (" ".join(line.split()) for line in "".join(self._held).replace("\xad", "").split("\n"))
        for paragraph in "\n".join(lines).split("\n\n"):
            if text := paragraph.strip():
                text = text if text.startswith(self._prefix) else f"{self._prefix} {text}"
                self._blocks.append(Block(text, self._heading))
                self._prefix = ""
        self._held = []

    def _table(self, table: LexborNode) -> bool:
        """Add a table's rows, each run of them under its headings. Gives False if it only lays a page out."""
        rows = [row for part in _shown(table, "thead", "tbody", "tfoot") for row in _shown(part, "tr")]
        cells = [_shown(row, "td", "th") for row in rows]
        if (
            table.attributes.get("role") == "presentation"
            or max(map(len, cells), default=0) < 2
            or any(len(cell.text()) > _LONGEST_CELL for row in cells for cell in row)
            or any(len(cell.css("p, h1, h2, h3")) > 1 and cell.css("h1, h2, h3") for row in cells for cell in row)
        ):
            return False
        self._end_block()
        caption = [text for each in _shown(table, "caption") if (text := self._text_of(each))]
        lines = [f"| {' | '.join(row)} |" for row in self._grid(cells) if any(row)]
        # Few people mark a table's headings as such, so the first row of several cells is taken for them.
        marked = next((n for n, row in enumerate(cells) if any(cell.tag == "td" for cell in row)), 0)
        count = max(marked, 2 if len(cells[0]) == 1 else 1)
        head, held = "\n".join([*caption, *lines[:count]]), list[str]()
        if len(head) > PASSAGE_CHARS:
            self._blocks.append(Block(head, self._heading))
            head = ""
        for line in lines[count:]:
            if held and len(head) + sum(map(len, held)) + len(held) + len(line) >= PASSAGE_CHARS:
                self._blocks.append(Block("\n".join([head, *held]).strip(), self._heading, is_whole=True))
                held = []
            held.append(line)
        if text := "\n".join([head, *held]).strip():
            self._blocks.append(Block(text, self._heading, is_whole=True))
        return True

    def _grid(self, rows: list[list[LexborNode]]) -> Iterator[list[str]]:
        """Each row's texts. A merged cell's text is in each place that it covers, so that columns stay in line."""
        above: dict[int, tuple[str, int]] = {}
        for number, row in enumerate(rows):
            above = {column: each for column, each in above.items() if each[1] > number}
            column = 0
            for cell in row:
                text, end = self._text_of(cell), number + _span(cell, "rowspan")
                for _ in range(min(_span(cell, "colspan"), _WIDEST_SPAN) if len(row) > 1 or above else 1):
                    while column in above:
                        column += 1
                    above[column] = (text, end)
            yield [above.get(column, ("", 0))[0] for column in range(max(above, default=-1) + 1)]


def _is_unread(element: LexborNode) -> bool:
    attributes = element.attributes
    names = f"{attributes.get('id') or ''} {attributes.get('class') or ''}".split()
    return bool(
        element.tag in _UNREAD
        or attributes.get("role") in _UNREAD_ROLES
        or attributes.get("hidden", "until-found") != "until-found"
        or _INVISIBLE.search(attributes.get("style") or "")
        or (any(map(_MENU_NAMES.fullmatch, names)) and _is_mostly_links(element))
    )


def _is_mostly_links(element: LexborNode) -> bool:
    return 2 * sum(len(link.text(strip=True)) for link in element.css("a")) > len(element.text(strip=True))


def _is_raised(link: LexborNode) -> bool:
    return bool(link.css("sup") or (link.parent and link.parent.tag == "sup"))


def _shown(parent: LexborNode, *tags: str) -> list[LexborNode]:
    return [child for child in parent.iter() if child.tag in tags and not _is_unread(child)]


def _span(cell: LexborNode, name: str) -> int:
    found = re.match(r"\s*([1-9][0-9]{0,5})", cell.attributes.get(name) or "")
    return int(found[1]) if found else 1
