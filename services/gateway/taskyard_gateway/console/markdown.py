"""An answer's Markdown as a tree that is safe to draw: no HTML, no images, and only http and https links."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

Tree = list[str | dict[str, Any]]

_LONGEST = 100_000
"""A longer answer is shown as it is, since parsing it takes seconds."""
_DEEPEST = 40
_WEB = re.compile(r"https?://", re.IGNORECASE)
_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")


def tree_of(markdown: str) -> Tree:
    """Each node is text, or has `tag` and `children`, and perhaps `href`, `start` or `language`."""
    tree: Tree = []
    if len(markdown) > _LONGEST:
        return [{"tag": "pre", "children": [markdown]}]
    _add(_parser.parse(markdown), [tree])
    return tree


def _add(tokens: Sequence[Token], parents: list[Tree]) -> None:
    for token in tokens:
        if token.hidden:
            continue
        if token.type == "inline":
            _add(token.children or [], parents)
        elif token.nesting < 0:
            parents.pop()
        elif token.type in ("text", "softbreak"):
            parents[-1].append(token.content if token.type == "text" else "\n")
        elif len(parents) > _DEEPEST and token.nesting:
            parents.append(parents[-1])
        else:
            parents[-1].append(node := _node(token))
            if token.nesting:
                parents.append(node["children"])


def _node(token: Token) -> dict[str, Any]:
    node: dict[str, Any] = {"tag": token.tag, "children": [token.content] if token.content else []}
    if token.type in ("fence", "code_block"):
        return node | {"tag": "pre", "language": token.info.strip()}
    if token.tag == "a":
        href = str(token.attrs["href"])
        return node | ({"href": href} if _WEB.match(href) else {"tag": "span"})
    return node | ({"start": token.attrs["start"]} if "start" in token.attrs else {})
