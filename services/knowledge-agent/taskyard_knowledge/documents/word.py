"""Reads Word's .docx. Mammoth turns it into HTML, after what it would drop or misread has been rewritten.

Headers, footers, text boxes and footnotes are read. Comments, hidden text, the table of contents and automatic
numbers are left out. So are equations, charts, diagrams and embedded files, with a notice.
"""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import mammoth
from lxml import etree

from taskyard import ToolError
from taskyard_knowledge.documents.html import blocks_of
from taskyard_knowledge.documents.passages import Block, Document

Element = Any
_OLE = b"\xd0\xcf\x11\xe0"
_MAX_XML_BYTES = 32 * 1024**2
_TEXT_PART = re.compile(r"word/(document|footnotes|endnotes|header|footer)\d*\.xml")
_OTHER_PART = re.compile(r"\[Content_Types]\.xml|.*\.rels")
_HEADING_STYLE = re.compile(r"heading( ?[1-9])?|title")
_UNREAD = {"oMath": "equations", "chart": "charts", "relIds": "diagrams", "altChunk": "embedded documents"}
_UNREAD |= {"OLEObject": "embedded documents"}
_OFF = ("0", "false", "off")


def read_word(path: Path) -> Document:
    parts = _parts(path)
    styles = _Styles(parts.pop("word/styles.xml", None))
    trees = {name: _parse(raw) for name, raw in parts.items() if _TEXT_PART.fullmatch(name)}
    if not any("document" in name for name in trees):
        raise ToolError("tool_failed", "It is not a Word document.")
    is_tracked = any(_has(tree, tag) for tree in trees.values() for tag in ("ins", "del", "moveTo"))
    unread = sorted({kind for tag, kind in _UNREAD.items() for tree in trees.values() if _has(tree, tag)})
    margins: dict[str, None] = {}
    plain = io.BytesIO()
    with zipfile.ZipFile(plain, "w") as package:
        for name, raw in parts.items():
            if (tree := trees.pop(name, None)) is not None:
                _simplify(tree, styles)
            if name.startswith(("word/header", "word/footer")):
                margins |= dict.fromkeys(text for each in tree.iter("{*}p") if len(text := _text_of(each)) > 3)
            else:
                package.writestr(name, raw if tree is None else etree.tostring(tree))
    converted = mammoth.convert_to_html(plain, include_embedded_style_map=False)
    blocks = blocks_of(converted.value)
    if not blocks:
        raise ToolError("no_data", "It has no text. Pictures are not read.")
    return Document(
        blocks + [Block(text, "Header or footer") for text in margins],
        gaps=[f"Its {' and '.join(unread)} are not read."] if unread else [],
        notices=["It has tracked changes, and is read as if all were accepted."] if is_tracked else [],
    )


def _parts(path: Path) -> dict[str, bytes]:
    """The parts of the package that hold or organise text. Pictures are never unpacked."""
    with path.open("rb") as file:
        if file.read(len(_OLE)) == _OLE:
            raise ToolError("tool_failed", "It has a password, or is in Word's old format. Save it as a plain .docx.")
        with zipfile.ZipFile(file) as package:
            wanted = [
                each
                for each in package.infolist()
                if _TEXT_PART.fullmatch(name := each.filename)
                or _OTHER_PART.fullmatch(name)
                or name == "word/styles.xml"
            ]
            if sum(each.file_size for each in wanted) > _MAX_XML_BYTES:
                raise ToolError("too_large", f"Unpacked, and without pictures, it is over {_MAX_XML_BYTES >> 20} MiB.")
            return {each.filename: package.read(each) for each in wanted}


class _Styles:
    """What each style makes of its text, which may come from the style that it is based on."""

    def __init__(self, raw: bytes | None) -> None:
        self._styles = {_value(each, "styleId"): each for each in _parse(raw).iter("{*}style")} if raw else {}
        self._chains: dict[str | None, list[Element]] = {}

    def kind(self, paragraph: Element) -> str:
        """`heading`, `contents` for a line of a table of contents, or `text`."""
        named = _value(paragraph.find("{*}pPr/{*}pStyle"))
        for each in [paragraph, *self._chain(named)]:
            name = (_value(each.find("{*}name")) or "").lower()
            if re.fullmatch(r"toc (\d|heading)", name):
                return "contents"
            if level := _value(each.find("{*}pPr/{*}outlineLvl")):
                return "text" if level == "9" else "heading"
            if _HEADING_STYLE.fullmatch(name):
                return "heading"
        return "heading" if _HEADING_STYLE.fullmatch((named or "").lower()) else "text"

    def is_hidden(self, run: Element) -> bool:
        for each in [run, *self._chain(_value(run.find("{*}rPr/{*}rStyle")))]:
            if (vanish := each.find("{*}rPr/{*}vanish")) is not None:
                return _value(vanish) not in _OFF
        return False

    def _chain(self, name: str | None) -> list[Element]:
        if name not in self._chains:
            chain = self._chains[name] = []
            while name and (style := self._styles.get(name)) is not None and style not in chain:
                chain.append(style)
                name = _value(style.find("{*}basedOn"))
            return chain
        return self._chains[name]


def _simplify(tree: Element, styles: _Styles) -> None:
    """Leave the text that Word shows, in the elements that Mammoth knows, with no formatting to slow it down."""
    w = f"{{{etree.QName(tree).namespace}}}"
    for each in [*tree.iter(f"{w}del", f"{w}moveFrom", "{*}Choice")]:
        # Mammoth itself handles the marks of deleted paragraphs and rows, which have no children.
        if len(each) and (each.tag.startswith(w) or each.getparent().find("{*}Fallback") is not None):
            each.getparent().remove(each)
    etree.strip_elements(tree, f"{w}rPrChange", f"{w}pPrChange", f"{w}rt", f"{w}rubyPr")
    for run in [*tree.iter(f"{w}r")]:
        if styles.is_hidden(run):
            run.getparent().remove(run)
    for box in [*tree.iter(f"{w}txbxContent")][::-1]:
        if (anchor := next(box.iterancestors(f"{w}p"), None)) is not None:
            for each in [*box][::-1]:
                anchor.addnext(each)
    for paragraph in [*tree.iter(f"{w}p")]:
        kind = styles.kind(paragraph)
        is_deleted = paragraph.find(f"{w}pPr/{w}rPr/{w}del") is not None
        if kind == "contents":
            paragraph.getparent().remove(paragraph)
        elif not is_deleted:
            etree.strip_elements(paragraph, f"{w}pPr")
            if kind == "heading":
                etree.SubElement(etree.SubElement(paragraph, f"{w}pPr"), f"{w}pStyle", {f"{w}val": "Heading1"})
    for each in [*tree.iter(f"{w}rPr")]:
        each[:] = [child for child in each if child.tag in (f"{w}vertAlign", f"{w}strike", f"{w}dstrike", f"{w}del")]
        if not len(each):
            each.getparent().remove(each)
    for each in [*tree.iter(f"{w}br", f"{w}cr")]:
        each.tag = f"{w}br"
        each.attrib.clear()
    for old, new in (("ptab", "tab"), ("dstrike", "strike")):
        for each in [*tree.iter(w + old)]:
            each.tag = w + new
    unused = "drawing pict object commentReference bookmarkStart bookmarkEnd proofErr tblPr tcW tcBorders tcMar shd"
    etree.strip_elements(tree, *(w + tag for tag in unused.split()))
    etree.strip_tags(tree, *(w + tag for tag in ("fldSimple", "hyperlink", "dir", "bdo", "ruby", "rubyBase")))
    etree.strip_attributes(tree, *(f"{w}rsid{kind}" for kind in ("R", "RPr", "RDefault", "P", "Tr")))


def _parse(raw: bytes) -> Element:
    return etree.fromstring(raw, etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True))


def _has(tree: Element, tag: str) -> bool:
    return next(tree.iter(f"{{*}}{tag}"), None) is not None


def _value(element: Element, name: str = "val") -> str | None:
    """An attribute in its element's namespace, of which Word has two."""
    return None if element is None else element.get(f"{element.tag.partition('}')[0]}}}{name}")


def _text_of(paragraph: Element) -> str:
    pieces = paragraph.iter("{*}t", "{*}tab", "{*}br", "{*}noBreakHyphen")
    return " ".join("".join(each.text or ("-" if "Hyphen" in each.tag else " ") for each in pieces).split())
