"""Cleans up a query for a search engine, and the results that come back."""

import html
import re
from collections.abc import Iterable

from msgspec import Struct

from taskyard import ToolError
from taskyard.providers import Reply
from taskyard_websearch.outputs import MAX_ITEMS, Page

_MAX_QUERY = 500
_MAX_SNIPPET = 500
_HIGHLIGHT = re.compile(r"""</?(?:b|em|i|mark|span|strong)(?:\s+[\w-]+=(?:"[^"<>]*"|'[^'<>]*'))*\s*>""")
_ENTITY = re.compile(r"&#?\w+;")


class Hit(Struct):
    """A result as SearXNG and Tavily both give it."""

    url: str | None = None
    title: str | None = None
    content: str | None = None

    def texts(self) -> tuple[str, str, str]:
        return self.title or "", self.url or "", self.content or ""


def literal_query(query: str) -> str:
    """The query without the marks that engines take as commands: `!g cats` would redirect to another site."""
    literal = re.sub(r"(?<!\S)[!\\:]+(?=\w)|(?<!\S)!+(?!\S)", "", query).strip()
    if not literal or len(literal) > _MAX_QUERY:
        raise ToolError("invalid_input", f"A search takes a query of 1 to {_MAX_QUERY} characters.")
    return literal


def strip_tags(markup: str) -> str:
    """A snippet without the engine's highlighting. Other angle brackets are the page's own, as in `List<int>`."""
    return " ".join(_ENTITY.sub(lambda entity: html.unescape(entity[0]), _HIGHLIGHT.sub("", markup)).split())


def check_refusal(reply: Reply) -> None:
    """Raise with the provider's own reason, if it has refused the request and gives one."""
    if 400 <= reply.status < 500 and reply.status not in (404, 408, 429) and (reason := reply.reason()):
        raise ToolError("tool_failed", f"{reply.provider} refused the request (HTTP {reply.status}): {reason}")


def web_pages(found: Iterable[tuple[str, str, str]], most: int = MAX_ITEMS) -> list[Page]:
    """The first distinct web pages among (title, url, snippet)."""
    pages: dict[str, Page] = {}
    for title, url, snippet in found:
        if url.startswith(("http://", "https://")):
            if len(snippet) > _MAX_SNIPPET:
                snippet = snippet[:_MAX_SNIPPET].rstrip() + "…"
            pages.setdefault(url, {"title": title or url, "url": url, "snippet": snippet})
    return list(pages.values())[:most]
