"""Web and news search on Tavily."""

from msgspec import Struct

from taskyard import ToolError
from taskyard.providers import Provider
from taskyard_websearch.outputs import MAX_ITEMS, Pages
from taskyard_websearch.text import Hit, check_refusal, web_pages
from taskyard_websearch.widening import found_nothing

_MAX_QUERY = 400


class _Results(Struct):
    results: list[Hit]


class Tavily(Provider):
    def __init__(self, key: str) -> None:
        headers = {"Authorization": f"Bearer {key}"}
        super().__init__("Tavily", "TAVILY", "https://api.tavily.com", headers=headers, limit="100/min")

    async def search(self, query: str, *, news: bool) -> Pages:
        # Not invalid_input, which would keep the next engine from trying.
        if len(query) > _MAX_QUERY:
            raise ToolError("tool_failed", f"Tavily takes a query of up to {_MAX_QUERY} characters.")
        topic = "news" if news else "general"
        reply = await self.post(
            "/search", {"query": query, "topic": topic, "search_depth": "basic", "max_results": MAX_ITEMS}
        )
        if reply.status == 401:
            raise ToolError("tool_failed", "Tavily refused the key (HTTP 401). Check TASKYARD_TAVILY_API_KEY.")
        if reply.status in (432, 433):
            raise ToolError("tool_failed", f"Tavily refused (HTTP {reply.status}). The key's credits are used up.")
        if reply.status == 404:
            raise ToolError("tool_failed", "Tavily has no /search (HTTP 404). Check TASKYARD_TAVILY_URL.")
        check_refusal(reply)
        found = reply.json(_Results).results
        if items := web_pages(map(Hit.texts, found)):
            return {"query": query, "items": items, "source": self.name}
        raise found_nothing(f"Tavily found nothing for {query!r}.", query)
