"""Web and news search on Brave Search.

It gives up to 20 items, and its news is the past week's. If it corrects a query's spelling, a notice says so.
"""

import re

from msgspec import Struct, field

from taskyard import ToolError
from taskyard.providers import Provider, Reply
from taskyard_websearch.outputs import Pages
from taskyard_websearch.text import check_refusal, strip_tags, web_pages
from taskyard_websearch.widening import found_nothing

_MAX_QUERY, _MAX_WORDS = 400, 50
# A request costs the same however many it gives.
_COUNT = 20


class _Result(Struct):
    url: str = ""
    title: str = ""
    description: str | None = None


class _Section(Struct):
    results: list[_Result] = field(default_factory=list)


class _Query(Struct):
    altered: str | None = None
    """What it searched for, if it took the query to be misspelt."""


class _Found(_Section):
    """A news search has its results at the top, and a web search under `web`."""

    type: str = ""
    query: _Query | None = None
    web: _Section | None = None


class Brave(Provider):
    def __init__(self, key: str) -> None:
        headers = {"X-Subscription-Token": key, "Accept": "application/json"}
        super().__init__("Brave Search", "BRAVE", "https://api.search.brave.com", headers=headers, limit="1/s")

    async def search(self, query: str, *, news: bool) -> Pages:
        # Not invalid_input, which would keep the next engine from trying.
        if len(query) > _MAX_QUERY or len(query.split()) > _MAX_WORDS:
            raise ToolError("tool_failed", f"{self.name} takes up to {_MAX_QUERY} characters and {_MAX_WORDS} words.")
        params: dict[str, str | int] = {"q": query, "count": _COUNT}
        params |= {"freshness": "pw"} if news else {"text_decorations": "false"}
        reply = await self.get("/res/v1/news/search" if news else "/res/v1/web/search", params)
        self._check(reply)
        found = reply.json(_Found)
        if found.type == "ErrorResponse":
            raise ToolError("tool_failed", f"{self.name} answered with an error. {reply.reason()}".strip())
        section = found.web or found
        searched = (found.query and found.query.altered) or query
        hits = ((strip_tags(hit.title), hit.url, strip_tags(hit.description or "")) for hit in section.results)
        if items := web_pages(hits, _COUNT):
            pages: Pages = {"query": query, "items": items, "source": self.name}
            if searched.casefold().split() != query.casefold().split():
                pages["notice"] = f"{self.name} searched for “{searched[:_MAX_QUERY]}” in place of “{query}”."
            return pages
        raise found_nothing(f"{self.name} found nothing for {searched[:_MAX_QUERY]!r}.", query)

    def _check(self, reply: Reply) -> None:
        if reply.status in (401, 403) or (reply.status == 422 and b"TOKEN" in reply.body):
            message = f"{self.name} refused the key (HTTP {reply.status}). Check TASKYARD_BRAVE_API_KEY."
            raise ToolError("tool_failed", message)
        if reply.status == 404:
            raise ToolError("tool_failed", f"{self.name} has no search there (HTTP 404). Check TASKYARD_BRAVE_URL.")
        if reply.status == 402:
            message = f"{self.name} refused (HTTP 402). The key's credit or spending limit is used up."
            raise ToolError("tool_failed", f"{message} Raise it in Brave's dashboard. {reply.reason()}".strip())
        check_refusal(reply)
        if reply.status != 429:
            return
        # Each header has a number for the second, then one for the month. A monthly limit of 0 is none.
        limit, remaining, reset = (
            [int(n) for n in re.findall("[0-9]{1,12}", reply.headers.get(f"x-ratelimit-{name}", ""))]
            for name in ("limit", "remaining", "reset")
        )
        if remaining[1:] == [0] and limit[1:] != [0]:
            wait = reset[1] if len(reset) > 1 else 86_400
            raise ToolError("rate_limited", f"{self.name}'s quota for the month is used up.", retry_after=wait)
        if reply.retry_after is None:
            wait = max(reset[0], 1) if reset else 1
            raise ToolError(
                "rate_limited", f"{self.name} has rate limited us. Try again in {wait} s.", retry_after=wait
            )
