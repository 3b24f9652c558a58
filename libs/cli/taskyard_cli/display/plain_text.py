"""An answer without its Markdown, for a pipe or a file."""

import unicodedata
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from taskyard_cli.display.sparkline import sparkline
from taskyard_cli.display.text import plain


def to_text(markdown: str) -> str:
    # Markdown decodes entities such as &#x202e;, so it is what comes out that is cleaned.
    return plain("\n\n".join(map(_block, _parse(markdown))))


def split_csv(markdown: str) -> tuple[str, str] | None:
    """The answer's CSV block and the text around it. None unless it has exactly one."""
    blocks = _parse(markdown)
    files = [block for block in blocks if block.type == "fence" and block.info == "csv"]
    if len(files) != 1:
        return None
    return plain(_block(files[0])), plain("\n".join(_block(block) for block in blocks if block is not files[0]))


def _parse(markdown: str) -> list[SyntaxTreeNode]:
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    return SyntaxTreeNode(parser.parse(plain(markdown))).children


def _block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "inline":
            return _inline(node)
        case "fence" | "code_block":
            return (sparkline(node.content) if node.info == "mermaid" else None) or node.content.removesuffix("\n")
        case "table":
            return "\n".join(_table([row.children for part in node.children for row in part.children]))
        case "bullet_list" | "ordered_list":
            return "\n".join(map(_item, node.children))
        case "hr":
            return "---"
    return "\n".join(map(_block, node.children))


def _item(node: SyntaxTreeNode) -> str:
    mark = f"{node.info}{node.markup} "
    return mark + _block(node).replace("\n", "\n" + " " * len(mark))


def _inline(node: SyntaxTreeNode) -> str:
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    if node.type in ("text", "code_inline"):
        return node.content
    text = "".join(map(_inline, node.children))
    if node.type in ("link", "image"):
        address = str(node.attrs.get("href") or node.attrs.get("src") or "")
        return address if node.markup == "autolink" or text == address else f"{text} ({address})"
    return text


def _table(rows: list[list[SyntaxTreeNode]]) -> Iterator[str]:
    texts = [[plain(_block(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    right = ["right" in str(cell.attrs.get("style")) for cell in rows[0]]
    texts.insert(1, ["-" * width for width in widths])
    for row in texts:
        gaps = (" " * (width - _width(text)) for text, width in zip(row, widths, strict=True))
        cells = (gap + text if flush else text + gap for text, gap, flush in zip(row, gaps, right, strict=True))
        yield "  ".join(cells).rstrip()


def _width(text: str) -> int:
    """The columns that text takes on a terminal, where an accent takes none and a Chinese character two."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
