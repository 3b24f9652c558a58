"""Web and news search on the operator's own SearXNG."""

import re
from typing import Any

from msgspec import Struct, field

from taskyard import ToolError
from taskyard.providers import Provider
from taskyard_websearch.outputs import Pages
from taskyard_websearch.text import Hit, check_refusal, literal_query, web_pages
from taskyard_websearch.widening import found_nothing

_TIMEOUT = re.compile(r"(?<!\S)<(?=\d+(?!\S))")
"""SearXNG takes `<500` out of a query, and gives up after 500 ms."""


class _Results(Struct):
    results: list[Hit]
    unresponsive_engines: list[Any] = field(default_factory=list)


class SearXNG(Provider):
    def __init__(self) -> None:
        # It has no address of its own, and is offered only when TASKYARD_SEARXNG_URL gives one.
        super().__init__("SearXNG", "SEARXNG", "http://searxng.invalid")

    async def search(self, query: str, *, news: bool) -> Pages:
        params = {"q": _TIMEOUT.sub("< ", literal_query(query)), "format": "json"} | (
            {"categories": "news"} if news else {}
        )
        reply = await self.get("/search", params)
        if reply.status == 403:
            raise ToolError(
                "tool_failed", "SearXNG refused (HTTP 403). Add json to search.formats in its settings.yml."
            )
        if reply.status == 404:
            raise ToolError("tool_failed", "SearXNG has no /search (HTTP 404). Check TASKYARD_SEARXNG_URL.")
        check_refusal(reply)
        found = reply.json(_Results)
        if items := web_pages(map(Hit.texts, found.results)):
            return {"query": query, "items": items, "source": self.name}
        if failed := len(found.unresponsive_engines):
            raise ToolError("unavailable", f"SearXNG could not search: {failed} of its engines did not answer.")
        raise found_nothing(f"SearXNG found nothing for {query!r}.", query)
