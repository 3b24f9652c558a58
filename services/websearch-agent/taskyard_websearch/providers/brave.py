"""Web and news search on Brave Search."""

import re

from msgspec import Struct, field

from taskyard import ToolError
from taskyard.providers import Provider, Reply
from taskyard_websearch.outputs import Pages
from taskyard_websearch.text import strip_tags, web_pages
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


class _Found(Struct):
    type: str = ""
    web: _Section | None = None
    news: _Section | None = None


class Brave(Provider):
    def __init__(self, key: str) -> None:
        headers = {"X-Subscription-Token": key, "Accept": "application/json"}
        super().__init__("Brave Search", "BRAVE", "https://api.search.brave.com", headers=headers, limit="1/s")

    async def search(self, query: str, *, news: bool) -> Pages:
        # Not invalid_input, which would keep the next engine from trying.
        if len(query) > _MAX_QUERY or len(query.split()) > _MAX_WORDS:
            raise ToolError("tool_failed", f"{self.name} takes up to {_MAX_QUERY} characters and {_MAX_WORDS} words.")
        params: dict[str, str | int] = {"q": query, "count": _COUNT, "text_decorations": "false"}
        reply = await self.get("/res/v1/web/search", {**params, "freshness": "pw"} if news else params)
        self._check(reply)
        found = reply.json(_Found)
        if found.type == "ErrorResponse":
            raise ToolError("tool_failed", f"{self.name} answered with an error.")
        # Only some queries get a news section. The others' news is the past week's pages.
        section = found.news if news and found.news and found.news.results else found.web or _Section()
        hits = ((strip_tags(hit.title), hit.url, strip_tags(hit.description or "")) for hit in section.results)
        if items := web_pages(hits, _COUNT):
            return {"query": query, "items": items, "source": self.name}
        raise found_nothing(f"{self.name} found nothing for {query!r}.", query)

    def _check(self, reply: Reply) -> None:
        if reply.status in (401, 403) or (reply.status == 422 and b"TOKEN" in reply.body):
            message = f"{self.name} refused the key (HTTP {reply.status}). Check TASKYARD_BRAVE_API_KEY."
            raise ToolError("tool_failed", message)
        if reply.status == 404:
            raise ToolError("tool_failed", f"{self.name} has no search there (HTTP 404). Check TASKYARD_BRAVE_URL.")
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
